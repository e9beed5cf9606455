//! The places of the elements of some ranks, without sorting them all. The order is that of `argsort`.

use std::hint::select_unpredictable;

use super::array::Array;
use super::parallel::{Address, parallel_ranges};
use super::simd::vectorized;
use super::sort::{order_row, rank, swapped};
use crate::error::Result;
use crate::math::number::{Number, with_element};

/// For more ranks than this, one sort is quicker than a selection for each.
const MAX_SELECTIONS: usize = 8;
/// So many elements are compared with a bound at once.
const STRETCH: usize = 64;

pub(super) fn arg_select(x: &Array, ranks: &Array, dim: usize, descending: bool) -> Result<Array> {
    let (rows, mut result) = (swapped(x, dim), swapped(ranks, dim).copied()?);
    let (rows, len, count) = (rows.row_major()?, x.shape()[dim], ranks.shape()[dim]);
    if !result.is_empty() {
        let first = Address::new(result.as_mut_slice::<i64>().as_mut_ptr());
        parallel_ranges(rows.layout().count() / len, 8 * len, &|range| {
            let mut selector = Selector { descending, leaders: vec![], keys: vec![] };
            for row in range {
                // SAFETY: the result has `count` entries for each row, which goes to one task.
                let ranks = unsafe { std::slice::from_raw_parts_mut(first.get().add(row * count), count) };
                with_element!(x.dtype(), T => selector.select(&rows.as_slice::<T>()[row * len..][..len], ranks));
            }
        });
    }
    Ok(swapped(&result, dim))
}

/// The room in which one row after another is worked on.
struct Selector {
    descending: bool,
    /// Keys in the high half and places in the low, so that they compare in the stable order.
    leaders: Vec<i128>,
    keys: Vec<i64>,
}

impl Selector {
    /// An integer that is smaller for an element that comes sooner.
    #[inline(always)]
    fn key<T: Number>(&self, element: T) -> i64 {
        if self.descending { !rank(element) } else { rank(element) }
    }

    /// Replaces each of `ranks` by the place of the element that has it.
    fn select<T: Number>(&mut self, row: &[T], ranks: &mut [i64]) {
        ranks.iter_mut().for_each(|rank| *rank = (*rank).clamp(0, row.len() as i64 - 1));
        let needed = ranks.iter().max().map_or(0, |&last| last as usize + 1);
        if needed <= MAX_SELECTIONS && row.len() <= STRETCH / 2 {
            return self.select_by_minima(row, needed, ranks);
        }
        if needed <= row.len() / 8 || needed <= MAX_SELECTIONS {
            self.find_leaders(row, needed);
            return ranks.iter_mut().for_each(|rank| *rank = self.leaders[*rank as usize] as i64);
        }
        let mut keys = std::mem::take(&mut self.keys);
        keys.clear();
        keys.extend(row.iter().map(|&element| self.key(element)));
        if ranks.len() <= MAX_SELECTIONS && row.len() > STRETCH {
            self.select_each(row, &mut keys, ranks);
        } else {
            order_row(&mut keys, false);
            ranks.iter_mut().for_each(|rank| *rank = keys[*rank as usize]);
        }
        self.keys = keys;
    }

    /// Takes the least key of a short row `count` times over. No branch depends on the data.
    fn select_by_minima<T: Number>(&self, row: &[T], count: usize, ranks: &mut [i64]) {
        let mut words = [0; STRETCH / 2];
        let words = &mut words[..row.len()];
        for ((word, &element), place) in words.iter_mut().zip(row).zip(0..) {
            *word = i128::from(self.key(element)) << 64 | place;
        }
        let mut places = [0; MAX_SELECTIONS];
        for place in &mut places[..count] {
            *place =
                words.iter().fold(i128::MAX, |least, &word| select_unpredictable(word < least, word, least)) as i64;
            words[*place as usize] = i128::MAX;
        }
        ranks.iter_mut().for_each(|rank| *rank = places[*rank as usize]);
    }

    /// Lists the first `count` elements in order. Once some are known, few stretches hold one that could join them.
    fn find_leaders<T: Number>(&mut self, row: &[T], count: usize) {
        self.leaders.clear();
        let (mut bound, descending) = (None::<T>, self.descending);
        for (start, stretch) in (0..).step_by(STRETCH).zip(row.chunks(STRETCH)) {
            if bound.is_some_and(|bound| are_behind(stretch, bound, descending)) {
                continue;
            }
            let limit = bound.map(|bound| self.key(bound));
            for (place, &element) in (start..).zip(stretch) {
                let key = self.key(element);
                if limit.is_none_or(|limit| key < limit) {
                    self.leaders.push(i128::from(key) << 64 | place);
                }
            }
            if self.leaders.len() >= 2 * count {
                bound = Some(row[*self.leaders.select_nth_unstable(count - 1).1 as usize]);
                self.leaders.truncate(count);
            }
        }
        self.leaders.sort_unstable();
    }

    /// Quickselect finds the key of each rank. Among equal keys, the rank then tells which place it is.
    fn select_each<T: Number>(&self, row: &[T], keys: &mut [i64], ranks: &mut [i64]) {
        // The keys before this place are at most those from it on.
        let mut settled = 0;
        for rank in ranks {
            let wanted = *rank as usize;
            let from = if wanted >= settled { settled } else { 0 };
            let key = *keys[from..].select_nth_unstable(wanted - from).1;
            settled = wanted;
            let earlier_ties = keys[..wanted].iter().filter(|&&other| other == key).count();
            let mut ties = (0..).zip(row).filter(|&(_, &element)| self.key(element) == key);
            *rank = ties.nth(earlier_ties).expect("an element has the key").0;
        }
    }
}

/// Whether it is certain that none comes before `bound`. A NaN leaves that open.
fn are_behind<T: Number>(elements: &[T], bound: T, descending: bool) -> bool {
    vectorized(
        #[inline(always)]
        || match descending {
            true => elements.iter().fold(true, |all, element| all & element.le(&bound)),
            false => elements.iter().fold(true, |all, element| all & element.ge(&bound)),
        },
    )
}
