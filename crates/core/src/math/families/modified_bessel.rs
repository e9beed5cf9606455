//! The modified Bessel functions of orders 0 and 1. Each is a polynomial in x² near 0, and far out an exponential
//! over √x, times a polynomial in 1 / x.

use super::coefficients::{I0_FAR, I0_NEAR, I1_FAR, I1_NEAR, K0_FAR, K0_NEAR, K1_FAR, K1_NEAR};
use crate::math::exponential::{exp, log};
use crate::math::real::Real;

/// Whether x is near 0, and I(|x|) if so, and exp(-|x|) I(|x|) if not.
#[inline(always)]
fn first_kind<const ORDER: u8, R: Real>(size: R) -> (R::Mask, R) {
    let is_near = size.is_below(size.lit(size.by_width(6.0, 10.0)));
    let (square, reciprocal) = (size * size, size.lit(1.0) / size);
    let near = if ORDER == 0 { I0_NEAR.at(square) } else { size * I1_NEAR.at(square) };
    let far = if ORDER == 0 { I0_FAR.at(reciprocal) } else { I1_FAR.at(reciprocal) };
    (is_near, R::select(is_near, near, far * reciprocal.sqrt()))
}

/// The exponential is taken in halves, since it overflows before the result does.
#[inline(always)]
fn growing<const ORDER: u8, R: Real>(x: R) -> R {
    let size = x.magnitude().at_most(x.lit(800.0));
    let ((is_near, part), half) = (first_kind::<ORDER, R>(size), exp(size * x.lit(0.5)));
    R::select(is_near, part, part * half * half)
}

#[inline(always)]
fn scaled<const ORDER: u8, R: Real>(x: R) -> R {
    let (is_near, part) = first_kind::<ORDER, R>(x.magnitude());
    // The bound keeps lanes that are far out from subnormal numbers, which are slow.
    R::select(is_near, part * exp(x.magnitude().at_most(x.lit(10.0)).negated()), part)
}

#[inline(always)]
pub fn i0<R: Real>(x: R) -> R {
    growing::<0, R>(x)
}

#[inline(always)]
pub fn i1<R: Real>(x: R) -> R {
    growing::<1, R>(x).xor(x.sign_bit())
}

#[inline(always)]
pub fn i0e<R: Real>(x: R) -> R {
    scaled::<0, R>(x)
}

#[inline(always)]
pub fn i1e<R: Real>(x: R) -> R {
    scaled::<1, R>(x).xor(x.sign_bit())
}

/// Below 0 the logarithm makes it NaN.
#[inline(always)]
fn second_kind<const ORDER: u8, R: Real>(x: R) -> R {
    let (square, reciprocal) = (x * x, x.lit(1.0) / x.magnitude());
    let t = reciprocal.mul_add(x.lit(2.0), x.lit(-0.5));
    let (near, far) = match ORDER {
        0 => (log(x).negated().mul_add(I0_NEAR.at(square), K0_NEAR.at(square)), K0_FAR.at(t)),
        _ => (log(x).mul_add(x * I1_NEAR.at(square), K1_NEAR.at(square) * reciprocal), K1_FAR.at(t)),
    };
    let value = R::select(x.is_below(x.lit(2.0)), near, far * reciprocal.sqrt() * exp(x.negated()));
    R::select(x.equals(x.lit(0.0)), x.lit(f64::INFINITY), value)
}

#[inline(always)]
pub fn k0<R: Real>(x: R) -> R {
    second_kind::<0, R>(x)
}

/// -K₁.
#[inline(always)]
pub fn k0_slope<R: Real>(x: R) -> R {
    second_kind::<1, R>(x).negated()
}
