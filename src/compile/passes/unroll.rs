//! Chooses the short dimensions that are unrolled. The others are loops.
//!
//! An unrolled dimension costs a register for each entry, and in return can be sliced, joined, broadcast
//! and summed inside a fused loop. A `vmap` over a function of small vectors thus has one loop: the batch.

use crate::compile::access::Access;
use crate::compile::program::{Kind, Node, Program};
use crate::ir::Dims;

pub(in crate::compile) const LONGEST_UNROLLED: usize = 16;
/// A dimension this short is worth unrolling even outside a long one, along which vectors could run.
const TINY: usize = 4;
const MOST_ENTRIES: usize = 256;
const MOST_TERMS: usize = 1024;

impl Node {
    pub fn fuses(&self) -> bool {
        matches!(self.kind, Kind::Map(_) | Kind::Reduce(_) | Kind::Update { .. })
    }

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
        if matches!(self.kind, Kind::Update { .. }) && arg == 1 { self.shape.len() } else { 0 }
    }
}

/// Disjoint sets of dimensions that are the same one, seen by different nodes.
struct Classes {
    parents: Vec<usize>,
    /// Where the dimensions of each node's extent start.
    firsts: Vec<usize>,
    wanted: Vec<usize>,
}

impl Classes {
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
            } else if size <= LONGEST_UNROLLED {
                self.wanted.extend(view.along(dim).map(|(axis, _)| seen + axis).chain([own + dim]));
            }
        }
    }

    fn add(&mut self, program: &Program, id: usize) {
        let (node, first) = (&program.nodes[id], self.firsts[id]);
        let is_trailing = |shape: &[usize], dim: usize| {
            shape[dim] <= TINY || shape[dim..].iter().all(|&size| size <= LONGEST_UNROLLED)
        };
        if let Kind::Update { place, .. } = &node.kind {
            self.relate(&node.shape, first, place, first + node.shape.len());
        }
        for (at, arg) in node.args.iter().enumerate() {
            let (source, seen, shape) = (&program.nodes[arg.node], first + node.first_axis(at), arg.shape());
            if source.fuses() {
                self.relate(&source.shape, self.firsts[arg.node], arg, seen);
            }
            for (at, axis) in arg.axes.iter().enumerate() {
                let is_reduced = matches!(node.kind, Kind::Reduce(_)) && at >= node.shape.len();
                let gains = match axis.moves() {
                    true if is_reduced => axis.size <= TINY || is_trailing(&source.shape, axis.dim),
                    true => matches!(source.kind, Kind::Constant(_)) && is_trailing(&shape, at),
                    false => source.fuses() && is_trailing(&shape, at),
                };
                self.wanted.extend(gains.then_some(seen + at));
            }
        }
    }
}

/// For each node, whether each dimension of its extent is unrolled.
pub(in crate::compile) fn unrolled(program: &Program) -> Vec<Vec<bool>> {
    let extents: Vec<Dims> = program.nodes.iter().map(Node::extent).collect();
    let count = extents.iter().map(Dims::len).sum();
    let firsts = extents.iter().scan(0, |next, extent| Some(std::mem::replace(next, *next + extent.len())));
    let mut classes = Classes { parents: (0..count).collect(), firsts: firsts.collect(), wanted: vec![] };
    (0..extents.len()).filter(|&id| program.nodes[id].fuses()).for_each(|id| classes.add(program, id));

    let class: Vec<usize> = (0..count).map(|dim| classes.find(dim)).collect();
    let mut is_unrolled = vec![false; count];
    classes.wanted.iter().for_each(|&dim| is_unrolled[class[dim]] = true);
    for ((node, extent), &first) in program.nodes.iter().zip(&extents).zip(&classes.firsts) {
        let class = &class[first..];
        let (rank, all) = (node.shape.len(), extent.len());
        let summed = if matches!(node.kind, Kind::Reduce(_)) { 0 } else { rank };
        for (dims, most) in [(0..rank, MOST_ENTRIES), (summed..all, MOST_TERMS)] {
            let mut dims: Dims = dims.collect();
            dims.sort_by_key(|&dim| (extent[dim], usize::MAX - dim));
            let mut entries = 1;
            for dim in dims {
                is_unrolled[class[dim]] &= extent[dim] <= LONGEST_UNROLLED && entries * extent[dim] <= most;
                entries *= if is_unrolled[class[dim]] { extent[dim] } else { 1 };
            }
        }
    }
    let of_node = |(extent, &first): (&Dims, &usize)| {
        class[first..][..extent.len()].iter().map(|&class| is_unrolled[class]).collect()
    };
    extents.iter().zip(&classes.firsts).map(of_node).collect()
}
