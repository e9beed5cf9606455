//! Decides whether two strided accesses can be to one element.
//!
//! They are if Σ stride × index has one value for both, which is an equation in bounded integers. Going from the largest
//! stride down, what the smaller ones can still add leaves few values for each index, so a search is quick and exact.

use smallvec::SmallVec;

use crate::ir::sort_by_key;

/// After so many steps the search gives up, and answers that they may meet.
const PATIENCE: usize = 4096;

/// `stride × index`, for any index from `low` to `high`.
#[derive(Clone, Copy)]
pub struct Term {
    pub stride: i128,
    pub low: i128,
    pub high: i128,
}

impl Term {
    /// For an index below `size`.
    pub fn new(size: usize, stride: isize) -> Self {
        Self { stride: stride as i128, low: 0, high: size as i128 - 1 }
    }

    pub fn negated(self) -> Self {
        Self { stride: -self.stride, ..self }
    }

    fn ascending(self) -> Self {
        if self.stride < 0 { Self { stride: -self.stride, low: -self.high, high: -self.low } } else { self }
    }
}

/// Whether the terms may add up to the target.
pub fn may_sum_to(terms: impl Iterator<Item = Term>, target: i128) -> bool {
    let mut terms: SmallVec<[Term; 8]> = terms.filter(|term| term.stride != 0).map(Term::ascending).collect();
    sort_by_key(&mut terms, |term| -term.stride);
    terms.dedup_by(|next, kept| {
        let is_same = next.stride == kept.stride;
        if is_same {
            (kept.low, kept.high) = (kept.low + next.low, kept.high + next.high);
        }
        is_same
    });
    search(&terms, target, &mut { PATIENCE })
}

fn search(terms: &[Term], target: i128, patience: &mut usize) -> bool {
    let [Term { stride, low, high }, ref rest @ ..] = *terms else { return target == 0 };
    if *patience == 0 {
        return true;
    }
    *patience -= 1;
    if target % rest.iter().fold(stride, |divisor, term| gcd(divisor, term.stride)) != 0 {
        return false;
    }
    let least: i128 = rest.iter().map(|term| term.stride * term.low).sum();
    let most: i128 = rest.iter().map(|term| term.stride * term.high).sum();
    let (first, last) = (-(most - target).div_euclid(stride), (target - least).div_euclid(stride));
    (first.max(low)..=last.min(high)).any(|index| search(rest, target - stride * index, patience))
}

fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a } else { gcd(b, a % b) }
}
