//! Single values, and the Rust types that go into tensors and come out.

use std::fmt;

use num_complex::{Complex, Complex32, Complex64};

use super::dtype::DType;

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

    /// What no element of this real dtype exceeds if it `is_high`, and else what none is below.
    pub fn bound(dtype: DType, is_high: bool) -> Self {
        match dtype {
            DType::Bool => Self::Bool(is_high),
            _ => Self::F64(if is_high { f64::INFINITY } else { f64::NEG_INFINITY }).cast(dtype),
        }
    }

    #[inline]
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

/// The real parts of some numbers, and the imaginary ones if there are any.
type Parts<T> = (Vec<T>, Option<Vec<T>>);

/// A Rust type that a tensor can hold: `bool`, `i64`, `f32`, `f64`, or `Complex32` or `Complex64` of `num_complex`.
///
/// ```
/// use gradstack::{Element, num_complex::Complex64, prelude::*};
///
/// fn first<T: Element>(x: &Tensor) -> T {
///     x.at(0).item()
/// }
/// assert_eq!(first::<Complex64>(&tensor![Complex64::I]), Complex64::I);
/// assert_eq!(first::<i64>(&tensor![7]), 7);
/// ```
pub trait Element:
    sealed::Sealed + Copy + Default + PartialEq + fmt::Debug + fmt::Display + Send + Sync + 'static
{
    /// The dtype of a tensor of such elements.
    const DTYPE: DType;
    /// The type of a complex number's parts. Any other type is its own.
    #[doc(hidden)]
    type Part: Element;
    #[doc(hidden)]
    fn into_scalar(self) -> Scalar;
    #[doc(hidden)]
    fn from_scalar(scalar: Scalar) -> Self;
    #[doc(hidden)]
    fn split_all(numbers: Vec<Self>) -> Parts<Self::Part>;
    #[doc(hidden)]
    fn join_all(parts: Parts<Self::Part>) -> Vec<Self>;
}

macro_rules! real_element {
    ($T:ident $Variant:ident, |$scalar:ident| $converted:expr) => {
        impl sealed::Sealed for $T {}

        impl Element for $T {
            const DTYPE: DType = DType::$Variant;
            type Part = Self;

            #[inline]
            fn into_scalar(self) -> Scalar {
                Scalar::$Variant(self)
            }

            #[inline]
            fn from_scalar($scalar: Scalar) -> Self {
                $converted
            }

            fn split_all(numbers: Vec<Self>) -> Parts<Self> {
                (numbers, None)
            }

            fn join_all((re, _): Parts<Self>) -> Vec<Self> {
                re
            }
        }
    };
    ($T:ident $Variant:ident) => {
        real_element!($T $Variant, |scalar| match scalar {
            Scalar::Bool(value) => value.into(),
            Scalar::I64(value) => value as $T,
            Scalar::F32(value) => value as $T,
            Scalar::F64(value) => value as $T,
            Scalar::C64(value) => value.re as $T,
            Scalar::C128(value) => value.re as $T,
        });
    };
}
real_element!(bool Bool, |scalar| match scalar {
    Scalar::C64(_) | Scalar::C128(_) => scalar.to_complex::<f64>() != Complex64::ZERO,
    real => f64::from_scalar(real) != 0.0,
});
real_element!(i64 I64);
real_element!(f32 F32);
real_element!(f64 F64);

macro_rules! complex_element {
    ($Part:ident $Variant:ident) => {
        impl sealed::Sealed for Complex<$Part> {}

        impl Element for Complex<$Part> {
            const DTYPE: DType = DType::$Variant;
            type Part = $Part;

            fn into_scalar(self) -> Scalar {
                Scalar::$Variant(self)
            }

            fn from_scalar(scalar: Scalar) -> Self {
                scalar.to_complex()
            }

            fn split_all(numbers: Vec<Self>) -> Parts<$Part> {
                let (re, im) = numbers.into_iter().map(|z| (z.re, z.im)).unzip();
                (re, Some(im))
            }

            fn join_all((re, im): Parts<$Part>) -> Vec<Self> {
                let im = im.into_iter().flatten().chain(std::iter::repeat(0.0));
                re.into_iter().zip(im).map(|(re, im)| Self::new(re, im)).collect()
            }
        }
    };
}
complex_element!(f32 C64);
complex_element!(f64 C128);
