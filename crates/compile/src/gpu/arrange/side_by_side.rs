//! Gives stages that do not depend on each other one launch, whose blocks are dealt out to them.

use indexmap::IndexSet;
use rustc_hash::FxHashSet;

use super::stage::{Context, Stage};
use crate::coverage::Event;
use crate::gpu::launch::{Action, Launch, Step};
use crate::gpu::nest::Nest;
use crate::gpu::processor::MAX_JOINED_INSTS;
use crate::gpu::schedule::library_call;
use crate::kernel::BufferId;
use crate::plan::Note;

/// How many launches a stage may move up. Its result then takes its memory that much longer.
const MAX_DISTANCE: usize = 8;
const MAX_NESTS: usize = 64;

/// A kernel has the registers of its hungriest nest, so the tiles of products keep to themselves.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    Library,
    Product,
    Other,
}

struct Group {
    class: Class,
    stages: Vec<Stage>,
    nests: Vec<Nest>,
    buffers: FxHashSet<BufferId>,
}

impl Group {
    fn has_room_for(&self, other: &Self, context: &Context) -> bool {
        let insts: usize = self.nests.iter().chain(&other.nests).map(Nest::insts).sum();
        (self.class == other.class && self.class != Class::Library)
            && (self.nests.len() < MAX_NESTS && insts <= MAX_JOINED_INSTS)
            && self.buffers.union(&other.buffers).count() <= context.gpu.max_buffers()
    }
}

pub fn launches(stages: Vec<Stage>, notes: &mut Vec<Note>, context: &Context) -> Vec<Step> {
    let mut groups: Vec<Group> = vec![];
    for stage in stages {
        let nest = stage.nest(context);
        let class = match library_call(&nest, context.gpu) {
            Some(_) => Class::Library,
            None if nest.is_product => Class::Product,
            None => Class::Other,
        };
        let buffers = nest.touches().iter().map(|touch| touch.buffer).collect();
        let alone = Group { class, stages: vec![stage], nests: vec![nest], buffers };
        let is_independent = |group: &&mut Group| !group.stages.iter().any(|it| context.conflict(it, &alone.stages[0]));
        let candidates = groups.iter_mut().rev().take(MAX_DISTANCE).take_while(is_independent);
        match candidates.filter(|group| group.has_room_for(&alone, context)).last() {
            Some(group) => {
                Event::SideBySide.count();
                group.stages.extend(alone.stages);
                group.nests.extend(alone.nests);
                group.buffers.extend(alone.buffers);
            }
            None => groups.push(alone),
        }
    }
    let step = |Group { stages, nests, .. }| {
        let note = joined(stages.into_iter().flat_map(|stage: Stage| stage.notes).collect(), notes);
        Step { action: Action::Launch(Launch { placed: None, nests }), note: Some(note), native: None }
    };
    groups.into_iter().map(step).collect()
}

/// Adds one note that says what these do.
fn joined(parts: IndexSet<usize>, notes: &mut Vec<Note>) -> usize {
    let parts = || parts.iter().map(|&at| &notes[at]);
    let mut labels: IndexSet<&str> = parts().map(|note| &*note.label).collect();
    if labels.len() > 1 {
        labels.shift_remove(Note::AT_AN_EDGE);
    }
    let lines: IndexSet<_> = parts().flat_map(|note| note.lines.iter().copied()).collect();
    let note = Note {
        label: Vec::from_iter(labels).join("; "),
        lines: lines.into_iter().collect(),
        bytes_written: parts().filter(|note| note.label != Note::AT_AN_EDGE).map(|note| note.bytes_written).sum(),
    };
    notes.push(note);
    notes.len() - 1
}
