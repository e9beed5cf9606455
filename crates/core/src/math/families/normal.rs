//! The far tails of the normal distribution: exp(x²) erfc x, and the quantile function.

use std::f64::consts::SQRT_2;

use super::coefficients::{ERFCX, ERFCX_SLOPE, ERFINV_FAR_TAIL};
use crate::math::coefficients::{ERFINV_MIDDLE, ERFINV_TAIL};
use crate::math::exponential::{exp, log, wide_exp};
use crate::math::real::Real;
use crate::math::wide::Wide;

const SQRT_TAU: f64 = 2.5066282746310007;

/// exp x², without the error of rounding x².
#[inline(always)]
fn exp_square<R: Real>(x: R) -> R {
    let (near_one, (first, second)) = wide_exp(Wide::product(x, x));
    near_one.rounded() * first * second
}

/// 1 / (|x| + 3), and the variable of the polynomials.
#[inline(always)]
fn folded<R: Real>(x: R) -> (R, R) {
    let reciprocal = x.lit(1.0) / (x.magnitude() + x.lit(3.0));
    (reciprocal, reciprocal.mul_add(x.lit(-3.0), x.lit(0.5)))
}

/// erfcx(-x) = 2 exp x² - erfcx x.
#[inline(always)]
pub fn erfcx<R: Real>(x: R) -> R {
    let (reciprocal, t) = folded(x);
    let of_size = reciprocal * ERFCX.at(t);
    let value = R::select(x.has_sign_bit(), exp_square(x).mul_add(x.lit(2.0), of_size.negated()), of_size);
    R::select(x.equals(x.lit(0.0)), x.lit(1.0), value)
}

/// Not 2x erfcx x - 2 / √π, which cancels for large x.
#[inline(always)]
pub fn erfcx_slope<R: Real>(x: R) -> R {
    let (reciprocal, t) = folded(x);
    let of_size = reciprocal * ERFCX_SLOPE.at(t) * reciprocal;
    R::select(x.has_sign_bit(), exp_square(x).mul_add(x * x.lit(4.0), of_size), of_size)
}

/// By f⁽ⁿ⁺¹⁾ = 2x f⁽ⁿ⁾ + 2n f⁽ⁿ⁻¹⁾. Its error grows as exp(2x √2n) upwards, and shrinks alike downwards.
pub(super) fn erfcx_derivative(order: u8, x: f64) -> f64 {
    let (order, root) = (u32::from(order), (2.0 * f64::from(order)).sqrt());
    if x * root <= 2.0 || order == 0 {
        let next = |(lower, higher), n| (higher, 2.0 * (x * higher + f64::from(n) * lower));
        return (1..=order).fold((erfcx(x), erfcx_slope(x)), next).0;
    }
    let start = ((root + 19.0 / x).powi(2) / 2.0) as u32 + 12;
    let (mut ratio, mut derivative) = (0.0, erfcx(x));
    for n in (1..=start).rev() {
        ratio = 2.0 * f64::from(n) / (2.0 * x + ratio);
        if n <= order {
            derivative *= -ratio;
        }
    }
    derivative
}

/// √2 erfinv y for y = 2p - 1. The polynomials' variable, w = -ln(1 - y²), comes from p, which has more digits.
#[inline(always)]
pub fn ndtri<R: Real>(p: R) -> R {
    let one = p.lit(1.0);
    let w = p.lit(0.0) - log(p * p.lit(4.0) * (one - p));
    let root = w.sqrt();
    let reciprocal = one / root;
    let tail = ERFINV_TAIL.at(p.lit(0.34375) - reciprocal);
    // The bound is the end of the fit, which only 0 and 1 pass.
    let far_tail = ERFINV_FAR_TAIL.at((p.lit(0.125) - reciprocal).at_most(p.lit(p.by_width(0.027, 0.0885))));
    let tail = R::select(w.is_below(p.lit(16.0)), tail, far_tail);
    let ratio = R::select(w.is_below(p.lit(4.0)), ERFINV_MIDDLE.at(w - p.lit(2.0)), root * tail);
    (p + p - one) * p.lit(SQRT_2) * ratio
}

#[inline(always)]
pub fn ndtri_slope<R: Real>(p: R) -> R {
    let x = ndtri(p);
    p.lit(SQRT_TAU) * exp(x * x * p.lit(0.5))
}

/// It is Pₙ(x) times the n-th power of the slope, where x = ndtri p, P₁ = 1 and Pₙ₊₁ = Pₙ' + n x Pₙ.
pub(super) fn ndtri_derivative(order: u8, p: f64) -> f64 {
    if order == 0 {
        return ndtri(p);
    }
    let mut coefficients = vec![1.0];
    for n in 1..order {
        let at = |power: usize| coefficients.get(power).copied().unwrap_or(0.0);
        let next =
            |power: usize| (power + 1) as f64 * at(power + 1) + f64::from(n) * power.checked_sub(1).map_or(0.0, at);
        coefficients = (0..=coefficients.len()).map(next).collect();
    }
    let x = ndtri(p);
    let polynomial = coefficients.into_iter().rev().reduce(|sum, coefficient| sum * x + coefficient);
    polynomial.unwrap_or_default() * ndtri_slope(p).powi(order.into())
}
