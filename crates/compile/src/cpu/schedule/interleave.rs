//! Interleaves copies of a pass, so that the processor has independent work at hand.

use super::nest::Nest;
use super::product::{Varies, register_tile};
use crate::coverage::Event;
use crate::cpu::legalize::Inst;
use crate::cpu::processor::{
    CACHE_LINE, Cpu, MAX_PASS, MAX_TRANSPOSING_PASS, SHORT_PASS, WANTED_IN_FLIGHT, lane_bytes,
};
use crate::ir::Dims;

/// Sets how much of each loop one pass covers.
pub fn interleave(nest: &mut Nest, is_product: bool, cpu: &Cpu) {
    let vectors = cpu.vectors(nest.is_wide);
    if is_product {
        let moves = |place: u32, at: usize| nest.stream(place).strides[at] != 0;
        let varies: Vec<_> = (0..nest.loops.len()).map(|at| Varies::of(moves(0, at), moves(1, at))).collect();
        let (sizes, is_reduced): (Dims, Vec<_>) = nest.loops.iter().map(|each| (each.size, each.is_reduced)).unzip();
        let (_, unrolls) = register_tile(&sizes, &varies, &is_reduced, nest.lane, vectors);
        for (each, unroll) in nest.loops.iter_mut().zip(unrolls) {
            each.unroll = unroll;
        }
        return;
    }
    let mut depths: Vec<usize> = Vec::with_capacity(nest.insts.len());
    for inst in nest.insts.iter() {
        let mut depth = 0;
        inst.for_each_arg(|arg| depth = depths[arg].max(depth));
        depths.push(depth + usize::from(matches!(inst, Inst::Apply(..))));
    }
    let work = nest.insts.iter().filter(|inst| !matches!(inst, Inst::Const(_))).count().max(1);
    let chain = depths.into_iter().max().unwrap_or(0);
    let wanted = if work < SHORT_PASS { cpu.tuning.max_interleaved } else { (WANTED_IN_FLIGHT * chain).div_ceil(work) };
    let wanted = wanted.min(MAX_PASS / work).clamp(1, cpu.tuning.max_interleaved);
    if let Some(across) = transposed(nest) {
        Event::Transposing.count();
        let rows = (MAX_TRANSPOSING_PASS / work).clamp(1, vectors.lanes).max(wanted);
        nest.loops[across].unroll = rows.min(nest.loops[across].size);
        return;
    }
    let lane = &mut nest.loops[nest.lane];
    let count = lane.size.div_ceil(vectors.lanes);
    lane.unroll = if wanted == 3 && !count.is_multiple_of(3) { 4 } else { wanted }.min(count);
    let rows = wanted / lane.unroll;
    let outer = nest.first_reduced().min(nest.lane).checked_sub(1);
    if let Some(outer) = outer.map(|at| &mut nest.loops[at]) {
        outer.unroll = rows.clamp(1, outer.size);
    }
}

/// A kept loop along which elements are adjacent that lanes find in different cache lines. A pass should
/// take several of them from each line.
fn transposed(nest: &Nest) -> Option<usize> {
    let bytes = lane_bytes(nest.is_wide).cast_signed();
    let mut scattered = nest.streams.iter().filter(|stream| stream.strides[nest.lane].unsigned_abs() >= CACHE_LINE);
    scattered.find_map(|stream| (0..nest.first_reduced()).find(|&at| stream.strides[at] == bytes))
}
