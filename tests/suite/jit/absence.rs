//! A derivative that leaves compiled code must be exact: absent where it is, and nowhere else.

use gradstack::num_complex::c64;
use gradstack::{Backend, Context, Result, Setup, callback, implicit, laplacian, prelude::*, scan_reverse, taylor};

use super::{FLOATS, agree, check, normal};
use crate::common::{Log, assert_close};

type Map<'a> = &'a dyn Fn(&Tensor) -> Tensor;

/// Enough steps for an eager loop to run compiled.
const LONG: usize = 70;

#[track_caller]
fn assert_right_or_nan(found: &Tensor, expected: f64) {
    if !found.item::<f64>().is_nan() {
        assert_close(found, &Tensor::scalar(expected));
    }
}

fn masked_root(x: &Tensor) -> Tensor {
    x.gt(0.0).if_else(x.sqrt(), 0.0)
}

#[test]
fn a_mask_in_a_long_eager_loop_keeps_nan_out_of_the_gradient() {
    let xs = Tensor::from_vec((0..64).map(|at| if at % 2 == 0 { -1.0 } else { 4.0 }).collect(), [64]).unwrap();
    let total =
        |w: &Tensor| scan(&Tensor::scalar(0.0), &xs, |sum, x| (sum + x.gt(0.0).if_else((x * w).sqrt(), 0.0), ())).0;
    // Each of 32 terms is 2 √w.
    assert_close(&grad(total).call(&Tensor::scalar(1.0)), &Tensor::scalar(32.0));
    assert_close(&jacfwd(total).call(&Tensor::scalar(1.0)), &Tensor::scalar(32.0));
    assert_close(&hessian(total).call(&Tensor::scalar(1.0)), &Tensor::scalar(-16.0));
}

#[test]
fn a_mask_in_an_inner_jit_keeps_nan_out_of_the_gradient() {
    let masked = jit(|x: &Tensor| masked_root(x).sum());
    assert_close(&grad(|x: &Tensor| masked.call(&(x * 4.0))).call(&tensor![-1.0, 1.0]), &tensor![0.0, 1.0]);
}

#[test]
fn a_zero_that_compiled_code_computed_does_not_hide_an_infinite_slope() {
    // Chebyshev's polynomial cos(3 acos x) is 4x³ - 3x, with the slope 9 at 1.
    let (tripled, one) = (jit(|angle: &Tensor| (angle * 3.0).cos()), Tensor::scalar(1.0));
    assert_right_or_nan(&grad(|x: &Tensor| tripled.call(&x.acos())).call(&one), 9.0);

    let in_a_loop = |x: &Tensor| for_loop(64, &x.acos(), |at, y| at.equal(0).if_else((y * 3.0).cos(), y));
    assert_right_or_nan(&grad(in_a_loop).call(&one), 9.0);
}

#[test]
fn a_constant_zero_does_not_hide_an_infinite_slope_when_compiled() {
    // The slope of the same polynomial at nodes that are captured.
    let nodes = tensor![0.5, 1.0];
    let slopes = jit(|scale: &Tensor| scale * grad(|x: &Tensor| (x.acos() * 3.0).cos().sum()).call(&nodes));
    assert_right_or_nan(&slopes.call(&Tensor::scalar(1.0)).at(1), 9.0);
}

#[test]
fn a_zero_that_is_known_only_when_a_kernel_unrolls_does_not_hide_an_infinite_slope_either() {
    let inputs = [tensor![0.0, 4.0], tensor![2.0]];
    let padded = |w: &Tensor| Tensor::cat(&[tensor![-0.0], w.clone()], 0);
    check(&inputs, &|x| vec![grad(|y: &Tensor| (y.sqrt() * padded(&x[1])).sum()).call(&x[0])]);
    check(&inputs, &|x| vec![jvp(Tensor::sqrt, &x[0], &padded(&x[1])).1]);
    check(&inputs, &|x| vec![jacrev(|y: &Tensor| tensor![[-0.0, 1.0], [2.0, 3.0]].matmul(&y.sqrt())).call(&x[0])]);
    check(&inputs, &|x| vec![grad(|y: &Tensor| tensor![-0.0, 1.0].matmul(&y.sqrt())).call(&x[0])]);
}

/// The square root, by a rule of its own.
pub struct Sqrt;

impl Function for Sqrt {
    type Input = Tensor;
    type Output = Tensor;
    type Saved = Tensor;
    const GENERATE_VMAP_RULE: bool = true;
    const TRANSPOSE_MISSING_RULE: bool = true;

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok(x.sqrt())
    }
    fn setup_context(&self, _: &mut Setup, _: &Tensor, y: &Tensor) -> Tensor {
        y.clone()
    }
    fn backward(&self, ctx: &Context<Tensor>, grad: &Tensor) -> Result<Tensor> {
        Ok(grad / (2.0 * ctx.saved()))
    }
}

#[test]
fn a_constant_nan_that_a_masked_rule_gives_stays_out() {
    let slope = |at: &Tensor| grad(|x: &Tensor| x.gt(0.0).if_else(Sqrt.apply(x), 0.0)).call(at);
    check(&[tensor![2.0]], &|x| vec![&x[0] * slope(&Tensor::scalar(-1.0))]);
    check(&[tensor![2.0]], &|x| vec![vmap(slope).call(&Tensor::cat(&[tensor![-1.0], x[0].clone()], 0))]);
}

/// Each way to run `f` compiled inside eager code.
fn for_each_border(f: Map, compare: &dyn Fn(&str, Map)) {
    for &backend in Backend::available() {
        let compiled = jit(f).backend(backend);
        compare("jit", &|x| compiled.call(x));
    }
    let once = |at: &Tensor, y: &Tensor| cond(&at.equal(LONG - 2), || f(y), || y.clone());
    compare("for_loop", &|x| for_loop(LONG, x, once));
    let step = |(at, y): &(Tensor, Tensor)| (at + 1, once(at, y));
    compare("while_loop", &|x| while_loop(&(Tensor::scalar(0_i64), x.clone()), |(at, _)| at.lt(LONG), step).1);
}

#[test]
fn every_transform_keeps_masks_and_zeros_apart_across_every_border() {
    for dtype in FLOATS {
        let x = tensor![0.0, 4.0, 1.0].to_dtype(dtype);
        let mix = tensor![[0.0, 0.0, 0.0], [1.0, 2.0, 0.5], [-1.0, 3.0, 1.0]].to_dtype(dtype);
        // A mask inside, a mask outside, a zero that arithmetic gave, and one that a product gave.
        let cases: [[Map; 3]; 4] = [
            [&Tensor::sqrt, &|y| masked_root(&(y - 0.5)), &Tensor::clone],
            [&Tensor::sqrt, &|y| (y - 0.5).log(), &|z| z.isnan().if_else(0.0, z)],
            [&Tensor::sqrt, &|y| y.cos() * -2.0, &|z| (z + 2.0).sqrt()],
            [&Tensor::sqrt, &|y| mix.matmul(y).cumprod(0), &|z| z.narrow(0, 1, 2)],
        ];
        for (case, [before, inner, after]) in cases.into_iter().enumerate() {
            let derivatives = |inner: Map| {
                let f = |x: &Tensor| after(&inner(&before(x)));
                let total = |x: &Tensor| f(x).sum();
                let xs = Tensor::stack(&[x.clone(), x.flip(0)], 0);
                [
                    grad(total).call(&x),
                    jacfwd(f).call(&x),
                    jvp(f, &x, &x.ones_like()).1,
                    vmap(grad(total)).call(&xs),
                    grad(|xs: &Tensor| vmap(total).call(xs).sum()).call(&xs),
                    hessian(total).call(&x),
                ]
            };
            let expected = derivatives(inner);
            for_each_border(inner, &|border, compiled| {
                for (at, (found, expected)) in derivatives(compiled).iter().zip(&expected).enumerate() {
                    assert!(
                        agree(found, expected),
                        "case {case}, derivative {at}, {border}: {found} is not {expected}"
                    );
                }
            });
        }
    }
}

#[test]
fn a_product_in_an_inner_jit_gives_absent_rows_and_ordinary_zeros() {
    for [rows, depth, columns] in [[3, 2, 3], [40, 30, 20]] {
        let w = normal(1, &[depth, columns], DType::F64);
        // The first row is masked, and the second has a slope of 0 by arithmetic. Both have an infinite one before it.
        let place = Tensor::arange(0..rows as i64).unsqueeze(1);
        let x = place.lt(2).if_else(0.0, normal(2, &[rows, depth], DType::F64).abs());
        let inner = |y: &Tensor| place.equal(0).if_else(0.0, y.matmul(&w).cos()).sum();
        let expected = grad(|x: &Tensor| inner(&x.sqrt())).call(&x);
        assert!(expected.at(0).equal(0.0).all().item::<bool>() && expected.at(1).isnan().all().item::<bool>());
        for &backend in Backend::available() {
            let compiled = jit(inner).backend(backend);
            assert!(agree(&grad(|x: &Tensor| compiled.call(&x.sqrt())).call(&x), &expected));
        }
    }
}

#[test]
fn the_dropped_carry_of_a_long_scan_contributes_nothing_in_either_direction() {
    for steps in [3, LONG] {
        // The carry is NaN after the last step, and only then.
        let xs = Tensor::cat(&[Tensor::ones([steps - 1], DType::F64), tensor![-1.0]], 0);
        let step = |carry: &Tensor, x: &Tensor| ((carry * x).sqrt(), carry.clone());
        let forwards = |x: &Tensor| scan(x, &xs, step).1.sum();
        let backwards = |x: &Tensor| scan_reverse(x, &xs.flip(0), step).1.sum();
        let (one, expected) = (Tensor::scalar(1.0), Tensor::scalar(2.0 - 0.5_f64.powi(steps as i32 - 1)));
        for f in [&forwards as Map, &backwards] {
            assert_close(&grad(f).call(&one), &expected);
            assert_close(&jit(grad(f)).call(&one), &expected);
            assert_close(&grad(jit(f)).call(&one), &expected);
            assert_close(&grad(|x: &Tensor| jit(f).call(&(x * 1.0))).call(&one), &expected);
        }
    }
}

#[test]
fn a_callback_in_a_hook_sees_no_nan_that_was_masked() {
    let seen = Log::default();
    let f = |x: &Tensor| {
        let (y, seen) = (x * 1.0, seen.clone());
        y.register_hook(move |gradient| {
            let seen = seen.clone();
            callback(gradient, &(), move |gradient: &Tensor| {
                seen.push(gradient.clone());
                Ok(())
            });
            None
        });
        masked_root(&y).sum()
    };
    assert_close(&jit(grad(f)).call(&tensor![-1.0, 4.0]), &tensor![0.0, 0.25]);
    assert_eq!(seen.take(), [tensor![0.0, 0.25]]);
}

#[test]
fn a_whole_gradient_is_compiled_with_plain_products() {
    let x = normal(3, &[9], DType::F64);
    let f = |x: &Tensor| {
        let looped = for_loop(3, x, |_, y| (y * x).sin());
        let grown = while_loop(&looped, |y| y.norm().lt(9.0), |y| y * 2.0 + x);
        cond(&x.at(0).gt(0.0), || Sqrt.apply(&grown.square()).sum(), || grown.cumprod(0).sum())
    };
    let factored = |x: &Tensor| {
        let a = Tensor::eye(9, DType::F64) + x.outer(x);
        a.solve(x).logsumexp() + a.cholesky().sum() + a.eigh().0.amax() + x.rfft(0).exp().abs().sum()
    };
    let root = |x: &Tensor| implicit::root(&x.exp(), |r: &Tensor, a: &Tensor| r.square() - a, Tensor::sqrt).sum();
    let assert_plain = |f: Map| {
        let plan = jit(f).plan(&(x.clone(),));
        assert!(plan.contains("check") && !plan.contains("scale"), "{plan}");
    };
    for f in [&f as Map, &factored, &root] {
        assert_plain(&|x| grad_and_value(f).call(x).ravel());
        assert_plain(&|x| vmap(grad(f)).call(&x.outer(x)));
        assert_plain(&|x| hessian(f).call(x));
        assert_plain(&|x| laplacian(f).call(x));
        assert_plain(&|x| taylor(f, x, &[x.clone(), x.clone()]).ravel());
    }
}

#[test]
fn complex_derivatives_and_higher_orders_keep_masks_across_every_border() {
    let x = tensor![-1.0, 4.0];
    let inner = |y: &Tensor| y.gt(0.0).if_else((y.sqrt() * Tensor::scalar(c64(0.5, 1.0))).exp().cumsum(0).abs(), 0.0);
    let derivatives = |inner: Map| {
        let total = |x: &Tensor| inner(&(x.flip(0) * 2.0)).sum();
        let series = taylor(total, &x, &[x.clone(), x.clone()]).1;
        (grad(total).call(&x), jacfwd(total).call(&x), laplacian(total).call(&x), series).ravel()
    };
    let expected = derivatives(&inner);
    for_each_border(&inner, &|_, compiled| assert_close(&derivatives(compiled), &expected));
}
