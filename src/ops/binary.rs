//! Elementwise functions of two and three operands, which broadcast and promote.

use super::operand::Value;
use super::{Operand, operation};
use crate::error::require;
use crate::ir::{Binary, Comparison, DType, Primitive, Scalar};
use crate::tensor::{Tensor, bind, composite};

#[track_caller]
pub(super) fn binary(function: Binary, a: Value, b: Value) -> Tensor {
    use Binary::{Add, And, Atan2, Div, Hypot, LogAddExp, Maximum, Minimum, Mul, Or, Xlogy};
    let (function, dtype) = match (function, a.common_dtype(&b, function.name())) {
        (Div | Atan2 | Hypot | LogAddExp | Xlogy, dtype) => (function, dtype.computed_in()),
        (Add | Maximum, DType::Bool) => (Or, DType::Bool),
        (Mul | Minimum, DType::Bool) => (And, DType::Bool),
        unchanged => unchanged,
    };
    let is_weak = a.is_weak() && b.is_weak();
    if dtype.is_complex() {
        return complex_binary(function, a, b, dtype).weak_if(is_weak);
    }
    bind(Primitive::Binary(function), [a.into_strong(dtype), b.into_strong(dtype)]).weak_if(is_weak)
}

/// A real factor or divisor acts on each part. That is half the work, and no 0 of its own meets an infinite part.
#[inline(never)]
#[track_caller]
fn complex_binary(function: Binary, a: Value, b: Value, dtype: DType) -> Tensor {
    use Binary::{Div, Mul, StrongDiv, StrongMul, StrongMulBoth};
    let apply = Primitive::Binary(function);
    match (function, a.is_complex(), b.is_complex()) {
        (Mul | StrongMul | StrongMulBoth | Div | StrongDiv, true, false) => {
            let ([re, im], b) = (a.into_strong(dtype).to_parts(), b.into_strong(dtype.to_real()));
            Tensor::from_parts([bind(apply.clone(), [re, b.clone()]), bind(apply, [im, b])])
        }
        (Mul | StrongMul | StrongMulBoth, false, true) => {
            let (a, [re, im]) = (a.into_strong(dtype.to_real()), b.into_strong(dtype).to_parts());
            Tensor::from_parts([bind(apply.clone(), [a.clone(), re]), bind(apply, [a, im])])
        }
        _ => bind(apply, [a.into_strong(dtype), b.into_strong(dtype)]),
    }
}

/// The number as an exponent that is worth multiplying out.
fn small_whole(number: Scalar) -> Option<i32> {
    let z = number.to_complex::<f64>();
    (z.im == 0.0 && z.re.fract() == 0.0 && z.re.abs() <= 64.0).then_some(z.re as i32)
}

#[track_caller]
fn compare(name: &'static str, comparison: Comparison, a: Value, b: Value) -> Tensor {
    let dtype = a.common_dtype(&b, name);
    operation(name, &[], || bind(Primitive::Compare(comparison), [a.into_strong(dtype), b.into_strong(dtype)]))
}

#[track_caller]
fn select(mask: &Tensor, then: Value, otherwise: Value) -> Tensor {
    let dtype = then.common_dtype(&otherwise, "if_else");
    let is_weak = then.is_weak() && otherwise.is_weak();
    bind(Primitive::Select, [mask.clone(), then.into_strong(dtype), otherwise.into_strong(dtype)]).weak_if(is_weak)
}

/// Declares methods of one further operand, each with an example: `input, operand => result`.
macro_rules! methods {
    ($($(#[$doc:meta])* $name:ident($x:tt, $y:literal) = $result:tt, |$a:ident, $b:ident| $body:expr;)*) => {
        impl Tensor {$(
            $(#[$doc])*
            ///
            /// # Panics
            /// If the shapes do not broadcast, or f32 meets f64.
            ///
            /// ```
            /// # use gradstack::prelude::*;
            #[doc = concat!("let y = tensor!", stringify!($x), ".", stringify!($name), "(", stringify!($y), ");")]
            #[doc = concat!("assert_eq!(format!(\"{y:.5}\"), ", stringify!($result), ");")]
            /// ```
            #[inline]
            #[track_caller]
            pub fn $name(&self, other: impl Operand) -> Self {
                let ($a, $b) = (Value::of(self), Value::of(other));
                $body
            }
        )*}
    };
}

methods! {
    /// The larger of the two, or NaN if either is. At a tie each has slope ½.
    maximum([-1.0, 2.0], 0.0) = "[0.00000, 2.00000]", |a, b| binary(Binary::Maximum, a, b);
    /// The smaller of the two, or NaN if either is. At a tie each has slope ½.
    minimum([-1.0, 2.0], 0.0) = "[-1.00000, 0.00000]", |a, b| binary(Binary::Minimum, a, b);
    /// The remainder of division, with the sign of `other`. An integer divisor of 0 is an error.
    remainder([-1, 7], 3) = "[2, 1]", |a, b| binary(Binary::Remainder, a, b);
    /// The angle of the point (`other`, `self`), in -π to π.
    atan2([1.0, -1.0], 0.0) = "[1.57080, -1.57080]", |a, b| binary(Binary::Atan2, a, b);
    /// √(a² + b²), without overflow. The slope at the origin is 0.
    hypot([3.0, 0.0], 4.0) = "[5.00000, 4.00000]", |a, b| binary(Binary::Hypot, a, b);
    /// log(eᵃ + eᵇ), without overflow.
    logaddexp([0.0, 1000.0], 0.0) = "[0.69315, 1000.00000]", |a, b| binary(Binary::LogAddExp, a, b);
    /// a · log(b), but 0 where a is 0, unless b is NaN.
    xlogy([0.0, 1.0], 0.0) = "[0.00000, -inf]", |a, b| binary(Binary::Xlogy, a, b);

    /// The elementwise `==`, as a mask.
    equal([1, 2], 2) = "[false, true]", |a, b| compare("equal", Comparison::Eq, a, b);
    /// The elementwise `!=`, as a mask. NaN differs from everything.
    not_equal([1, 2], 2) = "[true, false]", |a, b| compare("not_equal", Comparison::Ne, a, b);
    /// The elementwise `<`, as a mask.
    lt([1, 2], 2) = "[true, false]", |a, b| compare("lt", Comparison::Lt, a, b);
    /// The elementwise `<=`, as a mask.
    le([2, 3], 2) = "[true, false]", |a, b| compare("le", Comparison::Le, a, b);
    /// The elementwise `>`, as a mask.
    gt([2, 3], 2) = "[false, true]", |a, b| compare("gt", Comparison::Lt, b, a);
    /// The elementwise `>=`, as a mask.
    ge([1, 2], 2) = "[false, true]", |a, b| compare("ge", Comparison::Le, b, a);

    /// `&` of two masks. Any dtype but bool is an error.
    logical_and([true, false], true) = "[true, false]", |a, b| binary(Binary::And, a, b);
    /// `|` of two masks. Any dtype but bool is an error.
    logical_or([true, false], false) = "[true, false]", |a, b| binary(Binary::Or, a, b);
    /// `^` of two masks. Any dtype but bool is an error.
    logical_xor([true, false], true) = "[false, true]", |a, b| binary(Binary::Xor, a, b);
}

impl Tensor {
    /// Each element to the power `exponent`. With a whole exponent, 0 is an ordinary point of every
    /// derivative, as it is for a polynomial. A complex power is exp(b log a).
    ///
    /// # Panics
    /// If the shapes do not broadcast, or f32 meets f64.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![2, 3].pow(3), tensor![8, 27]);
    /// ```
    #[track_caller]
    pub fn pow(&self, exponent: impl Operand) -> Self {
        let is_two = |number: Scalar| !number.dtype().is_complex() && number.cast(DType::F64) == Scalar::F64(2.0);
        match Value::of(exponent) {
            Value::Number(number)
                if self.dtype().is_complex()
                    && let Some(whole) = small_whole(number) =>
            {
                operation("pow", &[self], || self.whole_power(whole))
            }
            Value::Number(two) if self.dtype().is_float() && is_two(two) => self.square(),
            exponent => binary(Binary::Pow, Value::of(self), exponent),
        }
    }

    /// `self.maximum(min).minimum(max)`, so an element that equals a bound has slope ½.
    ///
    /// # Panics
    /// If the shapes do not broadcast, or f32 meets f64.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![-2.0, 0.5, 3.0].clamp(0.0, 1.0), tensor![0.0, 0.5, 1.0]);
    /// ```
    #[track_caller]
    pub fn clamp(&self, min: impl Operand, max: impl Operand) -> Self {
        operation("clamp", &[self], || {
            let [min, max] = [Value::of(min), Value::of(max)].map(|bound| bound.into_tensor_beside(self, "clamp"));
            composite([self, &min, &max], (), |[x, min, max], ()| x.maximum(min).minimum(max))
        })
    }

    /// `then` where this mask is true, and `otherwise` elsewhere: PyTorch's `where`.
    ///
    /// What is not selected contributes nothing to a derivative, even if it is NaN.
    ///
    /// # Panics
    /// If the mask is not bool, the shapes do not broadcast, or f32 meets f64.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let x = tensor![-1.0, 4.0];
    /// assert_eq!(x.gt(0.0).if_else(x.sqrt(), 0.0), tensor![0.0, 2.0]);
    /// ```
    #[inline]
    #[track_caller]
    pub fn if_else(&self, then: impl Operand, otherwise: impl Operand) -> Self {
        select(self, Value::of(then), Value::of(otherwise))
    }

    /// This tensor with `value` wherever `mask` is true. What is replaced has no part in a derivative.
    ///
    /// # Panics
    /// If the mask is not bool, or the mask or the value would change this tensor's shape or dtype.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let x = tensor![1.0, f64::NAN];
    /// assert_eq!(x.masked_fill(&x.isnan(), 0.0), tensor![1.0, 0.0]);
    /// ```
    #[track_caller]
    pub fn masked_fill(&self, mask: &Self, value: impl Operand) -> Self {
        operation("masked_fill", &[self, mask], || {
            let filled = mask.if_else(Value::of(value).into_elements(self.dtype()), self);
            require!(filled.sizes() == self.sizes(), Shape, "the mask and the value must broadcast to the tensor");
            filled
        })
    }
}
