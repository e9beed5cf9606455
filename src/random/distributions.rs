//! From random bits to distributions.

use std::f64::consts::SQRT_2;
use std::ops::Range;

use super::Key;
use crate::error::{OrRaise, require};
use crate::ir::{Binary, DType, Primitive, Size};
use crate::ops::{Extent, IntoShape, Operand, operation, resolve_shape};
use crate::tensor::{Cost, Tensor, bind, composite_costing};

impl Key {
    /// Uniform numbers in [0, 1), of `f32` or `f64`: each multiple of 2⁻²⁴ or 2⁻⁵³ is equally likely.
    #[track_caller]
    pub fn uniform(&self, shape: impl IntoShape, dtype: DType) -> Tensor {
        operation("uniform", &[], || self.draw_by(Self::fractions, shape, dtype))
    }

    /// Standard normal numbers, of `f32` or `f64`. They are always finite.
    #[track_caller]
    pub fn normal(&self, shape: impl IntoShape, dtype: DType) -> Tensor {
        operation("normal", &[], || self.draw_by(Self::gaussians, shape, dtype))
    }

    /// A `bool` mask that is true with `probability`, which broadcasts to `shape`.
    /// A probability of 0 or less, or NaN, is never true, and one of 1 or more always is.
    #[track_caller]
    pub fn bernoulli(&self, shape: impl IntoShape, probability: impl Operand) -> Tensor {
        operation("bernoulli", &[], || {
            let shape = resolve_shape(shape).or_raise();
            composite_costing(
                Cost::PASSES.making(&shape),
                [&self.0, &Tensor::of_operand(probability)],
                shape,
                |[key, chance], shape| {
                    Self(key.clone()).fractions(shape, DType::F64).lt(chance.to_dtype(DType::F64).expand(shape))
                },
            )
        })
    }

    /// Uniform `i64` in `range`, which may be of any width. Each is equally likely to one part in 2³².
    ///
    /// # Panics
    /// If the range is empty.
    #[track_caller]
    pub fn integers(&self, shape: impl IntoShape, range: Range<i64>) -> Tensor {
        operation("integers", &[], || {
            require!(!range.is_empty(), Value, "the range {range:?} is empty; its end must exceed its start");
            let shape = resolve_shape(shape).or_raise();
            composite_costing(Cost::PASSES.making(&shape), [&self.0], (shape, range), |[key], (shape, range)| {
                Self(key.clone()).below(shape, range.end.abs_diff(range.start)) + range.start
            })
        })
    }

    /// The numbers `0..n` in a random order.
    #[track_caller]
    pub fn permutation(&self, n: impl Extent) -> Tensor {
        operation("permutation", &[], || {
            let bits = self.bits(&resolve_shape([n]).or_raise());
            bind(Primitive::Argsort { dim: 0, descending: false }, [bits])
        })
    }

    fn draw_by(&self, method: fn(&Self, &[Size], DType) -> Tensor, shape: impl IntoShape, dtype: DType) -> Tensor {
        let shape = resolve_shape(shape).or_raise();
        composite_costing(
            Cost::PASSES.making(&shape),
            [&self.0],
            (method, shape, dtype),
            |[key], (method, shape, dtype)| method(&Self(key.clone()), shape, *dtype),
        )
    }

    fn fractions(&self, shape: &[Size], dtype: DType) -> Tensor {
        leading_fraction(self.bits(shape), digits(dtype), dtype)
    }

    /// Uniform numbers inside (-1, 1). Half a step centres their grid, exactly, and keeps it off 0 and the ends.
    pub(crate) fn centred(&self, shape: &[Size], dtype: DType) -> Tensor {
        self.fractions(shape, dtype) * 2.0 - (1.0 - 0.5_f64.powi(digits(dtype)))
    }

    /// Uniform numbers inside (0, 1), on a grid that is symmetric about ½.
    pub(crate) fn inside_unit(&self, shape: &[Size], dtype: DType) -> Tensor {
        inside_unit(self.bits(shape), dtype)
    }

    /// As `inside_unit`, in f64, for counters of the caller's choice. None is negative.
    pub(crate) fn inside_unit_at(&self, counters: &Tensor) -> Tensor {
        inside_unit(self.bits_at(counters.clone()), DType::F64)
    }

    fn gaussians(&self, shape: &[Size], dtype: DType) -> Tensor {
        self.centred(shape, dtype).erfinv() * SQRT_2
    }

    /// ⌊span · u⌋ as the bits of a `u64`, for a fraction u with 32 bits more than `span` has.
    ///
    /// It is long multiplication in base 2³², last digit of u first, in which no partial sum overflows.
    fn below(&self, shape: &[Size], span: u64) -> Tensor {
        const BASE: i64 = 1 << 32;
        let (span_high, span_low) = ((span >> 32).cast_signed(), i64::from(span as u32));
        let keys: [Self; 3] = self.fork();
        let digits = if span_high == 0 { &keys[..2] } else { &keys };
        digits.iter().fold(Tensor::scalar(0_i64), |carry, key| {
            let digit = shift_right(key.bits(shape), 32);
            let carry_high = shift_right(carry.clone(), 32);
            let carry_low = carry - &carry_high * BASE;
            shift_right(&digit * span_low + carry_low, 32) + digit * span_high + carry_high
        })
    }
}

/// The fraction whose binary digits are the first of `bits`.
fn leading_fraction(bits: Tensor, digits: i32, dtype: DType) -> Tensor {
    shift_right(bits, 64 - digits).to_dtype(dtype) * 0.5_f64.powi(digits)
}

fn inside_unit(bits: Tensor, dtype: DType) -> Tensor {
    leading_fraction(bits, digits(dtype) - 1, dtype) + 0.5_f64.powi(digits(dtype))
}

/// The bits of a float's significand.
fn digits(dtype: DType) -> i32 {
    require!(dtype.is_float(), DType, "it gives f32 or f64, not {dtype}; see also `randint` and `bernoulli`");
    dtype.digits().cast_signed()
}

fn shift_right(bits: Tensor, places: i32) -> Tensor {
    bind(Primitive::Binary(Binary::ShiftRight), [bits, Tensor::scalar(i64::from(places))])
}
