//! The tensor IR as plain data: dtypes, sizes, primitives, and the rule that gives each its result type.

mod absence;
mod complex;
mod device;
mod dtype;
mod effect;
mod element;
mod infer;
pub(crate) mod layout;
mod lists;
mod primitive;
mod size;
mod size_arithmetic;
mod symbols;
mod view;

pub use dtype::DType;
pub use element::Element;
pub use size::Size;

pub use complex::Decomposition;
pub use device::DeviceId;
pub use dtype::{Category, Precision};
pub use effect::Effects;
pub use element::Scalar;
pub use infer::{Type, TypeRef, Types};
pub use layout::{Layout, Strides};
pub use lists::{short_list, sort_by, sort_by_key};
pub use primitive::{
    Binary, Combine, Comparison, Contraction, Cumulative, Family, Fourier, Labels, Linalg, Part, Primitive, Reduction,
    Unary,
};
pub use size::{Dims, Shape, broadcast, element_count, known, sizes};
pub use symbols::{Polynomial, Symbols};
pub use view::{SliceDim, View, Window};
