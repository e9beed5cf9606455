//! The operations from which the vector mathematics is made.

use std::ops::{Add, Div, Mul, Sub};

use crate::math::number::Number;

/// A float, or a register of them, or a record of how to compute one. Each operation is one or two
/// vector instructions, and none branches.
pub trait Real: Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> {
    type Mask: Copy;

    /// Whether this is an `f32`, rather than an `f64`.
    fn is_single(self) -> bool;
    /// A constant of this one's type, from its bits.
    fn with_bits(self, bits: u64) -> Self;

    /// `self * factor + addend`, rounded once.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// `if limit < self { limit } else { self }`, which keeps NaN: x86's `min(limit, self)`.
    fn at_most(self, limit: Self) -> Self;
    /// `if limit > self { limit } else { self }`, which keeps NaN: x86's `max(limit, self)`.
    fn at_least(self, limit: Self) -> Self;
    fn sqrt(self) -> Self;
    fn round_ties_even(self) -> Self;

    /// False for NaN, as `equals` is.
    fn is_below(self, other: Self) -> Self::Mask;
    fn equals(self, other: Self) -> Self::Mask;
    fn has_sign_bit(self) -> Self::Mask;
    fn select(mask: Self::Mask, then: Self, otherwise: Self) -> Self;

    // These take the bits as an unsigned integer of the same width, and wrap.
    fn and(self, other: Self) -> Self;
    fn or(self, other: Self) -> Self;
    fn xor(self, other: Self) -> Self;
    fn add_bits(self, other: Self) -> Self;
    fn sub_bits(self, other: Self) -> Self;
    fn shift_left(self, count: u32) -> Self;
    fn shift_right(self, count: u32) -> Self;

    /// The first for an `f32`, and the second for an `f64`.
    #[inline(always)]
    fn by_width<T>(self, single: T, double: T) -> T {
        if self.is_single() { single } else { double }
    }

    /// A constant of this one's type.
    #[inline(always)]
    fn lit(self, value: f64) -> Self {
        self.with_bits(self.by_width((value as f32).to_bits().into(), value.to_bits()))
    }

    #[inline(always)]
    fn magnitude(self) -> Self {
        self.and(self.with_bits(self.by_width(u64::MAX >> 33, u64::MAX >> 1)))
    }

    /// Zero, with this one's sign.
    #[inline(always)]
    fn sign_bit(self) -> Self {
        self.and(self.lit(-0.0))
    }

    #[inline(always)]
    fn negated(self) -> Self {
        self.xor(self.lit(-0.0))
    }

    /// False for NaN.
    #[inline(always)]
    fn is_below_infinity(self) -> Self::Mask {
        self.is_below(self.lit(f64::INFINITY))
    }
}

/// The coefficients for each width, lowest power first.
pub(super) struct Polynomial<const SINGLE: usize, const DOUBLE: usize> {
    pub single: [f64; SINGLE],
    pub double: [f64; DOUBLE],
}

impl<const SINGLE: usize, const DOUBLE: usize> Polynomial<SINGLE, DOUBLE> {
    #[inline(always)]
    pub fn at<R: Real>(&self, x: R) -> R {
        if x.is_single() { evaluate(&self.single, x) } else { evaluate(&self.double, x) }
    }
}

/// A long polynomial is split into its even and odd powers, which halves the wait for the result.
#[inline(always)]
fn evaluate<R: Real, const N: usize>(coefficients: &[f64; N], x: R) -> R {
    if N < 8 {
        return horner(coefficients, 0, 1, x);
    }
    let square = x * x;
    let rest = horner(coefficients, 2, 2, square).mul_add(x, horner(coefficients, 1, 2, square));
    rest.mul_add(x, x.lit(coefficients[0]))
}

/// Horner's rule, on every `step`-th coefficient from `first` on.
#[inline(always)]
fn horner<R: Real, const N: usize>(coefficients: &[f64; N], first: usize, step: usize, x: R) -> R {
    let degree = (N - 1 - first) / step;
    let mut sum = x.lit(coefficients[first + degree * step]);
    for done in 0..degree {
        sum = sum.mul_add(x, x.lit(coefficients[first + (degree - 1 - done) * step]));
    }
    sum
}

/// `f32` or `f64`.
pub trait Float: Number + Real<Mask = bool> {
    fn floor(self) -> Self;
    fn ceil(self) -> Self;
    fn trunc(self) -> Self;
}

/// Methods that are one expression each.
macro_rules! methods {
    ($($name:ident($($parameters:tt)*) -> $Output:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name($($parameters)*) -> $Output {
            $body
        }
    )*};
}

macro_rules! float {
    ($($T:ident $Bits:ident),*) => {$(
        impl Real for $T {
            type Mask = bool;

            methods! {
                is_single(self) -> bool = size_of::<$T>() == 4;
                with_bits(self, bits: u64) -> Self = $T::from_bits(bits as $Bits);
                mul_add(self, factor: Self, addend: Self) -> Self = $T::mul_add(self, factor, addend);
                at_most(self, limit: Self) -> Self = if limit < self { limit } else { self };
                at_least(self, limit: Self) -> Self = if limit > self { limit } else { self };
                sqrt(self) -> Self = $T::sqrt(self);
                round_ties_even(self) -> Self = $T::round_ties_even(self);
                is_below(self, other: Self) -> bool = self < other;
                equals(self, other: Self) -> bool = self == other;
                has_sign_bit(self) -> bool = self.is_sign_negative();
                select(mask: bool, then: Self, otherwise: Self) -> Self =
                    std::hint::select_unpredictable(mask, then, otherwise);
                and(self, other: Self) -> Self = $T::from_bits(self.to_bits() & other.to_bits());
                or(self, other: Self) -> Self = $T::from_bits(self.to_bits() | other.to_bits());
                xor(self, other: Self) -> Self = $T::from_bits(self.to_bits() ^ other.to_bits());
                add_bits(self, other: Self) -> Self = $T::from_bits(self.to_bits().wrapping_add(other.to_bits()));
                sub_bits(self, other: Self) -> Self = $T::from_bits(self.to_bits().wrapping_sub(other.to_bits()));
                shift_left(self, count: u32) -> Self = $T::from_bits(self.to_bits() << count);
                shift_right(self, count: u32) -> Self = $T::from_bits(self.to_bits() >> count);
            }
        }

        impl Float for $T {
            methods! {
                floor(self) -> Self = $T::floor(self);
                ceil(self) -> Self = $T::ceil(self);
                trunc(self) -> Self = $T::trunc(self);
            }
        }
    )*};
}
float!(f32 u32, f64 u64);
