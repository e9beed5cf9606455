//! Operands of elementwise operations, and the dtype in which two of them meet.

use num_complex::{Complex32, Complex64};

use crate::error::{raise, require};
use crate::ir::{DType, Primitive, Scalar, Size};
use crate::tensor::{Tensor, bind};

pub(super) use sealed::Value;

mod sealed {
    use super::{Scalar, Tensor};

    #[derive(Clone)]
    pub enum Value {
        Tensor(Tensor),
        Number(Scalar),
    }

    pub trait Operand {
        #[track_caller]
        fn value(self) -> Value;
    }
}

/// `Tensor`, `&Tensor`, a number or a [`Size`].
///
/// A number takes on the dtype of the tensor that it meets, unless it is of a higher kind: a float with
/// an i64 or bool tensor gives a [weak](Tensor::is_weak) f64, an integer with a bool one gives i64, and a complex number makes
/// the result complex, in the tensor's precision.
#[diagnostic::on_unimplemented(note = "an operand is a `Tensor`, a `&Tensor`, a number or a `Size`")]
pub trait Operand: sealed::Operand {}

macro_rules! operands {
    ($($T:ty: |$x:ident| $value:expr;)*) => {$(
        impl Operand for $T {}
        impl sealed::Operand for $T {
            #[inline]
            fn value(self) -> Value {
                let $x = self;
                $value
            }
        }
    )*};
}

operands! {
    Value: |value| value;
    Tensor: |tensor| Value::Tensor(tensor);
    &Tensor: |tensor| Value::Tensor(tensor.clone());
    f64: |number| Value::Number(Scalar::F64(number));
    f32: |number| Value::Number(Scalar::F32(number));
    Complex64: |number| Value::Number(Scalar::C128(number));
    Complex32: |number| Value::Number(Scalar::C64(number));
    i64: |number| Value::Number(Scalar::I64(number));
    i32: |number| Value::Number(Scalar::I64(number.into()));
    usize: |number| Value::Number(number.try_into().map_or(Scalar::F64(number as f64), Scalar::I64));
    bool: |truth| Value::Number(Scalar::Bool(truth));
    Size: |size| match size.get() {
        Some(length) => length.value(),
        None => Value::Tensor(bind(Primitive::SizeOf(size), [])),
    };
}

/// The higher of two dtypes.
fn higher(a: DType, b: DType) -> DType {
    let rank = |dtype: DType| (dtype.to_real().category(), dtype.precision());
    let precision = if rank(a) >= rank(b) { a } else { b };
    if a.is_complex() || b.is_complex() { precision.to_complex() } else { precision }
}

impl Value {
    #[inline]
    #[track_caller]
    pub(super) fn of(operand: impl Operand) -> Self {
        operand.value()
    }

    pub(super) fn is_complex(&self) -> bool {
        match self {
            Self::Tensor(tensor) => tensor.dtype().is_complex(),
            Self::Number(number) => number.dtype().is_complex(),
        }
    }

    /// Whether a float that is made from this alone is weak.
    #[inline]
    pub(super) fn is_weak(&self) -> bool {
        match self {
            Self::Tensor(tensor) => !tensor.has_precision(),
            Self::Number(_) => true,
        }
    }

    /// The dtype in which the operation `name` takes this and `other`.
    #[inline]
    #[track_caller]
    pub(super) fn common_dtype(&self, other: &Self, name: &'static str) -> DType {
        match (self, other) {
            (Self::Number(a), Self::Number(b)) => higher(a.dtype(), b.dtype()),
            (Self::Tensor(tensor), Self::Number(number)) | (Self::Number(number), Self::Tensor(tensor)) => {
                match (tensor.dtype(), number.dtype()) {
                    (dtype, kind) if kind.is_complex() => dtype.to_complex(),
                    (dtype, _) if dtype.is_differentiable() => dtype,
                    (_, kind) if kind.is_float() => DType::F64,
                    (dtype, kind) => higher(dtype, kind),
                }
            }
            (Self::Tensor(a), Self::Tensor(b)) => match (a.dtype_beside(b), b.dtype_beside(a)) {
                (left, right) if left == right => left,
                _ if b.is_symbolic_zero() => a.dtype(),
                _ if a.is_symbolic_zero() => b.dtype(),
                (left, right)
                    if left.is_differentiable() && right.is_differentiable() && left.to_real() != right.to_real() =>
                {
                    raise!(DType, "{name}: {} and {} differ in dtype; convert one with `to_dtype`", a.ty(), b.ty())
                }
                (left, right) => higher(left, right),
            },
        }
    }

    /// A tensor that meets `other` as this value does, for a composite to take.
    #[track_caller]
    pub(super) fn into_tensor_beside(self, other: &Tensor, name: &'static str) -> Tensor {
        match self {
            Self::Tensor(tensor) => tensor,
            Self::Number(_) => {
                let dtype = Self::of(other).common_dtype(&self, name);
                self.into_strong(dtype).weak_if(!other.has_precision())
            }
        }
    }

    /// This value in `dtype`. It stays as weak as it is.
    #[track_caller]
    pub(super) fn into_tensor(self, dtype: DType) -> Tensor {
        let is_weak = self.is_weak();
        self.into_strong(dtype).weak_if(is_weak)
    }

    #[inline]
    #[track_caller]
    pub(super) fn into_strong(self, dtype: DType) -> Tensor {
        match self {
            Self::Tensor(tensor) if tensor.dtype() == dtype => tensor.strong(),
            Self::Tensor(tensor) => bind(Primitive::Cast(dtype), [tensor.strong()]),
            Self::Number(number) => Tensor::from_scalar(number.cast(dtype)),
        }
    }

    /// This value as the elements of a tensor of `dtype`, which it may not promote.
    pub(super) fn into_elements(self, dtype: DType) -> Tensor {
        let (own, is_number) = match &self {
            Self::Tensor(tensor) if tensor.is_symbolic_zero() => (dtype, true),
            Self::Tensor(tensor) => (tensor.dtype(), tensor.is_weak()),
            Self::Number(number) => (number.dtype(), true),
        };
        let fits = match (own.is_differentiable(), dtype.is_differentiable()) {
            _ if own.is_complex() && !dtype.is_complex() => false,
            (true, true) => is_number || own.to_real() == dtype.to_real(),
            _ => higher(own, dtype) == dtype,
        };
        require!(fits, DType, "cannot put {own} values into a tensor of {dtype}; convert one with `to_dtype`");
        self.into_tensor(dtype)
    }
}
