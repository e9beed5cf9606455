//! Reverse mode, on the way back. The tape is flat, so neither reading nor dropping it recurses.

use std::borrow::Borrow;

use smallvec::SmallVec;

use super::backward_hooks::{Hooks, Pending};
use crate::error::Site;
use crate::ir::{Primitive, Type};
use crate::rules::{self, Accumulator, Contributions, Primals};
use crate::tensor::{Cotangent, Pullback, Tensor, listed};

/// For each tensor, its place on the tape, if it is tracked.
pub(super) type Slots = SmallVec<[Option<usize>; 2]>;

#[derive(Default)]
pub(crate) struct Tape {
    /// The type of each slot.
    pub(super) types: Vec<Type>,
    pub(super) entries: Entries,
    pub(super) hooks: Hooks,
    pub(super) inputs: Slots,
    pub(super) outputs: Slots,
}

/// In pages, so that a long tape is never copied as it grows, and is freed as the backward pass goes.
#[derive(Default)]
pub(super) struct Entries {
    full: Vec<Vec<Entry>>,
    last: Vec<Entry>,
}

impl Entries {
    const PAGE: usize = 4096;

    #[inline(always)]
    pub fn push(&mut self, entry: Entry) -> &mut Entry {
        if self.last.len() == Self::PAGE {
            self.full.push(std::mem::replace(&mut self.last, Vec::with_capacity(Self::PAGE)));
        }
        self.last.push_mut(entry)
    }
}

pub(super) struct Entry {
    pub rule: Rule,
    pub operands: Slots,
    pub results: Slots,
    pub site: Site,
}

#[expect(clippy::large_enum_variant, reason = "nearly all entries are primitives; a box would cost each one")]
pub(super) enum Rule {
    Primitive(Primitive, Primals),
    Pullback(Pullback),
}

impl Tape {
    /// Which results of the function depend on a tracked primal.
    pub fn tracked_outputs(&self) -> Vec<bool> {
        self.outputs.iter().map(Option::is_some).collect()
    }

    /// Takes the cotangents of the results to those of the primals.
    pub fn pull_back(&self, cotangents: Vec<Option<Cotangent>>) -> Vec<Option<Cotangent>> {
        self.walk(self.entries.full.iter().chain([&self.entries.last]), cotangents, vec![])
    }

    /// As `pull_back`, freeing each entry as it is passed.
    pub fn pull_back_once(self, cotangents: Vec<Option<Cotangent>>) -> Vec<Option<Cotangent>> {
        self.pull_back_onto(cotangents, vec![])
    }

    /// As `pull_back_once`, adding to the `initial` sums of the first primals. A hook on one would see its sum.
    pub fn pull_back_onto(
        mut self,
        cotangents: Vec<Option<Cotangent>>,
        initial: Vec<Option<Tensor>>,
    ) -> Vec<Option<Cotangent>> {
        let Entries { full, last } = std::mem::take(&mut self.entries);
        self.walk(full.into_iter().chain([last]), cotangents, initial)
    }

    fn walk(
        &self,
        pages: impl DoubleEndedIterator<Item: IntoIterator<Item: Borrow<Entry>, IntoIter: DoubleEndedIterator>>,
        cotangents: Vec<Option<Cotangent>>,
        initial: Vec<Option<Tensor>>,
    ) -> Vec<Option<Cotangent>> {
        let mut sums: Vec<Accumulator> = std::iter::repeat_with(Accumulator::default).take(self.types.len()).collect();
        let mut pending = Pending::new();
        self.give(&mut sums, &self.inputs, &mut initial.into_iter().map(|sum| sum.map(Into::into)).collect());
        self.give(&mut sums, &self.outputs, &mut cotangents.into_iter().map(|g| g.map(Into::into)).collect());
        for page in pages.rev() {
            for entry in page.into_iter().rev() {
                let entry = entry.borrow();
                entry.results.iter().flatten().for_each(|&slot| self.hooks.fire(slot, &mut sums, &mut pending));
                self.step(&mut sums, entry);
            }
        }
        self.inputs.iter().flatten().for_each(|&slot| self.hooks.fire(slot, &mut sums, &mut pending));
        self.inputs.iter().map(|&slot| total(&mut sums, slot, true)).collect()
    }

    fn step(&self, sums: &mut [Accumulator], Entry { rule, operands, results, site }: &Entry) {
        if results.iter().flatten().all(|&slot| sums[slot].is_zero()) {
            return;
        }
        // Only an elementwise rule is sure to keep the batch dimensions where they were.
        let keeps_batch = matches!(rule, Rule::Primitive(Primitive::Unary(_) | Primitive::Binary(_), _));
        let _site = Site { backward: true, ..if keeps_batch { *site } else { site.unbatched() } }.enter();
        let mut contributions = match rule {
            Rule::Primitive(primitive, primals) => {
                let keep_masks = results[0].is_some_and(|slot| rules::passes_mask(primitive, &sums[slot]));
                rules::vjp(primitive, primals, listed(results.iter().map(|&slot| total(sums, slot, keep_masks))))
            }
            Rule::Pullback(pullback) => {
                let given = results.iter().map(|&slot| total(sums, slot, true)).collect();
                let take_sum = &mut |at: usize| total(sums, operands[at], false).map(Cotangent::applied);
                let cotangents = pullback.pull_back(given, take_sum);
                cotangents.into_iter().map(|g| g.map(Into::into)).collect()
            }
        };
        self.give(sums, operands, &mut contributions);
    }

    fn give(&self, sums: &mut [Accumulator], slots: &[Option<usize>], contributions: &mut Contributions) {
        for (&slot, contribution) in slots.iter().zip(contributions) {
            if let (Some(slot), Some(contribution)) = (slot, contribution.take()) {
                sums[slot].add(&self.types[slot], contribution);
            }
        }
    }
}

fn total(sums: &mut [Accumulator], slot: Option<usize>, keep_mask: bool) -> Option<Cotangent> {
    std::mem::take(&mut sums[slot?]).finish(keep_mask)
}
