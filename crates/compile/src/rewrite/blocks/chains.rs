//! Follows one dimension through a program, and finds the chains of nodes that need nothing of each other across it.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, hash_map::Entry};

use rustc_hash::{FxHashMap, FxHashSet};

use super::flow::Flow;
use crate::ir::sort_by;
use crate::program::{Cut, Id, Kind};

pub struct Dimension<'a> {
    pub flow: &'a Flow<'a>,
    pub size: usize,
    /// Which of its cuts it is, for each node that has it.
    pub cuts: FxHashMap<Id, usize>,
}

impl<'a> Dimension<'a> {
    /// The one that is this cut of a node. Where it reaches a node in two ways, as a position does both as a query and as
    /// a key, the way through the larger values counts.
    pub fn through(flow: &'a Flow<'a>, seed: Id, cut: usize) -> Self {
        let (nodes, size) = (&flow.program.nodes, flow.cuts[seed][cut].size);
        let (mut cuts, mut followed) = (FxHashMap::default(), FxHashSet::default());
        // The cuts that were found, by the size of the value that led to them, and then by their age.
        let (mut pending, mut age) = (BinaryHeap::from([(0, Reverse(0), seed, cut)]), 1..);
        while let Some((_, _, id, position)) = pending.pop() {
            let Entry::Vacant(entry) = cuts.entry(id) else { continue };
            let (node, cut) = (&nodes[id], &flow.cuts[id][*entry.insert(position)]);
            // The values that have it, with their dimension: this node and its operands.
            let mut values = Vec::from_iter(cut.dim.map(|dim| (id, dim)));
            if let Kind::Call(_) = node.kind {
                values.clear();
                pending.extend(flow.groups.readers[id].iter().map(|read| (usize::MAX, Reverse(0), read.0, position)));
            }
            for (at, arg) in node.args.iter().enumerate() {
                let dim = cut.moving_axis(node, at).map(|axis| arg.axes[axis].dim);
                let is_whole =
                    |&dim: &usize| nodes[arg.node].shape[dim] == size && arg.aligned_axis(dim, size).is_some();
                values.extend(dim.filter(is_whole).map(|dim| (arg.node, dim)));
            }
            for (value, dim) in values.into_iter().filter(|&value| followed.insert(value)) {
                let mut found = Vec::from_iter(flow.cut_along(value, dim).map(|cut| (value, cut)));
                for &(reader, at) in &flow.groups.readers[value] {
                    let Some(axis) = nodes[reader].args[at].aligned_axis(dim, size) else { continue };
                    found.extend(
                        flow.cuts[reader].iter().position(|cut| cut.axes[at] == Some(axis)).map(|cut| (reader, cut)),
                    );
                }
                // A result has the cut of its call.
                let found = found.into_iter().map(|(id, cut)| (flow.program.producer(id), cut));
                let allowed = found.filter(|&(id, cut)| !cuts.contains_key(&id) && flow.may_cut(id, cut));
                pending.extend(
                    allowed.zip(&mut age).map(|((id, cut), age)| (nodes[value].count(), Reverse(age), id, cut)),
                );
            }
        }
        Self { flow, size, cuts }
    }

    pub fn cut(&self, id: Id) -> Option<&'a Cut> {
        self.cuts.get(&id).map(|&cut| &self.flow.cuts[id][cut])
    }

    /// Whether each part of a node reads only the same part of this argument.
    pub fn stays_in_block(&self, id: Id, at: usize) -> bool {
        let node = &self.flow.program.nodes[id];
        let (Some(cut), Some(of_source)) = (self.cut(id), self.cut(node.args[at].node)) else { return false };
        cut.reads_same_part(node, at, of_source)
    }

    /// Whether a reader has to wait until all blocks of this argument are done.
    fn waits(&self, id: Id, at: usize) -> bool {
        self.cuts.contains_key(&self.flow.program.nodes[id].args[at].node) && !self.stays_in_block(id, at)
    }

    /// The nodes of each chain, in order.
    ///
    /// A node's *depth* counts the waits between it and the end, and those of one depth are a chain. As in fusion, each
    /// first goes as late as it can, and then those that leave less to be stored move up to their operands.
    pub fn chains(&self) -> Vec<Vec<Id>> {
        let mut members: Vec<Id> = self.cuts.keys().copied().collect();
        sort_by(&mut members, Ord::cmp);
        let (first, last) = (members[0], members[members.len() - 1]);
        let late = self.depths(first, &vec![0; last + 1 - first]);
        let depths = self.depths(first, &self.depths_beside_operands(first, &late));

        let mut chains: indexmap::IndexMap<_, Vec<Id>> = Default::default();
        for id in members {
            let turn = self.flow.program.producer(id);
            chains.entry((self.flow.sections[turn], depths[turn - first])).or_default().push(id);
        }
        chains.into_values().collect()
    }

    /// The least depths of the nodes from `first` on that are no less than these.
    fn depths(&self, first: Id, least: &[isize]) -> Vec<isize> {
        let mut depths = least.to_vec();
        for id in (first..first + least.len()).rev() {
            for (at, arg) in self.flow.program.nodes[id].args.iter().enumerate().filter(|(_, arg)| arg.node >= first) {
                depths[arg.node - first] =
                    depths[arg.node - first].max(depths[id - first] + isize::from(self.waits(id, at)));
            }
        }
        depths
    }

    /// For the nodes that gain by it, the greatest depth that their operands allow. The others get 0.
    fn depths_beside_operands(&self, first: Id, late: &[isize]) -> Vec<isize> {
        let (mut early, mut wanted) = (Vec::<isize>::with_capacity(late.len()), vec![0; late.len()]);
        for (id, node) in self.flow.program.nodes.iter().enumerate().skip(first).take(late.len()) {
            let allows = |at: usize| {
                Some(early[node.args[at].node.checked_sub(first)?].saturating_sub(self.waits(id, at).into()))
            };
            let greatest = (0..node.args.len()).filter_map(allows).min().unwrap_or(isize::MAX);
            let in_block = (0..node.args.len()).filter(|&at| self.stays_in_block(id, at));
            let operand = in_block.map(|at| node.args[at].distinct_count()).max();
            early.push(if self.cuts.contains_key(&id) && operand.is_none() { late[id - first] } else { greatest });

            let ends_chain =
                || self.flow.groups.readers[id].iter().all(|&(reader, at)| !self.stays_in_block(reader, at));
            let gains = |operand: usize| {
                node.count() <= operand / self.flow.thresholds.tiny.max(2) || (node.count() <= operand && ends_chain())
            };
            if node.is_computed() && operand.is_some_and(gains) {
                wanted[id - first] = greatest;
            }
        }
        wanted
    }
}
