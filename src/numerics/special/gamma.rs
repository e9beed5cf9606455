//! Combinations of ln Γ whose terms would cancel.

use std::f64::consts::TAU;

use super::lanes::{piecewise, polynomial};
use crate::ir::Precision;
use crate::tensor::Tensor;

/// From here on, five terms of Stirling's series give all the digits.
pub(crate) const STIRLING_FROM: f64 = 15.0;

/// ln Γ(x + step) - ln Γ(x). For a short step it is the integral of ψ, by Gauss's rule of three points.
pub(crate) fn lgamma_rise(x: &Tensor, step: &Tensor) -> Tensor {
    let ratio = match x.dtype().precision() {
        Precision::Single => 4.0,
        Precision::Double => 64.0,
    };
    let is_short = (step.detach().abs() * ratio).lt(x);
    let integral = || {
        let offset = 0.15_f64.sqrt();
        let [first, middle, last] = [0.5 - offset, 0.5, 0.5 + offset].map(|node| (x + step * node).digamma());
        step * ((first + last) * (5.0 / 18.0) + middle * (8.0 / 18.0))
    };
    piecewise(&is_short, integral, || (x + step).lgamma() - x.lgamma())
}

pub(crate) fn betaln(a: &Tensor, b: &Tensor) -> Tensor {
    // `minimum` and `maximum` would lose the curvature at a tie.
    let is_ordered = a.lt(b);
    let (small, large) = (is_ordered.if_else(a, b), is_ordered.if_else(b, a));
    (a.equal(0.0) & b.equal(0.0)).if_else(f64::INFINITY, small.lgamma() - lgamma_rise(&large, &small))
}

/// ln(meanᵏ exp(-mean) / k!), for a real k ≥ 0. `excess` is mean - k, which a caller may know to more digits.
pub(crate) fn log_poisson(k: &Tensor, mean: &Tensor, excess: &Tensor) -> Tensor {
    let is_large = k.ge(STIRLING_FROM);
    let by_stirling = || large_log_poisson(&is_large.if_else(k, STIRLING_FROM), mean, excess);
    piecewise(&is_large, by_stirling, || k.xlogy(mean) - mean - (k + 1.0).lgamma())
}

/// [`log_poisson`] for k from [`STIRLING_FROM`] on, with the terms of size k ln k cancelled beforehand.
pub(crate) fn large_log_poisson(k: &Tensor, mean: &Tensor, excess: &Tensor) -> Tensor {
    let relative = excess / k;
    let is_near = relative.gt(-0.5);
    let log_ratio = is_near.if_else(is_near.if_else(&relative, 0.0).log1p(), (mean / k).log());
    k * log_ratio - excess + large_log_peak(k)
}

/// [`large_log_poisson`] where the mean is k.
fn large_log_peak(k: &Tensor) -> Tensor {
    const STIRLING: [f64; 5] = [1.0 / 12.0, -1.0 / 360.0, 1.0 / 1260.0, -1.0 / 1680.0, 1.0 / 1188.0];
    let reciprocal = k.reciprocal();
    -0.5 * (k.log() + TAU.ln()) - polynomial(&STIRLING, &reciprocal.square()) * reciprocal
}

/// ln((i + j)! / (i! j!) xⁱ yʲ), where x + y = 1. It is the chance of two Poisson counts, given their sum.
pub(crate) fn log_binomial([i, j]: [&Tensor; 2], [x, y]: [&Tensor; 2]) -> Tensor {
    let (total, excess) = (i + j, j * x - i * y);
    let is_large = total.ge(STIRLING_FROM);
    let of_total = piecewise(
        &is_large,
        || large_log_peak(&is_large.if_else(&total, STIRLING_FROM)),
        || total.xlogy(&total) - &total - (&total + 1.0).lgamma(),
    );
    log_poisson(i, &(&total * x), &excess) + log_poisson(j, &(&total * y), &-excess) - of_total
}

/// [`log_binomial`] for i and j from [`STIRLING_FROM`] on.
pub(crate) fn large_log_binomial([i, j]: [&Tensor; 2], [x, y]: [&Tensor; 2]) -> Tensor {
    let (total, excess) = (i + j, j * x - i * y);
    large_log_poisson(i, &(&total * x), &excess) + large_log_poisson(j, &(&total * y), &-excess)
        - large_log_peak(&total)
}
