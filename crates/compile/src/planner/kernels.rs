//! Steps that run a kernel, among them the planner's own copies.

use rustc_hash::FxHashSet;

use super::body::{Launching, Planner, Scheduler};
use super::notes::plain_note;
use crate::ir::{Layout, Scalar};
use crate::kernel::{Kernel, Recorder};
use crate::plan::{Action, Note, Step};
use crate::program::{Access, Fold};

impl<S: Scheduler> Planner<'_, S> {
    pub fn step(&mut self, action: Action<S::Launch>, note: Note) {
        self.steps.push(Step { action, note: Some(self.draft.plan.notes.len()), native: None });
        self.draft.plan.notes.push(note);
    }

    pub fn kernel(&mut self, kernel: Kernel, how: Launching, mut note: Note) {
        if kernel.insts.is_empty() {
            return;
        }
        let mut written = FxHashSet::default();
        for (inst, place) in kernel.accesses() {
            if inst.writes() {
                written.insert(place.node);
            } else {
                self.located(place);
            }
        }
        note.bytes_written = written.into_iter().map(|id| self.values[id].bytes()).sum();
        S::launch(self, kernel, how, note);
    }

    /// A kernel that only moves data.
    pub fn plain_kernel(&mut self, kernel: Kernel, label: &str) {
        self.kernel(kernel, Launching { is_product: false, may_pack: false }, plain_note(label));
    }

    pub fn copy(&mut self, from: &Access, to: &Access) {
        if let Some(value) = self.program.nodes.get(from.node).and_then(|_| self.program.scalar(from)) {
            return self.fill(to, value);
        }
        let mut recorder = Recorder::default();
        let value = recorder.load(from.clone(), None, self.values[from.node].dtype);
        recorder.store(to.clone(), value, None);
        self.plain_kernel(recorder.finish(from.shape()), "copy");
    }

    pub fn add_to(&mut self, term: &Access, total: &Access) {
        let (mut recorder, dtype) = (Recorder::default(), self.values[term.node].dtype);
        let value = recorder.load(term.clone(), None, dtype);
        recorder.store(total.clone(), value, Some(Fold::addition(dtype)));
        self.plain_kernel(recorder.finish(term.shape()), "add to the total");
    }

    pub fn fill(&mut self, to: &Access, value: Scalar) {
        let mut recorder = Recorder::default();
        recorder.store(to.clone(), recorder.number(value), None);
        self.plain_kernel(recorder.finish(to.shape()), "fill");
    }

    /// A copy of a view, in this layout.
    pub fn copied(&mut self, from: &Access, layout: Layout) -> Access {
        let storage = self.own_buffer(self.values[from.node].dtype, layout);
        let copy = self.temporary(from, storage);
        self.copy(from, &copy);
        copy
    }
}
