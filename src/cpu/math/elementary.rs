//! Elementary functions without branches, for eager kernels and compiled code alike.
//!
//! Each reduces its argument to a short interval, and evaluates a polynomial there.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, LN_2, LOG2_E};

use super::coefficients::{COS, ERF, ERFINV_MIDDLE, ERFINV_TAIL, EXP, LOG, SIN};
use super::real::{Float, Real};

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
fn first_integral<R: Real>(x: R) -> f64 {
    (1_u64 << fraction_bits(x)) as f64
}

/// What rounding takes from `LN_2`.
#[inline(always)]
fn ln_2_rest<R: Real>(x: R) -> f64 {
    x.by_width(LN_2 - f64::from(LN_2 as f32), 2.3190468138462996e-17)
}

/// The integer n nearest to `x * factor`, and a float whose low bits are `n + offset`.
#[inline(always)]
fn nearest<R: Real>(x: R, factor: f64, offset: f64) -> (R, R) {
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

/// 2ⁿ (1 + q), where the low bits hold n plus twice the bias. Two factors reach both ends of the range.
#[inline(always)]
fn scale<R: Real>(q: R, bits: R) -> R {
    let half = bits.shift_right(1);
    let first = half.shift_left(fraction_bits(q));
    q.mul_add(first, first) * bits.sub_bits(half).shift_left(fraction_bits(q))
}

#[inline(always)]
pub(crate) fn exp<R: Real>(x: R) -> R {
    let x = x.at_least(x.lit(x.by_width(-104.0, -746.0))).at_most(x.lit(x.by_width(89.0, 710.0)));
    let (q, bits) = split_exp(x, 2.0 * exponent_bias(x));
    scale(q, bits)
}

#[inline(always)]
pub(crate) fn exp2<R: Real>(x: R) -> R {
    let x = x.at_least(x.lit(x.by_width(-151.0, -1076.0))).at_most(x.lit(x.by_width(128.0, 1024.0)));
    let (n, bits) = nearest(x, 1.0, 2.0 * exponent_bias(x));
    scale(small_expm1((x - n) * x.lit(LN_2)), bits)
}

/// exp x - 1, for |x| < 80.
#[inline(always)]
fn moderate_expm1<R: Real>(x: R) -> R {
    let (q, bits) = split_exp(x, exponent_bias(x));
    let power = bits.shift_left(fraction_bits(x));
    q.mul_add(power, power - x.lit(1.0))
}

#[inline(always)]
pub(crate) fn expm1<R: Real>(x: R) -> R {
    let bounded = x.at_least(x.lit(-40.0)).at_most(x.lit(x.by_width(89.0, 710.0)));
    // Half of 2ⁿ cannot overflow.
    let (q, bits) = split_exp(bounded, exponent_bias(x) - 1.0);
    let power = bits.shift_left(fraction_bits(x));
    let half = q.mul_add(power, power - x.lit(0.5));
    R::select(x.magnitude().is_below(x.lit(1e-20)), x, half + half)
}

#[inline(always)]
pub(crate) fn tanh<R: Real>(x: R) -> R {
    let size = x.magnitude().at_most(x.lit(20.0));
    let e = moderate_expm1(size + size);
    (e / (e + x.lit(2.0))).or(x.sign_bit())
}

/// With erfc x = exp(-y), y is a smooth function of x, and erf x = -expm1(-y).
#[inline(always)]
pub(crate) fn erf<R: Real>(x: R) -> R {
    let size = x.magnitude().at_most(x.lit(x.by_width(4.0, 6.0)));
    let minus_y = size.mul_add(ERF.at(size), size).or(x.lit(-0.0));
    moderate_expm1(minus_y).magnitude().or(x.sign_bit())
}

/// erfinv(y) / y is a smooth function of w = -ln(1 - y²), which is Giles's change of variable.
#[inline(always)]
pub(crate) fn erfinv<T: Float>(y: T) -> T {
    let w = T::ZERO - log(y.mul_add(T::ZERO - y, T::ONE));
    let root = w.sqrt();
    // The bound is the end of the fit, which only |y| = 1 passes.
    let tail = root * ERFINV_TAIL.at((y.lit(0.34375) - T::ONE / root).at_most(y.lit(y.by_width(0.094, 0.178))));
    y * T::select(w < y.lit(4.0), ERFINV_MIDDLE.at(w - y.lit(2.0)), tail)
}

/// exp(-|x|), which cannot overflow.
#[inline(always)]
fn decay<R: Real>(x: R) -> R {
    exp(x.or(x.lit(-0.0)))
}

#[inline(always)]
pub(crate) fn sigmoid<R: Real>(x: R) -> R {
    let (small, one) = (decay(x), x.lit(1.0));
    R::select(x.has_sign_bit(), small, one) / (one + small)
}

#[inline(always)]
pub(crate) fn softplus<R: Real>(x: R) -> R {
    x.at_least(x.lit(0.0)) + finite_log1p(decay(x))
}

#[inline(always)]
pub(crate) fn logaddexp<R: Real>(a: R, b: R) -> R {
    // Equal infinities have no difference.
    let gap = R::select(a.equals(b), a.lit(0.0), a - b);
    a.at_least(b) + finite_log1p(decay(gap))
}

/// With a normal, positive x = 2ᵏ m, and m between √½ and √2: k, and ln m.
#[inline(always)]
fn split_log<R: Real>(x: R) -> (R, R) {
    let (one, least) = (x.lit(1.0), x.lit(FRAC_1_SQRT_2));
    let bits = x.add_bits(one.sub_bits(least));
    let biased = bits.shift_right(fraction_bits(x)).or(x.lit(first_integral(x)));
    let f = bits.and(x.with_bits((1 << fraction_bits(x)) - 1)).add_bits(least) - one;
    // ln(1 + f) = 2 atanh s, and 2s = f - s f.
    let s = f / (f + x.lit(2.0));
    let z = s * s;
    (biased - x.lit(first_integral(x) + exponent_bias(x)), s.mul_add(z.mul_add(LOG.at(z), x.lit(0.0) - f), f))
}

/// As `split_log`, for subnormal numbers too.
#[inline(always)]
fn split_any_log<R: Real>(x: R) -> (R, R) {
    let is_subnormal = x.is_below(x.with_bits(1 << fraction_bits(x)));
    let (k, rest) = split_log(R::select(is_subnormal, x * x.lit(first_integral(x)), x));
    (k - R::select(is_subnormal, x.lit(fraction_bits(x).into()), x.lit(0.0)), rest)
}

/// k ln 2 + rest.
#[inline(always)]
fn join_log<R: Real>(k: R, rest: R) -> R {
    k.mul_add(k.lit(LN_2), k.mul_add(k.lit(ln_2_rest(k)), rest))
}

/// `logarithm` where x is positive and finite, and what every logarithm is elsewhere.
#[inline(always)]
fn with_log_limits<R: Real>(x: R, logarithm: R) -> R {
    let of_positive = R::select(x.is_below(x.lit(f64::INFINITY)), logarithm, x);
    let of_others = R::select(x.equals(x.lit(0.0)), x.lit(f64::NEG_INFINITY), x.lit(f64::NAN));
    R::select(x.lit(0.0).is_below(x), of_positive, of_others)
}

#[inline(always)]
pub(crate) fn log<R: Real>(x: R) -> R {
    let (k, rest) = split_any_log(x);
    with_log_limits(x, join_log(k, rest))
}

#[inline(always)]
pub(crate) fn log2<R: Real>(x: R) -> R {
    let (k, rest) = split_any_log(x);
    with_log_limits(x, rest.mul_add(x.lit(LOG2_E), k))
}

/// ln(1 + x), for a finite x > -1. It keeps NaN.
#[inline(always)]
fn finite_log1p<R: Real>(x: R) -> R {
    let sum = x + x.lit(1.0);
    let rounded_off = x - (sum - x.lit(1.0));
    let (k, rest) = split_log(sum);
    join_log(k, rest + rounded_off / sum)
}

#[inline(always)]
pub(crate) fn log1p<R: Real>(x: R) -> R {
    with_log_limits(x + x.lit(1.0), finite_log1p(x).or(x.sign_bit()))
}

/// [`sin`] and [`cos`] are right only where |x| is not above this. Beyond, callers use `libm`.
#[inline(always)]
pub(crate) fn largest_angle<R: Real>(x: R) -> R {
    x.lit(x.by_width(1e5, 1e12))
}

/// With |x| = r + n π / 2: sin r, cos r, and a float whose low bits are n.
#[inline(always)]
fn split_angle<R: Real>(x: R) -> (R, R, R) {
    const SINGLE: [f64; 3] = [FRAC_PI_2, -4.371138828673793e-8, -1.7151245100058819e-15];
    const DOUBLE: [f64; 3] = [FRAC_PI_2, 6.123233995736766e-17, -1.4973849048591698e-33];
    let [high, middle, low] = x.by_width(SINGLE, DOUBLE);
    let size = x.magnitude();
    let (n, bits) = nearest(size, FRAC_2_PI, 0.0);
    let r = n.mul_add(x.lit(-low), n.mul_add(x.lit(-middle), n.mul_add(x.lit(-high), size)));
    let z = r * r;
    ((r * z).mul_add(SIN.at(z), r), z.mul_add(COS.at(z), x.lit(1.0)), bits)
}

/// sin(r + n π / 2), with n in the low bits.
#[inline(always)]
fn turn<R: Real>(sin: R, cos: R, bits: R) -> R {
    let top = bits.by_width(31, 63);
    R::select(bits.shift_left(top).has_sign_bit(), cos, sin).xor(bits.shift_left(top - 1).sign_bit())
}

/// See [`largest_angle`].
#[inline(always)]
pub(crate) fn sin<R: Real>(x: R) -> R {
    let (sin, cos, bits) = split_angle(x);
    turn(sin, cos, bits).xor(x.sign_bit())
}

/// See [`largest_angle`].
#[inline(always)]
pub(crate) fn cos<R: Real>(x: R) -> R {
    let (sin, cos, bits) = split_angle(x);
    turn(sin, cos, bits.add_bits(x.with_bits(1)))
}
