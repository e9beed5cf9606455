//! The types of elements.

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
