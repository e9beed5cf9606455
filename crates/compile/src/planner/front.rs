//! Copies and fills that every run of a body would make alike are made once, in front of its region.

use super::body::{Planner, Scheduler};
use super::shared::Front;
use super::value::Value;
use crate::coverage::Event;
use crate::ir::{Layout, Scalar};
use crate::program::{Access, Id, Region, RegionKind, Role};

impl<S: Scheduler> Planner<'_, S> {
    /// Starts the front of a region, and gives that of the one around it.
    pub(super) fn open_front(&mut self, id: Id, region: &Region) -> Front {
        let shared = self.program.nodes[id].args.iter().zip(&region.roles).filter(|(_, role)| **role == Role::Shared);
        let unchanged = shared.map(|(arg, _)| self.located(arg).buffer).collect();
        let is_loop = !matches!(region.kind, RegionKind::Shards(_));
        std::mem::replace(&mut self.draft.front, Front { unchanged, is_loop, ..Front::default() })
    }

    pub(super) fn close_front(&mut self, outer: Front) {
        let Front { copies, fills, .. } = std::mem::replace(&mut self.draft.front, outer);
        for (value, to) in copies {
            self.draft.scratch.push(to.buffer);
            let from = self.adopt(value);
            let to = self.temporary(&from, to);
            self.copy(&from, &to);
        }
        for (value, number) in fills {
            self.draft.scratch.extend(value.storage.as_ref().map(|storage| storage.buffer));
            let whole = self.adopt(value);
            self.fill(&whole, number);
        }
    }

    /// Makes a value of the body one of this planner's own.
    fn adopt(&mut self, value: Value) -> Access {
        let whole = Access::whole(self.values.len(), &value.shape);
        self.values.push(Value { is_invariant: false, ..value });
        whole
    }

    /// Fills a large node in front of the loop, if it can be. Each step must write the same places of it, and nothing
    /// else may write there. It has just been given a buffer of its own.
    pub(super) fn filled_in_front(&mut self, id: Id, number: Scalar) -> bool {
        let value = &self.values[id];
        let own =
            self.draft.scratch.iter().rposition(|&buffer| value.storage.as_ref().is_some_and(|at| at.buffer == buffer));
        let gains = self.draft.front.is_loop && value.bytes() >= self.draft.target.thresholds().large_bytes;
        let is_base = |&(reader, at): &(Id, usize)| at == 0 && self.program.nodes[reader].write().is_some();
        let Some(at) = own.filter(|_| gains && !self.groups.readers[id].iter().any(is_base)) else { return false };
        Event::FilledInFront.count();
        self.owned.remove(&self.draft.scratch.remove(at));
        self.draft.front.fills.push((value.clone(), number));
        true
    }

    /// A copy of a value in this layout, if it can be made in front.
    pub(super) fn copied_in_front(&mut self, id: Id, layout: &Layout) -> Option<Access> {
        let value = Some(&self.values[id]).filter(|value| value.is_invariant)?.clone();
        Event::PackedInFront.count();
        let whole = Access::whole(id, &value.shape);
        let made =
            self.draft.front.copies.iter().find(|(from, to)| from.storage == value.storage && to.layout == *layout);
        let to = made.map(|(_, to)| to.clone()).unwrap_or_else(|| {
            let to = self.draft.outer_buffer(value.dtype, layout.clone());
            self.draft.front.copies.push((value, to.clone()));
            to
        });
        Some(self.temporary(&whole, to))
    }
}
