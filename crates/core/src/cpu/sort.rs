//! Kernels that order elements. NaN is the largest value.

use smallvec::SmallVec;

use super::array::Array;
use super::blocks::{axes_of, offsets_at};
use super::parallel::{Address, parallel_ranges, parallel_rows};
use crate::error::Result;
use crate::ir::{Dims, Scalar};
use crate::math::number::{Number, with_element};

/// An integer that orders as the value does. All NaNs are equal, and so are both zeros.
#[inline(always)]
pub(super) fn rank<T: Number>(value: T) -> i64 {
    match value.into_scalar() {
        Scalar::Bool(_) | Scalar::I64(_) => value.cast(),
        _ if value.is_nan() => i64::MAX,
        _ => {
            let value = value.cast::<f64>();
            let size = value.abs().to_bits().cast_signed();
            std::hint::select_unpredictable(value < 0.0, -size, size)
        }
    }
}

/// `x` with `dim` and the last dimension swapped.
pub(super) fn swapped(x: &Array, dim: usize) -> Array {
    let mut swap: Dims = (0..x.shape().len()).collect();
    swap.swap(dim, x.shape().len() - 1);
    x.with_layout(x.layout().permute(&swap))
}

/// The ranks of `swapped`, row-major.
fn ranks_along(x: &Array, dim: usize) -> Result<Array> {
    let swapped = swapped(x, dim);
    let rows = swapped.row_major()?;
    let len = x.shape()[dim];
    Array::build(rows.shape(), |ranks| {
        parallel_rows(ranks, len, 2 * len, &|row, ranks| {
            with_element!(x.dtype(), T => {
                ranks.iter_mut().zip(&rows.as_slice::<T>()[row * len..]).for_each(|(to, &x)| *to = rank(x));
            });
        });
    })
}

pub(super) fn argsort(x: &Array, dim: usize, descending: bool) -> Result<Array> {
    let mut order = ranks_along(x, dim)?;
    let len = x.shape()[dim];
    parallel_rows(order.as_mut_slice::<i64>(), len, 64 * len, &|_, ranks| order_row(ranks, descending));
    Ok(swapped(&order, dim))
}

/// Replaces ranks by their places in sorted order. Equal ones keep their order.
///
/// Single words sort much faster than pairs, so each place takes the low bits of its rank's distance from the least.
/// Only those that then tie need their whole ranks.
pub(super) fn order_row(ranks: &mut [i64], descending: bool) {
    if descending {
        ranks.iter_mut().for_each(|rank| *rank = !*rank);
    }
    let (least, greatest) = ranks.iter().fold((i64::MAX, i64::MIN), |(a, b), &rank| (a.min(rank), b.max(rank)));
    let place_bits = ranks.len().next_power_of_two().ilog2();
    let dropped = place_bits.saturating_sub(greatest.abs_diff(least).leading_zeros());
    let word = |(place, rank): (u64, &i64)| rank.abs_diff(least) >> dropped << place_bits | place;
    let mut words: SmallVec<[u64; 32]> = (0..).zip(&*ranks).map(word).collect();
    sort_words(&mut words);

    let place = |word: u64| (word & ((1 << place_bits) - 1)) as usize;
    if dropped > 0 {
        for ties in words.chunk_by_mut(|a, b| a >> place_bits == b >> place_bits).filter(|ties| ties.len() > 1) {
            ties.sort_unstable_by_key(|&word| (ranks[place(word)], word));
        }
    }
    ranks.iter_mut().zip(words).for_each(|(entry, word)| *entry = place(word) as i64);
}

/// A radix sort by the leading digit, which leaves short runs for threads to sort by comparison.
fn sort_words(words: &mut [u64]) {
    const MIN_LEN: usize = 1 << 12;
    const MAX_DIGIT_BITS: u32 = 16;
    if words.len() < MIN_LEN || words.is_sorted() {
        return words.sort_unstable();
    }
    let digit_bits = (words.len().ilog2() - 3).min(MAX_DIGIT_BITS);
    let shift = (words.iter().fold(1, |all, word| all | word).ilog2() + 1).saturating_sub(digit_bits);
    let mut ends = vec![0; 1 << digit_bits];
    words.iter().for_each(|word| ends[(word >> shift) as usize] += 1);
    ends.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    let unsorted = words.to_vec();
    for word in unsorted {
        let end = &mut ends[(word >> shift) as usize];
        words[*end] = word;
        *end += 1;
    }
    let first = Address::new(words.as_mut_ptr());
    parallel_ranges(ends.len(), 16 * words.len() / ends.len(), &|digits| {
        for digit in digits {
            let start = digit.checked_sub(1).map_or(0, |before| ends[before]);
            // SAFETY: each run lies in `words`, which is borrowed, and goes to one task.
            unsafe { std::slice::from_raw_parts_mut(first.get().add(start), ends[digit] - start) }.sort_unstable();
        }
    });
}

pub(super) fn search_sorted(sorted: &Array, values: &Array, right: bool) -> Result<Array> {
    if sorted.is_empty() || values.is_empty() {
        return Ok(Array::full(Scalar::I64(0), values.shape()));
    }
    let last = sorted.shape().len() - 1;
    let (len, count) = (sorted.shape()[last], values.shape()[last]);
    // A table that is shared by a batch is not copied for each of its members.
    let mut table = sorted.layout().without_repeats();
    table.shape[last] = len;
    let table = sorted.with_layout(table);
    let table = table.row_major()?;
    let rows = table.layout().expand(sorted.shape());
    let rows = axes_of(&rows.shape[..last], [&rows.strides]);

    let mut result = ranks_along(values, last)?;
    parallel_rows(result.as_mut_slice::<i64>(), count, 32 * count, &|row, values| {
        let [start] = offsets_at(&rows, row);
        with_element!(table.dtype(), T => {
            let entries = &table.as_slice::<T>()[start.unsigned_abs()..][..len];
            for value in values {
                let is_before = |&entry: &T| rank(entry) < *value || (right && rank(entry) == *value);
                *value = entries.partition_point(is_before) as i64;
            }
        });
    });
    Ok(result)
}

/// The place along `dim` of the first NaN, or else of the first of the largest or smallest values.
pub(super) fn arg_extreme(x: &Array, dim: usize, largest: bool, shape: &[usize]) -> Result<Array> {
    let x = x.row_major()?;
    let (len, inner) = (x.shape()[dim], x.shape()[dim + 1..].iter().product::<usize>());
    Array::build(shape, |places: &mut [i64]| {
        parallel_rows(places, inner, 4 * len * inner, &|outer, places| {
            with_element!(x.dtype(), T => {
                let slab = &x.as_slice::<T>()[outer * len * inner..][..len * inner];
                for (column, place) in places.iter_mut().enumerate() {
                    let beats = |new: T, best: T| if largest { new.gt(&best) } else { new.lt(&best) };
                    let mut best = (0, slab[column]);
                    for (at, &new) in (0..).zip(slab[column..].iter().step_by(inner)) {
                        if beats(new, best.1) || (Number::is_nan(new) && !Number::is_nan(best.1)) {
                            best = (at, new);
                        }
                    }
                    *place = best.0;
                }
            });
        });
    })
}
