//! Gather and scatter.

use std::borrow::Cow;
use std::ops::Range;
use std::slice;

use super::array::Array;
use super::blocks::{Block, Blocks, axes_of, quickest};
use super::parallel::{Address, parallel_for, parallel_ranges, thread_count};
use super::simd::vectorized;
use super::survey;
use crate::error::{Cause, Result};
use crate::ir::{Combine, DType, Layout, Scalar, Strides};
use crate::math::number::{Number, with_element};

const BLOCK: usize = 2048;
/// How many terms one f32 may gain with a rounding after each.
const MAX_RUN: usize = 16;
/// Threads that share out adjacent elements each take at least this many.
const MIN_WIDTH: usize = 64;
/// Moving a row of this length takes as long as two threads take to pass over its entry of the index.
const MIN_ROW: usize = 32;
/// Fewer elements are moved before another thread is there.
const MIN_SHARED: usize = 1 << 16;

fn check(index: &Array, dim: usize, size: usize) -> Result<()> {
    if !survey::has_outside(index, size) {
        return Ok(());
    }
    let distinct = index.with_layout(index.layout().without_repeats()).copied()?;
    let is_outside = |entry: &i64| entry.cast_unsigned() >= size as u64;
    let index = distinct.as_slice().iter().copied().find(is_outside).expect("one is outside");
    Err(Cause::IndexOutOfRange { index, dim, size }.into())
}

/// A walk over an index, the array of its shape, and the array that it points into, in that order.
struct Walk {
    blocks: Blocks<3>,
    index: Address<i64>,
    /// How far the array that is pointed into moves for each unit of the index.
    step: isize,
    /// It passes over the entries of the index that are not in this range.
    taken: Range<i64>,
}

impl Walk {
    /// `index` is the first entry of an index that has the first of the layouts.
    fn new(index: *const i64, [of_index, alongside, indexed]: [&Layout; 3], dim: usize) -> Self {
        let mut strides = Strides::from_slice(&indexed.strides);
        let step = std::mem::take(&mut strides[dim]);
        let axes = axes_of(&of_index.shape, [&of_index.strides, &alongside.strides, &strides]);
        let taken = 0..indexed.shape[dim] as i64;
        Self { blocks: Blocks::new(quickest(axes), BLOCK), index: Address::new(index), step, taken }
    }

    /// Calls `visit` with the offsets in the two arrays and a length, for each run of entries of a block that are
    /// adjacent in both, in ascending order.
    ///
    /// # Safety
    /// The block is one of this walk's, and the index is still in place.
    #[inline(always)]
    unsafe fn visit(&self, block: Block<3>, visit: impl Fn(isize, isize, usize)) {
        let (first, count, step) = (self.taken.start, self.taken.end.abs_diff(self.taken.start), self.step);
        let pointed = |offset| {
            // SAFETY: the block follows the layout of the index.
            let entry = unsafe { *self.index.at(offset) };
            (entry.wrapping_sub(first).cast_unsigned() < count).then(|| entry as isize * step)
        };
        for [entry, alongside, indexed] in block.row_offsets() {
            // One entry moves a whole row, as in `index_select`.
            if let [0, 1, 1] = block.columns.strides {
                if let Some(moved) = pointed(entry) {
                    visit(alongside, indexed + moved, block.columns.len);
                }
                continue;
            }
            let [a, b, c] = block.columns.strides;
            for i in 0..block.columns.len as isize {
                if let Some(moved) = pointed(entry + i * a) {
                    visit(alongside + i * b, indexed + i * c + moved, 1);
                }
            }
        }
    }
}

pub(super) fn gather(x: &Array, index: &Array, dim: usize) -> Result<Array> {
    check(index, dim, x.shape()[dim])?;
    if x.layout().distinct_count() == 1 {
        return Ok(Array::full(x.first(), index.shape()));
    }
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
    if combine == Combine::Add && is_narrow && may_repeat_often(index, dim, result.shape()[dim])? {
        return add_in_f64(result, index, source, dim);
    }
    with_element!(source.dtype(), T => match combine {
        Combine::Set => place(&mut result, index, source, dim, |_: T, new: T| new),
        Combine::Add => place(&mut result, index, source, dim, T::plus),
    });
    Ok(result)
}

pub(super) fn segment_extreme(
    source: &Array,
    index: &Array,
    dim: usize,
    largest: bool,
    shape: &[usize],
) -> Result<Array> {
    let mut result = Array::full(Scalar::bound(source.dtype(), !largest), shape).copied()?;
    if !index.is_empty() {
        with_element!(source.dtype(), T => match largest {
            true => place(&mut result, index, source, dim, T::larger),
            false => place(&mut result, index, source, dim, T::smaller),
        });
    }
    Ok(result)
}

/// Whether one of `size` places may get more than `MAX_RUN` terms. It counts only where that costs little beside adding.
fn may_repeat_often(index: &Array, dim: usize, size: usize) -> Result<bool> {
    let (layout, len) = (index.layout(), index.shape()[dim]);
    if len <= MAX_RUN || layout.strides[dim] == 0 || layout.distinct_count() > layout.count() / MAX_RUN {
        return Ok(len > MAX_RUN);
    }
    // Places that share a counter only make the answer more cautious.
    let mut counts = vec![0_u8; size.min(4 * layout.distinct_count()).next_power_of_two()];
    let (distinct, mask) = (index.with_layout(layout.without_repeats()), counts.len() - 1);
    Ok(distinct.row_major()?.as_slice::<i64>().iter().any(|&entry| {
        let count = &mut counts[entry as usize & mask];
        *count += 1;
        usize::from(*count) > MAX_RUN
    }))
}

/// An f32 that gains one term at a time stalls once it is 2²⁴ times as large, so the totals are kept in f64.
fn add_in_f64(mut base: Array, index: &Array, source: &Array, dim: usize) -> Result<Array> {
    // Of a base that is much larger than the index, only the places that gain are touched.
    let is_sparse = base.layout().count() / 4 > index.layout().count();
    let mut totals = if is_sparse { Array::unfilled(DType::F64, base.shape())? } else { base.converted(DType::F64)? };
    if is_sparse {
        place(&mut totals, index, &gather(&base, index, dim)?, dim, |_: f64, old: f32| old.into());
    }
    place(&mut totals, index, source, dim, |total: f64, term: f32| total + f64::from(term));
    if !is_sparse {
        return totals.converted(source.dtype());
    }
    place(&mut base, index, &gather(&totals, index, dim)?, dim, |_: f32, total: f64| total as f32);
    Ok(base)
}

/// Joins each entry of `source` to the place of `target` that the index names, if there is one. Each place gets its
/// entries in the order of the index, which is not empty.
fn place<S: Number, T: Number>(
    target: &mut Array,
    index: &Array,
    source: &Array,
    dim: usize,
    join: impl Fn(T, S) -> T + Sync,
) {
    assert!(source.dtype() == S::DTYPE && target.dtype() == T::DTYPE && target.is_exclusive());
    let (to, from) = (Address::new(target.as_mut_ptr().cast::<T>()), Address::new(source.as_ptr().cast::<S>()));
    share_out([index, source, target], dim, &|walk, [from_offset, to_offset]| {
        let (to, from) = (to.at(to_offset), from.at(from_offset));
        vectorized(
            #[inline(always)]
            || {
                for block in walk.blocks.iter() {
                    // SAFETY: the walk follows the layouts and takes only entries that are in range, and the target's
                    // storage is no other array's.
                    unsafe {
                        walk.visit(
                            block,
                            #[inline(always)]
                            |place, entry, len| {
                                let olds = slice::from_raw_parts_mut(to.offset(entry), len);
                                for (old, new) in olds.iter_mut().zip(slice::from_raw_parts(from.offset(place), len)) {
                                    *old = join(*old, *new);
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
fn share_out(arrays @ [index, source, target]: [&Array; 3], dim: usize, task: &(dyn Fn(Walk, [isize; 2]) + Sync)) {
    let (shape, layouts) = (index.shape(), arrays.map(Array::layout));
    let fits = |at: usize| at == dim || target.shape()[at] == shape[at];
    assert!(index.dtype() == DType::I64 && source.shape() == shape && (0..shape.len()).all(fits));
    let whole = || Walk::new(index.as_ptr().cast(), layouts, dim);
    let start = |size: usize, share: usize, shares: usize| (size as u128 * share as u128 / shares as u128) as usize;

    // Where an entry moves a row, each thread reads all of the index, and takes the rows that go to its own places.
    let walk = whole();
    let row = walk.blocks.get(0).columns;
    if row.strides == [0, 1, 1] && row.len >= MIN_ROW && index.layout().count() >= MIN_SHARED {
        let (size, threads) = (target.shape()[dim], thread_count().min(row.len / MIN_ROW * 2));
        return parallel_for(threads, &|thread| {
            let [first, end] = [thread, thread + 1].map(|share| start(size, share, threads) as i64);
            task(Walk { taken: first..end, ..whole() }, [0; 2]);
        });
    }

    let shares = |at: usize| shape[at] / MIN_WIDTH.div_ceil(target.layout().strides[at].unsigned_abs().max(1));
    let split = (0..shape.len()).filter(|&at| at != dim).max_by_key(|&at| shares(at)).filter(|&at| shares(at) > 1);
    let Some(split) = split else { return task(walk, [0; 2]) };
    parallel_ranges(shares(split), index.layout().count() / shares(split), &|range| {
        let [first, end] = [range.start, range.end].map(|share| start(shape[split], share, shares(split)));
        let [entry, from, to] = layouts.map(|layout| first as isize * layout.strides[split]);
        let (entries, part) =
            (index.as_ptr().cast::<i64>().wrapping_offset(entry), layouts[0].narrow(split, first, end - first));
        task(Walk::new(entries, [&part, layouts[1], layouts[2]], dim), [from, to]);
    });
}
