//! What kernels need of an element, and the step from a `DType` to a Rust type.

use crate::ir::Element;

/// Arithmetic that never panics: integers wrap, and `bool` has `or` and `and`.
pub trait Number: Element + PartialOrd {
    const ZERO: Self;
    const ONE: Self;
    /// The type in which a running sum or product is kept.
    type Wide: Number;

    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;

    /// `self * factor + addend`. For floats it is quick only inside `vectorized`.
    #[inline(always)]
    fn times_plus(self, factor: Self, addend: Self) -> Self {
        self.times(factor).plus(addend)
    }

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    /// Propagates NaN.
    #[inline(always)]
    fn larger(self, other: Self) -> Self {
        if (self > other) | self.is_nan() { self } else { other }
    }

    /// Propagates NaN.
    #[inline(always)]
    fn smaller(self, other: Self) -> Self {
        if (self < other) | self.is_nan() { self } else { other }
    }

    #[inline(always)]
    fn cast<T: Element>(self) -> T {
        T::from_scalar(self.into_scalar())
    }
}

macro_rules! number {
    ($T:ty, $Wide:ty, $zero:expr, $one:expr, $plus:path, $times:path $(, $fused:path)?) => {
        impl Number for $T {
            const ZERO: Self = $zero;
            const ONE: Self = $one;
            type Wide = $Wide;

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }

            $(#[inline(always)]
            fn times_plus(self, factor: Self, addend: Self) -> Self {
                $fused(self, factor, addend)
            })?
        }
    };
}
number!(bool, bool, false, true, std::ops::BitOr::bitor, std::ops::BitAnd::bitand);
number!(i64, i64, 0, 1, i64::wrapping_add, i64::wrapping_mul);
number!(f32, f64, 0.0, 1.0, std::ops::Add::add, std::ops::Mul::mul, f32::mul_add);
number!(f64, f64, 0.0, 1.0, std::ops::Add::add, std::ops::Mul::mul, f64::mul_add);

/// `with_element!(dtype, T => expression)` evaluates the expression with `T` as the dtype's Rust type.
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_element!($dtype, $T => $body, Bool bool, I64 i64, F32 f32, F64 f64)
    };
    ($dtype:expr, $T:ident => $body:expr, $($Variant:ident $Type:ty),*) => {
        match $dtype {
            $($crate::ir::DType::$Variant => {
                type $T = $Type;
                $body
            })*
            other => unreachable!("this kernel takes no {other}"),
        }
    };
}

/// As `with_element!`, for a dtype that the shape rule has shown to be a float.
macro_rules! with_float {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::math::number::with_element!($dtype, $T => $body, F32 f32, F64 f64)
    };
}
pub(crate) use {with_element, with_float};
