//! The functions that `libm` lacks, in `f64`.

use std::f64::consts::PI;

/// Has the sign of the divisor.
pub fn remainder(dividend: f64, divisor: f64) -> f64 {
    let rest = dividend % divisor;
    if rest != 0.0 && (rest < 0.0) != (divisor < 0.0) { rest + divisor } else { rest }
}

/// sin πx and cos πx, exact at the multiples of ½.
pub fn sin_cos_pi(x: f64) -> (f64, f64) {
    let x = x % 2.0;
    let quarter_turns = (2.0 * x).round();
    turn(libm::sincos(PI * (x - quarter_turns / 2.0)), quarter_turns as i32)
}

/// The sine and cosine this many right angles further on.
fn turn((sin, cos): (f64, f64), quarter_turns: i32) -> (f64, f64) {
    match quarter_turns & 3 {
        0 => (sin, cos),
        1 => (cos, -sin),
        2 => (-sin, -cos),
        _ => (-cos, sin),
    }
}

/// The derivative of this order of the digamma function ψ.
pub fn polygamma(order: u8, x: f64) -> f64 {
    let sign = if order.is_multiple_of(2) { -1.0 } else { 1.0 };
    if x <= 0.0 && x == x.floor() {
        return match order {
            0 if x == 0.0 => -1.0 / x,
            0 => f64::NAN,
            _ if x.is_infinite() => f64::NAN,
            _ => sign * f64::INFINITY,
        };
    }
    if x < 0.0 {
        // ψ(x) = ψ(1 - x) - π cot πx.
        return -sign * polygamma(order, 1.0 - x) - PI * cot_pi(order, x);
    }
    // ψ(x) = ψ(x + 1) - 1 / x takes x to where the asymptotic series converges.
    let n = f64::from(order);
    let shifts = (12.0 + 2.0 * n - x).ceil().max(0.0);
    // The order's factorial and the powers of x may each be out of range where their product is not. So x is
    // counted in units of a power of two near it, and all powers of two are put back at the end.
    let (unit, (factorial, twos)) = (libm::frexp(x).1, split_factorial(order));
    let power = |base: f64| libm::pow(libm::scalbn(base, -unit), -n);
    let near: f64 = (0..shifts as u32).rev().map(|k| x + f64::from(k)).map(|base| power(base) / base).sum();
    let far = power(x + shifts) * zeta_tail(n, x + shifts);
    sign * libm::scalbn(factorial * (near + far), twos - unit * i32::from(order))
}

/// n! as a fraction, and the exponent of a power of two.
fn split_factorial(n: u8) -> (f64, i32) {
    (1..=n).fold((1.0, 0), |(fraction, exponent), factor| {
        let (fraction, more) = libm::frexp(fraction * f64::from(factor));
        (fraction, exponent + more)
    })
}

/// B₂, B₄, and so on.
pub(super) const BERNOULLI: [f64; 8] =
    [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0, -691.0 / 2730.0, 7.0 / 6.0, -3617.0 / 510.0];

/// xⁿ times the sum of (x + k)^-(n + 1) over k ≥ 0 for a large x, by Euler and Maclaurin. For n = 0 it is -ψ(x).
fn zeta_tail(n: f64, x: f64) -> f64 {
    let (mut series, mut factor) = (0.5 / x, (n + 1.0) / (2.0 * x * x));
    for (k, bernoulli) in (2..).step_by(2).map(f64::from).zip(BERNOULLI) {
        series += bernoulli * factor;
        factor *= (n + k) * (n + k + 1.0) / ((k + 1.0) * (k + 2.0) * x * x);
    }
    if n == 0.0 { series - libm::log(x) } else { 1.0 / n + series }
}

/// The derivative of this order of cot πx, which is a polynomial in c = cot πx, since c' = -π (1 + c²).
fn cot_pi(order: u8, x: f64) -> f64 {
    let mut coefficients = vec![0.0, 1.0];
    for _ in 0..order {
        let slope = |power: usize| coefficients.get(power).map_or(0.0, |value| power as f64 * value);
        let next = (0..=coefficients.len()).map(|power| -PI * (slope(power + 1) + slope(power.saturating_sub(1))));
        coefficients = next.collect();
    }
    let (sin, cos) = sin_cos_pi(x);
    coefficients.into_iter().rev().reduce(|sum, coefficient| sum * (cos / sin) + coefficient).unwrap_or_default()
}

/// The derivative of this order of sin(πx) / πx.
pub fn sinc(order: u8, x: f64) -> f64 {
    if x.is_infinite() {
        return 0.0;
    }
    let (n, t, angle) = (i32::from(order), PI * x, sin_cos_pi(x));
    // With f = sin t / t, Leibniz's rule on t f gives t f⁽ᵏ⁾ + k f⁽ᵏ⁻¹⁾ = sin⁽ᵏ⁾ t.
    // That recurrence is stable upwards while k < |t|, and downwards beyond.
    let sine = |k| turn(angle, k).0;
    let by_t = if t.abs() > f64::from(n) {
        (0..=n).fold(0.0, |lower, k| (sine(k) - f64::from(k) * lower) / t)
    } else {
        (n + 1..=2 * n + 40).rev().fold(0.0, |higher, k| (sine(k) - t * higher) / f64::from(k))
    };
    PI.powi(n) * by_t
}
