//! Finishes a sum or product with the map that reads it, such as a bias and an activation.

use super::stage::{Context, Stage, cost};
use crate::coverage::Event;
use crate::gpu::schedule::library_call;
use crate::kernel::{BufferId, Inst, Kernel};
use crate::program::{Access, Axis};

/// A thread of a product runs its epilogue for up to 64 results, and each is code of its own.
const MAX_COST_AFTER_PRODUCT: usize = 128;
/// How many stages a map may move up.
const MAX_DISTANCE: usize = 16;

/// Only these stages use the `locals`.
pub fn finish_with_readers(stages: &mut Vec<Stage>, locals: &[BufferId], context: &Context) {
    let mut at = 0;
    while at < stages.len() {
        let (earlier, map) = (&stages[..at], &stages[at]);
        let maker = (at.saturating_sub(MAX_DISTANCE)..at).rev().find(|&other| context.conflict(&earlier[other], map));
        let Some((maker, epilogue)) = maker.and_then(|maker| Some((maker, as_epilogue(map, &stages[maker], context)?)))
        else {
            at += 1;
            continue;
        };
        Event::Epilogue.count();
        let notes = stages.remove(at).notes;
        let is_used_elsewhere = |total: &Access| {
            let others = stages[..maker].iter().chain(&stages[maker + 1..]);
            others.flat_map(Stage::accesses).any(|(_, place)| context.owner(place) == context.owner(total))
        };
        let is_unstored = |total: &&Access| locals.contains(&context.owner(total)) && !is_used_elsewhere(total);
        let unstored = totals(&stages[maker].placed.kernel).filter(is_unstored).map(|total| total.node).collect();
        let maker = &mut stages[maker];
        (maker.placed.epilogue, maker.placed.unstored) = (Some(epilogue), unstored);
        maker.notes.extend(notes);
    }
}

/// The places of the reductions that replace what is there.
fn totals(kernel: &Kernel) -> impl Iterator<Item = &Access> {
    kernel.accesses().filter(|(inst, _)| matches!(inst, Inst::Reduce { add: false, .. })).map(|(_, place)| place)
}

/// The map in the loops of the maker, if each of its points reads the results of one point of those.
fn as_epilogue(map: &Stage, maker: &Stage, context: &Context) -> Option<Kernel> {
    let (kernel, made) = (&map.placed.kernel, &maker.placed.kernel);
    let only_sets = kernel.insts.iter().all(|inst| !matches!(inst, Inst::Store { fold: Some(_), .. }));
    if !map.is_map() || !only_sets || maker.placed.epilogue.is_some() || context.writes_to_what_is_used(map, maker) {
        return None;
    }
    let (total, read) = totals(made).find_map(|total| {
        let read = kernel.accesses().find(|(inst, place)| place.node == total.node && !inst.is_indexed())?;
        Some((total, read.1))
    })?;
    // For each loop of the maker, that of the map which takes the same walk.
    let walk = |axis: &Axis| read.axes.iter().position(|other| axis.moves() && other == axis);
    let loops: Vec<Option<usize>> = total.axes.iter().map(walk).collect();
    let has_all_loops = (0..kernel.sizes.len()).all(|at| kernel.sizes[at] == 1 || loops.contains(&Some(at)));
    let moved = |place: &Access| {
        let axes =
            loops.iter().zip(&made.sizes).map(|(own, &size)| own.map_or(Axis::broadcast(size), |at| place.axes[at]));
        place.with_axes(axes.chain(place.axes.get(kernel.sizes.len()).copied()))
    };
    let places = kernel.places.iter().map(moved).collect();
    let epilogue = Kernel { insts: kernel.insts.clone(), places, sizes: made.sizes.clone() };

    let is_ready = |place: &Access| {
        let is_written = made.accesses().any(|(inst, other)| inst.writes() && context.may_meet(place, other));
        !is_written || totals(made).any(|total| total == place)
    };
    let suits_product =
        || cost(kernel) <= MAX_COST_AFTER_PRODUCT && library_call(&maker.nest(context), context.gpu).is_none();
    let fits = has_all_loops && epilogue.places.iter().all(is_ready);
    (fits && (!maker.placed.is_product || suits_product())).then_some(epilogue)
}
