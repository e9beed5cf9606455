//! Where the lines of an array lie, and moving several of them to and from the lanes of vectors.

use std::ops::Range;

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};

use super::vector::{Float, Lanes};
use crate::cpu::array::Array;
use crate::cpu::blocks::{Axes, Axis, merged, offsets_at};
use crate::cpu::parallel::Address;
use crate::cpu::simd::vectorized;

/// The lanes of the narrowest precision.
const MOST_LANES: usize = <f32 as Float>::LANES;

/// The lines of an array along one dimension.
pub(super) struct Lines<T> {
    start: Address<T>,
    pub len: usize,
    pub step: isize,
    across: Axes<1>,
}

impl<T: Float> Lines<T> {
    /// `start` is the array's first element.
    pub fn new(start: *const u8, array: &Array, dim: usize) -> Self {
        let others = array.layout().dims().enumerate().filter(|&(at, _)| at != dim);
        Self {
            start: Address::new(start.cast()),
            len: array.shape()[dim],
            step: array.layout().strides[dim],
            across: merged(others.map(|(_, (len, stride))| Axis { len, strides: [stride] })),
        }
    }

    pub fn first_of(&self, line: usize) -> *mut T {
        self.start.at(offsets_at(&self.across, line)[0])
    }

    /// Where the line of each lane starts. Lanes that are left over repeat the last line.
    #[inline(always)]
    fn firsts(&self, lines: Range<usize>) -> [*mut T; MOST_LANES] {
        let (run, stride) = self.across.last().map_or((1, 0), |axis| (axis.len, axis.strides[0]));
        let (mut firsts, mut in_run) = ([self.first_of(lines.start); MOST_LANES], lines.start % run);
        for lane in 1..T::LANES {
            in_run += 1;
            firsts[lane] = match lane < lines.len() {
                true if in_run < run => firsts[lane - 1].wrapping_offset(stride),
                true => {
                    in_run = 0;
                    self.first_of(lines.start + lane)
                }
                false => firsts[lane - 1],
            };
        }
        firsts
    }

    /// Copies element `at` of at most `T::LANES` lines into `work[place(at)]`, or back if it `STORES`.
    ///
    /// # Safety
    /// The lines exist, and the array is in place. No other thread uses lines that are stored to.
    #[inline(always)]
    pub unsafe fn exchange<const STORES: bool>(
        &self,
        lines: Range<usize>,
        work: &mut [Lanes],
        place: impl Fn(usize) -> usize + Copy,
    ) {
        let (firsts, len, step) = (self.firsts(lines), self.len, self.step);
        vectorized(
            #[inline(always)]
            // SAFETY: each element is on one of the lines.
            || unsafe {
                if are_side_by_side(&firsts[..T::LANES]) {
                    return self.columns::<STORES>(firsts[0], 0..T::LANES, 0..len, work, place);
                }
                let in_squares = if step == 1 { len - len % T::LANES } else { 0 };
                for at in (0..in_squares).step_by(T::LANES) {
                    square::<T, STORES>(&firsts, at, work, place);
                }
                let (quarter, rest) = (T::LANES / 4, in_squares..len);
                for start in (0..T::LANES).step_by(quarter) {
                    if are_side_by_side(&firsts[start..start + quarter]) {
                        self.columns::<STORES>(firsts[start], start..start + quarter, rest.clone(), work, place);
                        continue;
                    }
                    for (lane, &first) in firsts.iter().enumerate().skip(start).take(quarter) {
                        self.columns::<STORES>(first, lane..lane + 1, rest.clone(), work, place);
                    }
                }
            },
        );
    }

    /// Exchanges these `elements` of lines that lie side by side from `first` on.
    #[inline(always)]
    unsafe fn columns<const STORES: bool>(
        &self,
        first: *mut T,
        lanes: Range<usize>,
        elements: Range<usize>,
        work: &mut [Lanes],
        place: impl Fn(usize) -> usize,
    ) {
        let step = self.step;
        for at in elements {
            let in_work = (&raw mut work[place(at)]).cast::<T>().wrapping_add(lanes.start);
            // SAFETY: as for `exchange`.
            unsafe { copy::<T, STORES>(first.offset(at as isize * step), in_work, lanes.end - lanes.start) };
        }
    }
}

#[inline(always)]
unsafe fn copy<T, const STORES: bool>(in_array: *mut T, in_work: *mut T, count: usize) {
    let (from, to) = if STORES { (in_work, in_array) } else { (in_array, in_work) };
    // SAFETY: the caller vouches for both.
    unsafe { to.copy_from_nonoverlapping(from, count) };
}

/// Exchanges `T::LANES` adjacent elements of each line, from element `at` on.
#[inline(always)]
unsafe fn square<T: Float, const STORES: bool>(
    firsts: &[*mut T; MOST_LANES],
    at: usize,
    work: &mut [Lanes],
    place: impl Fn(usize) -> usize,
) {
    let mut rows = [Lanes::zeroed(); MOST_LANES];
    let with_array = |rows: &mut [Lanes]| {
        for lane in 0..T::LANES {
            // SAFETY: as for `exchange`.
            unsafe { copy::<T, STORES>(firsts[lane].add(at), (&raw mut rows[lane]).cast(), T::LANES) };
        }
    };
    if STORES {
        (0..T::LANES).for_each(|row| rows[row] = work[place(at + row)]);
        transpose::<T>(&mut rows);
        with_array(&mut rows);
    } else {
        with_array(&mut rows);
        transpose::<T>(&mut rows);
        (0..T::LANES).for_each(|row| work[place(at + row)] = rows[row]);
    }
}

/// A perfect shuffle rotates the bits of each index by one, so half as many of them as an index has bits transpose.
#[inline(always)]
fn transpose<T: Float>(rows: &mut [Lanes; MOST_LANES]) {
    for _ in 0..T::LANES.ilog2() {
        // Hidden, or the compiler would follow each element through all rounds, and move them one by one.
        let before = *std::hint::black_box(&*rows);
        let (low, high) = cast_slice::<_, T>(&before[..T::LANES]).split_at(T::LANES * T::LANES / 2);
        let pairs = cast_slice_mut::<_, T>(&mut rows[..T::LANES]).as_chunks_mut().0;
        for ((pair, &a), &b) in pairs.iter_mut().zip(low).zip(high) {
            *pair = [a, b];
        }
    }
}

#[inline(always)]
fn are_side_by_side<T>(firsts: &[*mut T]) -> bool {
    (0..firsts.len()).all(|lane| firsts[lane] == firsts[0].wrapping_add(lane))
}
