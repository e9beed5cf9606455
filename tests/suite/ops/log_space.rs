//! Logarithms of sums, at infinities and across wide gaps.

use std::f64::consts::LN_2;

use gradstack::prelude::*;

use crate::common::{assert_close, assert_curvature, assert_gradient, assert_slopes, assert_value};

const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;

#[test]
fn entropy_has_a_gradient_when_a_class_is_ruled_out() {
    let entropy = |p: Tensor| -p.xlogy(&p).sum();
    let (ln, allowed) = (f64::ln, tensor![true, true, false]);
    let expected = tensor![ln(4.0) - 1.0, ln(4.0 / 3.0) - 1.0, 0.0];
    assert_gradient(|p| entropy(allowed.if_else(p, 0.0)), &tensor![0.25, 0.75, 0.5], &expected);

    // The probabilities are ¼, ¾ and 0 again.
    let slope = 3.0 / 16.0 * ln(3.0);
    assert_gradient(|logits| entropy(logits.softmax(0)), &tensor![0.0, ln(3.0), -INF], &tensor![slope, -slope, 0.0]);
}

#[test]
fn log_space_takes_minus_infinity_and_wide_gaps() {
    let nested = |t: &Tensor| (t + Tensor::full([2], f64::NEG_INFINITY)).logsumexp().logaddexp(t);
    assert_close(&grad(nested).call(&Tensor::scalar(1.0)), &Tensor::scalar(1.0));
    assert_curvature(|t| t.logaddexp(0.0), -1000.0, 0.0);
    assert_curvature(Tensor::softplus, 0.0, 0.25);
}

#[test]
fn logsumexp_takes_infinities_and_wide_gaps() {
    let cases = [
        ([-INF, -INF, -INF], -INF, [0.0, 0.0, 0.0]),
        ([-INF, 1.0, 1.0], 1.0 + LN_2, [0.0, 0.5, 0.5]),
        ([1e300, 1e300, -1e308], 1e300, [0.5, 0.5, 0.0]),
        ([-2000.0, -1000.0, -INF], -1000.0, [0.0, 1.0, 0.0]),
        ([INF, 1000.0, -INF], INF, [1.0, 0.0, 0.0]),
        ([NAN, 0.0, 1.0], NAN, [NAN; 3]),
    ];
    for (x, value, slopes) in cases {
        let x = Tensor::from_vec(x.to_vec(), [3]).unwrap();
        assert_value(&Tensor::logsumexp, &x, &[value]);
        assert_slopes(&Tensor::logsumexp, &x, &slopes);
    }
    assert_value(&Tensor::logsumexp, &Tensor::zeros([0], DType::F64), &[-INF]);
    assert_curvature(|t| (t + tensor![-INF, -INF]).logsumexp(), 0.0, 0.0);
    assert_curvature(|t| (t * tensor![1.0, 0.0, 1.0] + tensor![0.0, 0.0, -INF]).logsumexp(), 0.0, 0.25);
    assert_curvature(|t| (t * tensor![1.0, 0.0]).logsumexp(), -1000.0, 0.0);
    assert_curvature(|t| (t * tensor![1.0, 0.0]).logsumexp(), 1000.0, 0.0);
}

#[test]
fn softmax_and_cross_entropy_take_infinities_and_wide_gaps() {
    let masked = tensor![1e30, 1e30, -INF];
    assert_value(&|x| x.softmax(0), &masked, &[0.5, 0.5, 0.0]);
    assert_slopes(&|x| x.softmax(0).at(0), &masked, &[0.25, -0.25, 0.0]);
    assert_value(&|x| x.log_softmax(0), &masked, &[-LN_2, -LN_2, -INF]);
    assert_slopes(&|x| x.cross_entropy(&Tensor::scalar(0)), &masked, &[-0.5, 0.5, 0.0]);

    let certain = tensor![INF, 1000.0];
    assert_value(&|x| x.softmax(0), &certain, &[1.0, 0.0]);
    assert_slopes(&|x| x.softmax(0).at(0), &certain, &[0.0, 0.0]);
    assert_value(&|x| x.cross_entropy(&Tensor::scalar(0)), &certain, &[0.0]);

    let wide = tensor![-1e5, 1e5];
    assert_value(&|x| x.cross_entropy(&Tensor::scalar(0)), &wide, &[2e5]);
    assert_slopes(&|x| x.cross_entropy(&Tensor::scalar(0)), &wide, &[-1.0, 1.0]);
    assert_value(&|x| x.softmax(0), &tensor![-INF, -INF], &[NAN, NAN]);
    assert_curvature(|t| (t * tensor![1.0, 0.0, 1.0] + tensor![0.0, 0.0, -INF]).log_softmax(0).at(0), 0.0, -0.25);
}

#[test]
fn the_logsumexp_of_no_elements_is_a_flat_stretch() {
    let slope = |x: &Tensor| jvp(|x: &Tensor| x.logsumexp().square(), x, x).1;
    let (graph, empty) = (trace(slope).dynamic(0, 0, "n").call(&tensor![1.0, 2.0]), Tensor::zeros([0], DType::F64));
    assert_eq!(slope(&empty), Tensor::scalar(0.0));
    assert_eq!(graph.run(&[empty]).unwrap(), [Tensor::scalar(0.0)]);
}
