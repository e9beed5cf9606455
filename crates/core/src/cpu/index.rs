//! Gather and scatter.

use std::borrow::Cow;
use std::slice;

use rustc_hash::FxHashMap;

use super::array::Array;
use super::blocks::{Block, Blocks, axes_of, quickest};
use super::parallel::{Address, parallel_ranges};
use super::simd::vectorized;
use crate::error::{Cause, Result};
use crate::ir::{Combine, DType};
use crate::ir::{Layout, Strides};
use crate::math::number::{Number, with_element};

const BLOCK: usize = 2048;
/// How many terms one f32 may gain with a rounding after each.
const MAX_RUN: usize = 16;
/// Threads that share out adjacent elements each take at least this many.
const MIN_WIDTH: usize = 64;

/// The first entry of an `i64` array for which `test` holds.
pub(super) fn find_entry(integers: &Array, test: impl Fn(i64) -> bool) -> Result<Option<i64>> {
    let distinct = integers.with_layout(integers.layout().without_repeats());
    Ok(distinct.row_major()?.as_slice().iter().copied().find(|&entry| test(entry)))
}

fn check(index: &Array, dim: usize, size: usize) -> Result<()> {
    match find_entry(index, |entry| !usize::try_from(entry).is_ok_and(|entry| entry < size))? {
        Some(entry) => Err(Cause::IndexOutOfRange { index: entry, dim, size }.into()),
        None => Ok(()),
    }
}

/// A walk over an index, the array of its shape, and the array that it points into, in that order.
struct Walk {
    blocks: Blocks<3>,
    index: Address<i64>,
    /// How far the array that is pointed into moves for each unit of the index.
    step: isize,
}

impl Walk {
    /// `index` is the first entry of an index that has the first of the layouts.
    fn new(index: *const i64, [of_index, alongside, indexed]: [&Layout; 3], dim: usize) -> Self {
        let mut strides = Strides::from_slice(&indexed.strides);
        let step = std::mem::take(&mut strides[dim]);
        let axes = axes_of(&of_index.shape, [&of_index.strides, &alongside.strides, &strides]);
        Self { blocks: Blocks::new(quickest(axes), BLOCK), index: Address::new(index), step }
    }

    /// Calls `visit` with the offsets in the two arrays and a length, for each run of entries of a block that are
    /// adjacent in both, in ascending order.
    ///
    /// # Safety
    /// The block is one of this walk's, and the index is still in place.
    #[inline(always)]
    unsafe fn visit(&self, block: Block<3>, visit: impl Fn(isize, isize, usize)) {
        // SAFETY: the block follows the layout of the index.
        let pointed = |offset| unsafe { *self.index.at(offset) } as isize * self.step;
        for [entry, alongside, indexed] in block.row_offsets() {
            match block.columns.strides {
                // One entry moves a whole row, as in `index_select`.
                [0, 1, 1] => visit(alongside, indexed + pointed(entry), block.columns.len),
                [a, b, c] => {
                    for i in 0..block.columns.len as isize {
                        visit(alongside + i * b, indexed + i * c + pointed(entry + i * a), 1);
                    }
                }
            }
        }
    }
}

pub(super) fn gather(x: &Array, index: &Array, dim: usize) -> Result<Array> {
    check(index, dim, x.shape()[dim])?;
    let mut result = Array::unfilled(x.dtype(), index.shape())?;
    if result.is_empty() {
        return Ok(result);
    }
    let walk = Walk::new(index.as_ptr().cast(), [index.layout(), result.layout(), x.layout()], dim);
    with_element!(x.dtype(), T => {
        let (to, from) = (Address::new(result.as_mut_ptr().cast::<T>()), Address::new(x.as_ptr().cast::<T>()));
        parallel_ranges(walk.blocks.count(), 2 * walk.blocks.size(), &|range| {
            let (to, from) = (to.get(), from.get());
            for block in range {
                // SAFETY: the index is in range, and each place of the result is in one block.
                unsafe {
                    walk.visit(walk.blocks.get(block), |place, entry, len| {
                        to.offset(place).copy_from_nonoverlapping(from.offset(entry), len);
                    });
                }
            }
        });
    });
    Ok(result)
}

pub(super) fn scatter(
    base: &mut Cow<Array>,
    index: &Array,
    source: &Array,
    dim: usize,
    combine: Combine,
) -> Result<Array> {
    check(index, dim, base.shape()[dim])?;
    let mut result = Array::take_for_writing(base)?;
    if index.is_empty() {
        return Ok(result);
    }
    let is_narrow = source.dtype().is_float() && source.dtype().accumulated_in() != source.dtype();
    if combine == Combine::Add && is_narrow && may_repeat_often(index, dim)? {
        // SAFETY: the index is in range.
        return unsafe { add_in_f64(result, index, source, dim) };
    }
    // SAFETY: the index is in range.
    with_element!(source.dtype(), T => unsafe {
        match combine {
            Combine::Set => place::<T, T, false>(&mut result, index, source, dim),
            Combine::Add => place::<T, T, true>(&mut result, index, source, dim),
        }
    });
    Ok(result)
}

/// Whether some place may get more than `MAX_RUN` terms. It counts only where that costs little beside adding.
fn may_repeat_often(index: &Array, dim: usize) -> Result<bool> {
    let (layout, len) = (index.layout(), index.shape()[dim]);
    if len <= MAX_RUN || layout.strides[dim] == 0 || layout.distinct_count() > layout.count() / MAX_RUN {
        return Ok(len > MAX_RUN);
    }
    let (distinct, mut counts) = (index.with_layout(layout.without_repeats()), FxHashMap::<i64, usize>::default());
    Ok(distinct.row_major()?.as_slice().iter().any(|&entry| {
        let count = counts.entry(entry).or_default();
        *count += 1;
        *count > MAX_RUN
    }))
}

/// An f32 that gains one term at a time stalls once it is 2²⁴ times as large, so the totals are kept in f64.
///
/// # Safety
/// As for `place`.
unsafe fn add_in_f64(mut base: Array, index: &Array, source: &Array, dim: usize) -> Result<Array> {
    // Of a base that is much larger than the index, only the places that gain are touched.
    let is_sparse = base.layout().count() / 4 > index.layout().count();
    let mut totals = if is_sparse { Array::unfilled(DType::F64, base.shape())? } else { base.converted(DType::F64)? };
    // SAFETY: the caller vouches for the index.
    unsafe {
        if is_sparse {
            place::<f32, f64, false>(&mut totals, index, &gather(&base, index, dim)?, dim);
        }
        place::<f32, f64, true>(&mut totals, index, source, dim);
        if is_sparse {
            place::<f64, f32, false>(&mut base, index, &gather(&totals, index, dim)?, dim);
        }
    }
    if is_sparse { Ok(base) } else { totals.converted(source.dtype()) }
}

/// Sets or adds to the places of `target` that the index names. Threads share out another dimension than `dim`,
/// so each place gets its entries in the order of the index.
///
/// # Safety
/// The index is not empty, is in range, and has the shape of `source` and, but for `dim`, of `target`.
unsafe fn place<S: Number, T: Number, const ADDS: bool>(target: &mut Array, index: &Array, source: &Array, dim: usize) {
    assert!(source.dtype() == S::DTYPE && target.dtype() == T::DTYPE && target.is_exclusive());
    let (to, from) = (Address::new(target.as_mut_ptr().cast::<T>()), Address::new(source.as_ptr().cast::<S>()));
    share_out([index, source, target], dim, &|walk, [from_offset, to_offset]| {
        let (to, from) = (to.at(to_offset), from.at(from_offset));
        vectorized(
            #[inline(always)]
            || {
                for block in walk.blocks.iter() {
                    // SAFETY: the caller vouches for the index, and the target's storage is no other array's.
                    unsafe {
                        walk.visit(
                            block,
                            #[inline(always)]
                            |place, entry, len| {
                                let olds = slice::from_raw_parts_mut(to.offset(entry), len);
                                for (old, new) in olds.iter_mut().zip(slice::from_raw_parts(from.offset(place), len)) {
                                    *old = if ADDS { old.plus(new.cast()) } else { new.cast() };
                                }
                            },
                        );
                    }
                }
            },
        );
    });
}

/// Gives `task` walks that cover the index and write apart, each with its offsets in the other two arrays.
fn share_out(arrays @ [index, _, target]: [&Array; 3], dim: usize, task: &(dyn Fn(Walk, [isize; 2]) + Sync)) {
    let (shape, layouts) = (index.shape(), arrays.map(Array::layout));
    let shares = |at: usize| shape[at] / MIN_WIDTH.div_ceil(target.layout().strides[at].unsigned_abs().max(1));
    let split = (0..shape.len()).filter(|&at| at != dim).max_by_key(|&at| shares(at)).filter(|&at| shares(at) > 1);
    let Some(split) = split else { return task(Walk::new(index.as_ptr().cast(), layouts, dim), [0; 2]) };
    let (count, start) =
        (shares(split), |share: usize| (shape[split] as u128 * share as u128 / shares(split) as u128) as usize);
    parallel_ranges(count, index.layout().count() / count, &|range| {
        let (first, end) = (start(range.start), start(range.end));
        let [entry, from, to] = layouts.map(|layout| first as isize * layout.strides[split]);
        let (entries, part) =
            (index.as_ptr().cast::<i64>().wrapping_offset(entry), layouts[0].narrow(split, first, end - first));
        task(Walk::new(entries, [&part, layouts[1], layouts[2]], dim), [from, to]);
    });
}
