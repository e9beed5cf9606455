//! Gathers nodes into groups that run in one nest of loops, and puts the groups in order.
//!
//! Each node first goes as late as it can, into the group of its earliest reader if their loops agree.
//! Those that shorten the life of an operand then move up to the group that computes it.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::epochs::epochs;
use super::families::families;
use super::groups::{Group, Groups, Placement};
use super::unroll::unrolled;
use crate::coverage::Event;
use crate::ir::{DType, Dims, sort_by_key};
use crate::program::{Callee, Id, Kind, Node, Program};
use crate::target::{KernelClass, Target};

/// A group while nodes are joining it.
struct Forming {
    sizes: Dims,
    /// How many groups, at the least, must run one after another after this one.
    depth: usize,
    /// The loops that its reductions run along, as bits.
    reduced: Option<u64>,
    /// How many nodes have joined it.
    joined: usize,
}

/// The least depths that the nodes placed so far demand of those before them, apart from reading them.
struct Floors {
    /// For each node: its readers go before an update that overwrites it.
    before_overwriting: Vec<usize>,
    /// What may fail goes before the next call that may, or that has an effect.
    before_pinned_call: usize,
    /// An epoch goes before all of the next.
    before_next_epoch: usize,
    before_all: usize,
    epoch: usize,
}

impl Floors {
    fn new(nodes: usize) -> Self {
        let before_overwriting = vec![0; nodes];
        Self { before_overwriting, before_pinned_call: 0, before_next_epoch: 0, before_all: 0, epoch: usize::MAX }
    }

    fn enter_epoch(&mut self, epoch: usize) {
        if epoch < self.epoch {
            (self.epoch, self.before_next_epoch) = (epoch, self.before_all);
        }
    }

    fn least_depth(&self, program: &Program, node: &Node) -> usize {
        let as_reader = node.args.iter().map(|arg| self.before_overwriting[arg.node]).max().unwrap_or(0);
        let as_check = if node.pinned { self.before_pinned_call } else { 0 };
        // What is larger than all its operands may wait for a later epoch, since they take less memory meanwhile.
        let grows = node.fuses() && node.args.iter().all(|arg| program.nodes[arg.node].count() < node.count());
        as_reader.max(as_check).max(if grows { 0 } else { self.before_next_epoch })
    }
}

struct Fusion<'a> {
    program: &'a Program,
    target: &'a dyn Target,
    groups: Vec<Forming>,
    group_of: Vec<Option<usize>>,
    placements: Vec<Placement>,
    unrolled: Vec<Vec<bool>>,
    inline: Vec<bool>,
    readers: Vec<Vec<(Id, usize)>>,
    classes: Vec<KernelClass>,
    epochs: Vec<usize>,
    families: Vec<Option<usize>>,
    /// By depth, loops, class and family.
    by_loops: FxHashMap<(usize, Dims, KernelClass, Option<usize>), usize>,
}

/// The groups of one program, without those of its bodies.
pub fn place(program: &Program, target: &dyn Target) -> Groups {
    let count = program.nodes.len();
    let (mut readers, unrolled) = (vec![vec![]; count], unrolled(program, target.thresholds()));
    for (id, node) in program.nodes.iter().enumerate() {
        for (at, arg) in node.args.iter().enumerate() {
            readers[arg.node].push((id, at));
        }
    }
    let inline: Vec<bool> =
        program.nodes.iter().zip(&unrolled).map(|(node, unrolled)| is_inline(node, unrolled)).collect();
    let mut fusion = Fusion {
        program,
        target,
        groups: vec![],
        group_of: vec![None; count],
        placements: vec![Placement::new(); count],
        epochs: epochs(program, &inline, target.thresholds()),
        inline,
        unrolled,
        readers,
        classes: target.kernel_classes(program),
        families: families(program, target.thresholds()),
        by_loops: FxHashMap::default(),
    };
    fusion.place_late();
    for id in (0..count).filter(|&id| program.nodes[id].fuses()) {
        fusion.hoist(id);
    }
    fusion.finish()
}

fn is_inline(node: &Node, unrolled: &[bool]) -> bool {
    let (of_result, others) = unrolled.split_at(node.shape.len());
    match &node.kind {
        _ if !node.fuses() => false,
        Kind::Map(_) | Kind::Gather => true,
        Kind::Reduce { .. } => !others.contains(&false),
        Kind::Update(write) if !node.is_indexed() => node.shape.iter().enumerate().all(|(dim, &size)| {
            let place = &write.place;
            place.aligned_axis(dim, size).is_some()
                || (of_result[dim] && place.along(dim).all(|(axis, _)| others[axis]))
        }),
        _ => false,
    }
}

impl Fusion<'_> {
    fn is_inline(&self, id: Id) -> bool {
        self.inline[id]
    }

    /// The dimensions of the extent that need a loop each.
    fn loops(&self, id: Id) -> Dims {
        let (node, unrolled) = (&self.program.nodes[id], &self.unrolled[id]);
        let dims = match node.kind {
            Kind::Update(_) if self.is_inline(id) => 0..node.shape.len(),
            Kind::Update(_) => node.shape.len()..unrolled.len(),
            _ => 0..unrolled.len(),
        };
        dims.filter(|&dim| !unrolled[dim]).collect()
    }

    /// An inline update's value shares the loops of the dimensions into which it goes.
    fn completed(&self, id: Id, mut placement: Placement) -> Placement {
        let node = &self.program.nodes[id];
        placement.resize(self.unrolled[id].len(), None);
        if let Some(write) = node.write()
            && self.is_inline(id)
        {
            for (at, axis) in write.place.axes.iter().enumerate() {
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
        let is_in_memory = match node.kind {
            Kind::Gather => at == 0,
            Kind::Update(_) => !self.is_inline(reader) && (at == 0 || self.must_be_in_place(reader)),
            _ => !node.fuses(),
        };
        let class = self.classes[arg.node];
        let is_unrounded = !self.target.holds_exactly(class, self.program.dtype(arg));
        if is_in_memory || is_unrounded || !self.is_inline(arg.node) || self.classes[reader] != class {
            return None;
        }
        let is_unrolled = |axis: usize| self.unrolled[reader][first + axis];
        let mut pairs = SmallVec::new();
        for (dim, &size) in self.program.nodes[arg.node].shape.iter().enumerate() {
            if self.unrolled[arg.node][dim] {
                if !arg.along(dim).all(|(axis, _)| is_unrolled(axis)) {
                    return None;
                }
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
        for &(of_operand, of_reader) in &pairs {
            needed[of_operand] = placement[of_reader];
        }
        Some(self.completed(source, needed))
    }

    /// Whether it is a small update in memory of a base that others read. They have to go first.
    fn must_be_in_place(&self, id: Id) -> bool {
        let node = &self.program.nodes[id];
        matches!(node.kind, Kind::Update(_))
            && node.args[1].count() <= node.count() / self.target.thresholds().small_part
            && self.readers[node.args[0].node].len() > 1
            && !matches!(self.program.nodes[node.args[0].node].kind, Kind::Scalar(_) | Kind::Constant(_))
            && !self.is_inline(id)
    }

    fn reduced_loops(&self, id: Id, placement: &Placement) -> Option<u64> {
        let node = &self.program.nodes[id];
        let loops = placement[node.shape.len()..].iter().flatten().fold(0, |loops, at| loops | 1 << at);
        (matches!(node.kind, Kind::Reduce { .. }) && loops != 0).then_some(loops)
    }

    fn depth(&self, id: Id) -> Option<usize> {
        self.group_of[id].map(|group| self.groups[group].depth)
    }

    /// Fails if the group is full, or reduces along other loops.
    fn join(&mut self, id: Id, group: usize, placement: &Placement) -> bool {
        if self.groups[group].joined == self.target.thresholds().max_group {
            Event::FullGroup.count();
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

    /// Places the nodes from the last to the first, so that a node's readers have their groups when its turn comes.
    ///
    /// Take `e = exp(x)`, `s = sum(e)` and `y = e / s`. Nothing reads `y`, which starts a group at depth 0. That needs
    /// all of `s` first, so `s` starts one at depth 1. The earliest reader of `e` is then `s`, whose group it joins.
    fn place_late(&mut self) {
        let mut floors = Floors::new(self.program.nodes.len());
        for (id, node) in self.program.nodes.iter().enumerate().rev().filter(|(_, node)| node.is_grouped()) {
            floors.enter_epoch(self.epochs[id]);
            let least = floors.least_depth(self.program, node);
            let earliest = self.depth_of_earliest_reader(id);
            let has_joined = earliest.is_some_and(|depth| depth >= least && self.join_readers(id, depth));
            if !has_joined {
                self.start(id, earliest.map_or(0, |depth| depth + 1).max(least));
            }

            let before_node = self.depth(id).map_or(0, |depth| depth + 1);
            floors.before_all = floors.before_all.max(before_node);
            if node.pinned && self.program.callee(node).is_some_and(|callee| self.is_ordered(callee)) {
                floors.before_pinned_call = before_node;
            }
            if self.must_be_in_place(id) {
                let floor = &mut floors.before_overwriting[node.args[0].node];
                *floor = before_node.max(*floor);
            }
        }
    }

    /// A call is read through its results.
    fn depth_of_earliest_reader(&self, id: Id) -> Option<usize> {
        let is_call = self.program.callee(&self.program.nodes[id]).is_some();
        let of_results = self.readers[id].iter().filter(|_| is_call).flat_map(|&(result, _)| &self.readers[result]);
        self.readers[id].iter().chain(of_results).filter_map(|&(reader, _)| self.depth(reader)).max()
    }

    /// Whether it could raise an error or be seen from outside. All else that fails only deoptimises the run.
    fn is_ordered(&self, callee: &Callee) -> bool {
        let is_ordered_in = |body: &Program| {
            body.nodes.iter().any(|node| node.pinned && body.callee(node).is_some_and(|callee| self.is_ordered(callee)))
        };
        !matches!(callee, Callee::Region(_)) || callee.bodies().iter().any(is_ordered_in)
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
        let (node, class) = (&self.program.nodes[id], self.classes[id]);
        let (extent, mut loops) = (node.extent(), self.loops(id));
        sort_by_key(&mut loops, |&dim| extent[dim]);
        let sizes: Dims = loops.iter().map(|&dim| extent[dim]).collect();
        let placement = (0..extent.len()).map(|dim| loops.iter().position(|&looped| looped == dim)).collect();
        let placement = self.completed(id, placement);
        for depth in least_depth.. {
            let next = self.groups.len();
            let group = if node.fuses() {
                *self.by_loops.entry((depth, sizes.clone(), class, self.families[id])).or_insert(next)
            } else {
                next
            };
            if group == next {
                self.groups.push(Forming { sizes: sizes.clone(), depth, reduced: None, joined: 0 });
            }
            if self.join(id, group, &placement) {
                return;
            }
        }
    }

    fn producer(&self, id: Id, at: usize) -> Id {
        self.program.producer(self.program.nodes[id].args[at].node)
    }

    /// Moves a node up to the group of its latest operands, if less then has to be stored.
    ///
    /// Take `e = exp(x)`, `s = sum(e)` and `t = sum(e * e)`, where only the program's end reads `t`. Placed late, `t`
    /// would read `e` from memory. Hoisted, it is summed in the pass that computes `e`, which is then never stored.
    fn hoist(&mut self, id: Id) {
        let args = 0..self.program.nodes[id].args.len();
        let depth_of_arg = |at: usize| self.depth(self.producer(id, at));
        let Some(depth) = args.clone().filter_map(depth_of_arg).min() else { return };
        let latest: Dims = args.filter(|&at| depth_of_arg(at) == Some(depth)).collect();
        let is_there_already = Some(depth) == self.depth(id);
        let crosses_epochs = self.epochs[self.producer(id, latest[0])] != self.epochs[id];
        if is_there_already || crosses_epochs || !self.gains_by_hoisting(id, &latest) {
            return;
        }
        if let Some((group, placement)) = self.beside_operands(id, &latest) {
            Event::Hoisted.count_if(self.join(id, group, &placement));
        }
    }

    /// A reduction gains, and so does the last reader of an operand that is no smaller than itself.
    fn gains_by_hoisting(&self, id: Id, latest: &[usize]) -> bool {
        let node = &self.program.nodes[id];
        let frees = |&at: &usize| {
            let source = self.producer(id, at);
            let comes_no_later = |&(reader, _): &(Id, usize)| reader == id || self.depth(reader) > self.depth(id);
            self.program.nodes[source].count() >= node.count() && self.readers[source].iter().rev().all(comes_no_later)
        };
        match self.is_inline(id) {
            true => node.dtype != DType::Bool && latest.iter().any(frees),
            false => matches!(node.kind, Kind::Reduce { .. }),
        }
    }

    /// The group and the placement in which a node could take all these arguments from registers.
    fn beside_operands(&self, id: Id, args: &[usize]) -> Option<(usize, Placement)> {
        let first = self.producer(id, args[0]);
        let (group, mut placement) = (self.group_of[first]?, Placement::from_elem(None, self.unrolled[id].len()));
        for (of_operand, of_reader) in self.edge(id, args[0])? {
            placement[of_reader] = self.placements[first][of_operand];
        }
        let placement = self.completed(id, placement);
        let fits = |&at: &usize| {
            let source = self.producer(id, at);
            self.group_of[source] == Some(group)
                && self.placement_for(id, &placement, at).as_ref() == Some(&self.placements[source])
        };
        args.iter().all(fits).then_some((group, placement))
    }

    fn finish(self) -> Groups {
        let mut members = vec![vec![]; self.groups.len()];
        for (id, group) in self.group_of.iter().enumerate() {
            if let &Some(group) = group {
                members[group].push(id);
            }
        }
        let mut groups: Vec<_> = self.groups.into_iter().zip(members).filter(|(_, nodes)| !nodes.is_empty()).collect();
        sort_by_key(&mut groups, |(group, nodes)| (Reverse(group.depth), nodes[0]));
        let formed = |(Forming { sizes, .. }, nodes)| Group { nodes, sizes };
        let (groups, mut group_of): (Vec<Group>, _) = (groups.into_iter().map(formed).collect(), self.group_of);
        for (at, group) in groups.iter().enumerate() {
            for &id in &group.nodes {
                group_of[id] = Some(at);
            }
        }
        let Self { placements, unrolled, inline, readers, .. } = self;
        Groups { groups, group_of, placements, unrolled, inline, readers, bodies: vec![] }
    }
}
