//! Leaves as one vector, and back.

use crate::error::{OrRaise, require};
use crate::ir::{DType, Size, element_count};
use crate::ops::operation;
use crate::tensor::Tensor;

fn count(leaf: &Tensor) -> Size {
    element_count(leaf.sizes()).or_raise()
}

#[track_caller]
pub(crate) fn ravel(leaves: &[Tensor]) -> Tensor {
    operation("ravel", &[], || {
        let Some(first) = leaves.first() else { return Tensor::zeros([0], DType::F64) };
        let is_mixed = leaves.iter().any(|leaf| leaf.dtype() != first.dtype());
        let widest = if leaves.iter().any(|leaf| leaf.dtype().is_complex()) { DType::C128 } else { DType::F64 };
        let dtype = if is_mixed { widest } else { first.dtype() };
        let parts: Vec<_> = leaves.iter().map(|leaf| leaf.to_dtype(dtype).reshape([count(leaf)])).collect();
        Tensor::cat(&parts, 0)
    })
}

#[track_caller]
pub(crate) fn unravel(like: &[Tensor], flat: &Tensor) -> Vec<Tensor> {
    operation("unravel", &[flat], || {
        let counts: Vec<_> = like.iter().map(count).collect();
        let total = counts.iter().fold(Size::ZERO, |total, &count| total + count);
        require!(flat.sizes() == [total], Shape, "the tree takes a vector of {total} elements, as `ravel` gives");
        let parts = flat.split(counts, 0).into_iter().zip(like);
        parts.map(|(part, leaf)| restored(&part.reshape(leaf.sizes()), leaf)).collect()
    })
}

/// `part` in the dtype of `leaf`. An integer that `ravel` had to round, as a `Key`'s, gets its digits back.
fn restored(part: &Tensor, leaf: &Tensor) -> Tensor {
    let part = &if leaf.dtype().is_complex() { part.clone() } else { part.real() };
    let converted = part.to_dtype(leaf.dtype());
    if leaf.dtype() != DType::I64 {
        return converted;
    }
    leaf.to_dtype(part.dtype()).equal(part).if_else(leaf, converted)
}
