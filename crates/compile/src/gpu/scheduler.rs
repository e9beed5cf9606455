//! From a kernel to a step: the order of its loops, and the layouts that follow from that.

use std::cmp::Reverse;

use rustc_hash::FxHashSet;

use super::arrange::arrange;
use super::launch::{Action, Launch};
use super::nest::{Home, Homes, Placed};
use super::processor::{Processor, SECTOR_BYTES};
use crate::coverage::Event;
use crate::ir::{Dims, Layout, sort_by_key};
use crate::kernel::{BufferId, Inst, Kernel};
use crate::plan::Note;
use crate::planner::{Launching, Planner, Scheduler, Value};
use crate::program::Access;

/// What the threads of a warp fetch together.
const LINE_BYTES: usize = 128;

impl Scheduler for Processor {
    type Launch = Launch;
    type Library = Homes;

    fn launch(planner: &mut Planner<Self>, mut kernel: Kernel, how: Launching, note: Note) {
        if how.is_product {
            lay_out_for_readers(planner, &kernel);
        }
        let order = order(&kernel, &planner.values);
        kernel.sizes = order.iter().map(|&at| kernel.sizes[at]).collect();
        for place in &mut kernel.places {
            *place = place.pick(&order.iter().copied().chain(order.len()..place.axes.len()).collect::<Dims>());
        }
        if how.may_pack && !how.is_product && !planner.draft.is_in_shard {
            pack_operands(planner, &mut kernel);
        }
        let in_order: Dims = (0..order.len()).collect();
        for place in &mut kernel.places {
            planner.lay_out(place, &in_order, &|_| 0);
            let Value { dtype, ref storage, .. } = planner.values[place.node];
            let storage = storage.clone().expect("it has been laid out");
            let is_positions = planner.draft.positions.contains(&storage.buffer);
            place.node = planner.draft.library.insert_full(Home { dtype, storage, is_positions }).0;
        }
        let placed = Placed { kernel, is_product: how.is_product, epilogue: None, unstored: vec![] };
        planner.step(Action::Launch(Launch { placed: Some(placed), nests: vec![] }), note);
    }

    fn arrange(planner: &mut Planner<Self>, temporaries: &[BufferId]) {
        let (steps, draft) = (std::mem::take(&mut planner.steps), &mut *planner.draft);
        planner.steps = arrange(steps, temporaries, &mut draft.plan, &draft.library, &draft.target);
    }

    fn padded(bytes: usize) -> Option<usize> {
        bytes.checked_next_multiple_of(LINE_BYTES)
    }
}

/// A product's tiles suit any layout, so its result gets the one that maps most likely want.
fn lay_out_for_readers(planner: &mut Planner<Processor>, kernel: &Kernel) {
    for place in &kernel.places {
        if let Value { storage: None, ref shape, examples, .. } = planner.values[place.node] {
            let layout =
                if examples.is_some() { planner.draft.preferred(shape, examples) } else { Layout::row_major(shape) };
            planner.store(place.node, layout);
        }
    }
}

/// Where a place lies, or would in a row-major node.
fn layout_of(place: &Access, value: &Value) -> Layout {
    match &value.storage {
        Some(storage) => storage.view(place).layout,
        None => place.layout_in(&Layout::row_major(&value.shape)),
    }
}

/// The loops, outermost first: the fewer bytes a step along one wastes, the further in it goes.
///
/// A result whose layout is open has a small say, in favour of row-major. That is what the operands of its readers
/// most likely are.
fn order(kernel: &Kernel, values: &[Value]) -> Dims {
    let (mut costs, mut reaches) = (vec![0; kernel.sizes.len()], vec![0_usize; kernel.sizes.len()]);
    let (points, mut seen) = (kernel.sizes.iter().product::<usize>(), FxHashSet::default());
    for (inst, place) in kernel.accesses() {
        let value = &values[place.node];
        let is_at_every_point = inst.is_indexed() || place.distinct_count() >= points;
        let weight = match (value.storage.is_some(), inst.writes(), is_at_every_point) {
            _ if !seen.insert((place.node, &place.axes)) => continue,
            (false, ..) => 1,
            (true, _, false) => 2,
            (true, false, true) => 8,
            (true, true, true) => 12,
        };
        let strides = layout_of(place, value).strides;
        for (at, (cost, reach)) in costs.iter_mut().zip(&mut reaches).enumerate() {
            let bytes = strides[at].unsigned_abs().saturating_mul(value.dtype.size_in_bytes());
            let is_chosen_by_index = inst.is_indexed() && bytes == 0;
            let is_next = strides[at].abs() == 1;
            *cost += weight
                * if is_chosen_by_index {
                    SECTOR_BYTES
                } else if is_next {
                    0
                } else {
                    bytes.min(SECTOR_BYTES)
                };
            *reach = reach.saturating_add(bytes.saturating_mul(weight));
        }
    }
    let mut order: Dims = (0..kernel.sizes.len()).collect();
    sort_by_key(&mut order, |&at| (kernel.sizes[at] > 1, Reverse(costs[at]), Reverse(reaches[at])));
    order
}

/// Copies the operands that a large map reads many times across their strides.
fn pack_operands(planner: &mut Planner<Processor>, kernel: &mut Kernel) {
    let (gpu, last, points) = (planner.draft.target, kernel.sizes.len() - 1, kernel.sizes.iter().product::<usize>());
    let is_worth_packing = |&(inst, place): &(Inst, &Access)| {
        let value = &planner.values[place.node];
        let is_strided = place.axes[last].step == 1 && layout_of(place, value).strides[last].abs() > 1;
        !inst.writes() && is_strided && points >= gpu.full().max(gpu.tuning.min_reuse.saturating_mul(value.count()))
    };
    let packs: Vec<_> =
        kernel.accesses().filter(is_worth_packing).map(|(_, at)| (at.node, at.axes[last].dim)).collect();
    for (node, dim) in packs {
        Event::PackedForThreads.count();
        planner.pack(&mut kernel.places, node, dim, last, &|_| 0);
    }
}
