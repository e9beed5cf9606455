//! Many short sums of products, each in a lane of its own.

use std::borrow::Cow;
use std::slice;

use crate::cpu::array::Array;
use crate::cpu::blocks::{Axes, Block, Blocks, offsets_at, steps};
use crate::cpu::elementwise;
use crate::cpu::parallel::{Address, parallel_ranges};
use crate::cpu::simd::vectorized;
use crate::error::Result;
use crate::math::number::{Number, with_element, with_float};
use crate::math::{Float, is_absent};

/// The most terms that are summed one after another.
pub(super) const MAX_RUN: usize = 256;
const BLOCK: usize = 512;

/// `factors` show the first term of each sum, and `summed` leads to the others.
pub(super) fn contract(factors: &[Cow<Array>; 2], summed: &Axes<2>) -> Result<Array> {
    with_element!(factors[0].dtype(), T => sum_products::<T, Every>(factors, summed))
}

/// As `contract`, skipping each term that has an absent factor from one of the `derivatives`.
pub(super) fn contract_present(factors: &[Cow<Array>; 2], summed: &Axes<2>, derivatives: [bool; 2]) -> Result<Array> {
    fn of<T: Float>(factors: &[Cow<Array>; 2], summed: &Axes<2>, derivatives: [bool; 2]) -> Result<Array> {
        match derivatives {
            [true, true] => sum_products::<T, Present<true, true>>(factors, summed),
            [true, false] => sum_products::<T, Present<true, false>>(factors, summed),
            [false, _] => sum_products::<T, Present<false, true>>(factors, summed),
        }
    }
    with_float!(factors[0].dtype(), T => of::<T>(factors, summed, derivatives))
}

/// Which terms count.
trait Terms<T> {
    fn of_nothing() -> T;
    fn add(sum: T, a: T, b: T) -> T;
}

struct Every;

impl<T: Number> Terms<T> for Every {
    #[inline(always)]
    fn of_nothing() -> T {
        T::ZERO
    }

    #[inline(always)]
    fn add(sum: T, a: T, b: T) -> T {
        a.times_plus(b, sum)
    }
}

/// The flags tell which factors are derivatives.
struct Present<const FIRST: bool, const SECOND: bool>;

impl<T: Float, const FIRST: bool, const SECOND: bool> Terms<T> for Present<FIRST, SECOND> {
    #[inline(always)]
    fn of_nothing() -> T {
        T::ZERO.lit(-0.0)
    }

    #[inline(always)]
    fn add(sum: T, a: T, b: T) -> T {
        T::select((FIRST & is_absent(a)) | (SECOND & is_absent(b)), sum, a.times_plus(b, sum) + T::ZERO)
    }
}

fn sum_products<T: Number, S: Terms<T>>(factors: &[Cow<Array>; 2], summed: &Axes<2>) -> Result<Array> {
    let [a, b] = factors;
    let (layout, axes) = elementwise::plan(factors, a.shape());
    let mut result = Array::unfilled_as(a.dtype(), layout)?;
    let terms: Vec<[isize; 2]> = (0..steps(summed)).map(|term| offsets_at(summed, term)).collect();
    let blocks = Blocks::new(axes, BLOCK);
    let [a, b, c] = [a.as_ptr(), b.as_ptr(), result.as_mut_ptr()].map(|start| Address::new(start.cast::<T>()));
    parallel_ranges(blocks.count(), blocks.size() * terms.len(), &|range| {
        for block in range.map(|index| blocks.get(index)) {
            // SAFETY: blocks and terms follow the layouts, and each block of the result, whose elements are
            // adjacent, goes to one task.
            unsafe {
                let sums = slice::from_raw_parts_mut(c.at(block.offsets[3]), block.rows.len * block.columns.len);
                sum_by_halves::<T, S>(sums, [&a, &b], block, &terms);
            }
        }
    });
    Ok(result)
}

unsafe fn sum_by_halves<T: Number, S: Terms<T>>(
    sums: &mut [T],
    factors: [&Address<T>; 2],
    block: Block<4>,
    terms: &[[isize; 2]],
) {
    // SAFETY: the caller vouches for the block and the terms.
    unsafe {
        if terms.len() <= MAX_RUN {
            return sum_block::<T, S>(sums, factors, block, terms);
        }
        let ((near, far), mut rest) = (terms.split_at(terms.len() / 2), vec![T::ZERO; sums.len()]);
        sum_by_halves::<T, S>(sums, factors, block, near);
        sum_by_halves::<T, S>(&mut rest, factors, block, far);
        sums.iter_mut().zip(rest).for_each(|(sum, rest)| *sum = sum.plus(rest));
    }
}

unsafe fn sum_block<T: Number, S: Terms<T>>(
    sums: &mut [T],
    [a, b]: [&Address<T>; 2],
    block: Block<4>,
    terms: &[[isize; 2]],
) {
    let [a_step, b_step, ..] = block.columns.strides;
    vectorized(
        #[inline(always)]
        || {
            for ([a_row, b_row, ..], sums) in block.row_offsets().zip(sums.chunks_mut(block.columns.len)) {
                sums.fill(S::of_nothing());
                for [a_term, b_term] in terms {
                    let (a, b) = (a.at(a_row + a_term), b.at(b_row + b_term));
                    // SAFETY: the caller vouches for the block and the terms.
                    unsafe {
                        // Constant steps let the compiler vectorise.
                        match (a_step, b_step) {
                            (1, 1) => add_products::<T, S>(sums, a, 1, b, 1),
                            (1, 0) => add_products::<T, S>(sums, a, 1, b, 0),
                            (0, 1) => add_products::<T, S>(sums, a, 0, b, 1),
                            _ => add_products::<T, S>(sums, a, a_step, b, b_step),
                        }
                    }
                }
            }
        },
    );
}

#[inline(always)]
unsafe fn add_products<T: Number, S: Terms<T>>(sums: &mut [T], a: *const T, a_step: isize, b: *const T, b_step: isize) {
    for (i, sum) in (0..).zip(sums) {
        // SAFETY: the caller vouches for both rows.
        *sum = unsafe { S::add(*sum, *a.offset(i * a_step), *b.offset(i * b_step)) };
    }
}
