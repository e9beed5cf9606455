//! Numbers held as a sum of two floats, for the steps whose rounding would be magnified.

use super::real::Real;

#[derive(Clone, Copy)]
pub(super) struct Wide<R> {
    pub high: R,
    pub low: R,
}

impl<R: Real> Wide<R> {
    /// `value + rest` in the type of `like`, where `rest` is what rounding took from `value`.
    #[inline(always)]
    pub fn constant(like: R, value: f64, rest: f64) -> Self {
        Self { high: like.lit(value), low: like.lit(like.by_width(value - f64::from(value as f32), rest)) }
    }

    /// Exact if `large` is a multiple of the last place of `small`, as it is if it is the larger.
    #[inline(always)]
    pub fn ordered_sum(large: R, small: R) -> Self {
        let high = large + small;
        Self { high, low: small - (high - large) }
    }

    /// Exact unless it overflows or underflows.
    #[inline(always)]
    pub fn product(a: R, b: R) -> Self {
        let high = a * b;
        Self { high, low: a.mul_add(b, high.negated()) }
    }

    #[inline(always)]
    pub fn plus_smaller(self, small: R) -> Self {
        let sum = Self::ordered_sum(self.high, small);
        Self { high: sum.high, low: sum.low + self.low }
    }

    #[inline(always)]
    pub fn scaled(self, factor: R) -> Self {
        let product = Self::product(self.high, factor);
        Self { high: product.high, low: self.low.mul_add(factor, product.low) }
    }

    #[inline(always)]
    pub fn times(self, other: Self) -> Self {
        let product = self.scaled(other.high);
        Self { high: product.high, low: self.high.mul_add(other.low, product.low) }
    }

    /// `dividend - quotient * self`.
    #[inline(always)]
    pub fn remainder(self, dividend: R, quotient: R) -> R {
        let minus = quotient.negated();
        minus.mul_add(self.low, minus.mul_add(self.high, dividend))
    }

    #[inline(always)]
    pub fn rounded(self) -> R {
        self.high + self.low
    }
}
