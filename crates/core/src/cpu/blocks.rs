//! Walking `N` strided arrays together, a small rectangle at a time.

use std::cmp::Reverse;

use crate::ir::sort_by_key;
use smallvec::SmallVec;

/// A loop shorter than this spends more on its upkeep than on its work.
pub(super) const SHORT: usize = 12;

/// One loop: its length, and how far each array moves in a step.
#[derive(Clone, Copy)]
pub(super) struct Axis<const N: usize> {
    pub len: usize,
    pub strides: [isize; N],
}

/// A nest of loops, the outermost first.
pub(super) type Axes<const N: usize> = SmallVec<[Axis<N>; 6]>;

impl<const N: usize> Axis<N> {
    pub const UNIT: Self = Self { len: 1, strides: [0; N] };

    /// Whether a step of this axis goes on where `inner` ends, in every array.
    #[inline]
    pub fn continues(&self, inner: &Self) -> bool {
        self.strides == inner.strides.map(|stride| stride * inner.len as isize)
    }

    #[inline]
    pub fn advance(&self, offsets: &mut [isize; N], steps: usize) {
        for (offset, stride) in offsets.iter_mut().zip(self.strides) {
            *offset += stride * steps as isize;
        }
    }
}

/// The loops over `shape`, in the order of its dimensions.
#[inline]
pub(super) fn axes_of<const N: usize>(shape: &[usize], strides: [&[isize]; N]) -> Axes<N> {
    shape.iter().enumerate().map(|(dim, &len)| Axis { len, strides: strides.map(|each| each[dim]) }).collect()
}

/// The same walk in as few loops as possible.
#[inline]
pub(super) fn merged<const N: usize>(axes: impl IntoIterator<Item = Axis<N>>) -> Axes<N> {
    let mut merged = Axes::new();
    for axis in axes.into_iter().filter(|axis| axis.len != 1) {
        match merged.last_mut() {
            Some(outer) if outer.continues(&axis) => *outer = Axis { len: outer.len * axis.len, ..axis },
            _ => merged.push(axis),
        }
    }
    merged
}

/// A walk over the same places in a quick order: small steps inside, but no short loop innermost.
pub(super) fn quickest<const N: usize>(mut axes: Axes<N>) -> Axes<N> {
    sort_by_key(&mut axes, |axis| Reverse(axis.strides.iter().map(|stride| stride.unsigned_abs()).sum::<usize>()));
    let mut axes = merged(axes);
    for end in (1..=axes.len()).rev().take(2) {
        if let Some(best) = (0..end).max_by_key(|&at| axes[at].len.min(SHORT)) {
            axes[best..end].rotate_left(1);
        }
    }
    axes
}

/// The number of steps of a nest of loops.
#[inline]
pub(super) fn steps<const N: usize>(axes: &[Axis<N>]) -> usize {
    axes.iter().map(|axis| axis.len).product()
}

/// Where each array is at one step of a nest of loops.
#[inline]
pub(super) fn offsets_at<const N: usize>(axes: &[Axis<N>], mut step: usize) -> [isize; N] {
    let mut offsets = [0; N];
    if let [outermost, inner @ ..] = axes {
        for axis in inner.iter().rev() {
            axis.advance(&mut offsets, step % axis.len);
            step /= axis.len;
        }
        outermost.advance(&mut offsets, step);
    }
    offsets
}

/// A rectangle of the two innermost loops.
#[derive(Clone, Copy)]
pub(super) struct Block<const N: usize> {
    pub offsets: [isize; N],
    pub rows: Axis<N>,
    pub columns: Axis<N>,
}

impl<const N: usize> Block<N> {
    /// Where each array is at the start of each row.
    #[inline(always)]
    pub fn row_offsets(self) -> impl Iterator<Item = [isize; N]> {
        (0..self.rows.len).map(move |row| {
            let mut offsets = self.offsets;
            self.rows.advance(&mut offsets, row);
            offsets
        })
    }
}

/// A nest of loops, none of them empty, cut into numbered blocks. A block has whole rows, or part of one.
pub(super) struct Blocks<const N: usize> {
    /// All loops but the two innermost.
    outer: Axes<N>,
    rows: Axis<N>,
    columns: Axis<N>,
    height: usize,
    width: usize,
    /// How many blocks there are down, across, and for each step across.
    down: usize,
    across: usize,
    per_band: usize,
}

impl<const N: usize> Blocks<N> {
    /// Blocks of at most `size` elements.
    #[inline]
    pub fn new(mut outer: Axes<N>, size: usize) -> Self {
        let columns = outer.pop().unwrap_or(Axis::UNIT);
        let rows = outer.pop().unwrap_or(Axis::UNIT);
        let width = columns.len.min(size);
        let height = (size / width).min(rows.len);
        let (down, across) = (rows.len.div_ceil(height), columns.len.div_ceil(width));
        // An array that strides along the rows uses a part of each cache line. Going down a band of
        // columns before going across uses the rest while it is at hand.
        let is_strided = columns.strides.iter().any(|stride| stride.abs() > 1);
        let per_band = if is_strided { down * steps(&outer) } else { 1 };
        Self { outer, rows, columns, height, width, down, across, per_band }
    }

    #[inline]
    pub fn count(&self) -> usize {
        steps(&self.outer) * self.down * self.across
    }

    /// The number of elements in a whole block.
    #[inline]
    pub fn size(&self) -> usize {
        self.height * self.width
    }

    #[inline]
    pub fn get(&self, index: usize) -> Block<N> {
        let (band, rest) = match self.per_band {
            1 => (index % self.across, index / self.across),
            per_band => (index / per_band, index % per_band),
        };
        let (row, column) = (rest % self.down * self.height, band * self.width);
        let mut offsets = offsets_at(&self.outer, rest / self.down);
        self.rows.advance(&mut offsets, row);
        self.columns.advance(&mut offsets, column);
        Block {
            offsets,
            rows: Axis { len: self.height.min(self.rows.len - row), ..self.rows },
            columns: Axis { len: self.width.min(self.columns.len - column), ..self.columns },
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Block<N>> {
        (0..self.count()).map(|index| self.get(index))
    }
}
