//! Gathers nodes into groups that run in one nest of loops, and puts the groups in order.
//!
//! Each node first goes as late as it can, into the group of its earliest reader if their loops agree.
//! Those that shorten the life of an operand then move up to the group that computes it.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::unroll::unrolled;
use crate::compile::access::Id;
use crate::compile::program::{Kind, Node, Program};
use crate::ir::{DType, Dims};

/// For each dimension of a node's extent, the loop of its group that runs along it, if one does.
pub(in crate::compile) type Placement = SmallVec<[Option<usize>; 4]>;

/// An update of at most one part in this many of its base is kept in place at any cost in fusion.
const SPARSE: usize = 8;
/// A larger group gains nothing more, and the tables that compile it would outgrow the caches.
const LARGEST_GROUP: usize = 4096;

pub(in crate::compile) struct Group {
    /// In program order. A call or a product is alone.
    pub nodes: Vec<Id>,
    pub sizes: Dims,
    /// Whether lanes have 64 bits, rather than 32.
    pub is_wide: bool,
    /// How many groups, at the least, must run one after another after this one.
    depth: usize,
    /// The loops that its reductions run along, as bits.
    reduced: Option<u64>,
    /// How many nodes have joined it.
    joined: usize,
}

pub(in crate::compile) struct Fusion<'a> {
    program: &'a Program,
    /// In the order in which they run.
    pub groups: Vec<Group>,
    pub group_of: Vec<Option<usize>>,
    pub placements: Vec<Placement>,
    pub unrolled: Vec<Vec<bool>>,
    /// For each node, the nodes that read it and the position of the argument.
    pub readers: Vec<Vec<(Id, usize)>>,
    is_wide: Vec<bool>,
    by_loops: FxHashMap<(usize, Dims, bool), usize>,
}

impl<'a> Fusion<'a> {
    /// `updates` tells for each call whether it can write to its first operand in place.
    pub fn of(program: &'a Program, updates: &[bool]) -> Self {
        let count = program.nodes.len();
        let (mut readers, mut is_wide) = (vec![vec![]; count], Vec::with_capacity(count));
        for (id, node) in program.nodes.iter().enumerate() {
            node.args.iter().enumerate().for_each(|(at, arg)| readers[arg.node].push((id, at)));
            // A mask is as wide as what it was made from.
            is_wide.push(match node.dtype {
                DType::Bool => node.fuses() && node.args.iter().any(|arg| is_wide[arg.node]),
                dtype => dtype != DType::F32,
            });
        }
        let mut fusion = Self {
            program,
            groups: vec![],
            group_of: vec![None; count],
            placements: vec![Placement::new(); count],
            unrolled: unrolled(program),
            readers,
            is_wide,
            by_loops: FxHashMap::default(),
        };
        fusion.place_late(updates);
        (0..count).filter(|&id| program.nodes[id].fuses()).for_each(|id| fusion.hoist(id));
        fusion.finish()
    }

    /// Whether each pass through the loops completes the node's entries, so that others can read them
    /// from registers. Otherwise it is a reduction along a loop, or an update in memory.
    pub fn is_inline(&self, id: Id) -> bool {
        let (node, unrolled) = (&self.program.nodes[id], &self.unrolled[id]);
        let (own, others) = unrolled.split_at(node.shape.len());
        match &node.kind {
            _ if !node.fuses() => false,
            Kind::Map(_) => true,
            Kind::Reduce(_) => !others.contains(&false),
            Kind::Update { place, .. } => node.shape.iter().enumerate().all(|(dim, &size)| {
                place.aligned_axis(dim, size).is_some() || (own[dim] && place.along(dim).all(|(axis, _)| others[axis]))
            }),
            _ => false,
        }
    }

    /// The dimensions of the extent that need a loop each.
    fn loops(&self, id: Id) -> Dims {
        let (node, unrolled) = (&self.program.nodes[id], &self.unrolled[id]);
        let dims = match node.kind {
            Kind::Update { .. } if self.is_inline(id) => 0..node.shape.len(),
            Kind::Update { .. } => node.shape.len()..unrolled.len(),
            _ => 0..unrolled.len(),
        };
        dims.filter(|&dim| !unrolled[dim]).collect()
    }

    /// An inline update's value shares the loops of the dimensions into which it goes.
    fn completed(&self, id: Id, mut placement: Placement) -> Placement {
        let node = &self.program.nodes[id];
        placement.resize(self.unrolled[id].len(), None);
        if let Kind::Update { place, .. } = &node.kind
            && self.is_inline(id)
        {
            for (at, axis) in place.axes.iter().enumerate() {
                let along = placement[axis.dim].or(placement[node.shape.len() + at]);
                (placement[axis.dim], placement[node.shape.len() + at]) = (along, along);
            }
        }
        placement
    }

    /// Pairs each looped dimension of an argument's node with the dimension of the reader's extent that
    /// follows it, if the reader could take that argument from registers.
    fn edge(&self, reader: Id, at: usize) -> Option<SmallVec<[(usize, usize); 4]>> {
        let node = &self.program.nodes[reader];
        let (arg, first) = (&node.args[at], node.first_axis(at));
        let is_in_memory = matches!(node.kind, Kind::Update { .. })
            && !self.is_inline(reader)
            && (at == 0 || self.must_be_in_place(reader));
        if !node.fuses() || is_in_memory || !self.is_inline(arg.node) || self.is_wide[reader] != self.is_wide[arg.node]
        {
            return None;
        }
        let is_unrolled = |axis: usize| self.unrolled[reader][first + axis];
        let mut pairs = SmallVec::new();
        for (dim, &size) in self.program.nodes[arg.node].shape.iter().enumerate() {
            if self.unrolled[arg.node][dim] {
                arg.along(dim).all(|(axis, _)| is_unrolled(axis)).then_some(())?;
            } else {
                pairs.push((dim, first + arg.aligned_axis(dim, size).filter(|&axis| !is_unrolled(axis))?));
            }
        }
        (pairs.len() == self.loops(reader).len()).then_some(pairs)
    }

    /// The placement that an argument's node needs for a reader with this one to take it from registers.
    fn placement_for(&self, reader: Id, placement: &Placement, at: usize) -> Option<Placement> {
        let source = self.program.nodes[reader].args[at].node;
        let pairs = self.edge(reader, at)?;
        let mut needed = Placement::from_elem(None, self.unrolled[source].len());
        pairs.iter().for_each(|&(own, theirs)| needed[own] = placement[theirs]);
        Some(self.completed(source, needed))
    }

    /// Whether it is a small update in memory of a base that others read. They have to go first.
    fn must_be_in_place(&self, id: Id) -> bool {
        let node = &self.program.nodes[id];
        matches!(node.kind, Kind::Update { .. })
            && node.args[1].count() <= node.count() / SPARSE
            && self.readers[node.args[0].node].len() > 1
            && self.program.nodes[node.args[0].node].is_computed()
            && !self.is_inline(id)
    }

    fn reduced_loops(&self, id: Id, placement: &Placement) -> Option<u64> {
        let node = &self.program.nodes[id];
        let loops = placement[node.shape.len()..].iter().flatten().fold(0, |loops, at| loops | 1 << at);
        (matches!(node.kind, Kind::Reduce(_)) && loops != 0).then_some(loops)
    }

    fn depth(&self, id: Id) -> Option<usize> {
        self.group_of[id].map(|group| self.groups[group].depth)
    }

    /// Fails if the group is full, or reduces along other loops.
    fn join(&mut self, id: Id, group: usize, placement: &Placement) -> bool {
        if self.groups[group].joined == LARGEST_GROUP {
            return false;
        }
        if let Some(loops) = self.reduced_loops(id, placement)
            && *self.groups[group].reduced.get_or_insert(loops) != loops
        {
            return false;
        }
        self.groups[group].joined += 1;
        (self.group_of[id], self.placements[id]) = (Some(group), placement.clone());
        true
    }

    fn place_late(&mut self, updates: &[bool]) {
        let nodes = &self.program.nodes;
        // For each node, the least depth of its readers that are yet to be placed.
        let mut overwritten = vec![0; nodes.len()];
        let mut next_pinned_call = 0;
        for (id, node) in nodes.iter().enumerate().rev() {
            let is_call = matches!(node.kind, Kind::Call(_));
            if !node.is_computed() && !is_call {
                continue;
            }
            let least = node.args.iter().map(|arg| overwritten[arg.node]).max().unwrap_or(0);
            let results = self.readers[id].iter().filter(|_| is_call).flat_map(|&(result, _)| &self.readers[result]);
            let deepest = self.readers[id].iter().chain(results).filter_map(|&(reader, _)| self.depth(reader)).max();
            if !deepest.is_some_and(|depth| depth >= least && self.join_readers(id, depth)) {
                let in_order = if is_call && node.pinned { next_pinned_call } else { 0 };
                self.start(id, deepest.map_or(0, |depth| depth + 1).max(least).max(in_order));
            }
            let before = self.depth(id).map_or(0, |depth| depth + 1);
            if is_call && node.pinned {
                next_pinned_call = before;
            }
            if self.must_be_in_place(id) || matches!(node.kind, Kind::Call(call) if updates[call]) {
                overwritten[node.args[0].node] = before.max(overwritten[node.args[0].node]);
            }
        }
    }

    /// Joins the group of the readers at this depth, if they are in one and want the same placement.
    fn join_readers(&mut self, id: Id, depth: usize) -> bool {
        let earliest = self.readers[id].iter().filter(|&&(reader, _)| self.depth(reader) == Some(depth));
        let mut wishes = earliest
            .map(|&(reader, at)| self.group_of[reader].zip(self.placement_for(reader, &self.placements[reader], at)));
        let Some(Some((group, placement))) = wishes.next() else { return false };
        wishes.all(|wish| wish.is_some_and(|wish| (wish.0, &wish.1) == (group, &placement)))
            && self.join(id, group, &placement)
    }

    /// Puts a node beside others that have its loops, at this depth or a greater one.
    fn start(&mut self, id: Id, least_depth: usize) {
        let (node, is_wide) = (&self.program.nodes[id], self.is_wide[id]);
        let (extent, mut loops) = (node.extent(), self.loops(id));
        loops.sort_by_key(|&dim| extent[dim]);
        let sizes: Dims = loops.iter().map(|&dim| extent[dim]).collect();
        let placement = (0..extent.len()).map(|dim| loops.iter().position(|&looped| looped == dim)).collect();
        let placement = self.completed(id, placement);
        for depth in least_depth.. {
            let next = self.groups.len();
            let group =
                if node.fuses() { *self.by_loops.entry((depth, sizes.clone(), is_wide)).or_insert(next) } else { next };
            if group == next {
                self.groups.push(Group {
                    nodes: vec![],
                    sizes: sizes.clone(),
                    is_wide,
                    depth,
                    reduced: None,
                    joined: 0,
                });
            }
            if self.join(id, group, &placement) {
                return;
            }
        }
    }

    /// Moves a node up to the group of its latest operand, if it reduces that or is its last reader.
    fn hoist(&mut self, id: Id) {
        let node = &self.program.nodes[id];
        let producer = |at: usize| match &self.program.nodes[node.args[at].node] {
            Node { kind: Kind::Result(_), args, .. } => args[0].node,
            _ => node.args[at].node,
        };
        let args = 0..node.args.len();
        let Some(depth) = args.clone().filter_map(|at| self.depth(producer(at))).min() else { return };
        let latest: Dims = args.filter(|&at| self.depth(producer(at)) == Some(depth)).collect();
        let is_last_reader = |&at: &usize| {
            let source = producer(at);
            self.program.nodes[source].count() >= node.count()
                && self.readers[source]
                    .iter()
                    .rev()
                    .all(|&(other, _)| other == id || self.depth(other) > self.depth(id))
        };
        let gains = match self.is_inline(id) {
            true => node.dtype != DType::Bool && latest.iter().any(is_last_reader),
            false => matches!(node.kind, Kind::Reduce(_)),
        };
        if !gains || Some(depth) == self.depth(id) {
            return;
        }
        let (Some(group), Some(pairs)) = (self.group_of[producer(latest[0])], self.edge(id, latest[0])) else {
            return;
        };
        let mut placement = Placement::from_elem(None, self.unrolled[id].len());
        pairs.iter().for_each(|&(theirs, own)| placement[own] = self.placements[producer(latest[0])][theirs]);
        let placement = self.completed(id, placement);
        let fits = |&at: &usize| {
            self.group_of[producer(at)] == Some(group)
                && self.placement_for(id, &placement, at).as_ref() == Some(&self.placements[producer(at)])
        };
        if latest.iter().all(fits) {
            self.join(id, group, &placement);
        }
    }

    fn finish(mut self) -> Self {
        for (id, group) in self.group_of.iter().enumerate() {
            group.iter().for_each(|&group| self.groups[group].nodes.push(id));
        }
        self.groups.retain(|group| !group.nodes.is_empty());
        self.groups.sort_by_key(|group| (Reverse(group.depth), group.nodes[0]));
        for (at, group) in self.groups.iter().enumerate() {
            group.nodes.iter().for_each(|&id| self.group_of[id] = Some(at));
        }
        self
    }
}
