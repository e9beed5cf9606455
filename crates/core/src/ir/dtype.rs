//! The types of elements, and the one table of what is known about each.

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
    /// `Complex32`, whose parts are `f32`.
    C64,
    /// `Complex64`, whose parts are `f64`.
    C128,
}

/// What sort of number an element is. The lower of two promotes to the higher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Category {
    Bool,
    Integer,
    Float,
    Complex,
}

/// The format of a float, or of each part of a complex number.
///
/// A tolerance or a number of terms that was tuned for each is chosen by a `match` on this, with no wildcard. A new
/// format then fails to compile until it has its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    Single,
    Double,
}

/// A row of the table of dtypes.
struct Row {
    name: &'static str,
    category: Category,
    bits: usize,
    /// That of `computed_in`.
    precision: Precision,
    real: DType,
    complex: DType,
    computed_in: DType,
    accumulated_in: DType,
}

/// A row of the table of precisions.
struct Limits {
    digits: u32,
    epsilon: f64,
    least: f64,
    largest: f64,
}

impl Precision {
    #[inline]
    const fn limits(self) -> Limits {
        macro_rules! of {
            ($T:ty) => {
                Limits {
                    digits: <$T>::MANTISSA_DIGITS,
                    epsilon: <$T>::EPSILON as f64,
                    least: <$T>::MIN_POSITIVE as f64,
                    largest: <$T>::MAX as f64,
                }
            };
        }
        match self {
            Self::Single => of!(f32),
            Self::Double => of!(f64),
        }
    }
}

impl DType {
    /// Narrower ones come first in each category.
    #[doc(hidden)]
    pub const ALL: [Self; 6] = [Self::Bool, Self::I64, Self::F32, Self::F64, Self::C64, Self::C128];

    /// All that the library knows of a dtype. Other code asks this, and never takes one dtype to imply another.
    #[inline]
    #[rustfmt::skip]
    const fn row(self) -> Row {
        use Category::{Complex, Float, Integer};
        use DType::{Bool, C64, C128, F32, F64, I64};
        use Precision::{Double, Single};
        let (name, category, bits, precision, real, complex, computed_in, accumulated_in) = match self {
            Bool => ("bool", Category::Bool, 8,   Double, Bool, C128, F64,  I64),
            I64  => ("i64",  Integer,        64,  Double, I64,  C128, F64,  I64),
            F32  => ("f32",  Float,          32,  Single, F32,  C64,  F32,  F64),
            F64  => ("f64",  Float,          64,  Double, F64,  C128, F64,  F64),
            C64  => ("c64",  Complex,        64,  Single, F32,  C64,  C64,  C128),
            C128 => ("c128", Complex,        128, Double, F64,  C128, C128, C128),
        };
        Row { name, category, bits, precision, real, complex, computed_in, accumulated_in }
    }

    /// Whether this is a real float, such as `F32`.
    #[inline]
    pub fn is_float(self) -> bool {
        self.category() == Category::Float
    }

    /// Whether this is `C64` or `C128`.
    #[inline]
    pub fn is_complex(self) -> bool {
        self.category() == Category::Complex
    }

    /// Whether this is a float or complex: the dtypes that have derivatives.
    #[inline]
    pub fn is_differentiable(self) -> bool {
        self.category() >= Category::Float
    }

    /// The dtype of a complex number's parts. Any other dtype stays.
    #[inline]
    pub fn to_real(self) -> Self {
        self.row().real
    }

    /// The complex dtype of the same precision, which for `bool` and `i64` is `C128`.
    #[inline]
    pub fn to_complex(self) -> Self {
        self.row().complex
    }

    /// The size of one element.
    #[inline]
    pub fn size_in_bytes(self) -> usize {
        self.row().bits / 8
    }

    /// The gap between 1 and the next number. This and the next two are those of a complex number's parts, and for
    /// `bool` and `i64` those of `f64`, to which they promote.
    pub fn epsilon(self) -> f64 {
        self.precision().limits().epsilon
    }

    /// The least positive number that has all its digits.
    pub fn min_positive(self) -> f64 {
        self.precision().limits().least
    }

    /// The largest finite number.
    pub fn max_finite(self) -> f64 {
        self.precision().limits().largest
    }

    /// The bits of the significand.
    #[doc(hidden)]
    pub fn digits(self) -> u32 {
        self.precision().limits().digits
    }

    #[inline]
    #[doc(hidden)]
    pub fn category(self) -> Category {
        self.row().category
    }

    #[inline]
    #[doc(hidden)]
    pub fn precision(self) -> Precision {
        self.row().precision
    }

    /// The dtype in which a function that gives fractions is computed.
    #[inline]
    #[doc(hidden)]
    pub fn computed_in(self) -> Self {
        self.row().computed_in
    }

    /// The dtype of a total that takes its terms one after another, and of a factorisation.
    #[inline]
    #[doc(hidden)]
    pub fn accumulated_in(self) -> Self {
        self.row().accumulated_in
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.row().name)
    }
}

#[cfg(test)]
mod tests {
    use super::DType;

    #[test]
    fn the_columns_of_the_table_agree() {
        for dtype in DType::ALL {
            assert_eq!(dtype.computed_in().precision(), dtype.precision());
            assert_eq!(dtype.to_complex().precision(), dtype.precision());
            assert_eq!(dtype.to_real().size_in_bytes() << u8::from(dtype.is_complex()), dtype.size_in_bytes());
            assert!(dtype.accumulated_in().size_in_bytes() >= dtype.size_in_bytes());
            assert_eq!(dtype.epsilon(), 0.5_f64.powi(dtype.digits() as i32 - 1));
        }
    }
}
