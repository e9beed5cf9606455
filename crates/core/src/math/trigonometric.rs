//! Trigonometric functions and their inverses.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

use super::coefficients::{ASIN, ATAN, COS, SIN, TAN};
use super::exponential::nearest;
use super::real::Real;
use super::wide::Wide;

/// [`sin`], [`cos`] and [`tan`] are right only where |x| is not above this. Beyond, callers use `libm`.
#[inline(always)]
pub fn largest_angle<R: Real>(x: R) -> R {
    x.lit(x.by_width(1e5, 1e12))
}

/// π / 2 as a sum of three floats.
#[inline(always)]
fn right_angle<R: Real>(x: R) -> [f64; 3] {
    const SINGLE: [f64; 3] = [FRAC_PI_2, -4.371138828673793e-8, -1.7151245100058819e-15];
    const DOUBLE: [f64; 3] = [FRAC_PI_2, 6.123233995736766e-17, -1.4973849048591698e-33];
    x.by_width(SINGLE, DOUBLE)
}

/// With |x| = r + n π / 2: sin r, cos r, and a float whose low bits are n.
#[inline(always)]
fn split_angle<R: Real>(x: R) -> (R, R, R) {
    let [high, middle, low] = right_angle(x);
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
pub fn sin<R: Real>(x: R) -> R {
    let (sin, cos, bits) = split_angle(x);
    turn(sin, cos, bits).xor(x.sign_bit())
}

/// See [`largest_angle`].
#[inline(always)]
pub fn cos<R: Real>(x: R) -> R {
    let (sin, cos, bits) = split_angle(x);
    turn(sin, cos, bits.add_bits(x.with_bits(1)))
}

/// See [`largest_angle`].
#[inline(always)]
pub fn tan<R: Real>(x: R) -> R {
    let [high, middle, low] = right_angle(x);
    let size = x.magnitude();
    let (n, bits) = nearest(size, FRAC_2_PI, 0.0);
    let correction = Wide { high: x.lit(-middle), low: x.lit(-low) }.scaled(n);
    let reduced = Wide::ordered_sum(n.mul_add(x.lit(-high), size), correction.high);
    let (r, r_low) = (reduced.high, reduced.low + correction.low);
    let z = r * r;
    let tangent = r + (r * z).mul_add(TAN.at(z), r_low.mul_add(z, r_low));
    let is_odd = bits.shift_left(x.by_width(31, 63)).has_sign_bit();
    R::select(is_odd, x.lit(-1.0) / tangent, tangent).xor(x.sign_bit())
}

/// `count` π / 2 + `large` + `small`, for a count of 0, 1 or 2.
#[inline(always)]
fn after_right_angles<R: Real>(count: R, large: R, small: R) -> R {
    let [high, middle, _] = right_angle(count);
    let sum = Wide::ordered_sum(count * count.lit(high), large);
    sum.high + (count.mul_add(count.lit(middle), small) + sum.low)
}

/// Whether |x| is below ½, and two terms whose sum is asin |x| if so, and acos |x| if not.
#[inline(always)]
fn split_arc<R: Real>(x: R) -> (R::Mask, R, R) {
    let size = x.magnitude();
    let is_small = size.is_below(x.lit(0.5));
    // acos x = 2 asin √((1 - x) / 2).
    let z = R::select(is_small, x * x, size.mul_add(x.lit(-0.5), x.lit(0.5)));
    let leading = R::select(is_small, size, z.sqrt() * x.lit(2.0));
    (is_small, leading, leading * z * ASIN.at(z))
}

#[inline(always)]
pub fn asin<R: Real>(x: R) -> R {
    let (is_small, leading, rest) = split_arc(x);
    let complement = after_right_angles(x.lit(1.0), leading.negated(), rest.negated());
    R::select(is_small, leading + rest, complement).or(x.sign_bit())
}

#[inline(always)]
pub fn acos<R: Real>(x: R) -> R {
    let (is_small, leading, rest) = split_arc(x);
    let count = R::select(is_small, x.lit(1.0), R::select(x.has_sign_bit(), x.lit(2.0), x.lit(0.0)));
    let sign = R::select(is_small, x.negated(), x).sign_bit();
    after_right_angles(count, leading.xor(sign), rest.xor(sign))
}

/// `count` π / 2 + atan `ratio`, for a ratio between -1 and 1.
#[inline(always)]
fn turned_atan<R: Real>(count: R, ratio: R) -> R {
    let z = ratio * ratio;
    after_right_angles(count, ratio, ratio * z * ATAN.at(z))
}

#[inline(always)]
pub fn atan<R: Real>(x: R) -> R {
    let size = x.magnitude();
    let is_steep = x.lit(1.0).is_below(size);
    let count = R::select(is_steep, x.lit(1.0), x.lit(0.0));
    turned_atan(count, R::select(is_steep, x.lit(-1.0) / size, size)).or(x.sign_bit())
}

#[inline(always)]
pub fn atan2<R: Real>(y: R, x: R) -> R {
    let (rise, run, zero, one) = (y.magnitude(), x.magnitude(), x.lit(0.0), x.lit(1.0));
    let is_steep = run.is_below(rise);
    let quotient = R::select(is_steep, run.negated(), rise) / R::select(is_steep, rise, run);
    // Two zeros, or two infinities, have no quotient.
    let ratio = R::select(rise.equals(run), R::select(run.equals(zero), zero, one), quotient);
    let count = R::select(is_steep, one, R::select(x.has_sign_bit(), x.lit(2.0), zero));
    turned_atan(count, ratio.xor(x.sign_bit())).or(y.sign_bit())
}
