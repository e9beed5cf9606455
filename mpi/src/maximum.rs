//! A maximum that keeps NaN. With MPI's own, that depends on the order of the ranks.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use mpi::collective::UnsafeUserOperation;
use mpi::ffi::MPI_Datatype;

/// For reductions of `T` alone.
pub fn maximum<T: Copy + PartialOrd>() -> UnsafeUserOperation {
    // SAFETY: `raise` does not panic, and `Transfer::run` gives it only buffers of `T`.
    unsafe { UnsafeUserOperation::commutative(raise::<T>) }
}

/// Raises each of `maxima` to its counterpart in `others`.
///
/// # Safety
/// Both point to `*count` elements of `T`, which do not overlap.
unsafe extern "C" fn raise<T: Copy + PartialOrd>(
    others: *mut c_void,
    maxima: *mut c_void,
    count: *mut c_int,
    _: *mut MPI_Datatype,
) {
    // SAFETY: MPI's count is readable.
    let count @ 1.. = (unsafe { *count }) as usize else { return };
    // SAFETY: as the caller promises.
    let (others, maxima) = unsafe {
        (
            std::slice::from_raw_parts(others.cast::<T>(), count),
            std::slice::from_raw_parts_mut(maxima.cast::<T>(), count),
        )
    };
    for (maximum, &other) in maxima.iter_mut().zip(others) {
        let is_nan = other.partial_cmp(&other).is_none();
        *maximum = if is_nan || other > *maximum { other } else { *maximum };
    }
}
