//! What the pivots of an elimination tell about its matrix.

use std::f64::consts::LN_2;

use super::matrix::Entry;
use crate::error::{Cause, Error};

pub(super) fn singular() -> Error {
    Cause::Singular { place: Vec::new() }.into()
}

pub(super) fn not_definite() -> Error {
    Cause::NotPositiveDefinite { place: Vec::new() }.into()
}

/// A product as `fraction` times 2^`exponent`, so that no step of it overflows or underflows.
#[derive(Clone, Copy)]
pub(super) struct Product<T = f64> {
    fraction: T,
    exponent: i32,
}

impl<T: Entry> Product<T> {
    /// It is 0 as soon as a factor is, since what an elimination finds after such a pivot means nothing.
    #[inline]
    pub fn of(factors: impl Iterator<Item = T>) -> Self {
        let (mut fraction, mut exponent) = (T::from(1.0), 0_i32);
        for factor in factors {
            let plain = fraction * factor;
            if plain.modulus().is_normal() {
                fraction = plain;
            } else if factor.is_zero() {
                return Self { fraction: T::from(0.0), exponent: 0 };
            } else {
                let [m, n] = [fraction, factor].map(|x| libm::frexp(x.size()).1);
                fraction = fraction.times_two_to(-m) * factor.times_two_to(-n);
                exponent = exponent.saturating_add(m + n);
            }
        }
        Self { fraction, exponent }
    }

    #[inline]
    pub fn negated_times(self, count: usize) -> Self {
        let flips = !count.is_multiple_of(2) && !self.fraction.is_zero();
        Self { fraction: if flips { -self.fraction } else { self.fraction }, ..self }
    }

    #[inline]
    pub fn value(self) -> T {
        if self.exponent == 0 { self.fraction } else { self.fraction.times_two_to(self.exponent) }
    }

    /// The sign or phase, and the logarithm of the modulus.
    pub fn signed_log(self) -> (T, f64) {
        let sign = if self.fraction.is_zero() { T::from(0.0) } else { self.fraction.phase() };
        let whole = self.value().modulus();
        // Where the value is in range, the two terms could cancel.
        let (modulus, exponent) = if whole.is_normal() { (whole, 0) } else { (self.fraction.modulus(), self.exponent) };
        (sign, modulus.ln() + f64::from(exponent) * LN_2)
    }
}
