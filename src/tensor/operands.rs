//! Lists of operands, and the shape rule on them.

use smallvec::SmallVec;

use super::Tensor;
use crate::error::Result;
use crate::ir::{Primitive, TypeRef, Types};

/// `collect`, for lists that nearly always fit inline. It skips the general path, which is slow for them.
#[inline(always)]
pub(crate) fn listed<A: smallvec::Array>(items: impl IntoIterator<Item = A::Item>) -> SmallVec<A> {
    let mut list = SmallVec::new();
    for item in items {
        list.push(item);
    }
    list
}

/// The shape rule, on tensors.
#[inline]
pub(crate) fn result_types(primitive: &Primitive, args: &[Tensor]) -> Result<Types> {
    match args {
        [x] => primitive.infer(&[x.ty()]),
        [a, b] => primitive.infer(&[a.ty(), b.ty()]),
        _ => primitive.infer(&listed::<[TypeRef; 3]>(args.iter().map(Tensor::ty))),
    }
}
