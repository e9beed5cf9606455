//! Finds the dimensions that are the same one, seen by different nodes.

use crate::compile::access::{Access, Id};
use crate::compile::program::{Kind, Node, Program};
use crate::ir::Dims;

impl Node {
    /// The sizes of all the dimensions that it runs over: its own, and then those that a reduction
    /// removes, or those of an update's value.
    pub fn extent(&self) -> Dims {
        match self.kind {
            Kind::Reduce(_) | Kind::Product => self.args[0].shape(),
            Kind::Update { .. } => self.shape.iter().copied().chain(self.args[1].shape()).collect(),
            _ => self.shape.clone(),
        }
    }

    /// Where the axes of an argument start in the extent.
    pub fn first_axis(&self, arg: usize) -> usize {
        if matches!(self.kind, Kind::Update { .. }) && arg > 0 { self.shape.len() } else { 0 }
    }
}

/// Disjoint sets of the dimensions of all extents, which are numbered in one row.
pub(super) struct Classes {
    parents: Vec<usize>,
    /// Where the dimensions of each node start, and then their number.
    firsts: Vec<usize>,
    /// Each dimension that a view does not show whole and in order: its size, and the numbers of it and of
    /// the axes that walk along it.
    pub broken: Vec<(usize, Dims)>,
}

impl Classes {
    /// Follows the edges from a source to a reader for which `connects` holds.
    pub fn of(program: &Program, connects: impl Fn(&Node, &Node) -> bool) -> Self {
        let mut firsts = vec![0];
        program.nodes.iter().enumerate().for_each(|(id, node)| firsts.push(firsts[id] + node.extent().len()));
        let mut this = Self { parents: (0..firsts[program.nodes.len()]).collect(), firsts, broken: vec![] };
        for (id, node) in program.nodes.iter().enumerate() {
            let first = this.firsts[id];
            if let Kind::Update { place, .. } = &node.kind {
                this.relate(&node.shape, first, place, first + node.shape.len());
            }
            for (at, arg) in node.args.iter().enumerate().filter(|(_, arg)| connects(&program.nodes[arg.node], node)) {
                this.relate(&program.nodes[arg.node].shape, this.firsts[arg.node], arg, first + node.first_axis(at));
            }
        }
        // Parents have lower numbers, so this leaves each dimension with its root.
        (0..this.count()).for_each(|dim| this.parents[dim] = this.parents[this.parents[dim]]);
        this
    }

    /// Classes have numbers below this.
    pub fn count(&self) -> usize {
        self.parents.len()
    }

    /// The class of each dimension of a node's extent.
    pub fn of_node(&self, id: Id) -> &[usize] {
        &self.parents[self.firsts[id]..self.firsts[id + 1]]
    }

    pub fn of_dimension(&self, dim: usize) -> usize {
        self.parents[dim]
    }

    fn find(&mut self, mut dim: usize) -> usize {
        while self.parents[dim] != dim {
            self.parents[dim] = self.parents[self.parents[dim]];
            dim = self.parents[dim];
        }
        dim
    }

    /// Relates the dimensions of a node, from `own` on, to the axes of a view of it, from `seen` on.
    fn relate(&mut self, shape: &[usize], own: usize, view: &Access, seen: usize) {
        for (dim, &size) in shape.iter().enumerate() {
            if let Some(axis) = view.aligned_axis(dim, size) {
                let (a, b) = (self.find(own + dim), self.find(seen + axis));
                self.parents[a.max(b)] = a.min(b);
            } else {
                self.broken.push((size, view.along(dim).map(|(axis, _)| seen + axis).chain([own + dim]).collect()));
            }
        }
    }
}
