//! Many short sums of products, each in a lane of its own.

use std::borrow::Cow;
use std::slice;

use crate::cpu::array::Array;
use crate::cpu::elementwise;
use crate::cpu::number::{Number, with_element};
use crate::cpu::parallel::{Address, parallel_ranges};
use crate::cpu::simd::vectorized;
use crate::cpu::tiles::{Axes, Tile, Tiles, offsets_at, steps};
use crate::error::Result;

const TILE: usize = 512;

/// `factors` show the first term of each sum, and `summed` leads to the others.
pub(super) fn contract(factors: &[Cow<Array>; 2], summed: &Axes<2>) -> Result<Array> {
    let [a, b] = factors;
    let (layout, axes) = elementwise::plan(factors, a.shape());
    let mut result = Array::unfilled_as(a.dtype(), layout)?;
    let terms: Vec<[isize; 2]> = (0..steps(summed)).map(|term| offsets_at(summed, term)).collect();
    let tiles = Tiles::new(axes, TILE);
    with_element!(a.dtype(), T => {
        let [a, b, c] = [a.as_ptr(), b.as_ptr(), result.as_mut_ptr()].map(|start| Address::new(start.cast::<T>()));
        parallel_ranges(tiles.count(), tiles.size() * terms.len(), &|range| {
            // SAFETY: tiles and terms follow the layouts, and each tile of the result goes to one task.
            range.for_each(|index| unsafe { sum_tile([&a, &b, &c], tiles.get(index), &terms) });
        });
    });
    Ok(result)
}

unsafe fn sum_tile<T: Number>([a, b, c]: [&Address<T>; 3], tile: Tile<4>, terms: &[[isize; 2]]) {
    let [a_step, b_step, ..] = tile.columns.strides;
    vectorized(
        #[inline(always)]
        || {
            for [a_row, b_row, _, c_row] in tile.row_offsets() {
                // SAFETY: the caller vouches for the tile, whose rows are adjacent elements in the result.
                unsafe {
                    let sums = slice::from_raw_parts_mut(c.at(c_row), tile.columns.len);
                    sums.fill(T::ZERO);
                    for [a_term, b_term] in terms {
                        let (a, b) = (a.at(a_row + a_term), b.at(b_row + b_term));
                        // Constant steps let the compiler vectorise.
                        match (a_step, b_step) {
                            (1, 1) => add_products(sums, a, 1, b, 1),
                            (1, 0) => add_products(sums, a, 1, b, 0),
                            (0, 1) => add_products(sums, a, 0, b, 1),
                            _ => add_products(sums, a, a_step, b, b_step),
                        }
                    }
                }
            }
        },
    );
}

#[inline(always)]
unsafe fn add_products<T: Number>(sums: &mut [T], a: *const T, a_step: isize, b: *const T, b_step: isize) {
    for (i, sum) in (0..).zip(sums) {
        // SAFETY: the caller vouches for both rows.
        *sum = unsafe { (*a.offset(i * a_step)).times_plus(*b.offset(i * b_step), *sum) };
    }
}
