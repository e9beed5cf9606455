//! Reverse mode, on the way back. The tape is flat, so neither reading nor dropping it recurses.

use std::borrow::Borrow;
use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};

use smallvec::SmallVec;

use crate::error::{Site, raise};
use crate::ir::{Primitive, Type};
use crate::rules::{self, Accumulator, Contributions, Primals};
use crate::tensor::{Cotangent, GradientHook, Pullback, listed};

/// For each tensor, its place on the tape, if it is tracked.
pub(super) type Slots = SmallVec<[Option<usize>; 2]>;

#[derive(Default)]
pub(crate) struct Tape {
    /// The type of each slot.
    pub(super) types: Vec<Type>,
    pub(super) entries: Vec<Entry>,
    pub(super) hooks: BTreeMap<usize, Vec<GradientHook>>,
    pub(super) inputs: Slots,
    pub(super) outputs: Slots,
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
        self.walk(self.entries.iter(), cotangents)
    }

    /// As `pull_back`, freeing each entry as it is passed.
    pub fn pull_back_once(mut self, cotangents: Vec<Option<Cotangent>>) -> Vec<Option<Cotangent>> {
        let entries = std::mem::take(&mut self.entries);
        self.walk(entries.into_iter(), cotangents)
    }

    fn walk(
        &self,
        entries: impl DoubleEndedIterator<Item = impl Borrow<Entry>>,
        cotangents: Vec<Option<Cotangent>>,
    ) -> Vec<Option<Cotangent>> {
        let mut sums: Vec<Accumulator> =
            std::iter::repeat_with(Accumulator::default).take(self.types.len()).collect();
        self.give(&mut sums, &self.outputs, cotangents.into_iter().map(|g| g.map(Into::into)).collect());
        entries.rev().for_each(|entry| self.step(&mut sums, entry.borrow()));
        self.inputs.iter().map(|&slot| self.total(&mut sums, slot?, true)).collect()
    }

    fn step(&self, sums: &mut [Accumulator], Entry { rule, operands, results, site }: &Entry) {
        if results.iter().flatten().all(|&slot| sums[slot].is_zero()) {
            return;
        }
        let _site = site.enter();
        let contributions = match rule {
            Rule::Primitive(primitive, primals) => {
                let keep_masks = rules::passes_masks(primitive);
                rules::vjp(
                    primitive,
                    primals,
                    listed(results.iter().map(|&slot| self.total(sums, slot?, keep_masks))),
                )
            }
            Rule::Pullback(pullback) => {
                let cotangents =
                    pullback(results.iter().map(|&slot| self.total(sums, slot?, true)).collect());
                cotangents.into_iter().map(|g| g.map(Into::into)).collect()
            }
        };
        self.give(sums, operands, contributions);
    }

    fn give(&self, sums: &mut [Accumulator], slots: &[Option<usize>], contributions: Contributions) {
        for (&slot, contribution) in slots.iter().zip(contributions) {
            if let (Some(slot), Some(contribution)) = (slot, contribution) {
                sums[slot].add(&self.types[slot], contribution);
            }
        }
    }

    /// The finished cotangent of a slot, after its hooks.
    fn total(&self, sums: &mut [Accumulator], slot: usize, keep_mask: bool) -> Option<Cotangent> {
        let sum = std::mem::take(&mut sums[slot]);
        match self.hooks.get(&slot) {
            None => sum.finish(keep_mask),
            Some(hooks) => {
                let Cotangent { value, mask } = sum.finish(keep_mask)?;
                let seen = Cotangent { value, mask: mask.clone() }.applied();
                let edited = hooks.iter().fold(seen.clone(), |gradient, hook| hook(gradient));
                // A hook that only looks must not change the gradient, so the mask goes on.
                Some(Cotangent { mask: mask.filter(|_| edited.address() == seen.address()), value: edited })
            }
        }
    }
}

type Queue = VecDeque<Box<dyn FnOnce()>>;

thread_local! {
    /// A queue for each backward pass that is running, innermost last.
    static QUEUES: RefCell<Vec<Queue>> = const { RefCell::new(Vec::new()) };
}

/// Runs one backward pass of a user's transform, and then the callbacks that it queued.
pub(crate) fn backward_pass<T>(pass: impl FnOnce() -> T) -> T {
    rehearsal(|| {
        let result = pass();
        while let Some(callback) = QUEUES.with_borrow_mut(|queues| queues.last_mut()?.pop_front()) {
            callback();
        }
        result
    })
}

/// Runs a backward pass, and drops the callbacks that it leaves queued.
pub(crate) fn rehearsal<T>(pass: impl FnOnce() -> T) -> T {
    struct Close;
    impl Drop for Close {
        fn drop(&mut self) {
            drop(QUEUES.with_borrow_mut(Vec::pop));
        }
    }
    QUEUES.with_borrow_mut(|queues| queues.push(Queue::new()));
    let _close = Close;
    pass()
}

/// From a hook or a custom `backward`, has `callback` run when the backward pass ends.
///
/// Callbacks run in order, including those that a callback queues. Under `jit` they run while the
/// function is traced, like hooks, so what must happen on every call goes in a [`callback`](crate::callback).
///
/// # Panics
/// If no backward pass is running.
#[track_caller]
pub fn queue_callback(callback: impl FnOnce() + 'static) {
    let queued =
        QUEUES.with_borrow_mut(|queues| queues.last_mut().map(|queue| queue.push_back(Box::new(callback))));
    if queued.is_none() {
        raise!(
            Transform,
            "queue_callback: no backward pass is running; call it from a hook or a custom `backward`"
        );
    }
}
