//! Slopes and curvatures at kinks and ties.

use gradstack::prelude::*;
use gradstack::{Pool, Result, check, laplacian};

use crate::common::{
    assert_close, assert_curvature, assert_gives, assert_gradient, assert_right_or_loud, assert_slopes, assert_value,
};

const INF: f64 = f64::INFINITY;
type Op<'a> = &'a dyn Fn(&Tensor) -> Tensor;

#[test]
fn the_curvature_of_a_squared_norm_at_zero_is_right_or_loud() {
    let (f, origin) = (|x: &Tensor| x.norm().square(), tensor![0.0, 0.0]);
    assert_close(&grad(f).call(&origin), &origin);
    assert_right_or_loud(|| hessian(f).call(&origin).slice(s![0, 0]), 2.0);
    assert_right_or_loud(|| jacrev(jacrev(f)).call(&origin).slice(s![0, 0]), 2.0);
    assert_right_or_loud(|| jacfwd(jacfwd(f)).call(&origin).slice(s![0, 0]), 2.0);
}

#[test]
fn no_norm_has_a_finite_curvature_at_its_kink() {
    let norms: [fn(&Tensor) -> Tensor; 4] =
        [|x| x.at(0).hypot(x.at(1)), |x| x.norm_p(3.0), |x| x.std(1), |x| x.unsqueeze(0).norm_dim(1).sum()];
    for norm in norms {
        let (f, origin) = (|x: &Tensor| norm(x).square(), tensor![0.0, 0.0]);
        assert_gradient(norm, &origin, &origin);
        for curvature in [hessian(f).call(&origin), jacrev(jacrev(f)).call(&origin), jit(hessian(f)).call(&origin)] {
            assert!(curvature.diagonal().isnan().all().item::<bool>(), "{curvature}");
        }
    }
}

#[test]
fn kinks_and_ties_have_the_stated_slopes() {
    let zero = Tensor::scalar(0.0);
    assert_close(&grad(Tensor::amax).call(&tensor![7.0, 7.0, 1.0]), &tensor![0.5, 0.5, 0.0]);
    assert_close(&grad(Tensor::norm).call(&tensor![0.0, 0.0]), &tensor![0.0, 0.0]);
    assert_close(&grad(|t: &Tensor| t.maximum(t)).call(&zero), &Tensor::scalar(1.0));
    assert_close(&grad(|t: &Tensor| t.relu() + t.abs()).call(&zero), &zero);
}

#[test]
fn equal_elements_have_no_spread_and_slope_zero() {
    for value in [0.0, 0.1, 1.1e200, 1.7e308] {
        let x = Tensor::full([7], value);
        for f in [&(|x: &Tensor| x.std(1)) as Op, &|x| x.var(1)] {
            assert_value(f, &x, &[0.0]);
            assert_slopes(f, &x, &[0.0; 7]);
        }
        assert_value(&|x| x.layer_norm([7], None, None, 1e-5), &x, &[0.0; 7]);
    }
    assert_value(&|x| x.var(1), &tensor![1e9 + 1.0, 1e9 + 2.0, 1e9 + 3.0], &[1.0]);
    assert_slopes(&|x| x.layer_norm([2], None, None, 0.25).at(0), &tensor![3.0, 3.0], &[1.0, -1.0]);
    assert_curvature(|t| (t * tensor![-1.0, 1.0]).var(0), 0.0, 2.0);
}

#[test]
fn every_norm_has_slope_zero_at_zero() {
    for p in [-INF, -1.0, 0.0, 0.5, 1.0, 1.5, 2.0, 3.0, INF] {
        assert_value(&|x| x.norm_p(p), &tensor![0.0, 0.0], &[0.0]);
        assert_slopes(&|x| x.norm_p(p), &tensor![0.0, 0.0], &[0.0, 0.0]);
        assert_slopes(&|x| x.norm_p(p), &tensor![0.0, 2.0], &[0.0, f64::from(p > 0.0)]);
    }
    assert_slopes(&|x| x.norm_dim(1), &tensor![[0.0, 0.0], [3.0, 4.0]], &[0.0, 0.0, 0.6, 0.8]);
    assert_curvature(|t| (t * tensor![1.0, 2.0]).norm_squared(), 0.0, 10.0);
    assert_curvature(|t| (t * tensor![1.0, 0.0] + tensor![0.0, 2.0]).norm(), 0.0, 0.5);
}

#[test]
fn ties_share_equally_wherever_an_extreme_is_taken() {
    assert_slopes(&|x| x.max_pool2d(Pool::new([1, 3])), &tensor![[[2.0, 2.0, 1.0]]], &[0.5, 0.5, 0.0]);
    assert_slopes(&|x| x.norm_p(INF), &tensor![-2.0, 2.0], &[-0.5, 0.5]);
    assert_slopes(&|x| x.clamp(0.0, 1.0), &tensor![0.0, 0.5, 1.0, 2.0], &[0.5, 1.0, 0.5, 0.0]);
    assert_slopes(&Tensor::amin, &tensor![1.0, 1.0, 1.0, 1.0], &[0.25; 4]);
}

#[test]
fn the_curvature_of_a_squared_magnitude_at_zero_is_right_or_loud() {
    let smooth: [fn(&Tensor) -> Tensor; 3] =
        [|x| x.abs().square().sum(), |x| (x.abs() * x.abs()).sum(), |x| -2.0 * x.abs().cos().sum()];
    for f in smooth {
        let zero = Tensor::scalar(0.0);
        let curvatures = [grad(grad(f)).call(&zero), jit(hessian(f)).call(&zero), laplacian(f).call(&zero)];
        assert!(curvatures.iter().all(|found| found.item::<f64>().is_nan()), "{curvatures:?}");
        assert_gives(|x| grad(f).call(x), &zero, &[0.0], 0.0);
    }
    // The NaN stays in its own entry, and out of the norms that are smooth there.
    let x = tensor![0.0, 2.0];
    assert_gives(|x| hessian(smooth[0]).call(x).flatten(0, 1).narrow(0, 1, 3), &x, &[0.0, 0.0, 2.0], 0.0);
    for p in [3.0, 4.0] {
        assert_gives(|x| hessian(|x: &Tensor| x.norm_p(p)).call(x).at(0), &x, &[0.0; 2], 0.0);
    }
}

#[test]
fn ties_infinities_and_dropped_rows_have_the_documented_slopes() -> Result<()> {
    let (x, ids) = (tensor![0.1, 0.1, 0.1, f64::NAN, f64::INFINITY, 2.0], tensor![0, 0, 0, -1, 1, 1]);
    assert_eq!(x.segment_max(&ids, 2), tensor![0.1, f64::INFINITY]);
    let slopes = grad(|x: &Tensor| x.segment_max(&ids, 2).sum() * 3.0).call(&x);
    assert_eq!(slopes, tensor![1.0, 1.0, 1.0, 0.0, 3.0, 0.0]);

    let tails = tensor![f64::NEG_INFINITY, 1.0, f64::INFINITY].quantile(tensor![0.0, 0.25, 0.5, 1.0]);
    assert_eq!(tails, tensor![f64::NEG_INFINITY, f64::NEG_INFINITY, 1.0, f64::INFINITY]);
    assert!(x.narrow(0, 0, 3).quantile(tensor![-0.1, 1.1]).isnan().all().item::<bool>());
    check(|x: &Tensor, q: &Tensor| x.quantile(q)).order(2).call(&tensor![3.0, -1.0, 0.5], &tensor![0.2, 0.9])
}
