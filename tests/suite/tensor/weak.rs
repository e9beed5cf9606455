//! A float that comes from numbers, masks and integers alone takes the precision of the tensor that it meets.

use gradstack::prelude::*;
use gradstack::{Context, ErrorKind, Graph, Result, Setup, num_complex::Complex64};

use crate::common::assert_raises;

/// [0.5, 1.5], weak.
fn halves() -> Tensor {
    Tensor::arange(0..2) + 0.5
}

fn single() -> Tensor {
    tensor![1.0_f32, 2.0]
}

type Op = fn(&Tensor) -> Tensor;

#[test]
fn operations_keep_a_float_weak_and_never_make_another_so() {
    let operations: [Op; 30] = [
        |x| -x * 2.0 + 1,
        |x| x.exp().sqrt().pow(1.5),
        |x| x.gelu().sigmoid(),
        |x| x.gt(1.0).if_else(x, 0.0),
        |x| x.clamp(0.0, 1.0),
        |x| x.masked_fill(&x.gt(1.0), 0.0),
        |x| x.sum() + x.mean() + x.prod() + x.amax(),
        |x| x.var(1) + x.std(1) + x.norm() + x.norm_p(3.0),
        |x| x.logsumexp(),
        |x| x.softmax(0) + x.log_softmax(0),
        |x| x.cumsum(0).flip(0).roll(1, 0),
        |x| x.unsqueeze(0).expand([2, 2]).tril(0).t().reshape([4]),
        |x| x.outer(x).matmul(x),
        |x| einsum("i,i->", &[x, x]),
        |x| Tensor::stack(&[x, x], 0),
        |x| tensor![x.at(0), 1.0],
        |x| x.pad([1, 1], 0.0),
        |x| x.index_select(0, &tensor![1, 0]),
        |x| x.sort(0, false).0,
        |x| x.median(),
        |x| x.zeros_like() + x.ones_like() + x.full_like(2.0),
        |x| x.detach(),
        |x| x.floor_divide(2) + x % 2,
        |x| (x * Complex64::I).exp().imag(),
        |x| x.fft(0).real(),
        |x| x.diag_embed().solve(x),
        |x| x.lgamma() + x.digamma(),
        |x| (x.clone(), x.clone()).norm(),
        |x| x.nan_to_num(0.0, None, None),
        |x| {
            let mut written = x.clone();
            written.slice_mut(s![0]).assign(2.0);
            written
        },
    ];
    for (at, f) in operations.into_iter().enumerate() {
        let strong = halves().to_dtype(DType::F64);
        for (x, is_weak) in [(halves(), true), (strong.clone(), false)] {
            let results = [f(&x), jit(f).call(&x), vmap(f).call(&x.unsqueeze(0)).at(0), jvp(f, &x, &x).0];
            assert_eq!(results.each_ref().map(Tensor::is_weak), [is_weak; 4], "operation {at}");
            assert_eq!(results[0], f(&strong), "operation {at}");
        }
    }
}

#[test]
fn masks_and_integers_give_weak_floats() {
    let (mask, count) = (tensor![true, false], tensor![1, 4]);
    for x in [mask.mean(), count.sqrt(), &count / &count, 0.5 * &mask, mask.if_else(0.0, 1.0), &count * Complex64::I] {
        assert!(x.is_weak(), "{x:?}");
    }
    for x in [count.to_dtype(DType::F64), Tensor::scalar(0.5), tensor![0.5], Tensor::linspace(0.0, 1.0, 3), count] {
        assert!(!x.is_weak(), "{x:?}");
    }
}

#[test]
fn it_meets_another_float_in_any_operation() {
    let meetings: [fn(&Tensor, &Tensor) -> Tensor; 9] = [
        |a, b| a * b,
        |a, b| a.lt(b).if_else(a, b),
        |a, b| a.dot(b),
        |a, b| einsum("i,i,i->", &[a, b, a]),
        |a, b| Tensor::cat(&[a, b], 0),
        |a, b| Tensor::stack(&[a, b], 0),
        |a, b| a.index_add(0, &tensor![1, 1], b),
        |a, b| a.diag_embed().solve(b),
        |a, b| a.gammainc(b),
    ];
    for (at, meet) in meetings.into_iter().enumerate() {
        let rounded = halves().to_dtype(DType::F32);
        assert_eq!(meet(&halves(), &single()), meet(&rounded, &single()), "meeting {at}");
        assert_eq!(meet(&single(), &halves()), meet(&single(), &rounded), "meeting {at}");
        assert!(!meet(&halves(), &tensor![1.0, 2.0]).is_weak(), "meeting {at}");
    }
    assert_eq!((halves() * Complex64::I * single()).dtype(), DType::C64);
    assert_raises(ErrorKind::DType, &["differ in dtype"], || halves().to_dtype(DType::F64) + single());
}

struct Doubled;

impl Function for Doubled {
    type Input = Tensor;
    type Output = Tensor;
    type Saved = ();

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok(x * 2.0)
    }

    fn setup_context(&self, _: &mut Setup, _: &Tensor, _: &Tensor) {}

    fn backward(&self, _: &Context<()>, cotangent: &Tensor) -> Result<Tensor> {
        Ok(cotangent * 2.0)
    }
}

#[test]
fn it_passes_into_and_out_of_every_transform() {
    let meet = |w: &Tensor| (w * single()).sum();
    let total = Tensor::scalar(3.5_f32);
    assert_eq!(jit(meet).call(&halves()), total);
    assert_eq!(vmap(meet).call(&halves().unsqueeze(0)).at(0), total);
    assert_eq!(checkpoint(meet).call(&halves()), total);
    assert_eq!(functionalize(meet).call(&halves()), total);
    assert_eq!(jvp(meet, &halves(), &halves()), (total.clone(), total.clone()));
    assert_eq!(laplacian(meet).call(&halves()), Tensor::scalar(0.0_f32));
    for slope in [grad(meet).call(&halves()), grad(jit(meet)).call(&halves()), jit(grad(meet)).call(&halves())] {
        assert!(slope.is_weak() && slope == tensor![1.0, 2.0]);
    }
    let through_own = |w: &Tensor| meet(&Doubled.apply(w));
    assert_eq!(jit(grad(through_own)).call(&halves()), tensor![2.0, 4.0]);

    let of_mask = |mask: &Tensor| mask * 0.5;
    let mask = tensor![true, false];
    for made in [jit(of_mask).call(&mask), vmap(of_mask).call(&mask), checkpoint(of_mask).call(&mask)] {
        assert_eq!(made + single(), tensor![1.5_f32, 2.0]);
    }
}

#[test]
fn jit_tells_a_weak_argument_from_another() {
    let same = jit(|x: &Tensor| x * 2.0);
    assert!(same.call(&halves()).is_weak() && !same.call(&tensor![1.0, 2.0]).is_weak());
    assert_eq!(same.recompilations(), ["argument 0 was a weak f64[2], and is now f64[2]"]);
}

#[test]
fn a_carry_takes_the_precision_that_its_steps_give_it() {
    // The second carry learns its precision from the first, a step later.
    let run = |x: &Tensor| for_loop(3, &(halves(), halves(), halves()), |_, (a, b, c)| (a + x, b + a, c * 2.0));
    for (a, b, c) in [run(&single()), jit(run).call(&single())] {
        assert_eq!((a, b), (tensor![3.5_f32, 7.5], tensor![5.0_f32, 12.0]));
        assert!(c.is_weak() && c == tensor![4.0, 12.0]);
    }
    assert_eq!(grad(|x: &Tensor| run(x).1.sum()).call(&single()), tensor![3.0_f32, 3.0]);
    assert!(!run(&tensor![1.0, 2.0]).1.is_weak());

    let grown = |x: &Tensor| while_loop(&halves().sum(), |y| y.lt(10.0), |y| y * x + 1.0);
    assert_eq!(vmap(grown).call(&single()), tensor![10.0_f32, 11.0]);
    assert_eq!(for_loop(2, &single(), |i, _| halves() * i), tensor![0.5_f32, 1.5]);
    assert_eq!(for_loop(0, &halves(), |_, y| y * single()), tensor![0.5_f32, 1.5]);
}

#[test]
fn branches_meet_as_operands_do() {
    let choose =
        |first: &Tensor| (cond(first, halves, single), cond(first, single, halves), cond(first, halves, halves));
    let (a, b, c) = vmap(choose).call(&tensor![true, false]);
    assert_eq!((a, b), (tensor![[0.5_f32, 1.5], [1.0, 2.0]], tensor![[1.0_f32, 2.0], [0.5, 1.5]]));
    assert!(c.is_weak());
    assert_eq!(switch(&Tensor::scalar(0), &[&halves, &halves, &single]), tensor![0.5_f32, 1.5]);
}

#[test]
fn a_saved_graph_keeps_its_outputs_weak() {
    let f = |mask: &Tensor, x: &Tensor| (x + mask * 0.5, mask * 0.5, (mask * 0.5).to_dtype(DType::F64));
    let mask = tensor![true, false];
    let traced = trace(f).call(&mask, &single());
    for graph in [Graph::from_bytes(&traced.to_bytes().unwrap()).unwrap(), traced] {
        let results = graph.run(&[mask.clone(), halves()]).unwrap();
        assert_eq!(results, [tensor![1.0_f32, 1.5], tensor![0.5, 0.0], tensor![0.5, 0.0]]);
        assert_eq!(results.iter().map(Tensor::is_weak).collect::<Vec<_>>(), [false, true, false]);
    }
}
