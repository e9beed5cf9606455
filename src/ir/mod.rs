//! The tensor IR as plain data: dtypes, sizes, primitives, and the rule that gives each its result type.

mod absence;
mod complex;
mod dtype;
mod effect;
mod element;
mod infer;
mod lists;
mod primitive;
mod size;
mod size_arithmetic;
mod symbols;
mod view;

pub use dtype::DType;
pub use element::Element;
pub use size::Size;

pub(crate) use complex::Decomposition;
pub(crate) use dtype::{Category, Precision};
pub(crate) use effect::Effects;
pub(crate) use element::Scalar;
pub(crate) use infer::{Type, TypeRef, Types};
pub(crate) use lists::{short_list, sort_by, sort_by_key};
pub(crate) use primitive::{
    Binary, Combine, Comparison, Contraction, Cumulative, Family, Fourier, Labels, Linalg, Part, Primitive, Reduction,
    Unary,
};
pub(crate) use size::{Dims, Shape, broadcast, element_count, known, sizes};
pub(crate) use symbols::{Polynomial, Symbols};
pub(crate) use view::{SliceDim, View, Window};
