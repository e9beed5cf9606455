//! A contraction as a sum for each entry of its result, and the choice of a kernel for those.

use std::borrow::Cow;
use std::cmp::Reverse;

use super::batched;
use super::small::{self, MAX_RUN};
use crate::cpu::array::Array;
use crate::cpu::blocks::{Axes, Axis, SHORT, merged, steps};
use crate::cpu::elementwise::{self, Kernel};
use crate::error::Result;
use crate::ir::Layout;
use crate::ir::{Binary, Contraction, Labels, Primitive, Scalar, sort_by_key};

pub(in crate::cpu) fn contract(labels: &Contraction, a: &Array, b: &Array, shape: &[usize]) -> Result<Array> {
    if a.is_empty() || b.is_empty() {
        return Ok(Array::full(Scalar::zero(a.dtype()), shape));
    }
    let Sums { mut factors, summed } = Sums::new(labels, [a, b], shape);
    match Kernel::of(&Primitive::Binary(Binary::Mul), a.dtype()) {
        Some(product) if summed.is_empty() => elementwise::map(product, &mut factors, a.dtype(), shape),
        _ if suits_small_loops(&factors, &summed) => small::contract(&factors, &summed),
        _ => batched::contract([&factors[0], &factors[1]], summed),
    }
}

/// A contraction of operands that are not empty, as a sum for each entry of the result.
pub(super) struct Sums {
    /// The first factors of each sum, in the shape of the result.
    pub factors: [Cow<'static, Array>; 2],
    /// The loops that lead from those to the others.
    pub summed: Axes<2>,
}

impl Sums {
    pub fn new(Contraction { lhs, rhs, out }: &Contraction, [a, b]: [&Array; 2], shape: &[usize]) -> Self {
        let operands = [(a, lhs), (b, rhs)];
        let summed = (lhs.iter().zip(a.shape()).filter(|(label, _)| !out.contains(label)))
            .map(|(&label, &len)| Axis { len, strides: operands.map(|(x, labels)| stride_of(label, x, labels)) });
        let mut summed: Axes<2> = summed.collect();
        let larger = usize::from(b.layout().distinct_count() > a.layout().distinct_count());
        sort_by_key(&mut summed, |axis| Reverse(axis.strides[larger].abs()));
        let factors = operands.map(|(x, labels)| Cow::Owned(aligned(x, labels, out, shape)));
        Self { factors, summed: merged(summed) }
    }
}

/// `x` in the shape of the result, at the start of each dimension that is summed.
pub(super) fn aligned(x: &Array, labels: &Labels, out: &Labels, shape: &[usize]) -> Array {
    let strides = out.iter().map(|&label| stride_of(label, x, labels)).collect();
    x.with_layout(Layout::new(shape, strides, x.layout().offset))
}

fn stride_of(label: u8, x: &Array, labels: &Labels) -> isize {
    let dim = labels.iter().position(|&other| other == label);
    dim.map_or(0, |dim| x.layout().broadcast_stride(dim, labels.len()))
}

/// Whether to vectorise across the batch, since each matrix product is too small or thin to pay.
pub(super) fn suits_small_loops(factors: &[Cow<Array>; 2], summed: &Axes<2>) -> bool {
    let k = steps(summed);
    let (mut batch, mut m, mut n, mut is_batch_innermost) = (1, 1, 1, false);
    for ((len, a), (_, b)) in factors[0].layout().dims().zip(factors[1].layout().dims()) {
        match (a, b) {
            (0, 0) => {}
            (_, 0) => m *= len,
            (0, _) => n *= len,
            _ => {
                batch *= len;
                is_batch_innermost |= a == 1 && b == 1 && len >= SHORT;
            }
        }
    }
    let is_tiny = (m * n).saturating_mul(k) <= MAX_RUN && batch >= SHORT;
    let is_thin = m.min(n) == 1 && k < 8;
    // A filter that slides along rows, as in a depthwise convolution. As a matrix, its windows would be copied.
    let slides = |at: usize| {
        let has_rows = factors[at].layout().dims().any(|(len, stride)| stride == 1 && len >= SHORT);
        has_rows && summed.iter().any(|axis| axis.strides[at] == 1)
    };
    let is_filter = m.min(n) == 1 && k <= MAX_RUN && (slides(0) || slides(1));
    is_tiny || is_thin || is_filter || (is_batch_innermost && m.min(n) < SHORT && k <= MAX_RUN)
}
