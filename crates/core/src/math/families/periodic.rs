//! Functions of πx, whose zeros and poles are exact.

use std::f64::consts::PI;

use super::coefficients::{SINC, SINC_SLOPE};
use crate::math::real::Real;

/// sin(πx) / πx.
#[inline(always)]
pub fn sinc<R: Real>(x: R) -> R {
    let whole = x.round_ties_even();
    let (rest, half) = (x - whole, whole * x.lit(0.5));
    let near_zero = SINC.at(rest * rest);
    let size = R::select(whole.equals(x.lit(0.0)), near_zero, near_zero * (rest / x));
    let signed = R::select(half.equals(half.round_ties_even()), size, size.negated());
    R::select(x.magnitude().equals(x.lit(f64::INFINITY)), x.lit(0.0), signed)
}

/// (cos πx - sinc x) / x, which would cancel near 0.
#[inline(always)]
pub fn sinc_slope<R: Real>(x: R) -> R {
    let whole = x.round_ties_even();
    let (rest, half) = (x - whole, whole * x.lit(0.5));
    let complement = x.lit(0.5) - rest.magnitude();
    let cosine = x.lit(PI) * complement * SINC.at(complement * complement);
    let size = (cosine - SINC.at(rest * rest) * (rest / x)) / x;
    let signed = R::select(half.equals(half.round_ties_even()), size, size.negated());
    let slope = R::select(whole.equals(x.lit(0.0)), x * SINC_SLOPE.at(rest * rest), signed);
    R::select(x.magnitude().equals(x.lit(f64::INFINITY)), x.lit(0.0), slope)
}

/// ±π / sin πx, and π cot πx.
#[inline(always)]
pub(super) fn cosecant_and_cotangent<R: Real>(x: R) -> (R, R) {
    let rest = x - x.round_ties_even();
    let complement = x.lit(0.5) - rest.magnitude();
    let cosecant = x.lit(1.0) / (rest * SINC.at(rest * rest));
    (cosecant, cosecant * (x.lit(PI) * complement * SINC.at(complement * complement)))
}
