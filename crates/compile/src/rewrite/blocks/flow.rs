//! What the search for blocks asks of each node.

use crate::fuse::{self, Groups};
use crate::ir::Primitive;
use crate::program::{Access, Callee, Cut, Id, Kind, Node, Program};
use crate::target::Target;
use crate::thresholds::{MIN_FOURIER_LINES, Thresholds};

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
    /// Whether it is huge and need not be kept, because it follows by maps and short sums from much smaller values.
    pub is_grown: Vec<bool>,
}

impl<'a> Flow<'a> {
    pub fn of(program: &'a Program, target: &'a dyn Target, has_threads: bool) -> Self {
        let (count, thresholds) = (program.nodes.len(), target.thresholds());
        let (mut sections, mut is_grown) = (Vec::with_capacity(count), Vec::<bool>::with_capacity(count));
        let mut is_output = vec![false; count];
        program.outputs.iter().for_each(|output| is_output[output.node] = true);
        for (node, is_output) in program.nodes.iter().zip(&is_output) {
            let is_ordered = node.pinned && program.callee(node).is_some();
            sections.push(sections.last().unwrap_or(&0) + usize::from(is_ordered));

            let is_cheap = match node.kind {
                Kind::Map(_) => true,
                Kind::Product | Kind::Reduce { .. } => {
                    node.args[0].count() / node.count() <= thresholds.max_grown_depth
                }
                _ => false,
            };
            let is_small =
                |arg: &Access| arg.distinct_count() <= node.count() / thresholds.min_recomputed_growth.max(2);
            let is_huge = node.count().saturating_mul(size_of::<f32>()) >= thresholds.huge_bytes;
            let follows = node.args.iter().all(|arg| is_grown[arg.node] || is_small(arg));
            is_grown.push(is_cheap && is_huge && follows && !is_output && !node.pinned);
        }
        let cuts = (0..count).map(|id| program.cuts(id)).collect();
        Self {
            program,
            thresholds,
            has_threads,
            groups: fuse::place(program, target),
            cuts,
            sections,
            is_output,
            is_grown,
        }
    }

    /// Which of a node's cuts goes along this dimension of its value.
    pub fn cut_along(&self, id: Id, dim: usize) -> Option<usize> {
        self.cuts[id].iter().position(|cut| cut.dim == Some(dim))
    }

    /// A node is cut only into enough blocks that are not too short. If its parts have to be folded, a copy of it for
    /// each thread must be less than its operands.
    pub fn may_cut(&self, id: Id, cut: usize) -> bool {
        let (node, cut) = (&self.program.nodes[id], &self.cuts[id][cut]);
        let operands = node.args.iter().skip(node.write().is_some().into()).map(|arg| self.bytes_of(arg));
        let operands = operands.fold(0, usize::saturating_add);
        let may_be_few = !self.has_threads || operands.max(node.bytes()) >= self.thresholds.huge_bytes;
        let shortest = self.shortest(node, cut);
        (shortest == 1 || cut.size / shortest >= if may_be_few { 2 } else { self.thresholds.min_blocks })
            && (cut.dim.is_some() || node.bytes().saturating_mul(self.thresholds.min_blocks) <= operands)
    }

    /// The fewest entries along a cut for which a node's kernel is about as quick as that of the whole.
    pub fn shortest(&self, node: &Node, cut: &Cut) -> usize {
        let run = self.thresholds.min_block_run;
        let for_runs = node.args.iter().enumerate().filter_map(|(at, arg)| {
            let axis =
                arg.axes[cut.moving_axis(node, at).filter(|_| self.bytes_of(arg) >= self.thresholds.large_bytes)?];
            let adjacent = self.program.nodes[arg.node].shape[axis.dim + 1..].iter().product::<usize>();
            Some(run.div_ceil(adjacent * axis.step.unsigned_abs()))
        });
        let is_library_product = matches!(
            self.program.callee(node),
            Some(Callee::Primitive(Primitive::Contract(_) | Primitive::StrongContract(..), _))
        );
        let factors = node.args.len().saturating_sub(2)..node.args.len();
        let shared =
            factors.filter(|&at| (node.is_product() || is_library_product) && cut.moving_axis(node, at).is_none());
        let for_rows = shared.map(|at| match is_library_product {
            // It first copies the factor.
            true => run * self.thresholds.tiny,
            false => run.div_ceil(node.args[at].count() / node.args[at].distinct_count() / cut.size),
        });
        // Factorisations take a vector of matrices at a time.
        let is_factorisation = matches!(self.program.callee(node), Some(Callee::Primitive(Primitive::Linalg(_), _)));
        for_runs.chain(for_rows).chain(is_factorisation.then_some(run)).fold(self.fewest(node, cut), usize::max)
    }

    /// The fewest entries along a cut for which a part is computed as the whole would be.
    pub fn fewest(&self, node: &Node, cut: &Cut) -> usize {
        let Some(&Callee::Primitive(Primitive::Fourier(_, along), _)) = self.program.callee(node) else { return 1 };
        let lines = node.args[0].count() / node.args[0].axes[along].size.max(1);
        MIN_FOURIER_LINES.div_ceil((lines / cut.size).max(1))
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
