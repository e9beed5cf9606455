//! What the pivots of an elimination tell about its matrix.

use std::f64::consts::LN_2;

use crate::error::{Cause, Error};

pub(super) fn singular() -> Error {
    Cause::Singular { place: Vec::new() }.into()
}

pub(super) fn not_definite() -> Error {
    Cause::NotPositiveDefinite { place: Vec::new() }.into()
}

/// A product as `fraction` times 2^`exponent`, so that no step of it overflows or underflows.
#[derive(Clone, Copy)]
pub(super) struct Product {
    fraction: f64,
    exponent: i32,
}

impl Product {
    const ZERO: Self = Self { fraction: 0.0, exponent: 0 };

    /// It is 0 as soon as a factor is, since what an elimination finds after such a pivot means nothing.
    #[inline]
    pub fn of(factors: impl Iterator<Item = f64>) -> Self {
        let (mut fraction, mut exponent) = (1.0, 0_i32);
        for factor in factors {
            let plain: f64 = fraction * factor;
            if plain.is_normal() {
                fraction = plain;
            } else if factor == 0.0 {
                return Self::ZERO;
            } else {
                let ((a, m), (b, n)) = (libm::frexp(fraction), libm::frexp(factor));
                (fraction, exponent) = (a * b, exponent.saturating_add(m + n));
            }
        }
        Self { fraction, exponent }
    }

    #[inline]
    pub fn negated_times(self, count: usize) -> Self {
        let flips = !count.is_multiple_of(2) && self.fraction != 0.0;
        Self { fraction: if flips { -self.fraction } else { self.fraction }, ..self }
    }

    #[inline]
    pub fn value(self) -> f64 {
        if self.exponent == 0 { self.fraction } else { libm::scalbn(self.fraction, self.exponent) }
    }

    /// The sign, and the logarithm of the magnitude.
    pub fn signed_log(self) -> (f64, f64) {
        let sign = if self.fraction == 0.0 { 0.0 } else { self.fraction.signum() };
        let value = self.value();
        // Where the value is in range, the two terms could cancel.
        let (fraction, exponent) = if value.is_normal() { (value, 0) } else { (self.fraction, self.exponent) };
        (sign, fraction.abs().ln() + f64::from(exponent) * LN_2)
    }
}
