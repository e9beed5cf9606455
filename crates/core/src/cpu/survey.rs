//! Looking through an array for the rare values that need a second pass.

use std::borrow::Cow;
use std::slice;
use std::sync::atomic::{AtomicBool, Ordering};

use super::array::Array;
use super::blocks::{Blocks, axes_of, quickest};
use super::parallel::{Address, parallel_ranges};
use super::simd::vectorized;
use crate::ir::{DType, Primitive};
use crate::math::is_absent;
use crate::math::number::Number;

const BLOCK: usize = 4096;

/// Declares functions that tell whether any element of an array passes a test. An array of integers has none.
macro_rules! surveys {
    ($($name:ident |$x:ident| $test:expr;)*) => {$(
        pub fn $name(array: &Array) -> bool {
            match array.dtype() {
                DType::F32 => any(array, #[inline(always)] |$x: f32| $test),
                DType::F64 => any(array, #[inline(always)] |$x: f64| $test),
                DType::Bool | DType::I64 => false,
                DType::C64 | DType::C128 => array.parts().iter().any($name),
            }
        }
    )*};
}

surveys! {
    shows_absent |t| is_absent(t);
    has_nan |x| x.is_nan();
    has_zero_or_nan |x| (x == 0.0) | x.is_nan();
    has_present_zero |t| t.to_bits() == 0;
}

pub(super) fn has_zero(integers: &Array) -> bool {
    any(
        integers,
        #[inline(always)]
        |entry: i64| entry == 0,
    )
}

/// Whether an entry of an index is not in `0..size`.
pub(super) fn has_outside(index: &Array, size: usize) -> bool {
    any(
        index,
        #[inline(always)]
        |entry: i64| entry.cast_unsigned() >= size as u64,
    )
}

pub(super) fn has_absent(array: &Array) -> bool {
    !array.is_known_all_present() && shows_absent(array)
}

/// Whether a look at the small factors of an elementwise strong product shows that it has no absent entry.
/// That spares a look at all of an outer product, such as a batch of gradients.
#[inline]
pub(super) fn gives_all_present(primitive: &Primitive, operands: &[Cow<Array>], shape: &[usize]) -> bool {
    const MIN_GROWTH: usize = 8;
    let derivatives = primitive.derivative_operands();
    let count = || shape.iter().fold(1, |count, &size| size.saturating_mul(count));
    let is_small_and_whole =
        |factor: &Array| factor.layout().distinct_count() <= count() / MIN_GROWTH && !has_absent(factor);
    !derivatives.is_empty() && count() > BLOCK && derivatives.iter().all(|&at| is_small_and_whole(&operands[at]))
}

fn any<T: Number>(array: &Array, test: impl Fn(T) -> bool + Copy + Sync) -> bool {
    assert!(array.dtype() == T::DTYPE);
    if array.is_empty() {
        return false;
    }
    if array.layout().is_row_major() && array.layout().count() <= BLOCK {
        return any_adjacent(array.as_slice(), test);
    }
    let distinct = array.layout().without_repeats();
    let blocks = Blocks::new(quickest(axes_of(&distinct.shape, [&distinct.strides])), BLOCK);
    let (start, is_found) = (Address::new(array.as_ptr().cast::<T>()), AtomicBool::new(false));
    parallel_ranges(blocks.count(), blocks.size(), &|range| {
        for block in range.map(|index| blocks.get(index)).take_while(|_| !is_found.load(Ordering::Relaxed)) {
            let (len, [step]) = (block.columns.len, block.columns.strides);
            // SAFETY: the block follows the layout of the array, which is borrowed.
            let in_row = |[row]: [isize; 1]| unsafe {
                match step {
                    1 => any_adjacent(slice::from_raw_parts(start.at(row), len), test),
                    _ => (0..len as isize).any(|at| test(*start.at(row + at * step))),
                }
            };
            if block.row_offsets().any(in_row) {
                is_found.store(true, Ordering::Relaxed);
            }
        }
    });
    is_found.into_inner()
}

fn any_adjacent<T: Number>(elements: &[T], test: impl Fn(T) -> bool) -> bool {
    vectorized(
        #[inline(always)]
        || {
            let mut is_found = false;
            for &element in elements {
                is_found |= test(element);
            }
            is_found
        },
    )
}
