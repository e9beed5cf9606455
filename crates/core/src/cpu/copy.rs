//! Moving elements between strided arrays: copies, updates and joins.

use std::borrow::Cow;
use std::slice;

use super::array::Array;
use super::blocks::{Axes, Block, Blocks, axes_of, quickest, steps};
use super::parallel::{Address, parallel_ranges};
use super::simd::vectorized;
use crate::error::Result;
use crate::ir::Layout;
use crate::ir::{Combine, DType, Scalar, View};
use crate::math::number::{Number, with_element};

/// A transposed block moves in squares of this side, so that both arrays use whole cache lines.
const SQUARE: usize = 16;
/// In bytes.
const LONG_ROW: usize = 4096;

/// A slice of at most one part in this many is copied. Were it to pin its base, the next write to the
/// base would copy all of that.
const SMALL_SELECTION: usize = 16;

impl Array {
    /// The same values, row-major, in storage of their own.
    pub fn copied(&self) -> Result<Self> {
        let mut copy = Self::unfilled(self.dtype(), self.shape())?;
        transfer(&mut copy, &Layout::row_major(self.shape()), self, Combine::Set);
        Ok(copy)
    }

    /// A row-major copy of the elements that a layout picks from this array's storage.
    pub fn gathered(&self, layout: &Layout) -> Result<Self> {
        let gather = |part: &Self| part.with_layout(layout.clone()).copied();
        match self.parts() {
            [re, im] => Ok(Self::from_parts([gather(re)?, gather(im)?])),
            _ => gather(self),
        }
    }

    /// The same values, row-major.
    pub fn row_major(&self) -> Result<Cow<'_, Self>> {
        if self.layout().is_row_major() { Ok(Cow::Borrowed(self)) } else { self.copied().map(Cow::Owned) }
    }

    /// A view that the shape rule has passed. It shares this array's storage where that is possible and wise.
    pub fn view(&self, view: &View) -> Result<Self> {
        let Some(layout) = self.layout().view(view)? else { return self.copied()?.view(view) };
        let bytes = layout.count().saturating_mul(self.dtype().size_in_bytes());
        let is_small = matches!(view, View::Slice(_)) && bytes <= self.storage_bytes() / SMALL_SELECTION;
        let part = self.with_layout(layout);
        match part.layout().count() {
            0 => Self::unfilled(self.dtype(), part.shape()),
            1 => Ok(Self::full(part.first(), part.shape())),
            _ if is_small => part.copied(),
            _ => Ok(part),
        }
    }

    /// Takes an operand to write to, copying it unless it is owned and exclusive.
    pub(super) fn take_for_writing(operand: &mut Cow<Self>) -> Result<Self> {
        match operand {
            Cow::Owned(array) if array.is_exclusive() => Ok(array.take()),
            shared => shared.copied(),
        }
    }
}

/// Puts a block of array 1, which starts at the second pointer, into array 0, at the first.
///
/// # Safety
/// The block lies within both arrays, which are of the mover's dtype and apart.
pub(super) type Mover = unsafe fn(*mut u8, *const u8, &Block<2>);

pub(super) fn mover(dtype: DType, combine: Combine) -> Mover {
    with_element!(dtype, T => match combine {
        Combine::Set => move_block::<T, false>,
        Combine::Add => move_block::<T, true>,
    })
}

unsafe fn move_block<T: Number, const ADDS: bool>(target: *mut u8, source: *const u8, block: &Block<2>) {
    let put = |place: &mut T, value: T| *place = if ADDS { place.plus(value) } else { value };
    let (len, block) = (block.columns.len, *block);
    let is_transposed =
        block.columns.strides[0] == 1 && block.columns.strides[1].unsigned_abs() > SQUARE && block.rows.strides[1] == 1;
    if is_transposed && len.min(block.rows.len) >= SQUARE {
        // SAFETY: the caller vouches for the block.
        return unsafe { move_squares::<T, ADDS>(target, source, block) };
    }
    let rows = block
        .row_offsets()
        .map(|[to, from]| (target.cast::<T>().wrapping_offset(to), source.cast::<T>().wrapping_offset(from)));
    // SAFETY: every row lies within the arrays, which are apart.
    unsafe {
        match block.columns.strides {
            // The system's copy writes whole cache lines without reading them first.
            [1, 1] if !ADDS && len * size_of::<T>() >= LONG_ROW => {
                rows.for_each(|(to, from)| to.copy_from_nonoverlapping(from, len));
            }
            [1, 1] => vectorized(
                #[inline(always)]
                || {
                    for (to, from) in rows {
                        let pairs = slice::from_raw_parts_mut(to, len).iter_mut().zip(slice::from_raw_parts(from, len));
                        pairs.for_each(|(place, &value)| put(place, value));
                    }
                },
            ),
            [1, 0] => vectorized(
                #[inline(always)]
                || {
                    for (to, from) in rows {
                        let value = *from;
                        slice::from_raw_parts_mut(to, len).iter_mut().for_each(|place| put(place, value));
                    }
                },
            ),
            [to_step, from_step] => {
                for (to, from) in rows {
                    (0..len as isize).for_each(|i| put(&mut *to.offset(i * to_step), *from.offset(i * from_step)));
                }
            }
        }
    }
}

/// For a block whose rows are adjacent elements in the target, and whose columns are in the source.
unsafe fn move_squares<T: Number, const ADDS: bool>(target: *mut u8, source: *const u8, block: Block<2>) {
    let mut square = [[T::ZERO; SQUARE]; SQUARE];
    for (row, column) in (0..block.rows.len)
        .step_by(SQUARE)
        .flat_map(|row| (0..block.columns.len).step_by(SQUARE).map(move |column| (row, column)))
    {
        let mut part = block;
        block.rows.advance(&mut part.offsets, row);
        block.columns.advance(&mut part.offsets, column);
        part.rows.len = SQUARE.min(block.rows.len - row);
        part.columns.len = SQUARE.min(block.columns.len - column);
        let mut source = source;
        // SAFETY: the part lies within the block, and a whole one has the size of the square.
        unsafe {
            if part.rows.len == SQUARE && part.columns.len == SQUARE {
                for (i, line) in (0..).zip(&mut square) {
                    *line = source
                        .cast::<T>()
                        .offset(part.offsets[1] + i * block.columns.strides[1])
                        .cast::<[T; SQUARE]>()
                        .read();
                }
                (source, part.offsets[1], part.columns.strides[1]) = (square.as_ptr().cast(), 0, SQUARE as isize);
            }
            move_block::<T, ADDS>(target, source, &part);
        }
    }
}

/// Puts `source` into the places of `target`'s storage that `part` shows.
pub(super) fn transfer(target: &mut Array, part: &Layout, source: &Array, combine: Combine) {
    assert!(target.dtype() == source.dtype() && *part.shape == *source.shape() && target.has_room_for(part));
    if source.is_empty() {
        return;
    }
    let (mover, size) = (mover(source.dtype(), combine), source.dtype().size_in_bytes() as isize);
    let to = Address::new(target.as_mut_ptr().wrapping_offset((part.offset - target.layout().offset) * size));
    let from = Address::new(source.as_ptr());
    let walk = |axes: Axes<2>, [to_offset, from_offset]: [isize; 2]| {
        for block in Blocks::new(axes, usize::MAX).iter() {
            // SAFETY: the axes follow the arrays' layouts, and `target` shares its storage with no other.
            unsafe { mover(to.at(to_offset * size), from.at(from_offset * size), &block) };
        }
    };

    let axes = quickest(axes_of(&part.shape, [&part.strides, &source.layout().strides]));
    let Some(split) = separating_axis(&axes) else { return walk(axes, [0; 2]) };
    parallel_ranges(axes[split].len, steps(&axes) / axes[split].len, &|range| {
        let (mut share, mut offsets) = (axes.clone(), [0; 2]);
        share[split].len = range.len();
        axes[split].advance(&mut offsets, range.start);
        walk(share, offsets);
    });
}

/// An axis whose steps write to places that are apart, so that threads can share them out.
fn separating_axis(axes: &Axes<2>) -> Option<usize> {
    let stride = |at: usize| axes[at].strides[0].unsigned_abs();
    let widest = (0..axes.len()).max_by_key(|&at| stride(at))?;
    let reach: usize = (0..axes.len()).filter(|&at| at != widest).map(|at| stride(at) * (axes[at].len - 1)).sum();
    let source_stride = axes[widest].strides[1].unsigned_abs();
    // Sharing out the source's innermost axis would have every thread read every cache line.
    (stride(widest) > reach && (source_stride != 1 || axes.len() == 1 || axes[widest].len >= SQUARE * SQUARE))
        .then_some(widest)
}

/// Puts `value` into the part of the exclusive array `base` that `path` shows.
pub(super) fn update(base: &mut Array, path: &[View], value: &Array, combine: Combine) -> Result<()> {
    let mut part = base.layout().clone();
    for (at, view) in path.iter().enumerate() {
        let Some(next) = part.view(view)? else {
            // No strides express this reshape, so the rest of the path works on a copy.
            let mut copy = match combine {
                Combine::Set => base.with_layout(part.clone()).copied()?,
                Combine::Add => Array::full(Scalar::absent(base.dtype()), &part.shape).copied()?,
            };
            update(&mut copy, &path[at..], value, combine)?;
            transfer(base, &part, &copy, combine);
            return Ok(());
        };
        part = next;
    }
    transfer(base, &part, value, combine);
    Ok(())
}

/// Joins `parts` along `dim`, into an array of this shape.
pub(super) fn cat(parts: &[Cow<Array>], dim: usize, shape: &[usize]) -> Result<Array> {
    let mut joined = Array::unfilled(parts[0].dtype(), shape)?;
    let mut start = 0;
    for part in parts {
        let place = joined.layout().narrow(dim, start, part.shape()[dim]);
        transfer(&mut joined, &place, part, Combine::Set);
        start += part.shape()[dim];
    }
    Ok(joined)
}
