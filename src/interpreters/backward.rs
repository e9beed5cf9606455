//! Reverse mode, in the backward pass. The tape is flat, so neither reading nor dropping it recurses.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use super::backward_hooks::{Hooks, Pending};
use crate::error::Site;
use crate::ir::{Primitive, Type};
use crate::rules::{self, Accumulator, Contributions, Primals};
use crate::tensor::{Pullback, Tensor, listed};

/// A cotangent for each tensor. `None` is a zero.
type Cotangents = Vec<Option<Tensor>>;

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

/// What a walk along the tape gives for the primals.
enum Goal {
    /// Their cotangents, added to these sums of the first of them.
    Cotangents(Cotangents),
    /// Their gradients as a user sees them, with 0 for what is absent.
    Gradients,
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

    fn pages(&self) -> impl DoubleEndedIterator<Item = &Vec<Entry>> {
        self.full.iter().chain([&self.last])
    }

    fn take_pages(&mut self) -> impl DoubleEndedIterator<Item = Vec<Entry>> + use<> {
        let Self { full, last } = std::mem::take(self);
        full.into_iter().chain([last])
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
    /// It runs even with no cotangent, since other processes wait for it.
    Collective(Pullback),
}

impl Tape {
    /// Which results of the function depend on a tracked primal.
    pub fn tracked_outputs(&self) -> Vec<bool> {
        self.outputs.iter().map(Option::is_some).collect()
    }

    /// Takes the cotangents of the results to those of the primals.
    pub fn pull_back(&self, cotangents: Cotangents) -> Cotangents {
        self.walk(self.entries.pages(), cotangents, Goal::Cotangents(vec![]))
    }

    /// As `pull_back`, freeing each entry as it is passed.
    pub fn pull_back_once(self, cotangents: Cotangents) -> Cotangents {
        self.pull_back_onto(cotangents, vec![])
    }

    /// As `pull_back_once`, adding to the `initial` sums of the first primals. A hook on one would see its sum.
    pub fn pull_back_onto(mut self, cotangents: Cotangents, initial: Cotangents) -> Cotangents {
        let pages = self.entries.take_pages();
        self.walk(pages, cotangents, Goal::Cotangents(initial))
    }

    /// As `pull_back`, for a user: with 0 for the entries that are absent.
    #[track_caller]
    pub fn gradients(&self, cotangents: Cotangents) -> Cotangents {
        self.walk(self.entries.pages(), cotangents, Goal::Gradients)
    }

    /// As `gradients`, freeing each entry as it is passed.
    #[track_caller]
    pub fn into_gradients(mut self, cotangents: Cotangents) -> Cotangents {
        let pages = self.entries.take_pages();
        self.walk(pages, cotangents, Goal::Gradients)
    }

    #[track_caller]
    fn walk(
        &self,
        pages: impl DoubleEndedIterator<Item: IntoIterator<Item: Borrow<Entry>, IntoIter: DoubleEndedIterator>>,
        cotangents: Cotangents,
        goal: Goal,
    ) -> Cotangents {
        let mut sums: Vec<Accumulator> = std::iter::repeat_with(Accumulator::default).take(self.types.len()).collect();
        let (mut pending, mut finished) = (Pending::new(), BTreeMap::new());
        let is_for_user = matches!(goal, Goal::Gradients);
        if let Goal::Cotangents(initial) = goal {
            self.give(&mut sums, &self.inputs, &mut whole(initial));
        }
        self.give(&mut sums, &self.outputs, &mut whole(cotangents));
        for page in pages.rev() {
            for entry in page.into_iter().rev() {
                let entry = entry.borrow();
                for &slot in entry.results.iter().flatten() {
                    self.hooks.fire(slot, &mut sums, &mut pending);
                }
                let is_idle = entry.results.iter().flatten().all(|&slot| sums[slot].is_zero());
                if is_idle && !matches!(entry.rule, Rule::Collective(_)) {
                    continue;
                }
                let _site = entry.backward_site().enter();
                match &entry.rule {
                    Rule::Pullback(pullback)
                        if is_for_user
                            && let Some(finishing) = pullback.giving_values()
                            && self.alone_gives_to_primals(entry, &sums) =>
                    {
                        let gradients = finishing.pull_back(take_all(&mut sums, &entry.results), &mut |_| None);
                        finished.extend(entry.operands.iter().copied().zip(gradients));
                    }
                    _ => self.step(&mut sums, entry),
                }
            }
        }
        for &slot in self.inputs.iter().flatten() {
            self.hooks.fire(slot, &mut sums, &mut pending);
        }
        let _site = Site::here().enter();
        let total = |slot: &Option<usize>| match take(&mut sums, *slot) {
            Some(cotangent) if is_for_user => Some(cotangent.into_value()),
            cotangent => cotangent.or_else(|| finished.remove(slot).flatten()),
        };
        self.inputs.iter().map(total).collect()
    }

    /// Whether what this entry gives to its operands is their whole gradient. That is so for the first on the tape,
    /// whose operands are primals, unless one comes twice, has a sum already, or may have a hook.
    fn alone_gives_to_primals(&self, entry: &Entry, sums: &[Accumulator]) -> bool {
        let is_first = entry.results.contains(&Some(self.inputs.iter().flatten().count()));
        let mut seen = BTreeSet::new();
        let are_fresh = entry.operands.iter().flatten().all(|&slot| seen.insert(slot) && sums[slot].is_zero());
        is_first && are_fresh && self.hooks.is_empty()
    }

    fn step(&self, sums: &mut [Accumulator], Entry { rule, operands, results, .. }: &Entry) {
        let mut contributions = match rule {
            Rule::Primitive(primitive, primals) => {
                rules::vjp(primitive, primals, listed(results.iter().map(|&slot| take(sums, slot))))
            }
            Rule::Pullback(pullback) | Rule::Collective(pullback) => {
                let cotangents = take_all(sums, results);
                whole(pullback.pull_back(cotangents, &mut |at| take(sums, operands[at])))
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

impl Entry {
    fn backward_site(&self) -> Site {
        // Only an elementwise rule is sure to keep the batch dimensions where they were.
        let keeps_batch = matches!(self.rule, Rule::Primitive(Primitive::Unary(_) | Primitive::Binary(_), _));
        Site { backward: true, ..if keeps_batch { self.site } else { self.site.unbatched() } }
    }
}

fn whole(cotangents: Cotangents) -> Contributions {
    cotangents.into_iter().map(|cotangent| cotangent.map(Into::into)).collect()
}

fn take(sums: &mut [Accumulator], slot: Option<usize>) -> Option<Tensor> {
    sums[slot?].0.take()
}

fn take_all(sums: &mut [Accumulator], slots: &[Option<usize>]) -> Cotangents {
    slots.iter().map(|&slot| take(sums, slot)).collect()
}
