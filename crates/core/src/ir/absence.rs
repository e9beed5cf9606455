//! Absent entries of a derivative, and the strong primitives that respect them.
//!
//! An entry of a tangent or cotangent that nothing selected is *absent*, and is stored as -0. That is the identity
//! of addition, so whatever only moves or adds derivatives passes it on by itself. Strong primitives multiply and
//! divide derivatives: they keep an absent entry even against NaN or ∞, and never give -0 for any other.
//! So a zero that arithmetic gave is an ordinary zero, and 0 · ∞ is still NaN.
//!
//! A program has an *unmasked* form: each strong primitive is [`Primitive::unmasked`], `AsDerivative` is the identity,
//! and `IsAbsent` is false. An `AsValue` of the unmasked form gives what it gives in the exact one, or NaN.
//! Nothing else of the unmasked form can be relied on.

use num_complex::Complex64;

use super::dtype::DType;
use super::element::Scalar;
use super::primitive::{Binary, Primitive};

impl Scalar {
    /// An absent entry of a derivative.
    #[inline]
    pub fn absent(dtype: DType) -> Self {
        Self::C128(Complex64::new(-0.0, -0.0)).cast(dtype)
    }
}

impl Primitive {
    /// For a strong primitive, the ordinary one that takes an absent entry for a plain zero.
    pub fn unmasked(&self) -> Option<Self> {
        Some(match *self {
            Self::Binary(Binary::StrongMul | Binary::StrongMulBoth) => Self::Binary(Binary::Mul),
            Self::Binary(Binary::StrongDiv) => Self::Binary(Binary::Div),
            Self::Basis(size, dtype) => Self::Eye(size, dtype),
            Self::StrongRecurrence(dim) => Self::Recurrence(dim),
            Self::StrongContract(ref contraction, _) => Self::Contract(contraction.clone()),
            Self::OnParts(ref primitive) => Self::OnParts(Box::new(primitive.unmasked()?)),
            _ => return None,
        })
    }

    /// The name that users see. A mode or wrapper that knows `mul` or `contract` must meet it in derivatives too.
    pub fn public_name(&self) -> &'static str {
        self.unmasked().as_ref().unwrap_or(self).name()
    }

    /// The operands of a strong primitive in which -0 means absent.
    pub fn derivative_operands(&self) -> &'static [usize] {
        match self {
            Self::Binary(Binary::StrongMul | Binary::StrongDiv) | Self::StrongContract(_, [true, false]) => &[0],
            Self::StrongRecurrence(_) | Self::StrongContract(_, [false, true]) => &[1],
            Self::Binary(Binary::StrongMulBoth) | Self::StrongContract(_, [true, true]) => &[0, 1],
            _ => &[],
        }
    }
}
