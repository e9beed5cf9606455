//! Layouts that follow a kernel's loops, for what it writes and for copies of what it reads.

use super::body::{Planner, Scheduler};
use crate::coverage::Event;
use crate::ir::{Dims, Layout};
use crate::plan::packed_like;
use crate::program::{Access, Axis, Id};

/// From the bytes of a row to those that are left between it and the next.
type Gap<'a> = &'a dyn Fn(usize) -> usize;

/// A layout without gaps, with one after each innermost row. Products and transposing copies take a little of many rows.
fn staggered(mut layout: Layout, bytes: usize, gap: Gap) -> Layout {
    let Some((row, _)) = layout.dims().find(|&(_, stride)| stride == 1) else { return layout };
    let pitch = row + gap(row * bytes) / bytes;
    for stride in layout.strides.iter_mut().filter(|stride| **stride > 1) {
        Event::RowsStaggered.count_if(pitch > row);
        *stride = *stride / row as isize * pitch as isize;
    }
    layout
}

impl<S: Scheduler> Planner<'_, S> {
    /// Has the places that walk a node's dimension along this loop read a copy, in which that is innermost.
    pub fn pack(&mut self, places: &mut [Access], node: Id, dim: usize, along: usize, gap: Gap) {
        let packed = self.packed(node, dim, gap);
        for place in places {
            if place.node == node && place.axes[along] == (Axis { dim, step: 1, ..place.axes[along] }) {
                place.node = packed;
            }
        }
    }

    /// A copy of a value that has this dimension innermost, and the others in their order.
    fn packed(&mut self, id: Id, innermost: usize, gap: Gap) -> Id {
        if let Some(&packed) = self.packs.get(&(id, innermost)) {
            return packed;
        }
        let whole = Access::whole(id, &self.values[id].shape);
        let layout = packed_like(&self.located(&whole).layout, Some(innermost));
        let layout = staggered(layout, self.values[id].dtype.size_in_bytes(), gap);
        let packed = self.copied_in_front(id, &layout).unwrap_or_else(|| self.copied(&whole, layout)).node;
        self.packs.insert((id, innermost), packed);
        packed
    }

    fn is_large_factor(&self, id: Id) -> bool {
        let mut readers = self.groups.readers.get(id).into_iter().flatten();
        self.values[id].bytes() >= self.draft.target.thresholds().large_bytes
            && readers.any(|&(reader, _)| self.program.nodes[reader].is_product())
    }

    /// Gives a result that has no layout yet this order of the loops, with the unrolled dimensions outermost.
    pub fn lay_out(&mut self, place: &Access, order: &[usize], gap: Gap) {
        let value = &self.values[place.node];
        if value.storage.is_some() {
            return;
        }
        let mut looped = Dims::new();
        for axis in order.iter().map(|&at| place.axes[at]).filter(Axis::moves) {
            looped.retain(|dim| *dim != axis.dim);
            looped.push(axis.dim);
        }
        let mut layout = Layout::packed(&value.shape, looped.iter().copied());
        let bytes = value.dtype.size_in_bytes();
        if self.is_large_factor(place.node) {
            layout = staggered(layout, bytes, gap);
        }
        let entry = looped.first().map_or(1, |&dim| layout.strides[dim] as usize * value.shape[dim]);
        let mut stride = entry + gap(entry * bytes) / bytes;
        for dim in (0..value.shape.len()).rev().filter(|dim| !looped.contains(dim)) {
            layout.strides[dim] = stride as isize;
            stride *= value.shape[dim];
        }
        self.store(place.node, layout);
    }
}
