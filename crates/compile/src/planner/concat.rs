//! A kernel that reads a concatenation runs once for each segment of its loops in which it stays within one piece.

use super::body::{Planner, Scheduler};
use crate::coverage::Event;
use crate::ir::{Layout, sort_by_key};
use crate::kernel::{Inst, Kernel};
use crate::program::{Access, Concat, Found, Id, Kind};

impl<S: Scheduler> Planner<'_, S> {
    /// The pieces of a node that has not been put together.
    fn concat(&self, id: Id) -> Option<&Concat> {
        match &self.program.nodes.get(id)?.kind {
            Kind::Concat(concat) if self.values[id].storage.is_none() => Some(concat),
            _ => None,
        }
    }

    /// Keeps what a concatenation is made of from being overwritten before that node's last reader.
    pub fn hold_parts(&mut self, id: Id) {
        let last = self.last_readers[id];
        for arg in &self.program.nodes[id].args {
            if let Some(storage) = &self.values[arg.node].storage {
                self.last_reads.entry(storage.buffer).and_modify(|read| *read = (last + 1).max(*read));
            }
        }
    }

    /// Kernels that together do what this one does and read no pieces, the largest first.
    pub fn segments(&mut self, kernel: Kernel) -> Vec<Kernel> {
        if kernel.places.iter().all(|place| self.concat(place.node).is_none()) {
            return vec![kernel];
        }
        let mut segments = self.cut_into_segments(&kernel).unwrap_or_else(|| {
            for place in &kernel.places {
                self.materialise(place.node);
            }
            vec![kernel]
        });
        Event::Segments.count_if(segments.len() > 1);
        sort_by_key(&mut segments, |each| std::cmp::Reverse(each.sizes.iter().product::<usize>()));
        segments
    }

    fn cut_into_segments(&self, kernel: &Kernel) -> Option<Vec<Kernel>> {
        // Only one kernel can give a reduction its result, and stores with an index must keep their order.
        let spans = |along: usize| {
            let spans =
                |(inst, place): (Inst, &Access)| inst.writes() && (inst.is_indexed() || !place.axes[along].moves());
            kernel.accesses().any(spans)
        };
        let (mut pending, mut segments) = (vec![kernel.clone()], vec![]);
        'segments: while let Some(mut part) = pending.pop() {
            for at in 0..part.insts.len() {
                while let Inst::Load { place, .. } = part.insts[at]
                    && let view = &mut part.places[place as usize]
                    && let Some(concat) = self.concat(view.node)
                {
                    match view.find_among(&concat.places)? {
                        Found::Within(piece, inside) => {
                            *view = inside.through(&self.program.nodes[view.node].args[piece])
                        }
                        Found::Outside => part.insts[at] = Inst::Const(concat.rest),
                        Found::Across(along, entry) => {
                            let count = pending.len() + segments.len() + 2;
                            if spans(along) || count > self.draft.target.thresholds().max_segments {
                                return None;
                            }
                            pending.extend([
                                part.narrow(along, 0, entry),
                                part.narrow(along, entry, part.sizes[along] - entry),
                            ]);
                            continue 'segments;
                        }
                    }
                }
            }
            segments.push(part.pruned());
        }
        Some(segments)
    }

    /// Copies the pieces of a node into one buffer after all.
    fn materialise(&mut self, id: Id) {
        let Some(Concat { places, rest }) = self.concat(id).cloned() else { return };
        let node = &self.program.nodes[id];
        Event::ConcatStored.count();
        for arg in &node.args {
            self.materialise(arg.node);
        }
        self.store(id, Layout::row_major(&node.shape));
        if !self.filled_in_front(id, rest) {
            self.fill(&Access::whole(id, &node.shape), rest);
        }
        for (place, value) in places.into_iter().zip(&node.args).rev() {
            self.copy(value, &Access { node: id, ..place });
        }
    }
}
