//! An elementwise primitive as a step of another primitive's kernel.

use std::borrow::Cow;

use super::array::Array;
use super::elementwise::{self, Kernel};
use crate::error::Result;
use crate::ir::{Primitive, TypeRef, known, sizes};

pub(super) fn apply<const N: usize>(primitive: &Primitive, operands: [Array; N]) -> Result<Array> {
    let types = primitive.infer(&operands.each_ref().map(|x| TypeRef { dtype: x.dtype(), shape: sizes(x.shape()) }))?;
    let kernel = Kernel::of(primitive, operands[N - 1].dtype()).expect("the primitive is elementwise");
    let shape = known(&types[0].shape).expect("arrays have known sizes");
    elementwise::map(kernel, &mut operands.map(Cow::Owned), types[0].dtype, shape)
}
