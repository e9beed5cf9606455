//! Rust's operators. An owned operand is passed on by value, so that its buffer can hold the result.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Rem, Shl, Shr, Sub};

use num_complex::Complex64;

use super::Operand;
use super::binary::binary;
use super::operand::Value;
use crate::ir::{Binary, Primitive, Unary};
use crate::tensor::{Tensor, bind};

macro_rules! binary_operator {
    ($Trait:ident $method:ident $function:ident: $(<$($T:ident)?> $Left:ty, $Right:ty;)*) => {$(
        impl<$($T: Operand)?> $Trait<$Right> for $Left {
            type Output = Tensor;

            #[inline]
            #[track_caller]
            fn $method(self, other: $Right) -> Tensor {
                binary(Binary::$function, Value::of(self), Value::of(other))
            }
        }
    )*};
}

macro_rules! binary_operators {
    ($($Trait:ident $method:ident $function:ident $($Number:ident)+),*) => {$(
        binary_operator!($Trait $method $function:
            <T> Tensor, T;
            <T> &Tensor, T;
            $(<> $Number, Tensor; <> $Number, &Tensor;)+
        );
    )*};
}

// Only one float and one integer on the left: with `f32` too, `(2.0 * &x).sin()` would not infer.
binary_operators!(Add add Add i64 f64 Complex64, Sub sub Sub i64 f64 Complex64);
binary_operators!(Mul mul Mul i64 f64 Complex64, Div div Div i64 f64 Complex64);
// As in Python and PyTorch, and unlike Rust's numbers, a remainder has the sign of the divisor.
binary_operators!(Rem rem Remainder i64 f64);
binary_operators!(BitAnd bitand And bool, BitOr bitor Or bool, BitXor bitxor Xor bool);

macro_rules! shift_operators {
    ($($Trait:ident $method:ident $function:ident),*) => {$(
        shift_operators!($Trait $method $function: <T> Tensor, T; <T> &Tensor, T; <> i64, Tensor; <> i64, &Tensor;);
    )*};
    ($Trait:ident $method:ident $function:ident: $(<$($T:ident)?> $Left:ty, $Right:ty;)*) => {$(
        impl<$($T: Operand)?> $Trait<$Right> for $Left {
            type Output = Tensor;

            #[track_caller]
            fn $method(self, count: $Right) -> Tensor {
                Tensor::of_operand(self).$function(count)
            }
        }
    )*};
}
shift_operators!(Shl shl bitwise_left_shift, Shr shr bitwise_right_shift);

macro_rules! unary_operators {
    ($($Trait:ident $method:ident),*) => {$(
        impl $Trait for Tensor {
            type Output = Tensor;

            #[track_caller]
            fn $method(self) -> Tensor {
                bind(Primitive::Unary(Unary::$Trait), [self])
            }
        }

        impl $Trait for &Tensor {
            type Output = Tensor;

            #[track_caller]
            fn $method(self) -> Tensor {
                self.clone().$method()
            }
        }
    )*};
}
unary_operators!(Neg neg, Not not);

/// Adds the tensors in order. No tensors give [`Tensor::symbolic_zero`], which adds to any dtype.
impl<T: std::borrow::Borrow<Tensor>> std::iter::Sum<T> for Tensor {
    #[track_caller]
    fn sum<I: Iterator<Item = T>>(mut terms: I) -> Self {
        let mut sum = terms.next().map_or_else(Self::symbolic_zero, |first| first.borrow().clone());
        for term in terms {
            sum = Add::add(sum, term.borrow());
        }
        sum
    }
}
