//! Element types, and single values of them.

use std::fmt;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// `bool`, for masks.
    Bool,
    /// `i64`, for indices and counts. Its arithmetic wraps.
    I64,
    /// `f32`.
    F32,
    /// `f64`.
    F64,
}

impl DType {
    /// Whether this is `F32` or `F64`, the dtypes that have derivatives.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// The size of one element.
    pub fn size_in_bytes(self) -> usize {
        match self {
            Self::Bool => 1,
            Self::F32 => 4,
            Self::I64 | Self::F64 => 8,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Bool => "bool",
            Self::I64 => "i64",
            Self::F32 => "f32",
            Self::F64 => "f64",
        })
    }
}

/// One value of any dtype. Equality is by bits, so that NaN equals itself and 0 differs from -0.
#[derive(Clone, Copy)]
pub enum Scalar {
    Bool(bool),
    I64(i64),
    F32(f32),
    F64(f64),
}

impl Scalar {
    pub fn dtype(self) -> DType {
        match self {
            Self::Bool(_) => DType::Bool,
            Self::I64(_) => DType::I64,
            Self::F32(_) => DType::F32,
            Self::F64(_) => DType::F64,
        }
    }

    /// The value's bits, zero-extended.
    pub fn to_bits(self) -> u64 {
        match self {
            Self::Bool(value) => value.into(),
            Self::I64(value) => value.cast_unsigned(),
            Self::F32(value) => value.to_bits().into(),
            Self::F64(value) => value.to_bits(),
        }
    }

    /// Converts as Rust's `as` does; anything but zero is `true`.
    #[inline]
    pub fn cast(self, dtype: DType) -> Self {
        match dtype {
            DType::Bool => Self::Bool(bool::from_scalar(self)),
            DType::I64 => Self::I64(i64::from_scalar(self)),
            DType::F32 => Self::F32(f32::from_scalar(self)),
            DType::F64 => Self::F64(f64::from_scalar(self)),
        }
    }

    pub fn zero(dtype: DType) -> Self {
        Self::I64(0).cast(dtype)
    }

    pub fn one(dtype: DType) -> Self {
        Self::I64(1).cast(dtype)
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        (self.dtype(), self.to_bits()) == (other.dtype(), other.to_bits())
    }
}

impl Eq for Scalar {}

impl std::hash::Hash for Scalar {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (self.dtype(), self.to_bits()).hash(state);
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::I64(value) => value.fmt(f),
            Self::F32(value) => value.fmt(f),
            Self::F64(value) => value.fmt(f),
        }
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that a tensor can hold: `bool`, `i64`, `f32` or `f64`.
pub trait Element:
    sealed::Sealed + Copy + Default + PartialOrd + fmt::Debug + fmt::Display + Send + Sync + 'static
{
    /// The dtype of a tensor of such elements.
    const DTYPE: DType;
    #[doc(hidden)]
    fn into_scalar(self) -> Scalar;
    #[doc(hidden)]
    fn from_scalar(scalar: Scalar) -> Self;
}

impl sealed::Sealed for bool {}

impl Element for bool {
    const DTYPE: DType = DType::Bool;
    #[inline]
    fn into_scalar(self) -> Scalar {
        Scalar::Bool(self)
    }
    #[inline]
    fn from_scalar(scalar: Scalar) -> Self {
        f64::from_scalar(scalar) != 0.0
    }
}

macro_rules! numeric_element {
    ($($T:ident $Variant:ident),*) => {$(
        impl sealed::Sealed for $T {}

        impl Element for $T {
            const DTYPE: DType = DType::$Variant;
            #[inline]
            fn into_scalar(self) -> Scalar {
                Scalar::$Variant(self)
            }
            #[inline]
            fn from_scalar(scalar: Scalar) -> Self {
                match scalar {
                    Scalar::Bool(value) => value.into(),
                    Scalar::I64(value) => value as $T,
                    Scalar::F32(value) => value as $T,
                    Scalar::F64(value) => value as $T,
                }
            }
        }
    )*};
}
numeric_element!(i64 I64, f32 F32, f64 F64);
