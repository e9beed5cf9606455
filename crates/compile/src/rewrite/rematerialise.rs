//! A kernel that comes much later computes large values again from fewer, instead of having them all kept.
//!
//! The gradient of `gelu_tanh` reads six values of the forward pass, all of which follow cheaply from its argument.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::coverage::Event;
use crate::fuse::{self, Groups};
use crate::ir::{Binary, Unary};
use crate::program::{Access, Callee, Elementwise, Id, Kind, Node, Program};
use crate::target::Target;
use crate::thresholds::Thresholds;

/// The late groups that need a value.
type Readers = SmallVec<[usize; 2]>;

const ARITHMETIC: f64 = 0.04;
/// A write costs more than a read, since memory is mostly fetched before it is written.
const WRITE: f64 = 1.25;

/// What a function costs, in trips of its result to or from memory. The others are never computed again.
fn cost(node: &Node) -> Option<f64> {
    use Binary::*;
    use Unary::*;
    let function = match node.kind {
        Kind::Map(function) => function,
        Kind::Reduce { .. } => return Some(ARITHMETIC * (node.elements_visited() / node.count()) as f64),
        _ => return None,
    };
    Some(match function {
        _ if node.is_check() => return None,
        Elementwise::Binary(Div | StrongDiv) | Elementwise::Unmasked(StrongDiv) | Elementwise::Unary(Sqrt) => 0.4,
        Elementwise::Unary(Exp | Exp2 | Expm1 | Log | Log1p | Sigmoid | Tanh) => 1.0,
        Elementwise::Unary(Erf | Erfc | Softplus) => 2.0,
        Elementwise::Binary(Add | Sub | Mul | Maximum | Minimum | And | Or | StrongMul | StrongMulBoth)
        | Elementwise::Unary(Neg | Abs | Relu | Sign | Not | Floor | AsDerivative | AsValue)
        | Elementwise::Unmasked(_)
        | Elementwise::Compare(_)
        | Elementwise::Select
        | Elementwise::IsAbsent
        | Elementwise::Copy => ARITHMETIC,
        _ => return None,
    })
}

pub fn rematerialise(program: &mut Program, target: &dyn Target) {
    for body in program.callees.iter_mut().flat_map(Callee::bodies_mut) {
        rematerialise(body, target);
    }
    let thresholds = target.thresholds();
    if !program.nodes.iter().any(|node| node.bytes() >= thresholds.large_bytes && cost(node).is_some()) {
        return;
    }
    let groups = fuse::place(program, target);
    let mut choice = Choice::new(program, &groups, thresholds);
    for group in groups.groups.iter().rev() {
        if group.nodes.iter().any(|&id| program.nodes[id].bytes() >= thresholds.large_bytes) {
            choice.choose_among(&group.nodes);
        }
    }
    let is_repeated = choice.is_repeated;
    if is_repeated.contains(&true) {
        repeat(program, &groups, &is_repeated);
        program.prune();
    }
}

struct Choice<'a> {
    program: &'a Program,
    groups: &'a Groups,
    // These have an entry for each node.
    late_readers: Vec<Readers>,
    /// Whether it is in memory whatever the late readers do.
    is_stored: Vec<bool>,
    is_repeated: Vec<bool>,
}

impl<'a> Choice<'a> {
    /// A reader is late if more than an epoch's bytes are stored before its turn.
    fn new(program: &'a Program, groups: &'a Groups, thresholds: &Thresholds) -> Self {
        let mut stored_before = vec![0_usize];
        for group in &groups.groups {
            let stored = group.nodes.iter().filter(|&&id| groups.is_read_elsewhere(id));
            let total = stored_before[stored_before.len() - 1];
            stored_before.push(stored.map(|&id| program.nodes[id].bytes()).fold(total, usize::saturating_add));
        }
        let count = program.nodes.len();
        let (mut late_readers, mut is_stored) =
            (vec![Readers::new(); count], Vec::from_iter(groups.inline.iter().map(|x| !x)));
        for output in &program.outputs {
            is_stored[output.node] = true;
        }
        for (id, readers) in groups.readers.iter().enumerate() {
            for &(reader, at) in readers {
                let (node, Some(early), Some(late)) =
                    (&program.nodes[reader], groups.group_of[id], groups.group_of[reader])
                else {
                    continue;
                };
                let arg = &node.args[at];
                let takes_registers =
                    matches!(node.kind, Kind::Map(_) | Kind::Reduce { .. }) || (node.is_indexed() && at > 0);
                let repeats_little = arg.count() / arg.distinct_count().max(1) <= thresholds.tiny;
                let can_fuse = takes_registers
                    && repeats_little
                    && arg.without_repeats().is_permutation_of(&program.nodes[id].shape);
                if early != late && can_fuse && stored_before[late] - stored_before[early] > thresholds.epoch_bytes {
                    add_readers(&mut late_readers[id], &[late]);
                } else {
                    is_stored[id] |= early != late;
                }
            }
        }
        Self { program, groups, late_readers, is_stored, is_repeated: vec![false; count] }
    }

    /// Goes back through the nodes of a group, with each one's late readers taking its operands instead, and stops where
    /// the fewest bytes go to memory and back.
    fn choose_among(&mut self, nodes: &[Id]) {
        let (mut trips, mut fewest) = (0.0, 0.0);
        // What has changed since the best place to stop: the nodes that are repeated, and the old lists of readers.
        let (mut repeated, mut old_readers) = (vec![], vec![]);
        for &id in nodes.iter().rev().filter(|&&id| !self.is_stored[id]) {
            let (node, readers) = (&self.program.nodes[id], self.late_readers[id].clone());
            let Some(cost) = cost(node).filter(|_| !readers.is_empty()) else { continue };
            let computed = node.args.iter().map(|arg| self.bytes_of(arg)).fold(node.bytes() as f64, f64::max);
            trips += readers.len() as f64 * (cost * computed - node.bytes() as f64) - WRITE * node.bytes() as f64;
            for arg in &node.args {
                let before = self.late_readers[arg.node].clone();
                add_readers(&mut self.late_readers[arg.node], &readers);
                // What an earlier group has stored is not written again, but it has to be kept now.
                let is_inside = self.groups.group_of[arg.node] == self.groups.group_of[id];
                let is_new = before.is_empty()
                    && (!self.is_stored[arg.node] || !is_inside && self.program.nodes[arg.node].is_computed());
                let new_readers = self.late_readers[arg.node][before.len()..].iter();
                let reads = new_readers.filter(|&&group| !self.reads_anyway(group, arg)).count();
                let keeping = if self.is_stored[arg.node] { 1.0 } else { WRITE };
                trips += (reads as f64 + if is_new { keeping } else { 0.0 }) * self.bytes_of(arg);
                old_readers.push((arg.node, before));
            }
            repeated.push(id);
            if trips < fewest {
                fewest = trips;
                repeated.drain(..).for_each(|id| self.is_repeated[id] = true);
                old_readers.clear();
            }
        }
        for (id, readers) in old_readers.into_iter().rev() {
            self.late_readers[id] = readers;
        }
    }

    /// Whether a group already has this view of a value that no kernel makes.
    fn reads_anyway(&self, group: usize, view: &Access) -> bool {
        let is_read_there = |&(reader, at): &(Id, usize)| {
            self.groups.group_of[reader] == Some(group) && self.program.nodes[reader].args[at] == *view
        };
        self.groups.group_of[view.node].is_none() && self.groups.readers[view.node].iter().any(is_read_there)
    }

    fn bytes_of(&self, arg: &Access) -> f64 {
        let source = &self.program.nodes[arg.node];
        (arg.distinct_count().min(source.count()) * source.dtype.size_in_bytes()) as f64
    }
}

fn add_readers(readers: &mut Readers, more: &[usize]) {
    for group in more {
        if !readers.contains(group) {
            readers.push(*group);
        }
    }
}

/// Gives each group its own copies of the repeated nodes of others.
fn repeat(program: &mut Program, groups: &Groups, is_repeated: &[bool]) {
    // By the new numbers: the group of each repeated node, and its copy for another group.
    let mut owners: FxHashMap<Id, Option<usize>> = FxHashMap::default();
    let mut copies: FxHashMap<(Id, Option<usize>), Id> = FxHashMap::default();
    program.replace_nodes(|program, id, mut node| {
        let group = groups.group_of[id];
        let is_foreign = |id: Id| owners.get(&id).is_some_and(|&owner| owner != group);
        let mut pending: Vec<Id> = node.args.iter().map(|arg| arg.node).filter(|&id| is_foreign(id)).collect();
        while let Some(&original) = pending.last() {
            let mut copy = program.nodes[original].clone();
            let missing = copy.args.iter().find(|arg| is_foreign(arg.node) && !copies.contains_key(&(arg.node, group)));
            if let Some(arg) = missing {
                pending.push(arg.node);
                continue;
            }
            if !copies.contains_key(&(original, group)) {
                Event::Rematerialised.count();
                copy.args.iter_mut().for_each(|arg| arg.node = *copies.get(&(arg.node, group)).unwrap_or(&arg.node));
                copies.insert((original, group), program.push(copy).node);
            }
            pending.pop();
        }
        node.args.iter_mut().for_each(|arg| arg.node = *copies.get(&(arg.node, group)).unwrap_or(&arg.node));
        let whole = program.push(node);
        owners.extend(is_repeated[id].then_some((whole.node, group)));
        whole
    });
}
