//! The digamma function ψ and its derivatives. Below 0 they come from ψ(x) = ψ(1 - x) - π cot πx.

use std::f64::consts::PI;

use super::coefficients::{DIGAMMA, DIGAMMA_FAR};
use super::periodic::cosecant_and_cotangent;
use crate::math::exponential::log;
use crate::math::real::Real;
use crate::math::special::BERNOULLI;
use crate::math::wide::Wide;

#[inline(always)]
pub fn digamma<R: Real>(x: R) -> R {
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

/// The highest order of [`polygamma`].
pub const MAX_POLYGAMMA: u8 = 12;

/// The derivative of ψ of an order from 1 on. A loop over it is vectorised only if the order is a constant.
#[inline(always)]
pub fn polygamma<R: Real>(order: u8, x: R) -> R {
    let (n, is_negative) = (usize::from(order), x.is_below(x.lit(0.0)));
    let size = scaled_zeta(order, R::select(is_negative, x.lit(1.0) - x, x.magnitude()));

    let (cosecant, cotangent) = cosecant_and_cotangent(x);
    let mut polynomial = x.lit(COTANGENT_SLOPES[n][n - 1]);
    for power in (0..n - 1).rev() {
        polynomial = polynomial.mul_add(cotangent, x.lit(COTANGENT_SLOPES[n][power]));
    }
    let reflected = (cosecant * cosecant).mul_add(polynomial, size).negated();
    R::select(is_negative, reflected, if order % 2 == 1 { size } else { size.negated() })
}

/// The n-th derivative of c = π cot πx is (π² + c²) Qₙ(c), where Q₁ = -1 and Qₙ₊₁ = -2c Qₙ - (π² + c²) Qₙ'.
const COTANGENT_SLOPES: [[f64; MAX_POLYGAMMA as usize]; MAX_POLYGAMMA as usize + 1] = {
    let mut rows = [[0.0; MAX_POLYGAMMA as usize]; MAX_POLYGAMMA as usize + 1];
    rows[1][0] = -1.0;
    let mut n = 1;
    while n < MAX_POLYGAMMA as usize {
        let mut power = 0;
        while power < n {
            rows[n + 1][power + 1] -= (power + 2) as f64 * rows[n][power];
            rows[n + 1][power.saturating_sub(1)] -= PI * PI * power as f64 * rows[n][power];
            power += 1;
        }
        n += 1;
    }
    rows
};

/// order! times the sum of (x + k)^-(order + 1) over k ≥ 0: some terms, and the rest by Euler and Maclaurin.
#[inline(always)]
fn scaled_zeta<R: Real>(order: u8, x: R) -> R {
    let (n, (shifts, terms)) = (f64::from(order), x.by_width((4 + order, 4), (10 + order, 8)));
    let mut coefficients = BERNOULLI;
    let mut weight = (n + 1.0) / 2.0;
    for (at, coefficient) in coefficients.iter_mut().enumerate() {
        let k = 2.0 * (at + 1) as f64;
        *coefficient *= weight;
        weight *= (n + k) * (n + k + 1.0) / ((k + 1.0) * (k + 2.0));
    }

    let last = x.lit(1.0) / (x + x.lit(shifts.into()));
    let mut series = x.lit(0.0);
    for at in (0..terms).rev() {
        series = series.mul_add(last * last, x.lit(coefficients[at]));
    }
    let mut sum = series.mul_add(last, x.lit(0.5)).mul_add(last, x.lit(1.0 / n)) * scaled_power(last, order);
    for k in (0..shifts).rev() {
        let reciprocal = x.lit(1.0) / (x + x.lit(k.into()));
        sum = reciprocal.mul_add(scaled_power(reciprocal, order), sum);
    }
    sum
}

/// n! baseⁿ. The factorial comes first, since the power alone may underflow.
#[inline(always)]
fn scaled_power<R: Real>(base: R, exponent: u8) -> R {
    let factorial: f64 = (1..=exponent).map(f64::from).product();
    let mut product = if exponent == 1 { base } else { base * base.lit(factorial) };
    for _ in 1..exponent {
        product = product * base;
    }
    product
}
