//! Strided arrays and the kernels that run primitives on them. Knows no `Tensor`.

mod array;

pub(crate) use array::Array;

use std::borrow::Cow;

use smallvec::SmallVec;

use crate::error::{Result, error};
use crate::ir::{Primitive, Type};

/// Runs a primitive whose shape rule gave `results`. It may reuse the buffer of an owned operand.
pub(crate) fn run(
    primitive: &Primitive,
    _operands: &mut [Cow<Array>],
    _results: &[Type],
) -> Result<SmallVec<[Array; 1]>> {
    Err(error!(Value, "{} has no kernel", primitive.name()))
}
