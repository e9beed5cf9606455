//! Reductions. Each result is a weighted sum of its entries to first order, and the weights serve both modes.

use super::view::{inverse_permutation, read};
use super::{Primals, scan};
use crate::error::OrRaise;
use crate::ir::{Dims, Primitive, Reduction, Scalar, Shape, View, element_count};
use crate::ops::Keep;
use crate::tensor::{Tensor, bind};

fn sum(dims: &Dims, x: Tensor) -> Tensor {
    bind(Primitive::Reduce(Reduction::Sum, dims.clone()), [x])
}

/// Which entries attain the extreme, and how many: ties share equally. A NaN is the extreme.
fn ties(dims: &Dims, primals: &Primals) -> (Tensor, Tensor) {
    let x = primals.operand(0);
    let attains = x.equal(primals.result(0)) | x.not_equal(x);
    let count = sum(dims, attains.to_dtype(x.dtype()));
    (attains, count)
}

/// For each entry, the product of the others. It divides by nothing, so zeros are ordinary points.
fn product_of_others(dims: &Dims, x: &Tensor) -> Tensor {
    let order: Dims = (0..x.ndim()).filter(|dim| !dims.contains(dim)).chain(dims.iter().copied()).collect();
    let inverse = inverse_permutation(&order);
    let moved = read(&[View::Permute(order)], x.clone());
    let last = x.ndim() - dims.len();
    let mut rows = Shape::from_slice(&moved.sizes()[..last]);
    rows.push(element_count(&moved.sizes()[last..]).or_raise());

    let before = |x: &Tensor| scan::delayed(last, &x.cumprod(last), Scalar::one);
    let rows = moved.reshape(&rows[..]);
    let others = zero_beats_overflow(&rows, before(&rows) * before(&rows.flip(last)).flip(last));
    read(&[View::Reshape(moved.sizes().into()), View::Permute(inverse)], others)
}

/// `others`, with 0 where the product on one side of an entry overflowed, and that on the other has a factor 0.
fn zero_beats_overflow(rows: &Tensor, others: Tensor) -> Tensor {
    let is_nan = others.isnan();
    if is_nan.is_known_false() {
        return others;
    }
    let is_zero = rows.equal(0.0);
    let is_decided = is_nan & is_zero.sum_dim(Keep(-1)).gt(&is_zero) & rows.isfinite().all_dim(Keep(-1));
    // The slope by a factor 0 is what overflowed, so this zero has NaN for it.
    let zero = is_zero.if_else(rows, 0.0).norm_squared_dim(Keep(-1)).sqrt();
    is_decided.if_else(zero, others)
}

pub(super) fn jvp(reduction: Reduction, dims: &Dims, primals: &Primals, tangent: Tensor) -> Tensor {
    match reduction {
        Reduction::Sum => sum(dims, tangent),
        Reduction::Prod => sum(dims, tangent.strong_mul(product_of_others(dims, primals.operand(0)))),
        Reduction::Max | Reduction::Min => {
            let (attains, count) = ties(dims, primals);
            sum(dims, tangent.only_where(&attains)).strong_div(count)
        }
        Reduction::ArgMax | Reduction::ArgMin => unreachable!("an index has no derivative"),
    }
}

pub(super) fn vjp(reduction: Reduction, dims: &Dims, primals: &Primals, cotangent: Tensor) -> Tensor {
    match reduction {
        Reduction::Sum => cotangent.expand(&primals.ty(0).shape),
        Reduction::Prod => cotangent.strong_mul(product_of_others(dims, primals.operand(0))),
        Reduction::Max | Reduction::Min => {
            let (attains, count) = ties(dims, primals);
            cotangent.strong_div(count).only_where(&attains)
        }
        Reduction::ArgMax | Reduction::ArgMin => unreachable!("an index has no derivative"),
    }
}
