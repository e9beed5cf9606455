//! Looking through an array of floats for the rare values that need a second pass.

use std::slice;
use std::sync::atomic::{AtomicBool, Ordering};

use super::array::Array;
use super::math::{Float, is_absent};
use super::parallel::{Address, parallel_ranges};
use super::simd::vectorized;
use super::tiles::{Tiles, axes_of, quickest};
use crate::ir::DType;

const TILE: usize = 4096;

/// Declares functions that tell whether any element of an array passes a test. An array of integers has none.
macro_rules! surveys {
    ($($name:ident |$x:ident| $test:expr;)*) => {$(
        pub(super) fn $name(array: &Array) -> bool {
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
    has_absent |t| is_absent(t);
    has_nan |x| x.is_nan();
    has_zero_or_nan |x| (x == 0.0) | x.is_nan();
    has_present_zero |t| t.to_bits() == 0;
}

fn any<T: Float>(array: &Array, test: impl Fn(T) -> bool + Copy + Sync) -> bool {
    if array.layout().is_row_major() && array.layout().count() <= TILE {
        return any_adjacent(array.as_slice(), test);
    }
    let distinct = array.layout().without_repeats();
    let tiles = Tiles::new(quickest(axes_of(&distinct.shape, [&distinct.strides])), TILE);
    let (start, is_found) = (Address::new(array.as_ptr().cast::<T>()), AtomicBool::new(false));
    parallel_ranges(tiles.count(), tiles.size(), &|range| {
        for tile in range.map(|index| tiles.get(index)).take_while(|_| !is_found.load(Ordering::Relaxed)) {
            let (len, [step]) = (tile.columns.len, tile.columns.strides);
            // SAFETY: the tile follows the layout of the array, which is borrowed.
            let in_row = |[row]: [isize; 1]| unsafe {
                match step {
                    1 => any_adjacent(slice::from_raw_parts(start.at(row), len), test),
                    _ => (0..len as isize).any(|at| test(*start.at(row + at * step))),
                }
            };
            if tile.row_offsets().any(in_row) {
                is_found.store(true, Ordering::Relaxed);
            }
        }
    });
    is_found.into_inner()
}

fn any_adjacent<T: Float>(elements: &[T], test: impl Fn(T) -> bool) -> bool {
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
