//! From a kernel to a launch: its schedule, the layouts that follow from that, and the steps around it.

use indexmap::IndexSet;

use super::compiled::Library;
use super::launch::Launch;
use super::legalize::{self, Inst, Kernel, Opcode};
use super::processor::{CACHE_LINE, Cpu, PAGE};
use super::schedule::{Addressed, CostModel, Division, interleave};
use crate::coverage::Event;
use crate::ir::{Dims, Layout};
use crate::kernel;
use crate::plan::{Action, Note, packed_like};
use crate::planner::{Launching, Planner, Scheduler};
use crate::program::{Access, Axis, Id};

impl Scheduler for Cpu {
    type Launch = Launch;
    type Library = Library;

    fn launch(planner: &mut Planner<Self>, typed: kernel::Kernel, how: Launching, mut note: Note) {
        let (cpu, is_wide) = (planner.draft.target, legalize::is_wide(&typed));
        let mut kernel = legalize::legalize(typed, is_wide);
        mark_scalar_calls(&mut note, &kernel);

        let costs = CostModel::new(&kernel, is_wide, &planner.values, &cpu, how.may_pack);
        let lane = costs.lane(how.is_product);
        for (node, dim) in costs.packs(lane) {
            Event::PackedOperand.count();
            let packed = planner.packed(node, dim);
            for place in &mut kernel.places {
                if place.node == node && place.axes[lane] == (Axis { dim, step: 1, ..place.axes[lane] }) {
                    place.node = packed;
                }
            }
        }
        let costs = CostModel::new(&kernel, is_wide, &planner.values, &cpu, false);
        let (order, loops) = (costs.order(lane, how.is_product), costs.loops);
        Event::LanesAlongSum.count_if(loops[lane].is_reduced);
        for place in &kernel.places {
            planner.lay_out(place, &order, lane);
        }

        let located: Vec<_> =
            kernel.places.iter().map(|place| (planner.values[place.node].dtype, planner.located(place))).collect();
        let mut addressed = Addressed::new(&kernel, is_wide, &located, &order, &loops, lane);
        interleave(&mut addressed.nest, how.is_product, &cpu);
        let sizes: Vec<usize> = kernel.places.iter().map(|place| planner.values[place.node].count()).collect();
        let division = Division::of(&addressed, &sizes, how.is_product, !planner.draft.is_in_shard, &cpu);

        let (all_copies, row_bytes) = planner.divert_to_copies(&kernel, &mut addressed, &division);
        let launch = Launch::new(addressed, &division, &row_bytes, &mut planner.draft.library);
        planner.step(Action::Launch(launch), note);
        for copies in &all_copies {
            planner.fold_copies(copies);
        }
    }

    /// Large buffers are staggered, so that the same element of several does not fall into one set of a cache.
    fn padded(bytes: usize) -> Option<usize> {
        bytes.checked_next_multiple_of(CACHE_LINE)?.checked_add(if bytes >= PAGE { 5 * CACHE_LINE } else { 0 })
    }
}

impl Planner<'_, Cpu> {
    /// A copy of a value that has this dimension innermost, and the others in their order.
    fn packed(&mut self, id: Id, innermost: usize) -> Id {
        if let Some(&packed) = self.packs.get(&(id, innermost)) {
            return packed;
        }
        let whole = Access::whole(id, &self.values[id].shape);
        let layout = packed_like(&self.located(&whole).layout, Some(innermost));
        let packed = self.copied(&whole, layout).node;
        self.packs.insert((id, innermost), packed);
        packed
    }

    /// Gives a result that has no layout yet the order of the loops, with the lanes innermost and the
    /// unrolled dimensions outermost.
    fn lay_out(&mut self, place: &Access, order: &[usize], lane: usize) {
        let value = &self.values[place.node];
        if value.storage.is_some() {
            return;
        }
        let loops = order.iter().filter(|&&at| at != lane).chain([&lane]).map(|&at| place.axes[at]);
        let mut looped = Dims::new();
        for axis in loops.filter(Axis::moves) {
            looped.retain(|dim| *dim != axis.dim);
            looped.push(axis.dim);
        }
        let mut layout = Layout::packed(&value.shape, looped.iter().copied());
        let (mut stride, bytes) = (layout.distinct_count(), value.dtype.size_in_bytes());
        if (stride * bytes).is_multiple_of(self.draft.target.tuning.conflicting_stride) {
            stride += CACHE_LINE / bytes;
        }
        for dim in (0..value.shape.len()).rev().filter(|dim| !looped.contains(dim)) {
            layout.strides[dim] = stride as isize;
            stride *= value.shape[dim];
        }
        self.store(place.node, layout);
    }
}

/// Names the functions that a kernel leaves to their eager code, an element at a time.
fn mark_scalar_calls(note: &mut Note, kernel: &Kernel) {
    let called = kernel.insts.iter().filter_map(|inst| match inst {
        Inst::Apply(Opcode::Call(function, _), _) => Some(function.name()),
        _ => None,
    });
    let called: Vec<&str> = called.collect::<IndexSet<_>>().into_iter().collect();
    if !called.is_empty() {
        note.label += &format!(" (not vectorised: {})", called.join(", "));
    }
}
