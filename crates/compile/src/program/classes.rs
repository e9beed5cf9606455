//! Finds the dimensions that are the same one, seen by different nodes.

use super::{Access, Id, Node, Program};
use crate::ir::Dims;

/// Sets of numbered dimensions.
#[derive(Default)]
pub struct DisjointSets {
    parents: Vec<usize>,
    /// Each dimension that a view does not show whole and in order: its size, and the numbers of it and of
    /// the axes that walk along it.
    pub broken: Vec<(usize, Dims)>,
}

impl DisjointSets {
    /// Numbers this many more dimensions, and gives the first.
    pub fn add(&mut self, count: usize) -> usize {
        let first = self.parents.len();
        self.parents.extend(first..first + count);
        first
    }

    fn find(&mut self, mut dim: usize) -> usize {
        while self.parents[dim] != dim {
            self.parents[dim] = self.parents[self.parents[dim]];
            dim = self.parents[dim];
        }
        dim
    }

    pub fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.find(a), self.find(b));
        self.parents[a.max(b)] = a.min(b);
    }

    /// Relates the dimensions of a node, from `first_dim` on, to the axes of a view of it, from `first_axis` on.
    pub fn relate(&mut self, shape: &[usize], first_dim: usize, view: &Access, first_axis: usize) {
        for (dim, &size) in shape.iter().enumerate() {
            match view.aligned_axis(dim, size) {
                Some(axis) => self.join(first_dim + dim, first_axis + axis),
                None => {
                    let walkers = view.along(dim).map(|(axis, _)| first_axis + axis);
                    self.broken.push((size, walkers.chain([first_dim + dim]).collect()));
                }
            }
        }
    }

    /// For each dimension, the least one in its set.
    pub fn classes(&mut self) -> Vec<usize> {
        (0..self.parents.len()).map(|dim| self.find(dim)).collect()
    }
}

/// The classes of the dimensions of all extents in one program.
pub struct Classes {
    classes: Vec<usize>,
    /// Where the dimensions of each node start, and then their number.
    firsts: Vec<usize>,
    /// As `DisjointSets::broken`, with classes for the numbers.
    pub broken: Vec<(usize, Dims)>,
}

impl Classes {
    /// Follows the edges from a source to a reader for which `connects` holds. What is indexed has no edge.
    pub fn of(program: &Program, connects: impl Fn(&Node, &Node) -> bool) -> Self {
        let mut sets = DisjointSets::default();
        let mut firsts: Vec<usize> = program.nodes.iter().map(|node| sets.add(node.extent().len())).collect();
        firsts.push(sets.add(0));
        for (node, &first) in program.nodes.iter().zip(&firsts) {
            if let Some(write) = node.write().filter(|_| !node.is_indexed()) {
                sets.relate(&node.shape, first, &write.place, first + node.shape.len());
            }
            for (at, arg) in node.args.iter().enumerate().skip(node.is_indexed().into()) {
                let source = &program.nodes[arg.node];
                if connects(source, node) {
                    sets.relate(&source.shape, firsts[arg.node], arg, first + node.first_axis(at));
                }
            }
        }
        let classes = sets.classes();
        for dim in sets.broken.iter_mut().flat_map(|(_, dims)| dims) {
            *dim = classes[*dim];
        }
        Self { classes, firsts, broken: sets.broken }
    }

    /// Classes have numbers below this.
    pub fn count(&self) -> usize {
        self.classes.len()
    }

    /// The class of each dimension of a node's extent.
    pub fn of_node(&self, id: Id) -> &[usize] {
        &self.classes[self.firsts[id]..self.firsts[id + 1]]
    }
}
