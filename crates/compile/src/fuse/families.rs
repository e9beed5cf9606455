//! Keeps unrelated large arrays out of one kernel, which would only walk more places in memory at once than the
//! processor can fetch ahead.

use crate::program::{DisjointSets, Program};
use crate::thresholds::Thresholds;

/// For each node that works on large values, a number that it shares with those that read or write the same ones.
pub fn families(program: &Program, thresholds: &Thresholds) -> Vec<Option<usize>> {
    let is_large = |id: usize| program.nodes[id].bytes() >= thresholds.large_bytes;
    let (mut sets, mut has_family) = (DisjointSets::default(), Vec::from_iter((0..program.nodes.len()).map(is_large)));
    sets.add(program.nodes.len());
    for (id, node) in program.nodes.iter().enumerate().filter(|(_, node)| node.fuses()) {
        for arg in node.args.iter().filter(|arg| is_large(arg.node)) {
            sets.join(id, arg.node);
            has_family[id] = true;
        }
    }
    sets.classes().into_iter().zip(has_family).map(|(family, has_family)| has_family.then_some(family)).collect()
}
