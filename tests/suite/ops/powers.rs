//! Zeros in powers and products.

use gradstack::prelude::*;

use crate::common::{assert_close, assert_curvature, assert_gradient, assert_right_or_loud};

const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;

#[test]
fn the_mixed_second_derivative_of_a_power_at_a_zero_base_is_right_or_loud() {
    // It is aᵇ⁻¹ (1 + b ln a).
    let (f, point) = (|p: &Tensor| p.at(0).pow(p.at(1)), tensor![0.0, 1.0]);
    assert_close(&grad(f).call(&point), &tensor![1.0, 0.0]);
    assert_right_or_loud(|| hessian(f).call(&point).slice(s![0, 1]), -INF);
    assert_right_or_loud(|| hessian(f).call(&point).slice(s![1, 0]), -INF);
}

#[test]
fn the_mixed_derivatives_of_a_power_at_a_zero_base_are_their_limits() {
    let f = |p: &Tensor| p.at(0).pow(p.at(1));
    for (exponent, by_base, mixed) in [(1.0, 0.0, -INF), (1.5, INF, 0.0), (2.0, 2.0, 0.0), (3.0, 0.0, 0.0)] {
        let (point, expected) = (tensor![0.0, exponent], tensor![[by_base, mixed], [mixed, 0.0]]);
        assert_eq!(hessian(f).call(&point), expected);
        assert_eq!(jacfwd(jacfwd(f)).call(&point), expected);
        let reverse = jacrev(jacrev(f)).call(&point);
        assert!((reverse.equal(&expected) | reverse.isnan()).all().item::<bool>(), "{reverse}");
    }
    let third = jacfwd(hessian(f)).call(&tensor![0.0, 2.0]);
    [s![0, 0, 1], s![0, 1, 0], s![1, 0, 0]].into_iter().for_each(|at| assert_right_or_loud(|| third.slice(at), -INF));
}

#[test]
fn a_product_of_finite_factors_with_a_zero_among_them_is_zero() {
    let x = Tensor::arange(0..100).to_dtype(DType::F32);
    assert_eq!(x.prod().item::<f32>(), 0.0);
    assert_eq!(grad(Tensor::prod).call(&x).to_vec::<f32>()[1..], [0.0; 99]);
    assert_eq!(jit(Tensor::prod).call(&x).item::<f32>(), 0.0);
}

#[test]
fn a_factor_zero_or_infinity_decides_a_product_unless_it_meets_the_other() {
    let rows = tensor![[1e200, 1e200, 0.0], [1e-200, -1e-200, INF], [INF, 1.0, 0.0], [NAN, 1.0, 0.0]];
    for products in [rows.prod_dim(1), rows.cumprod(1).select(1, 2)] {
        assert_eq!(products.slice(s![..2]), tensor![0.0, -INF]);
        assert!(products.slice(s![2..]).isnan().all().item::<bool>());
    }
    assert_gradient(Tensor::prod, &tensor![0.0, 1e200, 1e200, 1e200], &tensor![INF, 0.0, 0.0, 0.0]);
}

#[test]
fn zeros_in_powers_and_products_are_ordinary_points() {
    assert_curvature(|x| (tensor![5.0, 3.0, 2.0] * x.pow(tensor![0.0, 1.0, 2.0])).sum(), 0.0, 4.0);
    assert_curvature(|t| (t + tensor![2.0, 0.0, 3.0]).cumprod(0).sum(), 0.0, 12.0);
    assert_curvature(|t| (t + tensor![0.0, 0.0, 3.0]).prod(), 0.0, 6.0);
}
