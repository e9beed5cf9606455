//! The arithmetic of derivatives, in which -0 is an absent entry.

use super::exponential::exp;
use super::real::{Float, Real};

#[inline(always)]
pub fn is_absent<T: Float>(t: T) -> bool {
    (t == T::ZERO) & t.has_sign_bit()
}

/// `value` as an entry of a derivative. It must have been rounded already: a fused product can underflow to -0.
#[inline(always)]
pub fn unless_absent<T: Float>(is_absent: bool, value: T) -> T {
    T::select(is_absent, value.lit(-0.0), value + T::ZERO)
}

/// Whether y = tanh x is so near ±1 that 1 - y² has lost too many digits: over 2 of an `f32`, or 4 of an `f64`.
#[inline(always)]
pub fn is_tanh_tail<R: Real>(y: R) -> R::Mask {
    y.lit(y.by_width(0.998, 0.99995)).is_below(y.magnitude())
}

/// 1 - tanh² x, to the last digits.
#[inline(always)]
pub fn sech_squared<R: Real>(x: R) -> R {
    let decay = exp(x.magnitude() * x.lit(-2.0));
    let sum = x.lit(1.0) + decay;
    x.lit(4.0) * decay / (sum * sum)
}
