//! Cuts chains of kernels over large arrays into blocks. Each block runs the whole chain by itself, on one thread, so
//! what passes between the kernels is never as large as the arrays.
//!
//! A product then gets its bias and activation while its rows are at hand, and the passes of a softmax read memory once.
//! A block that is still too large is cut again along another dimension, and those blocks take turns. So attention is
//! cut by heads and then by queries, and needs memory for only a few rows of its scores.

mod chains;
mod cost;
mod flow;
mod outline;

use rustc_hash::FxHashSet;

use crate::coverage::Event;
use crate::import::Speculation;
use crate::ir::sort_by;
use crate::program::{Callee, Program, RegionKind};
use crate::target::Target;
use cost::Blocking;
use flow::Flow;

/// A chain that lost some of its nodes to a better one is tried again with the rest, this often.
const ROUNDS: usize = 3;
/// Each dimension that is tried costs a walk through the program.
const MAX_TRIED: usize = 512;
/// A chain is cut if its largest value fills this many blocks.
const MIN_FILLED: usize = 8;

pub fn cut_into_blocks(program: &mut Program, target: &dyn Target, speculation: Speculation) {
    // A block that fails only deoptimises the run, as a shard does, so the last plan has none.
    if speculation != Speculation::Nothing && target.runs_blocks() {
        cut(program, target, true);
    }
}

fn cut(program: &mut Program, target: &dyn Target, has_threads: bool) {
    for _ in 0..ROUNDS {
        let least = MIN_FILLED * target.thresholds().block_bytes;
        if program.nodes.iter().all(|node| node.bytes() < least) {
            break;
        }
        let flow = Flow::of(program, target, has_threads);
        let mut blockings = candidates(&flow, least);
        sort_by(&mut blockings, |a, b| b.gain.total_cmp(&a.gain));
        let offered = blockings.len();
        let chosen = outline::compatible(program, blockings);
        if chosen.is_empty() {
            break;
        }
        Event::BlocksInBlocks.count_if(!has_threads);
        *program = outline::outlined(&flow, &chosen);
        program.prune();
        if chosen.len() == offered {
            break;
        }
    }
    for callee in &mut program.callees {
        let Callee::Region(region) = callee else { continue };
        let has_threads = match &region.kind {
            RegionKind::Shards(sharding) if sharding.are_blocks => false,
            RegionKind::Shards(_) => continue,
            _ => has_threads,
        };
        region.bodies.iter_mut().for_each(|body| cut(body, target, has_threads));
    }
}

/// The chains that gain by being cut, along each dimension of each node that reads a value of at least `least` bytes.
fn candidates(flow: &Flow, least: usize) -> Vec<Blocking> {
    let nodes = &flow.program.nodes;
    let seeds = (0..nodes.len()).filter(|&id| nodes[id].args.iter().any(|arg| nodes[arg.node].bytes() >= least));
    let (mut reached, mut blockings, mut tried) = (FxHashSet::default(), vec![], 0);
    for (seed, cut) in seeds.flat_map(|id| (0..flow.cuts[id].len()).map(move |cut| (id, cut))) {
        if tried < MAX_TRIED && flow.may_cut(seed, cut) && !reached.contains(&(seed, cut)) {
            tried += 1;
            let dimension = chains::Dimension::through(flow, seed, cut);
            reached.extend(dimension.cuts.iter().map(|(&id, &cut)| (id, cut)));
            blockings.extend(dimension.chains().into_iter().filter_map(|chain| Blocking::of(&dimension, chain, least)));
        }
    }
    blockings
}
