//! Where the lines of an array lie, and moving several of them to and from the lanes of vectors.

use std::array::from_fn;

use crate::cpu::array::Array;
use crate::cpu::blocks::{Axes, Axis, merged, offsets_at};
use crate::cpu::parallel::Address;
use crate::cpu::simd::vectorized;

/// How many lines move together. Columns that lie side by side then use whole cache lines.
pub(super) const LANES: usize = 8;

/// An element of each of those lines.
pub(super) type Lanes = [f64; LANES];

/// The lines of an array of f64 along one dimension.
pub(super) struct Lines {
    start: Address<f64>,
    pub len: usize,
    pub step: isize,
    across: Axes<1>,
}

impl Lines {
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

    pub fn first_of(&self, line: usize) -> *mut f64 {
        self.start.at(offsets_at(&self.across, line)[0])
    }

    /// Gives `put` each position with the elements that these lines have there.
    ///
    /// # Safety
    /// The lines exist, and the array is in place.
    #[inline(always)]
    pub unsafe fn load(&self, lines: [usize; LANES], mut put: impl FnMut(usize, Lanes)) {
        let (firsts, len, step) = (lines.map(|line| self.first_of(line)), self.len, self.step);
        vectorized(
            #[inline(always)]
            // SAFETY: each place is on one of the lines.
            || unsafe {
                if are_side_by_side(firsts) {
                    for at in 0..len {
                        put(at, *firsts[0].offset(at as isize * step).cast());
                    }
                    return;
                }
                let in_squares = if step == 1 { len - len % LANES } else { 0 };
                for at in (0..in_squares).step_by(LANES) {
                    let square = transposed(from_fn(|lane| *firsts[lane].add(at).cast()));
                    for (row, lanes) in square.into_iter().enumerate() {
                        put(at + row, lanes);
                    }
                }
                for at in in_squares..len {
                    put(at, from_fn(|lane| *firsts[lane].offset(at as isize * step)));
                }
            },
        );
    }

    /// The other way.
    ///
    /// # Safety
    /// As for `load`, and no other thread uses these lines.
    #[inline(always)]
    pub unsafe fn store(&self, lines: [usize; LANES], get: impl Fn(usize) -> Lanes) {
        let (firsts, len, step) = (lines.map(|line| self.first_of(line)), self.len, self.step);
        vectorized(
            #[inline(always)]
            // SAFETY: each place is on one of the lines.
            || unsafe {
                if are_side_by_side(firsts) {
                    for at in 0..len {
                        *firsts[0].offset(at as isize * step).cast() = get(at);
                    }
                    return;
                }
                let in_squares = if step == 1 { len - len % LANES } else { 0 };
                for at in (0..in_squares).step_by(LANES) {
                    let square = transposed(from_fn(|row| get(at + row)));
                    for lane in 0..LANES {
                        *firsts[lane].add(at).cast() = square[lane];
                    }
                }
                for at in in_squares..len {
                    let elements = get(at);
                    for lane in 0..LANES {
                        *firsts[lane].offset(at as isize * step) = elements[lane];
                    }
                }
            },
        );
    }
}

#[inline(always)]
fn are_side_by_side(firsts: [*mut f64; LANES]) -> bool {
    (0..LANES).all(|lane| firsts[lane] == firsts[0].wrapping_add(lane))
}

#[inline(always)]
fn transposed(square: [Lanes; LANES]) -> [Lanes; LANES] {
    from_fn(|row| from_fn(|column| square[column][row]))
}
