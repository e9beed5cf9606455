//! How long the blocks of a chain should be, and how many bytes then need not go to memory and back.

use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use super::chains::Dimension;
use crate::ir::sort_by;
use crate::program::{Cut, Id, Kind};

pub struct Blocking {
    /// The nodes that only the blocks compute, in order.
    pub chain: Vec<Id>,
    /// All that a block computes, in order: those, and the grown values that it computes again. One that does not have
    /// the dimension has no cut.
    pub nodes: IndexMap<Id, Option<Cut>>,
    pub count: usize,
    pub size: usize,
    pub last_size: usize,
    pub gain: f64,
}

/// What a chain does with memory, in bytes.
#[derive(Default)]
struct Traffic {
    /// The largest value that passes between its kernels, or that several of them read.
    largest: usize,
    saved: f64,
    /// What each block reads whole, and its partial results.
    shared: usize,
    partial: usize,
    /// The fewest entries for which a block's kernels are as quick as those of the whole.
    shortest: usize,
    /// The fewest that even the last block must have.
    fewest: usize,
}

impl Blocking {
    /// Unless it gains nothing, or no value of `least` bytes passes between its kernels.
    pub fn of(dimension: &Dimension, chain: Vec<Id>, least: usize) -> Option<Self> {
        let (flow, length) = (dimension.flow, dimension.size);
        let mut chain = without_strays(dimension, chain);
        // A grown value belongs to no chain. Each block that reads it computes its own part, so it is never kept.
        chain.retain(|&id| !flow.is_grown[id]);
        let (thresholds, nodes) = (flow.thresholds, with_grown_operands(dimension, &chain));
        let traffic = Traffic::of(dimension, &nodes);
        // Maps alone would be one kernel, so fusion has had its reasons to part them.
        if traffic.largest < least || chain.iter().all(|&id| matches!(flow.program.nodes[id].kind, Kind::Map(_))) {
            return None;
        }
        let (unit, wanted) = (thresholds.min_blocks, traffic.largest / thresholds.block_bytes);
        let mut count = if flow.has_threads { wanted.max(unit) } else { wanted };
        // Neither what all blocks read nor their partial results may eat up much of what they save.
        let each = 2 * (traffic.shared + traffic.partial);
        count = count.min(((traffic.saved / 4.0 / each.max(1) as f64) as usize).max(unit));
        if flow.has_threads {
            count = count.min((thresholds.epoch_bytes / traffic.partial.max(1)).max(unit));
        }
        count = count.min(length / traffic.shortest.max(1));
        let is_few = flow.has_threads && count < unit;
        if count < 2 || (is_few && traffic.largest < thresholds.huge_bytes) {
            return None;
        }
        let size = rounded_up(
            length.div_ceil(if count > unit { count / unit * unit } else { count }),
            thresholds.max_unrolled,
        );
        // One entry would be no dimension at all, so it joins the block before it, as does any rest that is too short.
        let count = if size == 1 { length } else { (length + 1 - traffic.fewest.max(2)).div_ceil(size) };
        let gain =
            (traffic.saved - (count * each) as f64) * if is_few { (count as f64 / unit as f64).sqrt() } else { 1.0 };
        let last_size = length - (count - 1) * size;
        (count > 1 && gain >= traffic.largest as f64 / 2.0).then_some(Self {
            chain,
            nodes,
            count,
            size,
            last_size,
            gain,
        })
    }
}

/// Rounds a long block up to a multiple of `unit`.
fn rounded_up(size: usize, unit: usize) -> usize {
    if size > 3 * unit { size.next_multiple_of(unit) } else { size }
}

/// Leaves out the nodes that only fuse into a reader outside the chain. In it they would have to be stored.
fn without_strays(dimension: &Dimension, mut chain: Vec<Id>) -> Vec<Id> {
    let (flow, mut kept) = (dimension.flow, FxHashSet::default());
    for &id in chain.iter().rev() {
        let is_stored = !flow.groups.inline[id] || flow.is_output[id] || flow.groups.is_read_elsewhere(id);
        if is_stored || flow.groups.readers[id].iter().any(|(reader, _)| kept.contains(reader)) {
            kept.insert(id);
        }
    }
    chain.retain(|id| kept.contains(id));
    chain
}

fn with_grown_operands(dimension: &Dimension, chain: &[Id]) -> IndexMap<Id, Option<Cut>> {
    let flow = dimension.flow;
    let mut nodes: IndexMap<Id, Option<Cut>> = chain.iter().map(|&id| (id, dimension.cut(id).cloned())).collect();
    let mut next = 0;
    while let Some((&id, cut)) = nodes.get_index(next) {
        let (node, cut) = (&flow.program.nodes[id], cut.clone());
        for (at, arg) in node.args.iter().enumerate().filter(|(_, arg)| flow.is_grown[arg.node]) {
            let source = &flow.program.nodes[arg.node];
            if let Some((cut, axis)) = cut.as_ref().and_then(|cut| Some((cut, cut.moving_axis(node, at)?))) {
                let of_source = flow.cut_along(arg.node, arg.axes[axis].dim).map(|at| &flow.cuts[arg.node][at]);
                if let Some(of_source) = of_source.filter(|of_source| cut.reads_same_part(node, at, of_source)) {
                    nodes.entry(arg.node).or_insert(Some(of_source.clone()));
                }
            } else if matches!(source.kind, Kind::Map(_))
                && dimension.cut(arg.node).is_none()
                && (cut.is_none() || source.bytes() >= flow.thresholds.huge_bytes)
            {
                // Such is a causal mask, which all heads share.
                nodes.entry(arg.node).or_insert(None);
            }
        }
        next += 1;
    }
    // A block has one form of each value, which has to suit all its readers there.
    let misreads = |(&id, cut): (&Id, &Option<Cut>)| {
        let node = &flow.program.nodes[id];
        node.args.iter().enumerate().any(|(at, arg)| match nodes.get(&arg.node) {
            Some(Some(of_source)) => !cut.as_ref().is_some_and(|cut| cut.reads_same_part(node, at, of_source)),
            Some(None) => cut.as_ref().is_some_and(|cut| cut.moving_axis(node, at).is_some()),
            None => false,
        })
    };
    if nodes.iter().any(misreads) {
        nodes.truncate(chain.len());
    }
    let mut nodes: Vec<_> = nodes.into_iter().collect();
    sort_by(&mut nodes, |a, b| a.0.cmp(&b.0));
    nodes.into_iter().collect()
}

impl Traffic {
    fn of(dimension: &Dimension, nodes: &IndexMap<Id, Option<Cut>>) -> Self {
        let (flow, mut traffic) = (dimension.flow, Self::default());
        let program = flow.program;
        // For each value that is read in parts, its bytes and the other kernels that read it.
        let mut reads: IndexMap<Id, (usize, FxHashSet<usize>)> = IndexMap::new();
        let mut shared = FxHashSet::default();
        for (&id, cut) in nodes {
            let (node, Some(cut)) = (&program.nodes[id], cut) else { continue };
            traffic.shortest = traffic.shortest.max(flow.shortest(node, cut));
            traffic.fewest = traffic.fewest.max(flow.fewest(node, cut));
            traffic.partial += if cut.dim.is_none() { node.bytes() } else { 0 };
            for (at, arg) in node.args.iter().enumerate().skip((node.write().is_some() && cut.dim.is_none()).into()) {
                let (source, bytes) = (&program.nodes[arg.node], flow.bytes_of(arg));
                if cut.moving_axis(node, at).is_none() {
                    // A gather reads only a little of its table, and a small value stays at hand.
                    let is_read = !(node.is_indexed() && at == 0)
                        && bytes > flow.thresholds.block_bytes
                        && !nodes.contains_key(&arg.node);
                    traffic.shared += if is_read && shared.insert(arg.node) { bytes } else { 0 };
                    continue;
                }
                let is_fused = flow.maker(arg.node) == flow.maker(id);
                if !is_fused && source.kind != Kind::Undef {
                    let (most, kernels) = reads.entry(arg.node).or_default();
                    *most = bytes.max(*most);
                    kernels.extend(flow.maker(id));
                } else if is_fused && !nodes.contains_key(&arg.node) {
                    traffic.saved -= 2.0 * bytes as f64;
                }
            }
            let is_parted =
                |&(reader, _): &(Id, usize)| !nodes.contains_key(&reader) && flow.maker(reader) == flow.maker(id);
            if flow.groups.readers[id].iter().any(is_parted) && !flow.groups.is_read_elsewhere(id) && !flow.is_grown[id]
            {
                traffic.saved -= 2.0 * node.bytes() as f64;
            }
        }
        for (id, (bytes, kernels)) in reads {
            let stays = !flow.is_output[id]
                && (flow.is_grown[id] || flow.groups.readers[id].iter().all(|(reader, _)| nodes.contains_key(reader)));
            let trips = if nodes.contains_key(&id) { kernels.len() + usize::from(stays) } else { kernels.len() - 1 };
            traffic.saved += trips as f64 * bytes as f64;
            traffic.largest = traffic.largest.max(if trips > 0 { bytes } else { 0 });
        }
        traffic
    }
}
