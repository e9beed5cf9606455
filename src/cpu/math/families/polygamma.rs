//! The digamma function ψ and its first derivatives. Below 0 they come from ψ(x) = ψ(1 - x) - π cot πx.

use super::coefficients::{DIGAMMA, DIGAMMA_FAR};
use super::periodic::cosecant_and_cotangent;
use crate::cpu::math::exponential::log;
use crate::cpu::math::real::Real;
use crate::cpu::math::wide::Wide;

#[inline(always)]
pub(crate) fn digamma<R: Real>(x: R) -> R {
    let (zero, one) = (x.lit(0.0), x.lit(1.0));
    let is_negative = x.is_below(zero);
    let positive = R::select(is_negative, one - x, x);
    let reciprocal = one / positive;

    // ψ(x) = ψ(x + 1) - 1 / x brings x to between 1 and 3, where the root is factored out.
    let (is_small, root) = (positive.is_below(one), Wide::constant(x, 1.4616321449683622, 9.549995429965697e-17));
    let shift = R::select(is_small, one, zero);
    let (from_root, from_two) = (positive - (root.high - shift) - root.low, positive - (x.lit(2.0) - shift));
    let near = from_root.mul_add(DIGAMMA.at(from_two), R::select(is_small, reciprocal.negated(), zero));
    let far = log(positive) - reciprocal * reciprocal.mul_add(DIGAMMA_FAR.at(reciprocal * reciprocal), x.lit(0.5));
    let of_positive = R::select(positive.is_below(x.lit(3.0)), near, far);

    let reflected = of_positive - cosecant_and_cotangent(x).1;
    R::select(is_negative, R::select(x.equals(x.round_ties_even()), x.lit(f64::NAN), reflected), of_positive)
}

/// The derivative of ψ of order 1 or 2.
#[inline(always)]
pub(crate) fn polygamma<const ORDER: u8, R: Real>(x: R) -> R {
    let is_negative = x.is_below(x.lit(0.0));
    let zeta = hurwitz_zeta::<ORDER, R>(R::select(is_negative, x.lit(1.0) - x, x.magnitude()));
    let (cosecant, cotangent) = cosecant_and_cotangent(x);
    match ORDER {
        1 => R::select(is_negative, cosecant.mul_add(cosecant, zeta.negated()), zeta),
        _ => R::select(is_negative, (cosecant * cosecant).mul_add(cotangent, zeta), zeta) * x.lit(-2.0),
    }
}

/// The sum of (x + k)^-(ORDER + 1) over k ≥ 0: some terms, and the rest by Euler and Maclaurin.
#[inline(always)]
fn hurwitz_zeta<const ORDER: u8, R: Real>(x: R) -> R {
    const BERNOULLI: [f64; 8] =
        [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0, -691.0 / 2730.0, 7.0 / 6.0, -3617.0 / 510.0];
    let (shifts, terms) = x.by_width((5, 4), (11, 8));
    let last = x.lit(1.0) / (x + x.lit(f64::from(shifts)));
    let mut series = x.lit(0.0);
    for at in (0..terms).rev() {
        let weight = if ORDER == 1 { 1.0 } else { at as f64 + 1.5 };
        series = series.mul_add(last * last, x.lit(weight * BERNOULLI[at]));
    }
    let bracket = series.mul_add(last, x.lit(0.5)).mul_add(last, x.lit(1.0 / f64::from(ORDER)));
    let mut sum = bracket * if ORDER == 1 { last } else { last * last };
    for k in (0..shifts).rev() {
        let reciprocal = x.lit(1.0) / (x + x.lit(f64::from(k)));
        sum = reciprocal.mul_add(if ORDER == 1 { reciprocal } else { reciprocal * reciprocal }, sum);
    }
    sum
}
