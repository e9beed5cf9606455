//! Copies that every run of a body would make alike are made once, in front of its region.

use super::body::{Planner, Scheduler};
use super::value::Value;
use crate::coverage::Event;
use crate::ir::Layout;
use crate::kernel::BufferId;
use crate::plan::Strided;
use crate::program::{Access, Id, Kind, Region, Role};

#[derive(Default)]
pub struct Front {
    /// The buffers that all runs of the innermost loop, or all shards, read alike.
    pub unchanged: Vec<BufferId>,
    /// What is to be copied, and where to.
    copies: Vec<(Value, Strided)>,
}

impl<S: Scheduler> Planner<'_, S> {
    /// Starts the front of a region, and gives that of the one around it.
    pub(super) fn open_front(&mut self, id: Id, region: &Region) -> Front {
        let shared = self.program.nodes[id].args.iter().zip(&region.roles).filter(|(_, role)| **role == Role::Shared);
        let unchanged = shared.map(|(arg, _)| self.located(arg).buffer).collect();
        std::mem::replace(&mut self.draft.front, Front { unchanged, copies: vec![] })
    }

    pub(super) fn close_front(&mut self, outer: Front) {
        for (value, to) in std::mem::replace(&mut self.draft.front, outer).copies {
            self.draft.scratch.push(to.buffer);
            let from = Access::whole(self.values.len(), &value.shape);
            self.values.push(value);
            let to = self.temporary(&from, to);
            self.copy(&from, &to);
        }
    }

    /// A copy of a value in this layout, if it can be made in front.
    pub(super) fn copied_in_front(&mut self, id: Id, layout: &Layout) -> Option<Access> {
        let value = self.values[id].clone();
        let is_input = self.program.nodes.get(id).is_some_and(|node| matches!(node.kind, Kind::Input(_)));
        value.storage.as_ref().filter(|from| is_input && self.draft.front.unchanged.contains(&from.buffer))?;
        Event::PackedInFront.count();
        let whole = Access::whole(id, &value.shape);
        let made = self.draft.front.copies.iter().find(|(from, to)| from.storage == value.storage && to.layout == *layout);
        let to = made.map(|(_, to)| to.clone()).unwrap_or_else(|| {
            let to = self.draft.outer_buffer(value.dtype, layout.clone());
            self.draft.front.copies.push((value, to.clone()));
            to
        });
        Some(self.temporary(&whole, to))
    }
}
