//! The bits of integers, and division that rounds down.

use super::operand::Value;
use super::{Operand, operation};
use crate::error::require;
use crate::ir::{Binary, DType, Primitive};
use crate::tensor::{Tensor, bind, composite};

fn and(a: &Tensor, b: &Tensor) -> Tensor {
    bind(Primitive::Binary(Binary::BitAnd), [a.clone(), b.clone()])
}

fn not(a: &Tensor) -> Tensor {
    -a - 1
}

/// The logical shift, by which a count outside `0..64` leaves nothing.
fn shifted_right(bits: Tensor, count: &Tensor) -> Tensor {
    (count.ge(0) & count.lt(64)).if_else(bind(Primitive::Binary(Binary::ShiftRight), [bits, count.clone()]), 0)
}

/// Declares functions of two integers, each with an example: `input, operand => result`.
macro_rules! bitwise {
    ($($(#[$doc:meta])* $name:ident($x:tt, $y:literal) = $result:tt, $body:expr;)*) => {
        impl Tensor {$(
            $(#[$doc])*
            ///
            /// # Panics
            /// Unless both are i64, and their shapes broadcast.
            ///
            /// ```
            /// # use gradstack::prelude::*;
            #[doc = concat!("let y = tensor!", stringify!($x), ".", stringify!($name), "(", stringify!($y), ");")]
            #[doc = concat!("assert_eq!(y, tensor!", stringify!($result), ");")]
            /// ```
            #[track_caller]
            pub fn $name(&self, other: impl Operand) -> Self {
                self.on_bits(stringify!($name), &Self::of_operand(other), $body)
            }
        )*}
    };
}

bitwise! {
    /// The bits that are set in both.
    bitwise_and([12, -1], 10) = [8, 10], and;
    /// The bits that are set in either.
    bitwise_or([12, -1], 10) = [14, -1], |a, b| a + b - and(a, b);
    /// The bits that are set in exactly one.
    bitwise_xor([12, -1], 10) = [6, -11], |a, b| a + b - and(a, b) * 2;
    /// Moves the bits up by `other` places. A count outside 0 to 63 gives 0.
    bitwise_left_shift([3, -1], 2) = [12, -4], |a, count| a * shifted_right(Tensor::scalar(i64::MIN), &(-count + 63));
    /// Moves the bits down by `other` places, and keeps the sign. A count outside 0 to 63 gives 0 or -1.
    bitwise_right_shift([13, -13], 2) = [3, -4], |a, count| {
        let shifted = shifted_right(a.lt(0).if_else(not(a), a), count);
        a.lt(0).if_else(not(&shifted), shifted)
    };
}

impl Tensor {
    #[track_caller]
    fn on_bits(&self, name: &'static str, other: &Self, function: fn(&Self, &Self) -> Self) -> Self {
        operation(name, &[self, other], || {
            composite([self.as_bits(), other.as_bits()], function, |[a, b], function| function(a, b))
        })
    }

    fn as_bits(&self) -> &Self {
        require!(self.dtype() == DType::I64, DType, "it takes i64; masks have `&`, `|`, `^` and `!`");
        self
    }

    /// Flips every bit.
    ///
    /// # Panics
    /// Unless the dtype is i64.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![0, 5].bitwise_not(), tensor![-1, -6]);
    /// ```
    #[track_caller]
    pub fn bitwise_not(&self) -> Self {
        operation("bitwise_not", &[self], || composite([self.as_bits()], (), |[a], ()| not(a)))
    }

    /// The floor of the exact quotient, as Python's `//`: 1 by 0.1 is 9, and -1 by ∞ is -1. Integers stay integers.
    /// A float divisor of 0 gives what `/` does. The slope is 0.
    ///
    /// # Panics
    /// If the shapes do not broadcast, f32 meets f64, both are masks, or an integer divisor is 0.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![7, -7].floor_divide(2), tensor![3, -4]);
    /// ```
    #[track_caller]
    pub fn floor_divide(&self, other: impl Operand) -> Self {
        operation("floor_divide", &[self], || {
            let other = Value::of(other);
            let dtype = Value::of(self).common_dtype(&other, "floor_divide");
            let (a, b) = (Value::of(self).into_tensor(dtype).detach(), other.into_tensor(dtype));
            composite([&a, &b], (), |[a, b], ()| {
                if a.dtype().is_float() { float_quotient(a, &b.detach()) } else { integer_quotient(a, b) }
            })
        })
    }
}

fn float_quotient(a: &Tensor, b: &Tensor) -> Tensor {
    // The remainder is exact, so the rest is a whole multiple but for rounding.
    let rest = a.abs().remainder(b.abs());
    let whole = ((a.abs() - &rest) / b.abs()).round();
    b.equal(0.0).if_else(a / b, (a.lt(0.0) ^ b.lt(0.0)).if_else(-(&whole + rest.gt(0.0)), &whole))
}

/// Floats give the leading digits. What those leave has so small a quotient that floats give it exactly.
fn integer_quotient(a: &Tensor, b: &Tensor) -> Tensor {
    let rest = a.remainder(b).to_float();
    let leading = (a / b).to_dtype(DType::I64);
    let left = (a - &leading * b).to_float();
    leading + ((left - rest) / b).round().to_dtype(DType::I64)
}
