//! Finds room for the nodes of a group. An update goes into the memory of its base wherever that is free.

use super::body::{Launching, Planner, Scheduler, merged, unpermuted};
use super::notes::note_of;
use crate::coverage::Event;
use crate::ir::Layout;
use crate::kernel::Kernel;
use crate::plan::Note;
use crate::plan::{Strided, packed_like};
use crate::program::{Access, Id, Kind, Source, Write};

/// What an update in memory needs before its kernel runs.
#[derive(PartialEq)]
enum Preparation {
    Ready,
    /// Its value already lies where it would go.
    NoKernel,
    /// Its base is one number, to be filled in once the kernel has chosen a layout.
    Fill,
}

impl<S: Scheduler> Planner<'_, S> {
    /// An update in memory that is wanted somewhere has its base computed there, and then works in place.
    pub fn pass_demands_to_bases(&mut self) {
        let nodes = &self.program.nodes;
        for (id, node) in
            nodes.iter().enumerate().rev().filter(|&(id, node)| node.write().is_some() && !self.groups.inline[id])
        {
            let (view, base) = (&node.args[0], &nodes[node.args[0].node]);
            let goes_first = |&(reader, at): &(Id, usize)| {
                (reader, at) == (id, 0) || self.groups.group_of[reader] < self.groups.group_of[id]
            };
            let is_free = base.is_computed()
                && !self.is_output[view.node]
                && self.groups.readers[view.node].iter().all(goes_first);
            if is_free
                && view.is_permutation_of(&base.shape)
                && let Some(wanted) = self.demands.remove(&id)
            {
                self.demands.insert(view.node, unpermuted(view, &base.shape, &wanted));
            }
        }
    }

    pub fn group(&mut self, at: usize, kernel: &Kernel) {
        let (program, group) = (self.program, &self.groups.groups[at]);
        let (mut kernel, mut nodes, mut unfilled) = (kernel.clone(), vec![], vec![]);
        for &id in &group.nodes {
            let demand = self.demands.get(&id).cloned();
            let preparation = match program.nodes[id].write().filter(|_| !self.groups.inline[id]) {
                Some(write) => self.prepare(id, write, demand),
                None => {
                    if let Some(storage) = demand {
                        self.keep(id, storage);
                    }
                    Preparation::Ready
                }
            };
            match preparation {
                Preparation::NoKernel => kernel = kernel.without_writes_to(id),
                _ => nodes.push(id),
            }
            unfilled.extend((preparation == Preparation::Fill).then_some(id));
        }
        let (segments, first) = (self.segments(kernel), self.steps.len());
        for (at, part) in segments.into_iter().enumerate() {
            let note = if at == 0 {
                note_of(program, &nodes)
            } else {
                Note { label: Note::AT_AN_EDGE.into(), ..note_of(program, &nodes) }
            };
            let is_product = program.nodes[group.nodes[0]].is_product();
            self.kernel(part, Launching { is_product, may_pack: at == 0 }, note);
        }
        for id in unfilled {
            let (node, end) = (&program.nodes[id], self.steps.len());
            let is_padding = node.write().is_some_and(|write| !write.add && write.source == Source::Value);
            let rest = program.scalar(&node.args[0]).expect("the base is one number");
            if !(is_padding && self.filled_in_front(id, rest)) {
                self.fill(&Access::whole(id, &node.shape), rest);
            }
            let added = self.steps.len() - end;
            self.steps[first..].rotate_right(added);
        }
    }

    fn prepare(&mut self, id: Id, write: &Write, demand: Option<Strided>) -> Preparation {
        let node = &self.program.nodes[id];
        let (base, value) = (&node.args[0], &node.args[1]);
        let is_undef = self.program.nodes[base.node].kind == Kind::Undef;
        let only_merges = is_undef && !write.add && write.source == Source::Value && demand.is_none();
        if let Some(alias) = self.merged_in_place(&write.place, value, &node.shape).filter(|_| only_merges) {
            Event::MergedInPlace.count();
            self.keep(id, alias);
            return Preparation::NoKernel;
        }
        if let Some(storage) = self.spare_storage(id, 0) {
            Event::UpdateInPlace.count();
            self.keep(id, storage);
            return Preparation::Ready;
        }
        let is_uniform = is_undef || self.program.scalar(base).is_some();
        match (demand, &self.values[base.node].storage) {
            (Some(storage), _) => self.keep(id, storage),
            (None, _) if is_uniform && 2 * value.count() >= node.count() => {
                return if is_undef { Preparation::Ready } else { Preparation::Fill };
            }
            (None, Some(storage)) if !is_uniform => self.store(id, packed_like(&storage.view(base).layout, None)),
            (None, _) if node.examples.is_some() => self.store(id, self.draft.preferred(&node.shape, node.examples)),
            (None, _) => self.store(id, Layout::row_major(&node.shape)),
        }
        if !is_undef {
            self.copy(base, &Access::whole(id, &node.shape));
        }
        Preparation::Ready
    }

    /// The storage of a value that fills all of `place`, if its elements already lie as they would there.
    fn merged_in_place(&self, place: &Access, value: &Access, shape: &[usize]) -> Option<Strided> {
        if place.axes.len() != value.axes.len() {
            return None;
        }
        merged(place, shape, &self.values[value.node].storage.as_ref()?.view(value))
    }

    /// The storage of an argument that this body may overwrite, and that nothing else still reads.
    pub(super) fn spare_storage(&self, reader: Id, at: usize) -> Option<Strided> {
        let (group, base) = (self.groups.group_of[reader]?, &self.program.nodes[reader].args[at]);
        let storage = self.values[base.node].storage.as_ref()?.view(base);
        let is_read_here = self.groups.groups[group].nodes.iter().any(|&id| {
            let others =
                self.program.nodes[id].args.iter().enumerate().filter(|&(other, _)| (id, other) != (reader, at));
            others
                .filter_map(|(_, arg)| self.values[arg.node].storage.as_ref())
                .any(|other| other.buffer == storage.buffer)
        });
        let shape = &self.program.nodes[base.node].shape;
        let is_whole = (base.is_permutation_of(shape) || base.splits_all_of(shape)) && !storage.layout.may_overlap();
        let is_spare =
            self.owned.contains(&storage.buffer) && self.last_reads[&storage.buffer] == group && !is_read_here;
        (is_whole && is_spare).then_some(storage)
    }
}
