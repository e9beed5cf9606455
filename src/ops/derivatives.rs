//! Arithmetic on tangents and cotangents, which keeps their absent entries: see `ir::absence`.
//!
//! Adding and moving them needs nothing special. `*`, `/`, `-` and narrowing casts would make -0 of an ordinary
//! zero, and lose an absent one.

use super::Operand;
use super::binary::binary;
use super::operand::Value;
use crate::ir::{Binary, DType, Primitive, Scalar, Type, TypeRef, Unary};
use crate::tensor::{Tensor, bind};

impl Tensor {
    /// A derivative of this type, of which every entry is absent.
    #[track_caller]
    pub(crate) fn absent_of(ty: TypeRef) -> Self {
        bind(Primitive::Full(Scalar::absent(ty.dtype), ty.shape.into()), [])
    }

    /// This value as a derivative, with every entry present.
    pub(crate) fn into_derivative(self) -> Self {
        if self.dtype().is_differentiable() { bind(Primitive::Unary(Unary::AsDerivative), [self]) } else { self }
    }

    /// This derivative as a user sees it, with 0 for what is absent.
    pub(crate) fn into_value(self) -> Self {
        if self.dtype().is_differentiable() { bind(Primitive::Unary(Unary::AsValue), [self]) } else { self }
    }

    pub(crate) fn is_absent(&self) -> Self {
        bind(Primitive::IsAbsent, [self.clone()])
    }

    /// This derivative, absent where `mask` is false.
    pub(crate) fn only_where(self, mask: &Self) -> Self {
        let absent = self.absent_entry();
        mask.if_else(self, absent)
    }

    /// This derivative, absent where `mask` is true.
    pub(crate) fn except_where(self, mask: &Self) -> Self {
        mask.if_else(self.absent_entry(), self)
    }

    /// A derivative that is 0 where this one is present, and absent elsewhere.
    pub(crate) fn zeros_where_present(&self) -> Self {
        self.zeros_like().except_where(&self.is_absent())
    }

    fn absent_entry(&self) -> Value {
        Value::Number(Scalar::absent(self.dtype().computed_in()))
    }

    /// What ordinary arithmetic made of derivatives, as a derivative. It is absent where `had_nothing`: where all
    /// that it was made from is absent.
    pub(crate) fn into_derivative_unless(self, had_nothing: &Self) -> Self {
        if had_nothing.is_known_false() {
            self.into_derivative()
        } else {
            self.into_derivative().except_where(had_nothing)
        }
    }

    /// This derivative times a slope.
    pub(crate) fn strong_mul(self, slope: impl Operand) -> Self {
        binary(Binary::StrongMul, Value::of(self), Value::of(slope))
    }

    /// This derivative over a divisor.
    pub(crate) fn strong_div(self, divisor: impl Operand) -> Self {
        binary(Binary::StrongDiv, Value::of(self), Value::of(divisor))
    }

    /// This derivative times another.
    pub(crate) fn strong_mul_both(self, other: impl Operand) -> Self {
        binary(Binary::StrongMulBoth, Value::of(self), Value::of(other))
    }

    pub(crate) fn negated(self) -> Self {
        self.strong_mul(-1.0)
    }

    /// The conjugate of this derivative.
    pub(crate) fn conjugated(self) -> Self {
        if self.dtype().is_complex() { Self::from_parts([self.real(), self.imag().negated()]) } else { self }
    }

    /// This derivative in another dtype. An entry that underflows stays present. A real one has no imaginary part.
    pub(crate) fn converted(self, dtype: DType) -> Self {
        match (self.dtype(), dtype) {
            (from, to) if from == to => self,
            (from, to) if from.is_complex() && to.is_complex() => self.map_parts(|t| t.converted(dtype.to_real())),
            (from, _) if from.is_complex() => self.real().converted(dtype),
            (_, to) if to.is_complex() => {
                let absent = Tensor::absent_of(Type::new(dtype.to_real(), self.sizes()).by_ref());
                Self::from_parts([self.converted(dtype.to_real()), absent])
            }
            (from, to) if from.is_float() && to.min_positive() > from.min_positive() => {
                self.to_dtype(dtype).into_derivative().except_where(&self.is_absent())
            }
            _ => self.to_dtype(dtype),
        }
    }
}
