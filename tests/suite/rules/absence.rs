//! What was not selected contributes nothing, and a zero that arithmetic gave is no mask.

use gradstack::implicit::Gmres;
use gradstack::{Context, Graph, Op, Result, Setup, Wrapper, prelude::*, random::Key};

use crate::common::{Log, assert_close, assert_gradient};
use crate::jit::absence::Sqrt;

const NAN: f64 = f64::NAN;

/// The identity, with a rule that negates and adds a constant.
struct Affine(f64);

impl Function for Affine {
    type Input = Tensor;
    type Output = Tensor;
    type Saved = ();

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok(x.clone())
    }
    fn setup_context(&self, _: &mut Setup, _: &Tensor, _: &Tensor) {}
    fn backward(&self, _: &Context<()>, grad: &Tensor) -> Result<Tensor> {
        Ok(-(grad - self.0))
    }
}

#[test]
fn a_masked_example_stays_out_of_every_order_of_a_shared_gradient() {
    let layers: [fn(&Tensor, &Tensor) -> Tensor; 9] = [
        |w, x| x.matmul(w).tanh().matmul(w).sum(),
        |w, x| (w * x).cumprod(1).sum() + (w * x).prod(),
        |w, x| w.solve(&x.matmul(w).at(0)).norm(),
        |w, x| (w + x).det() + (w + x).slogdet().1 + (w + x).inv().sum(),
        |w, x| (w + x).cholesky().sum() + (w + x).matrix_exp().sum() + (w + x).qr().1.sum(),
        |w, x| (w + x).eigh().1.pow(4).sum() + (w + x).svd().1.at(0),
        |w, x| (w * x).softmax(1).amax() + (w * x).logsumexp() + (w * x).std(1),
        |w, x| (w * x).to_dtype(DType::F32).to_dtype(DType::F64).sort(1, false).0.at(0).sum(),
        |w, x| Sqrt.apply(&(w * x)).sum(),
    ];
    let (w, good) = (tensor![[2.0, 0.5], [0.25, 1.0]], tensor![[1.0, 0.5], [0.75, 2.0]]);
    let (xs, is_known) = (Tensor::stack(&[&good * NAN, good.clone()], 0), tensor![false, true]);
    for layer in layers {
        let masked = |w: &Tensor| is_known.if_else(vmap(|x: &Tensor| layer(w, x)).call(&xs), 0.0).sum();
        let alone = |w: &Tensor| layer(w, &good);
        assert_close(&grad(masked).call(&w), &grad(alone).call(&w));
        assert_close(&jacfwd(masked).call(&w), &jacfwd(alone).call(&w));
        assert_close(&hessian(masked).call(&w), &hessian(alone).call(&w));
        assert_close(&jacrev(jacrev(masked)).call(&w), &jacrev(jacrev(alone)).call(&w));
        assert_close(&jacrev(jacfwd(masked)).call(&w), &jacrev(jacfwd(alone)).call(&w));
    }
}

#[test]
fn masked_rows_stay_out_of_a_large_product() {
    let is_known = Tensor::arange(0..300).remainder(3).gt(0).unsqueeze(1);
    let features = Key::new(0).normal([300, 40], DType::F64);
    let loss = |w: &Tensor, x: &Tensor| is_known.if_else(x.matmul(w).square(), 0.0).sum();
    let w = Key::new(1).normal([40, 20], DType::F64);
    assert_close(&grad(loss).call(&w, &is_known.if_else(&features, NAN)), &grad(loss).call(&w, &features));

    // Here the product is finite, and the infinite slope comes after it.
    let of_roots = grad(|x: &Tensor| loss(&w, &x.sqrt())).call(&is_known.if_else(features.abs(), 0.0));
    assert!(of_roots.isfinite().all().item::<bool>());
}

#[test]
fn what_is_overwritten_or_not_read_contributes_nothing() {
    let (x, expected) = (tensor![0.0, 4.0], tensor![0.0, 0.25]);
    let first = tensor![0_i64];
    assert_gradient(|x| x.sqrt().scatter(0, &first, &tensor![1.0]).sum(), &x, &expected);
    assert_gradient(|x| Tensor::cat(&[x.sqrt(), x.clone()], 0).at(1), &x, &expected);
    assert_gradient(|x| x.sqrt().outer(&tensor![1.0, 1.0]).diagonal().at(1), &x, &expected);
    assert_gradient(|x| x.sqrt().amax(), &x, &expected);
    assert_gradient(|x| (x - 2.0).clamp(0.0, 9.0).sqrt().sum() / 2.0_f64.sqrt(), &x, &expected);
}

#[test]
fn a_failed_root_that_is_masked_out_raises_nothing_without_a_matrix_either() {
    let root_or_zero = |a: &Tensor| {
        let x = Gmres::default().root(a, |x: &Tensor, a| x.square() - a, Tensor::sqrt);
        x.isnan().if_else(0.0, x)
    };
    assert_gradient(|a| vmap(root_or_zero).call(a).sum(), &tensor![4.0, -1.0], &tensor![0.25, 0.0]);
}

#[test]
fn a_jacobian_keeps_an_infinite_slope_in_its_entry_in_chunks_and_across_dtypes() {
    type Pair = (Tensor, Tensor);
    let f = |(a, b): &Pair| (a.sqrt(), b.sqrt() + a.at(1).to_dtype(DType::F32));
    let x = (tensor![0.0, 4.0], tensor![0.0_f32]);
    for size in [1, 2] {
        let chunked = [jacrev(f).chunk_size(size).call(&x), jacfwd(f).chunk_size(size).call(&x)];
        for jacobian in chunked.into_iter().chain([jacrev(f).call(&x), jacfwd(f).call(&x)]) {
            assert_eq!(jacobian.ravel(), tensor![f64::INFINITY, 0.0, 0.0, 0.25, 0.0, 0.0, 0.0, 1.0, f64::INFINITY]);
        }
    }
}

#[test]
fn a_negative_zero_from_a_user_is_an_ordinary_zero() {
    let (zero, negative) = (Tensor::scalar(0.0), Tensor::scalar(-0.0));
    let hooked = |x: &Tensor| {
        let y = x.sqrt();
        y.register_hook(|gradient| Some(gradient * -0.0));
        y
    };
    let slopes = [
        jvp(Tensor::sqrt, &zero, &negative).1,
        vjp(Tensor::sqrt, &zero).1.call(&negative),
        linearize(Tensor::sqrt, &zero).1.call(&negative),
        grad(hooked).call(&zero),
        grad(|x: &Tensor| Affine(1.0).apply(&x.sqrt())).call(&zero),
    ];
    assert!(slopes.iter().all(|slope| slope.item::<f64>().is_nan()), "{slopes:?}");
}

#[test]
fn a_derivative_that_underflows_is_an_ordinary_zero() {
    let narrowed = |x: &Tensor| x.sqrt().to_dtype(DType::F64) * -1e-60;
    assert!(grad(narrowed).call(&Tensor::scalar(0.0_f32)).item::<f32>().is_nan());
}

#[test]
fn users_see_no_negative_zero_and_a_hook_that_only_looks_changes_nothing() {
    let seen = Log::default();
    let f = |x: &Tensor| {
        let (roots, seen) = (x.sqrt(), seen.clone());
        roots.register_hook(move |gradient| {
            seen.push(gradient.clone());
            None
        });
        roots.at(1)
    };
    let x = tensor![0.0, 4.0];
    let all = [grad(f).call(&x), jacfwd(f).call(&x), jvp(|x: &Tensor| (x - 1.0).relu(), &x, &x).1];
    for derivative in all.into_iter().chain(seen.take()) {
        assert_eq!(derivative.at(0).item::<f64>().to_bits(), 0);
    }
}

#[test]
fn a_rule_that_makes_something_of_nothing_is_heeded() {
    let f = |x: &Tensor| Tensor::scalar(false).if_else(Affine(3.0).apply(x), 0.0);
    assert_eq!(grad(f).call(&Tensor::scalar(1.0)), Tensor::scalar(3.0));
}

/// Minus its inner tensor.
#[derive(Tree)]
struct Negated(Tensor);

impl Wrapper for Negated {
    fn shape(&self) -> Vec<usize> {
        self.0.shape().to_vec()
    }
    fn dtype(&self) -> DType {
        self.0.dtype()
    }
    fn to_dense(&self) -> Tensor {
        -&self.0
    }
    fn dispatch(&self, op: &Op, args: &[Tensor]) -> Result<Option<Vec<Tensor>>> {
        let other = args.iter().find(|arg| arg.as_wrapper::<Self>().is_none());
        Ok(other.filter(|_| op.name() == "mul").map(|other| vec![Tensor::wrap(Self(&self.0 * other))]))
    }
}

#[test]
fn a_wrapper_may_be_a_derivative_and_its_zeros_are_ordinary() {
    let (x, tangent) = (tensor![0.0, 1.0], Tensor::wrap(Negated(tensor![0.0, 1.0])));
    let doubled = jvp(|x: &Tensor| x * 2.0, &x, &tangent).1;
    assert!(doubled.as_wrapper::<Negated>().is_some());
    assert_eq!(jvp(|x: &Tensor| (x * 2.0).flip(0).sqrt(), &x, &tangent).1.isnan(), tensor![false, true]);
    assert_eq!(grad(|x: &Tensor| (x.sqrt() * &tangent).sum()).call(&x).isnan(), tensor![true, false]);
}

#[test]
fn a_saved_derivative_keeps_what_is_absent() -> Result<()> {
    let f = |x: &Tensor| {
        let roots = x.sqrt().cumprod(0).tanh().outer(&tensor![1.0, 2.0]);
        roots.at(0).softmax(0).norm() + x.sqrt().narrow(0, 0, 1).diag_embed().inv().sum()
    };
    let x = tensor![4.0, -1.0];
    let loaded = Graph::from_bytes(&trace(hessian(f)).call(&x).to_bytes()?)?;
    assert_close(&loaded.run(std::slice::from_ref(&x))?[0], &hessian(f).call(&x));
    Ok(())
}

#[test]
fn a_large_outer_product_of_derivatives_keeps_what_is_absent_and_what_is_written_later() {
    let x = Tensor::linspace(1.0, 2.0, 100);
    let has_minus_zero = |t: &Tensor| t.to_vec::<f64>().iter().any(|entry| entry.to_bits() == (-0.0_f64).to_bits());
    let weights = Tensor::ones([100, 100], DType::F64);

    let masked = grad(|w: &Tensor| w.sqrt().matmul(&x).narrow(0, 0, 99).sum());
    let slopes = masked.call(&Tensor::cat(&[weights.narrow(0, 0, 99), Tensor::zeros([1, 100], DType::F64)], 0));
    assert_close(&slopes.at(99), &x.zeros_like());
    assert!(!has_minus_zero(&slopes));

    // A -0 that the user writes into such a gradient is an ordinary zero when it comes back as a tangent.
    let mut tangent = grad(|w: &Tensor| w.matmul(&x).square().sum()).call(&weights);
    tangent.slice_mut(s![3, 4]).assign(-0.0);
    let (_, at_zero) = jvp(Tensor::sqrt, &weights.zeros_like(), &tangent);
    assert!(at_zero.slice(s![3, 4]).item::<f64>().is_nan());
}
