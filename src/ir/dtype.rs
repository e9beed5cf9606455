//! Element types, and single values of them.

use std::fmt;

use num_complex::{Complex, Complex32, Complex64};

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
    /// `Complex32`, whose parts are `f32`.
    C64,
    /// `Complex64`, whose parts are `f64`.
    C128,
}

impl DType {
    /// Whether this is `F32` or `F64`.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// Whether this is `C64` or `C128`.
    pub fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }

    /// Whether this is a float or complex: the dtypes that have derivatives.
    pub fn is_differentiable(self) -> bool {
        self.is_float() || self.is_complex()
    }

    /// The dtype of a complex number's parts. Any other dtype stays.
    pub fn to_real(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            real => real,
        }
    }

    /// The complex dtype of the same precision, which for `bool` and `i64` is `C128`.
    pub fn to_complex(self) -> Self {
        if self.to_real() == Self::F32 { Self::C64 } else { Self::C128 }
    }

    /// The size of one element.
    pub fn size_in_bytes(self) -> usize {
        match self {
            Self::Bool => 1,
            Self::F32 => 4,
            Self::I64 | Self::F64 | Self::C64 => 8,
            Self::C128 => 16,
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
            Self::C64 => "c64",
            Self::C128 => "c128",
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
    C64(Complex32),
    C128(Complex64),
}

impl Scalar {
    pub fn dtype(self) -> DType {
        match self {
            Self::Bool(_) => DType::Bool,
            Self::I64(_) => DType::I64,
            Self::F32(_) => DType::F32,
            Self::F64(_) => DType::F64,
            Self::C64(_) => DType::C64,
            Self::C128(_) => DType::C128,
        }
    }

    /// The bits of a value that is not complex, zero-extended.
    pub fn to_bits(self) -> u64 {
        match self {
            Self::Bool(value) => value.into(),
            Self::I64(value) => value.cast_unsigned(),
            Self::F32(value) => value.to_bits().into(),
            Self::F64(value) => value.to_bits(),
            Self::C64(_) | Self::C128(_) => unreachable!("a complex number is two words"),
        }
    }

    /// The real and the imaginary part.
    #[inline]
    pub fn parts(self) -> [Self; 2] {
        match self {
            Self::C64(z) => [z.re, z.im].map(Self::F32),
            Self::C128(z) => [z.re, z.im].map(Self::F64),
            real => [real, Self::Bool(false)],
        }
    }

    pub fn to_complex<T: Element>(self) -> Complex<T> {
        let [re, im] = self.parts().map(T::from_scalar);
        Complex::new(re, im)
    }

    fn identity(self) -> (DType, [u64; 2]) {
        (self.dtype(), self.parts().map(Self::to_bits))
    }

    /// Converts as Rust's `as` does; anything but zero is `true`. A real number gets the real part.
    #[inline]
    pub fn cast(self, dtype: DType) -> Self {
        match dtype {
            DType::Bool => Self::Bool(bool::from_scalar(self)),
            DType::I64 => Self::I64(i64::from_scalar(self)),
            DType::F32 => Self::F32(f32::from_scalar(self)),
            DType::F64 => Self::F64(f64::from_scalar(self)),
            DType::C64 => Self::C64(self.to_complex()),
            DType::C128 => Self::C128(self.to_complex()),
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
        self.identity() == other.identity()
    }
}

impl Eq for Scalar {}

impl std::hash::Hash for Scalar {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::I64(value) => value.fmt(f),
            Self::F32(value) => value.fmt(f),
            Self::F64(value) => value.fmt(f),
            Self::C64(z) => write!(f, "{:?}{:+?}i", z.re, z.im),
            Self::C128(z) => write!(f, "{:?}{:+?}i", z.re, z.im),
        }
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A Rust type with an order that a tensor can hold: `bool`, `i64`, `f32` or `f64`.
///
/// [`AnyElement`](crate::AnyElement) takes in complex numbers too.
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
        match scalar {
            Scalar::C64(_) | Scalar::C128(_) => scalar.to_complex::<f64>() != Complex64::ZERO,
            real => f64::from_scalar(real) != 0.0,
        }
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
                    Scalar::C64(value) => value.re as $T,
                    Scalar::C128(value) => value.re as $T,
                }
            }
        }
    )*};
}
numeric_element!(i64 I64, f32 F32, f64 F64);
