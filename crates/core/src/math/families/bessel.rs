//! Derivatives of any order of the Bessel functions, in `f64`.

use std::f64::consts::TAU;

use super::modified_bessel::{i1e, k0, k0_slope};

/// (-1)ⁿ
fn parity(n: i32) -> f64 {
    if n % 2 == 0 { 1.0 } else { -1.0 }
}

/// A derivative of Z₀, for a kind of function with Zₘ' = (Zₘ₋₁ ± Zₘ₊₁) / 2 and Z₋ₘ = (±1)ᵐ Zₘ. It is a binomial
/// sum of the Zₘ, in which m and -m give the same term.
fn by_neighbours(order: u8, sign: f64, of_order: impl Fn(i32) -> f64) -> f64 {
    let order = i32::from(order);
    let (mut weight, mut sum) = ((0.5 * sign).powi(order), 0.0_f64);
    for k in 0..=order / 2 {
        let m = order - 2 * k;
        sum += if m == 0 { weight } else { 2.0 * weight } * of_order(m);
        // At a pole the highest order outweighs all the others.
        if sum.is_infinite() {
            break;
        }
        weight *= sign * f64::from(order - k) / f64::from(k + 1);
    }
    sum
}

pub(super) fn j0_derivative(order: u8, x: f64) -> f64 {
    by_neighbours(order, -1.0, |m| libm::jn(m, x))
}

pub(super) fn y0_derivative(order: u8, x: f64) -> f64 {
    by_neighbours(order, -1.0, |m| if x == 0.0 { f64::NEG_INFINITY } else { libm::yn(m, x) })
}

/// (-1)ᵐ Kₘ is such a kind, and Kₘ₊₁ = Kₘ₋₁ + 2m Kₘ / x is stable.
pub(super) fn k0_derivative(order: u8, x: f64) -> f64 {
    let first = (k0(x), -k0_slope(x));
    let next = |(lower, higher), m| (higher, lower + 2.0 * f64::from(m) * higher / x.abs());
    by_neighbours(order, 1.0, |m| parity(m) * (1..=m).fold(first, next).0)
}

/// The sum of a series from its first term and the ratio of each to the one before, until it has no effect.
fn series(first: f64, ratio: impl Fn(f64) -> f64) -> f64 {
    let (mut term, mut sum, mut k) = (first, first, 0.0);
    while term.abs() > 1e-17 * sum.abs() {
        k += 1.0;
        term *= ratio(k);
        sum += term;
    }
    sum
}

/// (2n)! / (4ⁿ n!²)
fn central_binomial(n: u32) -> f64 {
    (1..=n).map(|k| 1.0 - 0.5 / f64::from(k)).product()
}

/// The power series, whose terms all have one sign.
pub(super) fn i0_derivative(order: u8, x: f64) -> f64 {
    let (skipped, is_odd) = (u32::from(order).div_ceil(2), order % 2 == 1);
    let first = central_binomial(skipped) * if is_odd { x } else { 1.0 };
    series(first, |k| {
        let power = 2.0 * k + f64::from(is_odd);
        x * x * (1.0 - 0.5 / (k + f64::from(skipped))) / (power * (power - 1.0))
    })
}

/// For x ≥ 0, exp(-x) I₀(x) is Kummer's M(½, 1, -2x), whose derivatives are multiples of M(n + ½, n + 1, -2x).
fn scaled_derivative(order: u32, x: f64) -> f64 {
    let (n, z) = (f64::from(order), 2.0 * x);
    let size = if z < (45.0 + 4.0 * n).min(700.0) {
        let kummer = series(1.0, |k| z * (k - 0.5) / (k * (k + n)));
        libm::exp(-z) * kummer * central_binomial(order) * 2_f64.powi(order as i32)
    } else {
        let leading: f64 = (1..=order).map(|k| (f64::from(k) - 0.5) / x).product();
        series(1.0, |k| (n + k - 0.5) * (k - 0.5) / (k * z)) * leading / (TAU.sqrt() * x.sqrt())
    };
    parity(order as i32) * size
}

/// An even or odd function, from its value at |x|. An odd one that jumps at 0 is 0 there, as `sign` is.
fn extended(is_odd: bool, x: f64, of_size: f64) -> f64 {
    match is_odd {
        true if x == 0.0 => 0.0,
        true => x.signum() * of_size,
        false => of_size,
    }
}

pub(super) fn i0e_derivative(order: u8, x: f64) -> f64 {
    extended(order % 2 == 1, x, scaled_derivative(order.into(), x.abs()))
}

/// For x ≥ 0, `i1e` is the sum of `i0e` and its slope.
pub(super) fn i1e_derivative(order: u8, x: f64) -> f64 {
    if order == 0 {
        return i1e(x);
    }
    let [this, next] = [0, 1].map(|more| scaled_derivative(u32::from(order) + more, x.abs()));
    extended(order.is_multiple_of(2), x, this + next)
}
