use gradstack::hooks::{hooked, observer};
use gradstack::modes::{FlopCounter, Mode, NanCheck, with_mode};
use gradstack::{Op, Result, prelude::*};

#[test]
fn finding_a_nan() {
    // ANCHOR: nan
    let distance = |x: &Tensor| x.square().sum().sqrt();
    let xs = tensor![[3.0, 4.0], [0.0, 0.0]];
    assert!(vmap(grad(distance)).call(&xs).isnan().any().item::<bool>());

    let error = catch(|| with_mode(NanCheck, || vmap(grad(distance)).call(&xs))).unwrap_err();
    assert!(error.to_string().starts_with("`mul` made a NaN in example 1, in the backward pass (at "));
    // ANCHOR_END: nan

    // ANCHOR: mended
    let guarded = |x: &Tensor| x.square().sum().gt(0.0).if_else(distance(x), 0.0);
    assert_eq!(vmap(grad(guarded)).call(&xs).at(1), tensor![0.0, 0.0]);
    assert_eq!(vmap(grad(Tensor::norm)).call(&xs).at(1), tensor![0.0, 0.0]);
    // ANCHOR_END: mended
}

#[test]
fn counting() {
    // ANCHOR: flops
    let (flops, w) = (FlopCounter::default(), Tensor::fake([1000, 1000], DType::F32));
    with_mode(flops.clone(), || grad(|w: &Tensor| w.matmul(w).sum()).call(&w));
    assert_eq!(flops.by_op()["contract"], 6_000_000_000);
    // ANCHOR_END: flops
}

// ANCHOR: mode
/// Rounds every f64 result to f32, to show how much precision a program needs.
struct SinglePrecision;

impl Mode for SinglePrecision {
    fn dispatch(&self, op: &Op, args: &[Tensor]) -> Result<Vec<Tensor>> {
        let round = |y: &Tensor| {
            if y.dtype() == DType::F64 { y.to_dtype(DType::F32).to_dtype(DType::F64) } else { y.clone() }
        };
        Ok(op.apply(args)?.map_leaves(round))
    }
}
// ANCHOR_END: mode

#[test]
fn a_mode_of_ones_own() {
    assert_eq!(with_mode(SinglePrecision, || Tensor::scalar(1e-9) + 1.0 - 1.0), Tensor::scalar(0.0));
}

#[test]
fn hooks() {
    // ANCHOR: hook
    let f = |x: &Tensor| {
        let y = x.exp();
        y.register_hook(observer(|g: &Tensor| {
            println!("the gradient of y is {g}");
            Ok(())
        }));
        y.register_hook(|g| Some(g.clamp(-3.0, 3.0)));
        y * 10.0
    };
    assert_eq!(jit(vmap(grad(f))).call(&tensor![0.0, 0.0]), tensor![3.0, 3.0]);
    // ANCHOR_END: hook

    // ANCHOR: hooked
    let layer = hooked(|w: &Tensor, x: &Tensor| w * x);
    let step = jit(grad(&layer));
    let (w, x) = (Tensor::scalar(1.0), Tensor::scalar(5.0));
    {
        let _reversed = layer.register_pre_hook(|g| Some(-g)).remove_on_drop();
        assert_eq!(step.call(&w, &x).item::<f64>(), -5.0);
    }
    assert_eq!(step.call(&w, &x).item::<f64>(), 5.0);
    // ANCHOR_END: hooked
}
