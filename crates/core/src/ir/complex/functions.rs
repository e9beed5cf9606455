//! The elementary functions of z = x + iy, with C99's branch cuts. On a cut, the sign of a zero picks the side.
//!
//! The forms of `tanh` and of the inverse sines and cosines are Kahan's.

use std::f64::consts::{LN_2, LN_10};

use super::arithmetic::{Complex, product, quotient};
use super::decomposition::Real;
use crate::ir::primitive::{Binary, Primitive, Unary};

pub(super) fn unary(function: Unary, z: Complex) -> Complex {
    let Complex { re: x, im: y } = z;
    match function {
        Unary::Square => Complex { re: (x - y) * (x + y), im: x * y * 2.0 },
        Unary::Sqrt => sqrt(z),
        Unary::Exp => polar(x.exp(), y),
        Unary::Exp2 => polar(x.exp2(), y * LN_2),
        Unary::Expm1 => {
            Complex { re: x.expm1() * y.cos() - (y * 0.5).sin().square() * 2.0, im: times(x.exp(), y.sin()) }
        }
        Unary::Log => log(z),
        Unary::Log2 => log(z).map(|part| part / LN_2),
        Unary::Log10 => log(z).map(|part| part / LN_10),
        Unary::Log1p => log1p(z),
        Unary::Sinh => sinh(z),
        Unary::Cosh => cosh(z),
        Unary::Tanh => tanh(z),
        Unary::Sin => over_i(sinh(times_i(z))),
        Unary::Cos => cosh(times_i(z)),
        Unary::Tan => over_i(tanh(times_i(z))),
        Unary::Asin => asin(z),
        Unary::Acos => acos(z),
        Unary::Atan => over_i(atanh(times_i(z))),
        Unary::Asinh => over_i(asin(times_i(z))),
        Unary::Acosh => acosh(z),
        Unary::Atanh => atanh(z),
        Unary::Sigmoid => sigmoid(z),
        _ => unreachable!("the shape rule refuses complex numbers for {}", function.name()),
    }
}

/// exp(b log a), but 1 for b = 0, and 0 for a = 0 if the real part of b is positive.
pub(super) fn power<'a>(a: Complex<'a>, b: Complex<'a>) -> Complex<'a> {
    let exponent = product(&Primitive::Binary(Binary::Mul), b, log(a));
    let general = polar(exponent.re.exp(), exponent.im);
    let (is_one, is_zero) = (b.is_zero(), a.is_zero() & (-b.re).is_below(0.0));
    Complex {
        re: is_one.if_else(1.0, is_zero.if_else(0.0, general.re)),
        im: (is_one | is_zero).if_else(0.0, general.im),
    }
}

fn times_i(z: Complex) -> Complex {
    Complex { re: -z.im, im: z.re }
}

fn over_i(z: Complex) -> Complex {
    Complex { re: z.im, im: -z.re }
}

fn plus(z: Complex, number: f64) -> Complex {
    Complex { re: z.re + number, im: z.im }
}

fn one_minus(z: Complex) -> Complex {
    plus(z.map(|part| -part), 1.0)
}

/// A product that is 0 where `sine` is, even if `size` has overflowed. So the real axis stays real.
fn times<'a>(size: Real<'a>, sine: Real<'a>) -> Real<'a> {
    sine.equals(0.0).if_else(size.within(1.0), size) * sine
}

fn polar<'a>(modulus: Real<'a>, angle: Real<'a>) -> Complex<'a> {
    Complex { re: modulus * angle.cos(), im: times(modulus, angle.sin()) }
}

fn sqrt(z: Complex) -> Complex {
    // An even power of two keeps the modulus clear of both ends of the range.
    let is_small = z.peak().is_below(1.0);
    let (scale, unscale) = (is_small.if_else(2_f64.powi(100), 0.25), is_small.if_else(2_f64.powi(-50), 2.0));
    let scaled = z.map(|part| part.abs() * scale);
    let is_vertical = scaled.im.equals(f64::INFINITY);
    let larger = is_vertical.if_else(f64::INFINITY, ((scaled.re + scaled.re.hypot(scaled.im)) * 0.5).sqrt() * unscale);
    let smaller = (is_vertical | larger.equals(0.0)).if_else(larger, z.im.abs() / (larger * 2.0));
    let is_left = z.re.is_below(0.0);
    Complex { re: is_left.if_else(smaller, larger), im: is_left.if_else(larger, smaller).times_sign_of(z.im) }
}

fn log_modulus(z: Complex) -> Real {
    let (larger, smaller) = (z.peak(), z.re.abs().min(z.im.abs()));
    // |z|² - 1, without the cancellation.
    let excess = (larger - 1.0) * (larger + 1.0) + smaller.square();
    let is_small = larger.is_below(2.0);
    let scale = is_small.if_else(1.0, 0.5);
    let far = (z.re * scale).hypot(z.im * scale).log() + is_small.if_else(0.0, LN_2);
    excess.abs().is_below(0.5).if_else(excess.log1p() * 0.5, far)
}

fn log(z: Complex) -> Complex {
    Complex { re: log_modulus(z), im: z.im.atan2(z.re) }
}

fn log1p(z: Complex) -> Complex {
    let far = log(plus(z, 1.0));
    let near = (z.re * (z.re + 2.0) + z.im.square()).log1p() * 0.5;
    Complex { re: z.peak().is_below(0.5).if_else(near, far.re), im: far.im }
}

fn sinh(Complex { re: x, im: y }: Complex) -> Complex {
    Complex { re: x.sinh() * y.cos(), im: times(x.cosh(), y.sin()) }
}

fn cosh(Complex { re: x, im: y }: Complex) -> Complex {
    Complex { re: x.cosh() * y.cos(), im: times(x.sinh(), y.sin()) }
}

fn tanh(Complex { re: x, im: y }: Complex) -> Complex {
    // From here on the real part is ±1 to the last bit, and the imaginary part only decays.
    let near = x.within(20.0);
    let decay = ((near.abs() - x.abs()) * 2.0).exp();
    let (tangent, sinh) = (y.tan(), near.sinh());
    let stretched = (tangent.square() + 1.0) * sinh;
    let divisor = stretched * sinh + 1.0;
    Complex { re: stretched * near.cosh() / divisor, im: tangent / divisor * decay }
}

fn asin(z: Complex) -> Complex {
    let (a, b) = (sqrt(one_minus(z)), sqrt(plus(z, 1.0)));
    Complex { re: z.re.atan2(a.re * b.re - a.im * b.im), im: (a.re * b.im - a.im * b.re).asinh() }
}

fn acos(z: Complex) -> Complex {
    let (a, b) = (sqrt(one_minus(z)), sqrt(plus(z, 1.0)));
    Complex { re: a.re.atan2(b.re) * 2.0, im: (b.re * a.im - b.im * a.re).asinh() }
}

fn acosh(z: Complex) -> Complex {
    let (a, b) = (sqrt(plus(z, -1.0)), sqrt(plus(z, 1.0)));
    Complex { re: (a.re * b.re + a.im * b.im).asinh(), im: a.im.atan2(b.re) * 2.0 }
}

/// ½ log((1 + z) / (1 - z)). Its real part is odd in x.
fn atanh(Complex { re: x, im: y }: Complex) -> Complex {
    let size = x.abs();
    let (to_pole, to_other_pole) = ((size - 1.0).hypot(y), (size + 1.0).hypot(y));
    let near = (to_other_pole.log() - to_pole.log()) * 0.5;
    let far = to_pole.equals(f64::INFINITY).if_else(0.0, (size / to_pole / to_pole * 4.0).log1p() * 0.25);
    let inside = ((-size + 1.0) * (size + 1.0) - y.square()) * 0.5;
    Complex { re: to_pole.is_below(0.5).if_else(near, far).times_sign_of(x), im: y.atan2(inside) * 0.5 }
}

/// 1 / (1 + e⁻ᶻ) on the right, and eᶻ / (1 + eᶻ) on the left, so that no exponential overflows.
fn sigmoid(z: Complex) -> Complex {
    let is_left = z.re.is_below(0.0);
    let small = polar((-z.re.abs()).exp(), is_left.if_else(z.im, -z.im));
    let numerator = Complex { re: is_left.if_else(small.re, 1.0), im: is_left.if_else(small.im, 0.0) };
    quotient(Binary::Div, numerator, plus(small, 1.0))
}
