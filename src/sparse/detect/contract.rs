//! The sets of a contraction. A term with a factor that is known to be 0 is left out.

use super::grid::{Grid, filled, from_sets, to_sets};
use super::sets::{FREE, Set, Sets, ZERO};
use crate::error::{Result, with_room};
use crate::ir::{Contraction, Dims, Labels, View};
use crate::sparse::memory::ensure_room;

/// The factors that one operand has for one element of the result.
struct Fibre<'a> {
    sets: &'a [Set],
    /// The positions that are not `ZERO`, unless that is all of them.
    support: Option<Vec<usize>>,
    union: Set,
}

impl Fibre<'_> {
    fn terms(&self) -> usize {
        self.support.as_ref().map_or(self.sets.len(), Vec::len)
    }
}

/// The dimensions that have these labels.
fn dims_of(labels: &Labels, wanted: &[u8]) -> Dims {
    wanted.iter().filter_map(|label| labels.iter().position(|own| own == label)).collect()
}

impl Sets {
    pub fn contract(&mut self, labels: &Contraction, a: &Grid, b: &Grid, shape: &[usize]) -> Result<Grid> {
        if a.is_empty() || b.is_empty() {
            return Ok(filled(ZERO, shape));
        }
        let Contraction { lhs, rhs, out } = labels;
        let of_both = |all: &Labels, other: &Labels| all.iter().copied().partition::<Vec<_>, _>(|x| other.contains(x));
        let ((shared, rows), (_, columns)) = (of_both(lhs, rhs), of_both(rhs, lhs));
        let (batch, summed): (Vec<_>, Vec<_>) = shared.iter().partition(|label| out.contains(label));
        let sizes = |labels: &[u8]| dims_of(out, labels).iter().map(|&dim| shape[dim]).collect::<Vec<_>>();
        let length = dims_of(lhs, &summed).iter().map(|&dim| a.shape()[dim]).product();

        let arranged = |x: &Grid, labels, own: &[u8]| {
            to_sets(&x.view(&View::Permute(dims_of(labels, &[&batch, own, &summed].concat())))?)
        };
        let (a, b) = (arranged(a, lhs, &rows)?, arranged(b, rhs, &columns)?);
        ensure_room((a.len() + b.len()) / length * size_of::<Fibre>() / size_of::<usize>())?;
        let (left, right) = (self.fibres(&a, length), self.fibres(&b, length));
        let (mut sums, mut terms) = (with_room(shape.iter().product())?, vec![]);
        let matrices = left.chunks(sizes(&rows).iter().product()).zip(right.chunks(sizes(&columns).iter().product()));
        for (left, right) in matrices {
            for row in left {
                sums.extend(right.iter().map(|column| self.dot(row, column, &mut terms)));
            }
        }
        let order: Labels = [batch, rows, columns].concat().into();
        from_sets(sums, &sizes(&order)).view(&View::Permute(dims_of(&order, out)))
    }

    fn fibres<'a>(&mut self, sets: &'a [Set], length: usize) -> Vec<Fibre<'a>> {
        let fibre = |sets: &'a [Set]| Fibre {
            sets,
            support: sets.contains(&ZERO).then(|| (0..length).filter(|&at| sets[at] != ZERO).collect()),
            union: self.union_of(sets),
        };
        sets.chunks(length).map(fibre).collect()
    }

    fn dot(&mut self, a: &Fibre, b: &Fibre, terms: &mut Vec<Set>) -> Set {
        let (sparser, other) = if a.terms() <= b.terms() { (a, b) } else { (b, a) };
        let Some(support) = &sparser.support else { return self.union(a.union, b.union) };
        // A zero on one side matters only for what it removes from the other.
        if other.support.is_none() && other.union == FREE {
            return sparser.union;
        }
        terms.clear();
        for &at in support.iter().filter(|&&at| other.sets[at] != ZERO) {
            terms.extend([sparser.sets[at], other.sets[at]]);
        }
        self.union_of(terms)
    }
}
