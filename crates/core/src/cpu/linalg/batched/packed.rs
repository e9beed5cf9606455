//! Matrices in the form in which vectors work on them.

use std::cell::Cell;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use num_traits::AsPrimitive;
use pulp::Simd;

use super::window::{MAX_LANES, Window};
use crate::cpu::linalg::triangular::Triangle;
use crate::math::number::with_float;

/// A number for each lane.
pub(super) type PerLane = [f64; MAX_LANES];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line(PerLane);

thread_local!(static SPARE: Cell<Vec<Line>> = const { Cell::new(Vec::new()) });

/// Memory for packed batches, with arbitrary contents. Each thread keeps it for its next call.
pub(super) struct Scratch(Vec<Line>);

impl Scratch {
    #[inline]
    pub fn new() -> Self {
        Self(SPARE.try_with(Cell::take).unwrap_or_default())
    }

    /// Room for this many vectors.
    #[inline]
    pub fn space<S: Simd>(&mut self, simd: S, vectors: usize) -> Space<'_, S> {
        let lines = (vectors * S::F64_LANES).div_ceil(MAX_LANES);
        if self.0.len() < lines {
            self.0.resize(lines, Line::zeroed());
        }
        Space { simd, free: Cell::from_mut(bytemuck::cast_slice_mut(&mut self.0)).as_slice_of_cells() }
    }
}

impl Drop for Scratch {
    #[inline]
    fn drop(&mut self) {
        // A thread that is ending has no next call.
        _ = SPARE.try_with(|spare| spare.set(std::mem::take(&mut self.0)));
    }
}

#[derive(Clone, Copy)]
pub(super) struct Space<'a, S: Simd> {
    simd: S,
    free: &'a [Cell<S::f64s>],
}

impl<'a, S: Simd> Space<'a, S> {
    #[inline]
    pub fn packed<const SINGLE: bool>(&mut self, rows: usize, columns: usize) -> PackedBatch<'a, S, SINGLE> {
        let height = PackedBatch::<S, SINGLE>::height(rows);
        let vectors;
        (vectors, self.free) = self.free.split_at(height * columns);
        PackedBatch { simd: self.simd, vectors, height, rows, columns }
    }
}

/// Column-major. If `SINGLE` it is one matrix, and a vector holds adjacent entries of a column. If not, it is
/// a matrix for each lane, and a vector holds one entry of each.
#[derive(Clone, Copy)]
pub(super) struct PackedBatch<'a, S: Simd, const SINGLE: bool> {
    pub simd: S,
    vectors: &'a [Cell<S::f64s>],
    /// The vectors from one column to the next.
    height: usize,
    pub rows: usize,
    pub columns: usize,
}

/// Some rows of a column, as its vectors. Of the one at the edge, the mask tells which lanes.
#[derive(Clone)]
pub(super) struct Span<S: Simd> {
    pub whole: Range<usize>,
    pub edge: Option<(usize, S::m64s)>,
}

impl<'a, S: Simd, const SINGLE: bool> PackedBatch<'a, S, SINGLE> {
    const ROWS_PER_VECTOR: usize = if SINGLE { S::F64_LANES } else { 1 };

    /// It is odd, so that a row's entries do not all fall in one set of the cache.
    #[inline(always)]
    pub fn height(rows: usize) -> usize {
        rows.div_ceil(Self::ROWS_PER_VECTOR) | 1
    }

    /// How many columns of this many rows stay in the first-level cache while others stream by.
    #[inline(always)]
    pub fn panel_width(rows: usize) -> usize {
        const PANEL_BYTES: u32 = 20 << 10;
        let bytes = (Self::height(rows) * size_of::<S::f64s>()) as u32;
        (PANEL_BYTES / bytes / 4 * 4).max(4) as usize
    }

    #[inline(always)]
    pub fn column(self, j: usize) -> &'a [Cell<S::f64s>] {
        &self.vectors[j * self.height..][..self.height]
    }

    /// An entry of one lane's matrix.
    #[inline(always)]
    pub fn number(self, lane: usize, i: usize, j: usize) -> &'a Cell<f64> {
        // SAFETY: a vector is `F64_LANES` of f64, and both views are of cells.
        let numbers: &[Cell<f64>] =
            unsafe { std::slice::from_raw_parts(self.vectors.as_ptr().cast(), self.vectors.len() * S::F64_LANES) };
        &numbers[j * self.height * S::F64_LANES + if SINGLE { i } else { i * S::F64_LANES + lane }]
    }

    /// An entry, for every lane.
    #[inline(always)]
    pub fn get(self, i: usize, j: usize) -> S::f64s {
        if SINGLE { self.simd.splat_f64s(self.number(0, i, j).get()) } else { self.vectors[j * self.height + i].get() }
    }

    #[inline(always)]
    pub fn set(self, i: usize, j: usize, entry: S::f64s) {
        if SINGLE {
            self.number(0, i, j).set(lanes_of::<S>(entry)[0]);
        } else {
            self.vectors[j * self.height + i].set(entry);
        }
    }

    /// The vectors that hold the rows from `i` on, and perhaps some rows before.
    #[inline(always)]
    pub fn at_least_from(self, i: usize) -> Span<S> {
        Span { whole: i / Self::ROWS_PER_VECTOR..self.rows.div_ceil(Self::ROWS_PER_VECTOR), edge: None }
    }

    #[inline(always)]
    pub fn below(self, i: usize) -> Span<S> {
        let (at, lanes, lane) = self.place_of(i);
        let edge = if SINGLE { Some((at, self.simd.greater_than_f64s(lanes, lane))) } else { None };
        Span { whole: at + 1..self.rows.div_ceil(Self::ROWS_PER_VECTOR), edge }
    }

    #[inline(always)]
    pub fn above(self, i: usize) -> Span<S> {
        let (at, lanes, lane) = self.place_of(i);
        Span { whole: 0..at, edge: if SINGLE { Some((at, self.simd.less_than_f64s(lanes, lane))) } else { None } }
    }

    /// The vector that holds row `i`, the number of each lane, and that of the row's.
    #[inline(always)]
    fn place_of(self, i: usize) -> (usize, S::f64s, S::f64s) {
        const LANES: PerLane = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0];
        (i / Self::ROWS_PER_VECTOR, vector_of::<S>(&LANES), self.simd.splat_f64s(LANES[i % Self::ROWS_PER_VECTOR]))
    }

    pub fn fill_with_zeros(self) {
        self.vectors.iter().for_each(|vector| vector.set(Zeroable::zeroed()));
    }

    /// The largest magnitude in each lane's matrix, or NaN if it has one.
    #[inline(never)]
    pub fn largest(self) -> PerLane {
        let simd = self.simd;
        simd.vectorize(
            #[inline(always)]
            || {
                let mut largest = simd.splat_f64s(0.0);
                for j in 0..self.columns {
                    for vector in &self.column(j)[self.at_least_from(0).whole] {
                        let size = simd.abs_f64s(vector.get());
                        largest = simd.select_f64s(exceeds(simd, size, largest), size, largest);
                    }
                }
                let each = lanes_of::<S>(largest);
                if SINGLE { [f64::from_bits(each.into_iter().map(f64::to_bits).fold(0, u64::max)); _] } else { each }
            },
        )
    }

    #[inline(never)]
    pub fn scale(self, factors: &PerLane) {
        let simd = self.simd;
        simd.vectorize(
            #[inline(always)]
            || {
                let factor = if SINGLE { simd.splat_f64s(factors[0]) } else { vector_of::<S>(factors) };
                for j in 0..self.columns {
                    for vector in &self.column(j)[self.at_least_from(0).whole] {
                        vector.set(simd.mul_f64s(vector.get(), factor));
                    }
                }
            },
        );
    }

    /// Reads the window's matrices, or one triangle of them.
    ///
    /// # Safety
    /// The window's array is in place, and its matrices have at least this batch's rows and columns.
    #[inline]
    pub unsafe fn load(self, window: &Window, part: Option<Triangle>) {
        // SAFETY: the caller vouches for the window, whose elements are of this type.
        unsafe { with_float!(window.dtype, T => self.load_from::<T>(window, part)) }
    }

    #[inline(never)]
    unsafe fn load_from<T: AsPrimitive<f64>>(self, window: &Window, part: Option<Triangle>) {
        let (window, is_adjacent) = (*window, window.is_adjacent(S::F64_LANES));
        let start = window.start.cast::<T>();
        self.simd.vectorize(
            #[inline(always)]
            || {
                if SINGLE {
                    // The rows that only fill up the last vector.
                    for j in 0..self.columns {
                        self.column(j)[(self.rows - 1) / S::F64_LANES].set(Zeroable::zeroed());
                    }
                }
                for i in 0..self.rows {
                    let columns = match part {
                        None => 0..self.columns,
                        Some(Triangle::Upper) => i..self.columns,
                        Some(Triangle::Lower | Triangle::UnitLower) => 0..i + 1,
                    };
                    for j in columns {
                        let (entry, mut lanes) = (start.wrapping_offset(window.step_to(i, j)), [0.0; MAX_LANES]);
                        // SAFETY: `load` requires that the matrix of each lane has this entry.
                        unsafe {
                            if SINGLE {
                                self.number(0, i, j).set(entry.wrapping_offset(window.offsets[0]).read().as_());
                                continue;
                            } else if is_adjacent {
                                for (lane, number) in lanes[..S::F64_LANES].iter_mut().enumerate() {
                                    *number = entry.wrapping_offset(window.offsets[0]).add(lane).read().as_();
                                }
                            } else {
                                for (lane, number) in lanes[..S::F64_LANES].iter_mut().enumerate() {
                                    *number = entry.wrapping_offset(window.offsets[lane]).read().as_();
                                }
                            }
                        }
                        self.set(i, j, vector_of::<S>(&lanes));
                    }
                }
            },
        );
    }

    /// # Safety
    /// As for `load`. The array is a result, and no other thread uses these entries.
    #[inline]
    pub unsafe fn store(self, window: &Window) {
        // SAFETY: the caller vouches for the window, whose elements are of this type.
        unsafe { with_float!(window.dtype, T => self.store_to::<T>(window)) }
    }

    #[inline(never)]
    unsafe fn store_to<T: Copy + 'static>(self, window: &Window)
    where
        f64: AsPrimitive<T>,
    {
        let (window, is_adjacent) = (*window, window.is_adjacent(S::F64_LANES));
        let start = window.start.cast::<T>();
        self.simd.vectorize(
            #[inline(always)]
            || {
                for i in 0..self.rows {
                    for j in 0..self.columns {
                        let (entry, lanes) =
                            (start.wrapping_offset(window.step_to(i, j)), lanes_of::<S>(self.get(i, j)));
                        // SAFETY: `store` requires that the matrix of each lane has this entry.
                        unsafe {
                            if SINGLE {
                                entry.wrapping_offset(window.offsets[0]).write(lanes[0].as_());
                            } else if is_adjacent {
                                for (lane, number) in lanes[..S::F64_LANES].iter().enumerate() {
                                    entry.wrapping_offset(window.offsets[0]).add(lane).write(number.as_());
                                }
                            } else {
                                // Backwards, so that the last matrix overwrites the lanes that repeat it.
                                for lane in (0..S::F64_LANES).rev() {
                                    entry.wrapping_offset(window.offsets[lane]).write(lanes[lane].as_());
                                }
                            }
                        }
                    }
                }
            },
        );
    }
}

/// Compares magnitudes by their bits, which is quick, and makes NaN the largest.
#[inline(always)]
pub(super) fn exceeds<S: Simd>(simd: S, a: S::f64s, b: S::f64s) -> S::m64s {
    simd.greater_than_i64s(simd.transmute_i64s_f64s(a), simd.transmute_i64s_f64s(b))
}

#[inline(always)]
fn vector_of<S: Simd>(lanes: &PerLane) -> S::f64s {
    bytemuck::pod_read_unaligned(bytemuck::cast_slice(&lanes[..S::F64_LANES]))
}

#[inline(always)]
fn lanes_of<S: Simd>(vector: S::f64s) -> PerLane {
    let mut lanes = [0.0; MAX_LANES];
    bytemuck::cast_slice_mut(&mut lanes[..S::F64_LANES]).copy_from_slice(bytemuck::bytes_of(&vector));
    lanes
}
