//! Which loops threads share and which each runs by itself, and the proof that threads then write apart.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::error::{Result, ensure, error};
use crate::gpu::nest::{Nest, Touch};
use crate::gpu::overlap::{Term, may_sum_to};
use crate::gpu::processor::Processor;
use crate::kernel::BufferId;
use crate::program::Fold;

/// Each list of loops has the outermost first.
pub struct Roles {
    /// A group of threads takes one entry of these,
    pub outputs: Vec<usize>,
    /// and shares these, which are reduced.
    pub terms: Vec<usize>,
    /// Stores may meet along these, so one thread runs them in order.
    pub serial: Vec<usize>,
    /// The buffers that are added to atomically, in whatever order the threads come.
    pub atomic: Vec<BufferId>,
}

/// The stores of a nest to one buffer.
struct Stores(Vec<Touch>);

impl Stores {
    fn of(nest: &Nest) -> IndexMap<BufferId, Self, FxBuildHasher> {
        let mut all: IndexMap<BufferId, Self, FxBuildHasher> = IndexMap::default();
        for touch in nest.touches().into_iter().filter(|touch| touch.is_write) {
            all.entry(touch.buffer).or_insert(Self(vec![])).0.push(touch);
        }
        all
    }

    fn only_add(&self) -> bool {
        self.0.iter().all(|store| matches!(store.fold, Some(Fold::Sum | Fold::IntegerSum)))
    }

    /// Whether two of them may be to one element at different entries of a loop, whatever the others and an index do.
    fn meet_along(&self, along: usize) -> bool {
        let first = &self.0[0];
        let steps = |store: &Touch| store.terms.iter().map(|term| (term.stride, term.high)).collect::<Vec<_>>();
        if self.0.iter().any(|store| steps(store) != steps(first)) {
            let mut pairs = self.0.iter().enumerate().flat_map(|(at, a)| self.0[..at].iter().map(move |b| (a, b)));
            return pairs.any(|(a, b)| a.meets(b)) || self.0.iter().any(|a| repeats_along(a, along, 0));
        }
        let distances = self.0.iter().flat_map(|a| self.0.iter().map(|b| a.offset - b.offset));
        distances.collect::<FxHashSet<_>>().into_iter().any(|distance| repeats_along(first, along, distance))
    }
}

/// Whether a later entry of a loop can touch what lies at this distance from what an earlier one does.
fn repeats_along(touch: &Touch, along: usize, distance: i128) -> bool {
    let difference = |(at, &term): (usize, &Term)| Term { low: if at == along { 1 } else { -term.high }, ..term };
    touch.terms[along].high > 0 && may_sum_to(touch.terms.iter().enumerate().map(difference), distance)
}

impl Roles {
    /// Additions become atomic where taking them in order would leave most of the threads idle.
    pub fn of(nest: &Nest, threads: usize, gpu: &Processor) -> Self {
        let (all, mut stores) = (0..nest.loops.len(), Stores::of(nest));
        let mut meeting = vec![];
        stores.retain(|_, stores| {
            let before = meeting.len();
            meeting.extend(all.clone().filter(|&at| stores.meet_along(at)));
            meeting.len() > before
        });
        let (mut serial, mut shared): (Vec<_>, Vec<_>) = all.clone().partition(|at| meeting.contains(at));
        let can_be_atomic = |stores: &Stores| {
            stores.only_add() && (gpu.limits.has_wide_atomics || stores.0[0].dtype.size_in_bytes() < 8)
        };
        let apart: Vec<usize> = shared.iter().copied().filter(|&at| !nest.loops[at].is_reduced).collect();
        let is_wanted = nest.count(&serial) > gpu.tuning.max_stores_in_order && nest.count(&apart) <= threads / 4;
        let mut atomic = vec![];
        if is_wanted && stores.values().all(can_be_atomic) {
            (atomic, serial, shared) = (stores.into_keys().collect(), vec![], all.collect());
        }
        let (terms, outputs) = shared.into_iter().partition(|&at| nest.loops[at].is_reduced);
        Self { outputs, terms, serial, atomic }
    }

    /// Whether the loop that neighbouring threads should take is reduced.
    pub fn is_along_sum(&self, nest: &Nest) -> bool {
        self.terms.last().is_some_and(|&last| last + 1 == nest.loops.len())
    }

    /// Two threads differ in an entry of `outputs` or `terms`. So they write apart if no stores meet along any of these,
    /// and read nothing that is being written if no load meets a store.
    pub fn verify(&self, nest: &Nest) -> Result<()> {
        let shared = || self.outputs.iter().chain(&self.terms);
        let has_one_role = |at: usize| shared().chain(&self.serial).filter(|&&other| other == at).count() == 1;
        ensure!((0..nest.loops.len()).all(has_one_role), Value, "a loop has no role, or two");
        let is_reduced = |&at: &usize| nest.loops[at].is_reduced;
        let folds_terms = self.terms.iter().all(is_reduced) && !self.outputs.iter().any(is_reduced);
        ensure!(folds_terms, Value, "the threads of one result do not meet");

        let all_stores = Stores::of(nest);
        for (buffer, stores) in &all_stores {
            if self.atomic.contains(buffer) {
                ensure!(stores.only_add(), Value, "a store to {buffer:?} is no addition, and cannot be atomic");
            } else if let Some(along) = shared().find(|&&along| stores.meet_along(along)) {
                return Err(error!(Value, "the threads along loop {along} may write one element of {buffer:?}"));
            }
        }
        for load in nest.touches().iter().filter(|touch| !touch.is_write) {
            let is_written =
                all_stores.get(&load.buffer).is_some_and(|all| all.0.iter().any(|store| store.meets(load)));
            ensure!(!is_written, Value, "a thread may read what another writes in {:?}", load.buffer);
        }
        Ok(())
    }
}
