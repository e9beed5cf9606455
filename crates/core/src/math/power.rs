//! Powers, lengths and remainders.

use super::exponential::{first_integral, wide_exp, wide_log, with_log_limits};
use super::real::Real;
use super::wide::Wide;

/// exp(y ln |x|), with the signs and limits of IEEE 754. A power that is a float is exact.
#[inline(always)]
pub fn pow<R: Real>(x: R, y: R) -> R {
    let (size, one) = (x.magnitude(), x.lit(1.0));
    let finite = wide_log(size);
    let log = Wide { high: with_log_limits(size, finite.high), low: finite.low };
    // A larger exponent gives the same 0, 1 or ∞, but an infinite one would make ln 1 NaN.
    let bounded = y.at_least(x.lit(-1e30)).at_most(x.lit(1e30));
    let (near_one, (first, second)) = wide_exp(log.scaled(bounded));

    let half = y * x.lit(0.5);
    let by_parity = R::select(half.equals(half.round_ties_even()), one, x.lit(-1.0));
    // Of the bases with a sign, only -0 and -∞ have roots.
    let of_root = R::select(log.high.magnitude().is_below_infinity(), x.lit(f64::NAN), one);
    let sign = R::select(x.has_sign_bit(), R::select(y.equals(y.round_ties_even()), by_parity, of_root), one);
    let power = near_one.rounded() * (sign * first) * second;
    R::select(x.equals(one), one, R::select(y.equals(x.lit(0.0)), one, power))
}

/// √(a² + b²), scaled so that no square overflows or vanishes. An infinity outweighs NaN.
#[inline(always)]
pub fn hypot<R: Real>(a: R, b: R) -> R {
    let (a, b, one, infinity) = (a.magnitude(), b.magnitude(), a.lit(1.0), a.lit(f64::INFINITY));
    let (long, short) = (a.at_least(b), b.at_most(a));
    let (limit, step) = a.by_width((1e15, 90), (1e150, 600));
    let (up, down) = (a.lit(f64::from_bits((1023 + step) << 52)), a.lit(f64::from_bits((1023 - step) << 52)));
    let (is_huge, is_tiny) = (a.lit(limit).is_below(long), long.is_below(a.lit(1.0 / limit)));
    let scale = R::select(is_huge, down, R::select(is_tiny, up, one));
    let (long, short) = (long * scale, short * scale);
    let length = long.mul_add(long, short * short).sqrt() * R::select(is_huge, up, R::select(is_tiny, down, one));
    R::select(a.equals(infinity), a, R::select(b.equals(infinity), b, length))
}

/// Where [`remainder`] is not right, and callers use `special::remainder`: the divisor is infinite, or the
/// quotient so large that its rounding matters.
#[inline(always)]
pub fn is_hard_remainder<R: Real>(a: R, b: R) -> R::Mask {
    let quotient = R::select(b.magnitude().is_below_infinity(), (a / b).magnitude(), b.magnitude());
    a.lit(first_integral(a) / 4.0).is_below(quotient)
}

/// Has the sign of the divisor, or if it is zero, of the dividend. See [`is_hard_remainder`].
#[inline(always)]
pub fn remainder<R: Real>(a: R, b: R) -> R {
    let exact = (a / b).round_ties_even().negated().mul_add(b, a);
    R::select(exact.equals(a.lit(0.0)), a.sign_bit(), R::select(exact.xor(b).has_sign_bit(), exact + b, exact))
}
