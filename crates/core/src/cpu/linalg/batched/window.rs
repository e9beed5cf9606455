//! A vector's worth of matrices in an array.

use crate::cpu::linalg::batch::Matrices;
use crate::ir::DType;
use crate::math::number::{Number, with_float};

/// The most f64 in a vector of any instruction set.
pub(super) const MAX_LANES: usize = 8;

/// One matrix for each lane. Spare lanes repeat the last matrix.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub start: *mut u8,
    pub dtype: DType,
    pub strides: [isize; 2],
    pub offsets: [isize; MAX_LANES],
}

impl Window {
    /// `count` matrices of a batch, from `first` on.
    #[inline]
    pub fn of(matrices: &Matrices, first: usize, count: usize) -> Self {
        let mut offsets = [matrices.offset(first + count - 1); MAX_LANES];
        for (lane, offset) in offsets[..count - 1].iter_mut().enumerate() {
            *offset = matrices.offset(first + lane);
        }
        Self { start: matrices.start.get(), dtype: matrices.dtype, strides: matrices.strides, offsets }
    }

    #[inline]
    pub fn transposed(self) -> Self {
        Self { strides: [self.strides[1], self.strides[0]], ..self }
    }

    #[inline]
    pub fn without_columns(self, count: usize) -> Self {
        Self { offsets: self.offsets.map(|offset| offset + count as isize * self.strides[1]), ..self }
    }

    /// The first matrix, with its columns dealt out to `count` lanes in turn.
    #[inline]
    pub fn dealt(self, count: usize) -> Self {
        let [down, across] = self.strides;
        let offsets = std::array::from_fn(|lane| self.offsets[0] + lane.min(count - 1) as isize * across);
        Self { strides: [down, across * count as isize], offsets, ..self }
    }

    /// Whether an entry's first `lanes` lanes are adjacent elements.
    #[inline]
    pub fn is_adjacent(&self, lanes: usize) -> bool {
        (0..lanes).all(|lane| self.offsets[lane] == self.offsets[0] + lane as isize)
    }

    /// How many elements an entry lies from the first of its matrix.
    #[inline(always)]
    pub fn step_to(&self, i: usize, j: usize) -> isize {
        i as isize * self.strides[0] + j as isize * self.strides[1]
    }

    /// # Safety
    /// The array is in place, and its matrices have this entry.
    #[inline]
    pub unsafe fn read(&self, lane: usize, i: usize, j: usize) -> f64 {
        let at = self.offsets[lane] + self.step_to(i, j);
        // SAFETY: the caller vouches for it.
        unsafe { with_float!(self.dtype, T => self.start.cast::<T>().offset(at).read().cast()) }
    }

    /// # Safety
    /// As for `read`. The array is a result, and no other thread uses this entry.
    #[inline]
    pub unsafe fn write(&self, lane: usize, i: usize, j: usize, value: f64) {
        let at = self.offsets[lane] + self.step_to(i, j);
        // SAFETY: the caller vouches for it.
        unsafe {
            with_float!(self.dtype, T => self.start.cast::<T>().offset(at).write(value.cast()));
        }
    }
}
