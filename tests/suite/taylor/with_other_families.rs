//! Higher orders and sparsity, through complex numbers and special functions.

use gradstack::prelude::*;
use gradstack::{ErrorKind, laplacian, sparse_hessian, sparse_jacobian, taylor};

use crate::common::{assert_close, assert_raises};

type Field = fn(&Tensor) -> Tensor;

/// Each takes four reals to four.
const FIELDS: [Field; 9] = [
    |x| (phasor(x).exp() / (phasor(x) + 2.0)).imag(),
    |x| (phasor(x).sqrt() * phasor(x).conj()).abs() + phasor(x).log().angle(),
    |x| (phasor(x).pow(3) + phasor(x).tanh() * phasor(x).square()).real(),
    |x| (phasor(x).fft(0) * phasor(x)).ifft(0).abs(),
    |x| x.rfft(0).square().irfft(4, 0),
    |x| (phasor(x).outer(&phasor(x)) + 3.0 * Tensor::eye(4, DType::C128)).solve(&phasor(x)).real(),
    |x| x.log_ndtr() * x.roll(1, 0).i0e() + x.erfcx(),
    |x| x.at(tensor![3, 3, 0, 1]).exp().cummax(0).0 * x,
    |x| sparse_jacobian(|y: &Tensor| 4.0 * y + y.roll(1, 0).sin()).call(x).solve(x),
];

fn point() -> Tensor {
    tensor![0.3, 1.1, -0.7, 0.9]
}

fn phasor(x: &Tensor) -> Tensor {
    Tensor::complex(&x.sin(), &x.roll(1, 0).square())
}

#[test]
fn taylor_mode_is_nested_jvp() {
    let (x, v) = (point(), tensor![1.0, -0.5, 0.25, 2.0]);
    for f in FIELDS {
        let first = |x: &Tensor| jvp(f, x, &v).1;
        let second = |x: &Tensor| jvp(first, x, &v).1;
        let (_, found) = taylor(f, &x, &[v.clone(), v.zeros_like(), v.zeros_like()]);
        assert_close(&Tensor::stack(&found, 0), &Tensor::stack(&[first(&x), second(&x), jvp(second, &x, &v).1], 0));
    }
}

#[test]
fn the_laplacian_is_the_trace_of_the_hessian() {
    for f in FIELDS {
        let total = |x: &Tensor| f(x).sin().sum();
        assert_close(&laplacian(total).call(&point()), &hessian(total).call(&point()).trace());
    }
    let z = phasor(&point());
    assert_raises(ErrorKind::DType, &["laplacian", "real"], || laplacian(Tensor::norm_squared).call(&z));
}

#[test]
fn sparse_derivatives_are_the_dense_ones() {
    for f in FIELDS {
        let total = |x: &Tensor| f(x).sin().sum();
        assert_close(&sparse_jacobian(f).call(&point()).to_dense(), &jacfwd(f).call(&point()));
        assert_close(&sparse_hessian(total).call(&point()).to_dense(), &hessian(total).call(&point()));
    }
}

#[test]
fn a_complex_result_of_a_callback_has_no_derivative() {
    let through = |x: &Tensor| gradstack::callback(x, &phasor(x), |x| Ok(phasor(x))).abs().sum();
    assert_raises(ErrorKind::MissingRule, &["callback"], || jvp(through, &point(), &point()));
}
