//! Where the matrices of a batch lie, and sharing them out among threads.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use faer::MatRef;

use crate::cpu::array::Array;
use crate::cpu::blocks::{Axes, Axis, merged, offsets_at};
use crate::cpu::parallel::{Address, parallel_ranges};
use crate::error::{Error, Result, lock};
use crate::ir::{DType, Dims};

/// The matrices of an array of floats. A vector is a column, and a scalar is 1 × 1.
pub(super) struct Matrices {
    pub start: Address<u8>,
    pub dtype: DType,
    pub shape: [usize; 2],
    pub strides: [isize; 2],
    batch: Axes<1>,
}

impl Matrices {
    /// They can be read until the array moves.
    #[inline]
    pub fn of(array: &Array, batch_dims: usize) -> Self {
        let layout = array.layout();
        Self {
            start: Address::new(array.as_ptr()),
            dtype: array.dtype(),
            shape: [0, 1].map(|dim| layout.shape.get(batch_dims + dim).copied().unwrap_or(1)),
            strides: [0, 1].map(|dim| layout.strides.get(batch_dims + dim).copied().unwrap_or(1)),
            batch: merged(layout.dims().take(batch_dims).map(|(len, stride)| Axis { len, strides: [stride] })),
        }
    }

    /// They can be written until the array moves.
    #[inline]
    pub fn of_result(array: &mut Array, batch_dims: usize) -> Self {
        let matrices = Self::of(array, batch_dims);
        Self { start: Address::new(array.as_mut_ptr()), ..matrices }
    }

    /// How many elements lie between `start` and matrix `at`.
    #[inline]
    pub fn offset(&self, at: usize) -> isize {
        offsets_at(&self.batch, at)[0]
    }

    /// # Safety
    /// The array is of f64 and in place, and `at` is in the batch.
    pub unsafe fn matrix(&self, at: usize) -> MatRef<'_, f64> {
        let ([rows, columns], [down, across]) = (self.shape, self.strides);
        let start = self.start.get().cast::<f64>().wrapping_offset(self.offset(at));
        // SAFETY: the layout shows these places, so they hold elements.
        unsafe { MatRef::from_raw_parts(start, rows, columns, down, across) }
    }
}

/// The place in the batch of a matrix that an operation refuses, and why.
pub(super) type Refusal = (usize, Error);

/// Covers `0..count` as `parallel_ranges` does. Of the matrices that tasks refuse, it reports the first.
#[inline]
pub(super) fn share_out(
    batch: &[usize],
    count: usize,
    work: usize,
    task: &(dyn Fn(Range<usize>) -> Result<(), Refusal> + Sync),
) -> Result<()> {
    let first_refusal = Mutex::new(None::<Refusal>);
    parallel_ranges(count, work, &|range| {
        if let Err(refusal) = task(range) {
            let mut first = lock(&first_refusal);
            *first = first.take().into_iter().chain([refusal]).min_by_key(|&(at, _)| at);
        }
    });
    match first_refusal.into_inner().unwrap_or_else(PoisonError::into_inner) {
        None => Ok(()),
        Some(refusal) => Err(located(refusal, batch)),
    }
}

#[cold]
fn located((at, error): Refusal, batch: &[usize]) -> Error {
    let mut index: Dims =
        batch.iter().rev().scan(at, |rest, &size| Some(std::mem::replace(rest, *rest / size) % size)).collect();
    index.reverse();
    error.at_place(&index)
}
