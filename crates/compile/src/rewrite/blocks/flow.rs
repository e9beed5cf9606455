//! What the search for blocks asks of each node.

use crate::fuse::{self, Groups};
use crate::program::{Access, Cut, Id, Kind, Node, Program};
use crate::target::Target;
use crate::thresholds::Thresholds;

pub struct Flow<'a> {
    pub program: &'a Program,
    pub thresholds: &'a Thresholds,
    /// Whether blocks would run at once. Otherwise they take turns.
    pub has_threads: bool,
    /// The kernels that the program would have without blocks.
    pub groups: Groups,
    // These have an entry for each node.
    pub cuts: Vec<Vec<Cut>>,
    /// How many calls that must keep their order come up to it. No chain reaches across one.
    pub sections: Vec<usize>,
    pub is_output: Vec<bool>,
    /// Whether it is huge, and follows by maps and short sums from values that are much smaller.
    pub is_grown: Vec<bool>,
}

impl<'a> Flow<'a> {
    pub fn of(program: &'a Program, target: &'a dyn Target, has_threads: bool) -> Self {
        let (count, thresholds) = (program.nodes.len(), target.thresholds());
        let (mut sections, mut is_grown) = (Vec::with_capacity(count), Vec::<bool>::with_capacity(count));
        for node in &program.nodes {
            let is_ordered = node.pinned && program.callee(node).is_some();
            sections.push(sections.last().unwrap_or(&0) + usize::from(is_ordered));

            let is_cheap = match node.kind {
                Kind::Map(_) => true,
                Kind::Product | Kind::Reduce { .. } => node.args[0].count() / node.count() <= thresholds.max_grown_depth,
                _ => false,
            };
            let is_small = |arg: &Access| arg.distinct_count() <= node.count() / thresholds.min_recomputed_growth.max(2);
            let is_huge = node.count().saturating_mul(size_of::<f32>()) >= thresholds.huge_bytes;
            is_grown.push(is_cheap && is_huge && node.args.iter().all(|arg| is_grown[arg.node] || is_small(arg)));
        }
        let mut is_output = vec![false; count];
        program.outputs.iter().for_each(|output| is_output[output.node] = true);
        let cuts = (0..count).map(|id| program.cuts(id)).collect();
        Self { program, thresholds, has_threads, groups: fuse::place(program, target), cuts, sections, is_output, is_grown }
    }

    /// A node whose parts have to be folded is cut only if a copy of it for each thread is less than its operands.
    pub fn may_cut(&self, id: Id, cut: usize) -> bool {
        let node = &self.program.nodes[id];
        let operands = node.args.iter().skip(node.write().is_some().into()).map(|arg| self.bytes_of(arg));
        self.cuts[id][cut].dim.is_some()
            || node.bytes().saturating_mul(self.thresholds.min_blocks) <= operands.fold(0, usize::saturating_add)
    }

    /// The bytes that a view reads.
    pub fn bytes_of(&self, view: &Access) -> usize {
        let node: &Node = &self.program.nodes[view.node];
        view.distinct_count().min(node.count()).saturating_mul(node.dtype.size_in_bytes())
    }

    /// The kernel or call that gives a node.
    pub fn maker(&self, id: Id) -> Option<usize> {
        self.groups.group_of[self.program.producer(id)]
    }
}
