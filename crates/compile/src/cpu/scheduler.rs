//! From a kernel to a launch: its schedule, the layouts that follow from that, and the steps around it.

use indexmap::IndexSet;

use super::compiled::Library;
use super::launch::Launch;
use super::legalize::{self, Inst, Kernel, Opcode};
use super::processor::{CACHE_LINE, Cpu, PAGE};
use super::schedule::{Addressed, CostModel, Division, interleave};
use crate::coverage::Event;
use crate::ir::Dims;
use crate::kernel;
use crate::plan::{Action, Note};
use crate::planner::{Launching, Planner, Scheduler};

impl Scheduler for Cpu {
    type Launch = Launch;
    type Library = Library;

    fn launch(planner: &mut Planner<Self>, typed: kernel::Kernel, how: Launching, mut note: Note) {
        let (cpu, is_wide) = (planner.draft.target, legalize::is_wide(&typed));
        let mut kernel = legalize::legalize(typed, is_wide);
        mark_scalar_calls(&mut note, &kernel);

        let costs = CostModel::new(&kernel, is_wide, &planner.values, &cpu, how.may_pack);
        let lane = costs.lane(how.is_product);
        let gap = |bytes: usize| if bytes.is_multiple_of(cpu.tuning.conflicting_stride) { CACHE_LINE } else { 0 };
        for (node, dim) in costs.packs(lane) {
            Event::PackedOperand.count();
            planner.pack(&mut kernel.places, node, dim, lane, &gap);
        }
        let costs = CostModel::new(&kernel, is_wide, &planner.values, &cpu, false);
        let (order, loops) = (costs.order(lane, how.is_product), costs.loops);
        Event::LanesAlongSum.count_if(loops[lane].is_reduced);
        let in_memory: Dims = order.iter().copied().filter(|&at| at != lane).chain([lane]).collect();
        for place in &kernel.places {
            planner.lay_out(place, &in_memory, &gap);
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
