//! Hyperbolic functions and their inverses.

use super::coefficients::SINH;
use super::exponential::{half_exp, join_log, log1p, moderate_expm1, split_log1p};
use super::real::Real;

#[inline(always)]
pub fn sinh<R: Real>(x: R) -> R {
    let (size, square) = (x.magnitude(), x * x);
    let half = half_exp(size);
    let series = (size * square).mul_add(SINH.at(square), size);
    R::select(size.is_below(x.lit(1.0)), series, half - x.lit(0.25) / half).or(x.sign_bit())
}

#[inline(always)]
pub fn cosh<R: Real>(x: R) -> R {
    let half = half_exp(x.magnitude());
    half + x.lit(0.25) / half
}

#[inline(always)]
pub fn tanh<R: Real>(x: R) -> R {
    let size = x.magnitude().at_most(x.lit(20.0));
    let e = moderate_expm1(size + size);
    (e / (e + x.lit(2.0))).or(x.sign_bit())
}

/// ln(1 + `excess`), where that sum is x + √(x² ± 1). Before x² can overflow, the sum has become 2x.
#[inline(always)]
fn area<R: Real>(x: R, excess: R) -> R {
    let is_moderate = x.is_below(x.lit(1e18));
    let (k, rest) = split_log1p(R::select(is_moderate, excess, x));
    R::select(x.is_below_infinity(), join_log(k + R::select(is_moderate, x.lit(0.0), x.lit(1.0)), rest), x)
}

#[inline(always)]
pub fn asinh<R: Real>(x: R) -> R {
    let (size, one) = (x.magnitude(), x.lit(1.0));
    area(size, size.mul_add(size / (one + x.mul_add(x, one).sqrt()), size)).or(x.sign_bit())
}

#[inline(always)]
pub fn acosh<R: Real>(x: R) -> R {
    let above_one = x - x.lit(1.0);
    let root = above_one.mul_add(above_one, above_one + above_one).sqrt();
    R::select(x.is_below(x.lit(1.0)), x.lit(f64::NAN), area(x, above_one + root))
}

/// ½ ln(1 + 2x / (1 - x)), with the exact term 2x taken out of the quotient.
#[inline(always)]
pub fn atanh<R: Real>(x: R) -> R {
    let size = x.magnitude();
    let twice = size + size;
    let excess = twice.mul_add(size / (x.lit(1.0) - size), twice);
    R::select(x.lit(1.0).is_below(size), x.lit(f64::NAN), log1p(excess) * x.lit(0.5)).or(x.sign_bit())
}
