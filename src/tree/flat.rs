//! Leaves as one vector: joined, split again, and multiplied.

use crate::error::{OrRaise, require};
use crate::ir::{DType, Size, element_count};
use crate::ops::operation;
use crate::tensor::{Tensor, composite};

fn count(leaf: &Tensor) -> Size {
    element_count(leaf.sizes()).or_raise()
}

#[track_caller]
pub(crate) fn ravel(leaves: &[Tensor]) -> Tensor {
    operation("ravel", &[], || {
        let parts: Vec<_> = in_one_dtype(leaves).iter().map(|leaf| leaf.reshape([count(leaf)])).collect();
        Tensor::cat(&parts, 0)
    })
}

/// Leaves of different dtypes meet in the widest. There is at least one, which may be empty.
fn in_one_dtype(leaves: &[Tensor]) -> Vec<Tensor> {
    let Some(first) = leaves.first() else { return vec![Tensor::zeros([0], DType::F64)] };
    let first = leaves.iter().find(|leaf| !leaf.is_weak()).unwrap_or(first);
    let is_mixed = leaves.iter().any(|leaf| leaf.dtype_beside(first) != first.dtype());
    let widest = if leaves.iter().any(|leaf| leaf.dtype().is_complex()) { DType::C128 } else { DType::F64 };
    leaves
        .iter()
        .map(|leaf| leaf.to_dtype(if is_mixed { widest } else { first.dtype() }).weak_if(first.is_weak()))
        .collect()
}

// These two go leaf by leaf. Joined, the per-example gradients of a layer would have to be stored, where the compiler
// can otherwise work on their two factors.

#[track_caller]
pub(super) fn dot(a: &[Tensor], b: &[Tensor]) -> Tensor {
    let of_leaves = |(a, b): (&Tensor, Tensor)| composite([a, &b], (), |[a, b], ()| (a.conj() * b).sum());
    operation("dot", &[], || in_one_dtype(a).iter().zip(in_one_dtype(b)).map(of_leaves).sum())
}

#[track_caller]
pub(super) fn norm(leaves: &[Tensor]) -> Tensor {
    operation("norm", &[], || Tensor::norm_of_all(&in_one_dtype(leaves)))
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
