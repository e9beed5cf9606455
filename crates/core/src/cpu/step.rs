//! An elementwise primitive as a step of another primitive's kernel.

use std::borrow::Cow;

use super::array::Array;
use super::elementwise::{self, Kernel};
use super::survey;
use crate::error::Result;
use crate::ir::{DType, Primitive, TypeRef, known, sizes};

pub(super) fn apply<const N: usize>(primitive: &Primitive, operands: [Array; N]) -> Result<Array> {
    let types = primitive.infer(&operands.each_ref().map(|x| TypeRef { dtype: x.dtype(), shape: sizes(x.shape()) }))?;
    let kernel = Kernel::of(primitive, operands[N - 1].dtype()).expect("the primitive is elementwise");
    let shape = known(&types[0].shape).expect("arrays have known sizes");
    map(primitive, kernel, &mut operands.map(Cow::Owned), types[0].dtype, shape)
}

/// Runs the kernel of an elementwise primitive, and keeps what is known of the result.
#[inline]
pub(super) fn map(
    primitive: &Primitive,
    kernel: Kernel,
    operands: &mut [Cow<Array>],
    dtype: DType,
    shape: &[usize],
) -> Result<Array> {
    let is_all_present = survey::gives_all_present(primitive, operands, shape);
    let result = elementwise::map(kernel, operands, dtype, shape)?;
    result.note_all_present(is_all_present);
    Ok(result)
}
