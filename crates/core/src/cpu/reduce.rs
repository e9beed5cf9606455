//! Reductions. Each is pairwise, in an order that depends only on the operand's layout.

use std::cmp::Reverse;
use std::slice;

use super::array::Array;
use super::blocks::{Axis, Block, Blocks, SHORT, axes_of, quickest};
use super::parallel::{Address, parallel_ranges};
use super::simd::vectorized;
use super::sort::arg_extreme;
use crate::error::Result;
use crate::ir::Layout;
use crate::ir::{DType, Dims, Reduction, Scalar, sort_by_key};
use crate::math::number::{Number, with_element};

/// How many terms are combined one after another. Longer runs are halved.
const RUN: usize = 16;
/// How many results are worked on together.
const WIDTH: usize = 256;
/// A longer dimension is cut into parts of this length, so that threads can share it.
const PART: usize = 1 << 14;

/// Reduces `dims` to length 1, which gives this shape.
pub(super) fn reduce(reduction: Reduction, x: &Array, dims: &[usize], shape: &[usize]) -> Result<Array> {
    let (fold, of_nothing): (Fold, fn(DType) -> Scalar) = with_element!(x.dtype(), T => match reduction {
        Reduction::Sum => (fold_block::<T, Sum>, Scalar::zero),
        Reduction::Prod => (fold_block::<T, Prod>, Scalar::one),
        Reduction::Max => (fold_block::<T, Max>, Scalar::zero),
        Reduction::Min => (fold_block::<T, Min>, Scalar::one),
        Reduction::ArgMax => return arg_extreme(x, dims[0], true, shape),
        Reduction::ArgMin => return arg_extreme(x, dims[0], false, shape),
    });
    if x.is_empty() {
        return Ok(Array::full(of_nothing(x.dtype()), shape));
    }
    let mut partial = x.clone();
    while let Some((layout, dim)) = next_pass(partial.layout(), dims) {
        partial = reduce_dim(fold, &partial.into_layout(layout), dim)?;
    }
    Ok(partial)
}

/// Merges those of `dims` that step as one, and picks the longest, unless all have length 1.
fn next_pass(layout: &Layout, dims: &[usize]) -> Option<(Layout, usize)> {
    let mut dims: Dims = dims.iter().copied().filter(|&dim| layout.shape[dim] > 1).collect();
    let mut layout = (!dims.is_empty()).then(|| layout.clone())?;
    sort_by_key(&mut dims, |&dim| Reverse(layout.strides[dim].abs()));
    for pair in dims.windows(2) {
        let (outer, inner) = (pair[0], pair[1]);
        if layout.strides[outer] == layout.strides[inner] * layout.shape[inner] as isize {
            layout.shape[inner] *= std::mem::replace(&mut layout.shape[outer], 1);
        }
    }
    let longest = dims.into_iter().max_by_key(|&dim| layout.shape[dim])?;
    Some((layout, longest))
}

/// Reduces each part of a dimension to one entry.
fn reduce_dim(fold: Fold, x: &Array, dim: usize) -> Result<Array> {
    let Layout { shape, strides, .. } = x.layout();
    let (len, step) = (shape[dim], strides[dim]);
    let parts = len.div_ceil(PART);

    // The result keeps the operand's order in memory, and its broadcasts.
    let mut order: Dims = (0..shape.len()).filter(|&at| at == dim || strides[at] != 0).collect();
    sort_by_key(&mut order, |&at| (at != dim, Reverse(strides[at].abs())));
    let mut reduced = shape.clone();
    reduced[dim] = parts;
    let mut result = Array::unfilled_as(x.dtype(), Layout::packed(&reduced, order.into_iter()))?;

    let mut kept = result.layout().without_repeats();
    kept.shape[dim] = 1;
    let width = if step == 1 { (PART / len).clamp(1, WIDTH) } else { WIDTH };
    let blocks = Blocks::new(quickest(axes_of(&kept.shape, [&kept.strides, strides])), width);
    let (to, from) = (Address::new(result.as_mut_ptr()), Address::new(x.as_ptr()));
    parallel_ranges(parts * blocks.count(), blocks.size() * len.min(PART), &|range| {
        for task in range {
            let (part, mut block) = (task / blocks.count(), blocks.get(task % blocks.count()));
            Axis { len: parts, strides: [kept.strides[dim], step * PART as isize] }.advance(&mut block.offsets, part);
            // SAFETY: the block and its terms follow the layouts, and each result is in one task.
            unsafe { fold(to.get(), from.get(), &block, PART.min(len - part * PART), step) };
        }
    });
    Ok(result)
}

/// `(result, operand, block, count, step)`: for each place of the block, combines `count` terms, `step` apart.
type Fold = unsafe fn(*mut u8, *const u8, &Block<2>, usize, isize);

trait Combiner {
    fn combine<T: Number>(a: T, b: T) -> T;
}

macro_rules! combiners {
    ($($Name:ident $method:ident),*) => {$(
        struct $Name;

        impl Combiner for $Name {
            #[inline(always)]
            fn combine<T: Number>(a: T, b: T) -> T {
                a.$method(b)
            }
        }
    )*};
}
combiners!(Sum plus, Prod times, Max larger, Min smaller);

unsafe fn fold_block<T: Number, C: Combiner>(
    to: *mut u8,
    from: *const u8,
    block: &Block<2>,
    count: usize,
    step: isize,
) {
    let Axis { len, strides: [to_step, from_step] } = block.columns;
    let is_along = count >= SHORT && (step == 1 || len == 1);
    let totals = &mut [T::ZERO; WIDTH][..len];
    for [to_offset, from_offset] in block.row_offsets() {
        // SAFETY: the caller vouches that the block and its terms lie within the arrays.
        unsafe {
            let (to, from) = (to.cast::<T>().offset(to_offset), from.cast::<T>().offset(from_offset));
            if is_along {
                for (i, total) in (0..).zip(&mut *totals) {
                    *total = fold_along::<T, C>(from.offset(i * from_step), count, step);
                }
            } else if from_step == 1 && step == len as isize && 2 * len <= WIDTH && count * len >= 2 * WIDTH {
                fold_narrow::<T, C>(totals, slice::from_raw_parts(from, count * len));
            } else {
                fold_across::<T, C>(totals, from, from_step, count, step);
            }
            (0..).zip(&*totals).for_each(|(i, &total)| *to.offset(i * to_step) = total);
        }
    }
}

/// Combines `count` terms, `step` apart.
unsafe fn fold_along<T: Number, C: Combiner>(first: *const T, count: usize, step: isize) -> T {
    // SAFETY: the caller vouches for the terms.
    unsafe {
        match (step, count) {
            (1, 256..) => fold_adjacent::<T, C, 32>(slice::from_raw_parts(first, count)),
            (1, 8..) => fold_adjacent::<T, C, 8>(slice::from_raw_parts(first, count)),
            (_, ..=RUN) => (1..count as isize).fold(*first, |total, i| C::combine(total, *first.offset(i * step))),
            _ => {
                let half = (count / 2).next_multiple_of(RUN);
                let rest = fold_along::<T, C>(first.offset(half as isize * step), count - half, step);
                C::combine(fold_along::<T, C>(first, half, step), rest)
            }
        }
    }
}

/// Combines at least `LANES` terms.
#[inline]
fn fold_adjacent<T: Number, C: Combiner, const LANES: usize>(terms: &[T]) -> T {
    let ((chunks, rest), mut lanes) = (terms.as_chunks::<LANES>(), [T::ZERO; LANES]);
    fold_chunks::<T, C, LANES>(&mut lanes, chunks);
    lanes.iter_mut().zip(rest).for_each(|(lane, &term)| *lane = C::combine(*lane, term));
    for width in (0..LANES.ilog2()).rev().map(|level| 1 << level) {
        (0..width).for_each(|lane| lanes[lane] = C::combine(lanes[lane], lanes[lane + width]));
    }
    lanes[0]
}

/// Combines at least one chunk, lane by lane.
#[inline(never)]
fn fold_chunks<T: Number, C: Combiner, const LANES: usize>(totals: &mut [T; LANES], chunks: &[[T; LANES]]) {
    if chunks.len() > RUN {
        let mut first = [T::ZERO; LANES];
        let (near, far) = chunks.split_at((chunks.len() / 2).next_multiple_of(RUN));
        fold_chunks::<T, C, LANES>(&mut first, near);
        fold_chunks::<T, C, LANES>(totals, far);
        return (0..LANES).for_each(|lane| totals[lane] = C::combine(first[lane], totals[lane]));
    }
    vectorized(
        #[inline(always)]
        || {
            let mut lanes = chunks[0];
            for chunk in &chunks[1..] {
                for lane in 0..LANES {
                    lanes[lane] = C::combine(lanes[lane], chunk[lane]);
                }
            }
            *totals = lanes;
        },
    );
}

/// Combines short adjacent rows, as many at a time as make a long one. There are at least so many.
fn fold_narrow<T: Number, C: Combiner>(totals: &mut [T], terms: &[T]) {
    let (len, abreast) = (totals.len(), WIDTH / totals.len());
    let (long, long_rows) = (&mut [T::ZERO; WIDTH][..abreast * len], terms.chunks_exact(abreast * len));
    assert!(long_rows.len() > 0);
    // SAFETY: `terms` holds these rows.
    unsafe { fold_across::<T, C>(long, terms.as_ptr(), 1, long_rows.len(), (abreast * len) as isize) };
    long.iter_mut().zip(long_rows.remainder()).for_each(|(total, &term)| *total = C::combine(*total, term));
    // SAFETY: `long` holds these rows.
    unsafe { fold_across::<T, C>(totals, long.as_ptr(), 1, abreast, len as isize) };
}

/// Combines `count` rows, `step` apart, whose entries are `across` apart.
unsafe fn fold_across<T: Number, C: Combiner>(
    totals: &mut [T],
    first: *const T,
    across: isize,
    count: usize,
    step: isize,
) {
    let len = totals.len();
    // SAFETY: the caller vouches for the rows.
    unsafe {
        let row = |i: usize| first.offset(i as isize * step);
        if count > RUN {
            let (half, rest) = ((count / 2).next_multiple_of(RUN), &mut [T::ZERO; WIDTH][..len]);
            fold_across::<T, C>(totals, first, across, half, step);
            fold_across::<T, C>(rest, row(half), across, count - half, step);
            totals.iter_mut().zip(rest).for_each(|(total, rest)| *total = C::combine(*total, *rest));
        } else if across == 1 {
            vectorized(
                #[inline(always)]
                || {
                    totals.copy_from_slice(slice::from_raw_parts(first, len));
                    for i in 1..count {
                        for (total, &term) in totals.iter_mut().zip(slice::from_raw_parts(row(i), len)) {
                            *total = C::combine(*total, term);
                        }
                    }
                },
            );
        } else {
            (0..).zip(&mut *totals).for_each(|(at, total)| *total = *first.offset(at * across));
            for i in 1..count {
                (0..)
                    .zip(&mut *totals)
                    .for_each(|(at, total)| *total = C::combine(*total, *row(i).offset(at * across)));
            }
        }
    }
}
