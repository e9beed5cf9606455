//! Exponentials and logarithms.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, LOG10_E};

use super::coefficients::{EXP, LOG, WIDE_LOG};
use super::real::Real;
use super::wide::Wide;

#[inline(always)]
fn fraction_bits<R: Real>(x: R) -> u32 {
    x.by_width(23, 52)
}

#[inline(always)]
fn exponent_bias<R: Real>(x: R) -> f64 {
    x.by_width(127.0, 1023.0)
}

/// The number from which on floats are integers.
#[inline(always)]
pub(super) fn first_integral<R: Real>(x: R) -> f64 {
    (1_u64 << fraction_bits(x)) as f64
}

/// What rounding takes from `LN_2`.
#[inline(always)]
fn ln_2_rest<R: Real>(x: R) -> f64 {
    x.by_width(LN_2 - f64::from(LN_2 as f32), 2.3190468138462996e-17)
}

/// The integer n nearest to `x * factor`, and a float whose low bits are `n + offset`.
#[inline(always)]
pub(super) fn nearest<R: Real>(x: R, factor: f64, offset: f64) -> (R, R) {
    let shifter = x.lit(1.5 * first_integral(x) + offset);
    let bits = x.mul_add(x.lit(factor), shifter);
    (bits - shifter, bits)
}

/// exp r - 1, for |r| ≤ ln 2 / 2.
#[inline(always)]
fn small_expm1<R: Real>(r: R) -> R {
    (r * r).mul_add(EXP.at(r), r)
}

/// With exp x = 2ⁿ (1 + q): q, and a float whose low bits are `n + offset`.
#[inline(always)]
fn split_exp<R: Real>(x: R, offset: f64) -> (R, R) {
    let (n, bits) = nearest(x, LOG2_E, offset);
    (small_expm1(n.mul_add(x.lit(-ln_2_rest(x)), n.mul_add(x.lit(-LN_2), x))), bits)
}

/// 2ⁿ as two factors, which reach both ends of the range. The low bits hold n plus twice the bias.
#[inline(always)]
fn power_of_two<R: Real>(bits: R) -> (R, R) {
    let half = bits.shift_right(1);
    (half.shift_left(fraction_bits(bits)), bits.sub_bits(half).shift_left(fraction_bits(bits)))
}

/// 2ⁿ (1 + q), with `bits` as for `power_of_two`.
#[inline(always)]
fn scale<R: Real>(q: R, bits: R) -> R {
    let (first, second) = power_of_two(bits);
    q.mul_add(first, first) * second
}

/// Beyond these bounds exp x is 0 or ∞, and so is half of it.
#[inline(always)]
fn bounded_exponent<R: Real>(x: R) -> R {
    x.at_least(x.lit(x.by_width(-105.0, -746.0))).at_most(x.lit(x.by_width(90.0, 711.0)))
}

#[inline(always)]
pub fn exp<R: Real>(x: R) -> R {
    let (q, bits) = split_exp(bounded_exponent(x), 2.0 * exponent_bias(x));
    scale(q, bits)
}

/// exp x / 2, which overflows later than exp x.
#[inline(always)]
pub(super) fn half_exp<R: Real>(x: R) -> R {
    let (q, bits) = split_exp(bounded_exponent(x), 2.0 * exponent_bias(x) - 1.0);
    scale(q, bits)
}

/// exp x as a number near 1, whose low part is at most a tenth of it, and two powers of two to multiply by.
/// Where the high part of x is out of range, its low part may be anything.
#[inline(always)]
pub(super) fn wide_exp<R: Real>(x: Wide<R>) -> (Wide<R>, (R, R)) {
    let high = bounded_exponent(x.high);
    let low = R::select(high.equals(x.high), x.low, high.lit(0.0));
    let (n, bits) = nearest(high, LOG2_E, 2.0 * exponent_bias(high));
    let (r, r_low) = (n.mul_add(n.lit(-LN_2), high), n.mul_add(n.lit(-ln_2_rest(n)), low));
    let linear = Wide::ordered_sum(r.lit(1.0), r);
    let rest = (r * r).mul_add(EXP.at(r), linear.low);
    (Wide { high: linear.high, low: (linear.high + rest).mul_add(r_low, rest) }, power_of_two(bits))
}

#[inline(always)]
pub fn exp2<R: Real>(x: R) -> R {
    let x = x.at_least(x.lit(x.by_width(-151.0, -1076.0))).at_most(x.lit(x.by_width(128.0, 1024.0)));
    let (n, bits) = nearest(x, 1.0, 2.0 * exponent_bias(x));
    scale(small_expm1((x - n) * x.lit(LN_2)), bits)
}

/// exp x - 1, for |x| < 80.
#[inline(always)]
pub(super) fn moderate_expm1<R: Real>(x: R) -> R {
    let (q, bits) = split_exp(x, exponent_bias(x));
    let power = bits.shift_left(fraction_bits(x));
    q.mul_add(power, power - x.lit(1.0))
}

#[inline(always)]
pub fn expm1<R: Real>(x: R) -> R {
    let bounded = x.at_least(x.lit(-40.0)).at_most(x.lit(x.by_width(89.0, 710.0)));
    // Half of 2ⁿ cannot overflow.
    let (q, bits) = split_exp(bounded, exponent_bias(x) - 1.0);
    let power = bits.shift_left(fraction_bits(x));
    let half = q.mul_add(power, power - x.lit(0.5));
    R::select(x.magnitude().is_below(x.lit(1e-20)), x, half + half)
}

/// exp(-|x|), which cannot overflow.
#[inline(always)]
fn decay<R: Real>(x: R) -> R {
    exp(x.or(x.lit(-0.0)))
}

#[inline(always)]
pub fn sigmoid<R: Real>(x: R) -> R {
    let (small, one) = (decay(x), x.lit(1.0));
    R::select(x.has_sign_bit(), small, one) / (one + small)
}

#[inline(always)]
pub fn softplus<R: Real>(x: R) -> R {
    x.at_least(x.lit(0.0)) + finite_log1p(decay(x))
}

#[inline(always)]
pub fn logaddexp<R: Real>(a: R, b: R) -> R {
    // Equal infinities have no difference.
    let gap = R::select(a.equals(b), a.lit(0.0), a - b);
    a.at_least(b) + finite_log1p(decay(gap))
}

/// With a normal, positive x = 2ᵏ (1 + f), and 1 + f between √½ and √2: k and f.
#[inline(always)]
fn split_normal<R: Real>(x: R) -> (R, R) {
    let (one, least) = (x.lit(1.0), x.lit(FRAC_1_SQRT_2));
    let bits = x.add_bits(one.sub_bits(least));
    let biased = bits.shift_right(fraction_bits(x)).or(x.lit(first_integral(x)));
    let f = bits.and(x.with_bits((1 << fraction_bits(x)) - 1)).add_bits(least) - one;
    (biased - x.lit(first_integral(x) + exponent_bias(x)), f)
}

/// As `split_normal`, for subnormal numbers too.
#[inline(always)]
fn split_positive<R: Real>(x: R) -> (R, R) {
    let is_subnormal = x.is_below(x.with_bits(1 << fraction_bits(x)));
    let (k, f) = split_normal(R::select(is_subnormal, x * x.lit(first_integral(x)), x));
    (k - R::select(is_subnormal, x.lit(fraction_bits(x).into()), x.lit(0.0)), f)
}

/// ln(1 + f), for the f of `split_normal`. It is 2 atanh s, and 2s = f - s f.
#[inline(always)]
fn small_log1p<R: Real>(f: R) -> R {
    let s = f / (f + f.lit(2.0));
    let z = s * s;
    s.mul_add(z.mul_add(LOG.at(z), f.lit(0.0) - f), f)
}

/// ln x with a dozen bits to spare, for a positive and finite x.
#[inline(always)]
pub(super) fn wide_log<R: Real>(x: R) -> Wide<R> {
    let (k, f) = split_positive(x);
    // ln(1 + f) = 2s + s³ (⅔ + s² P(s²)), where s = f / (2 + f).
    let divisor = Wide::ordered_sum(x.lit(2.0), f);
    let reciprocal = x.lit(1.0) / divisor.high;
    let s = f * reciprocal;
    let s_low = divisor.remainder(f, s) * reciprocal;
    let square = Wide::product(s, s);
    let (z, two_thirds) = (square.high, Wide::constant(x, 2.0 / 3.0, 3.700743415417188e-17));
    let series = two_thirds.plus_smaller(z * WIDE_LOG.at(z));
    let rest = square.scaled(s).times(series);
    let near_one = Wide::ordered_sum(s + s, rest.high);
    // The slope by s is 2 / (1 - s²).
    let slope = (z + z).mul_add(z + x.lit(1.0), x.lit(2.0));
    let near_one_low = s_low.mul_add(slope, near_one.low + rest.low);
    let whole = Wide { high: x.lit(LN_2), low: x.lit(ln_2_rest(x)) }.scaled(k).plus_smaller(near_one.high);
    Wide { high: whole.high, low: whole.low + near_one_low }
}

/// k ln 2 + rest.
#[inline(always)]
pub(super) fn join_log<R: Real>(k: R, rest: R) -> R {
    k.mul_add(k.lit(LN_2), k.mul_add(k.lit(ln_2_rest(k)), rest))
}

/// `logarithm` where x is positive and finite, and what every logarithm is elsewhere.
#[inline(always)]
pub(super) fn with_log_limits<R: Real>(x: R, logarithm: R) -> R {
    let of_positive = R::select(x.is_below_infinity(), logarithm, x);
    let of_others = R::select(x.equals(x.lit(0.0)), x.lit(f64::NEG_INFINITY), x.lit(f64::NAN));
    R::select(x.lit(0.0).is_below(x), of_positive, of_others)
}

#[inline(always)]
pub fn log<R: Real>(x: R) -> R {
    let (k, f) = split_positive(x);
    with_log_limits(x, join_log(k, small_log1p(f)))
}

#[inline(always)]
pub fn log2<R: Real>(x: R) -> R {
    let (k, f) = split_positive(x);
    with_log_limits(x, small_log1p(f).mul_add(x.lit(LOG2_E), k))
}

/// Exact at the powers of ten.
#[inline(always)]
pub fn log10<R: Real>(x: R) -> R {
    with_log_limits(x, wide_log(x).times(Wide::constant(x, LOG10_E, 1.098319650216765e-17)).rounded())
}

/// a ln b, which is 0 where a is, unless b is NaN.
#[inline(always)]
pub fn xlogy<R: Real>(a: R, b: R) -> R {
    let zero = a.lit(0.0);
    R::select(a.equals(zero), R::select(b.equals(b), zero, b), a * log(b))
}

/// With ln(1 + x) = k ln 2 + rest, for a finite x > -1: k and the rest, which keeps NaN.
#[inline(always)]
pub(super) fn split_log1p<R: Real>(x: R) -> (R, R) {
    let sum = Wide::ordered_sum(x.lit(1.0), x);
    let (k, f) = split_normal(sum.high);
    (k, small_log1p(f) + sum.low / sum.high)
}

#[inline(always)]
fn finite_log1p<R: Real>(x: R) -> R {
    let (k, rest) = split_log1p(x);
    join_log(k, rest)
}

#[inline(always)]
pub fn log1p<R: Real>(x: R) -> R {
    with_log_limits(x + x.lit(1.0), finite_log1p(x).or(x.sign_bit()))
}
