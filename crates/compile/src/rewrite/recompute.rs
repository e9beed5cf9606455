//! What is one instruction away from much smaller values, or from one that is in memory anyway, is computed again by
//! each reader, and never stored.
//!
//! Such are the outer sums that a `logsumexp` or an `argmax` goes over twice. Copies that end up in one kernel
//! are shared again there.

use crate::coverage::Event;
use crate::ir::Binary;
use crate::program::{Access, Elementwise, Kind, Node, Program};
use crate::thresholds::Thresholds;

fn is_cheaper_than_memory(program: &Program, node: &Node, thresholds: &Thresholds) -> bool {
    use Binary::{Add, Mul, StrongMul, StrongMulBoth, Sub};
    let is_one_instruction = matches!(
        node.kind,
        Kind::Map(
            Elementwise::Copy
                | Elementwise::CheckedValue
                | Elementwise::Binary(Add | Sub | Mul)
                | Elementwise::Unmasked(StrongMul | StrongMulBoth)
        )
    );
    let is_small = |arg: &Access| {
        arg.distinct_count().min(program.nodes[arg.node].count()) * thresholds.min_recomputed_growth <= node.count()
    };
    let is_in_memory = |arg: &Access| !program.nodes[arg.node].fuses() || program.nodes[arg.node].write().is_some();
    let mut large = node.args.iter().filter(|arg| !is_small(arg));
    is_one_instruction && large.next().is_none_or(is_in_memory) && large.next().is_none()
}

pub fn recompute_broadcasts(program: &mut Program, thresholds: &Thresholds) {
    let reads = program.read_counts();
    let mut is_recomputed: Vec<bool> = (program.nodes.iter().zip(reads))
        .map(|(node, reads)| reads > 1 && is_cheaper_than_memory(program, node, thresholds))
        .collect();
    // What has to be in memory for one reader may as well be read there by all.
    let stored = program.nodes.iter().filter(|node| !node.fuses()).flat_map(|node| &node.args);
    for arg in stored.chain(&program.outputs) {
        is_recomputed[arg.node] = false;
    }
    if !is_recomputed.contains(&true) {
        return;
    }
    // By the new numbers.
    let mut is_original = vec![];
    program.replace_nodes(|program, id, mut node| {
        for arg in node.args.iter_mut().filter(|arg| is_original[arg.node]) {
            Event::Recomputed.count();
            arg.node = program.push(program.nodes[arg.node].clone()).node;
        }
        is_original.resize(program.nodes.len(), false);
        is_original.push(is_recomputed[id]);
        program.push(node)
    });
}
