//! Moves chains into the bodies of regions.

use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::cost::Blocking;
use super::flow::Flow;
use crate::coverage::Event;
use crate::ir::{DType, Dims};
use crate::program::{
    Access, Callee, Cut, Elementwise, Fold, Id, Join, Kind, Node, Program, Region, RegionKind, Role, Sharding,
};

/// What takes one turn in the new program.
#[derive(Clone, Copy)]
enum Turn {
    Node(Id),
    Blocks(usize),
}

/// The first of these that share no node, and do not wait for each other.
pub fn compatible(program: &Program, blockings: Vec<Blocking>) -> Vec<Blocking> {
    let (mut chosen, mut is_taken) = (vec![], vec![false; program.nodes.len()]);
    for blocking in blockings {
        if blocking.chain.iter().all(|&id| !is_taken[id]) {
            chosen.push(blocking);
            match turns(program, &chosen) {
                Some(_) => chosen[chosen.len() - 1].chain.iter().for_each(|&id| is_taken[id] = true),
                None => drop(chosen.pop()),
            }
        }
    }
    chosen
}

/// An order that is the program's, but that a chain goes as one, when it is first needed. There is none if it is needed
/// for its own operands.
fn turns(program: &Program, blockings: &[Blocking]) -> Option<Vec<Turn>> {
    let count = program.nodes.len();
    // A chain's number comes after those of the nodes.
    let mut units: Vec<usize> = (0..count).collect();
    for (at, blocking) in blockings.iter().enumerate() {
        blocking.chain.iter().for_each(|&id| units[id] = count + at);
    }
    let operands = |unit: usize| -> Vec<usize> {
        let Some(Blocking { nodes, .. }) = unit.checked_sub(count).map(|at| &blockings[at]) else {
            return program.nodes[unit].args.iter().map(|arg| units[arg.node]).collect();
        };
        let args = nodes.keys().flat_map(|&id| &program.nodes[id].args);
        args.filter(|arg| !nodes.contains_key(&arg.node)).map(|arg| units[arg.node]).collect()
    };
    let is_due = |&id: &Id| units[id] == id || blockings[units[id] - count].chain.last() == Some(&id);
    let (mut is_entered, mut is_done, mut order) =
        (vec![false; count + blockings.len()], vec![false; count + blockings.len()], vec![]);
    let mut pending: Vec<(usize, bool)> = (0..count).filter(is_due).rev().map(|id| (units[id], false)).collect();
    while let Some((unit, has_operands)) = pending.pop() {
        if has_operands {
            is_done[unit] = true;
            order.push(unit.checked_sub(count).map_or(Turn::Node(unit), Turn::Blocks));
        } else if !is_done[unit] {
            if std::mem::replace(&mut is_entered[unit], true) {
                return None;
            }
            pending.push((unit, true));
            pending.extend(operands(unit).into_iter().rev().filter(|&unit| !is_done[unit]).map(|unit| (unit, false)));
        }
    }
    Some(order)
}

/// Every node of a chain becomes a result of its region, so the new program has to be pruned.
pub fn outlined(flow: &Flow, blockings: &[Blocking]) -> Program {
    let old = flow.program;
    let mut new = Program { constants: old.constants.clone(), callees: old.callees.clone(), ..Program::default() };
    let mut moved: FxHashMap<Id, Access> = FxHashMap::default();
    for turn in turns(old, blockings).expect("they are compatible") {
        match turn {
            Turn::Node(id) => {
                let args = old.nodes[id].args.iter().map(|arg| arg.through(&moved[&arg.node])).collect();
                moved.insert(id, new.push(Node { args, ..old.nodes[id].clone() }));
            }
            Turn::Blocks(at) => call_blocks(flow, &blockings[at], &mut new, &mut moved),
        }
    }
    new.outputs = old.outputs.iter().map(|output| output.through(&moved[&output.node])).collect();
    new
}

fn call_blocks(flow: &Flow, blocking: &Blocking, new: &mut Program, moved: &mut FxHashMap<Id, Access>) {
    let &Blocking { ref chain, ref nodes, count, size, last_size, .. } = blocking;
    let old = flow.program;
    let is_value = |&id: &Id| old.callee(&old.nodes[id]).is_none();
    let results: Vec<Id> = chain.iter().copied().filter(is_value).collect();
    let dim_of = |id: Id| nodes[&id].as_ref().and_then(|cut| cut.dim);
    let join = |&id: &Id| match dim_of(id) {
        Some(dim) if size > 1 => Join::Along(dim),
        None if !flow.has_threads
            && adds_up(&old.nodes[id])
            && count * old.nodes[id].bytes() > flow.thresholds.block_bytes =>
        {
            Join::Summed
        }
        _ => Join::Stacked,
    };
    let joins: Vec<Join> = results.iter().map(join).collect();

    let mut passed = IndexSet::new();
    let sizes = [size].into_iter().chain((last_size != size).then_some(last_size));
    let bodies: Vec<Program> = sizes.map(|size| Body::new(old, size, &mut passed).of(blocking, &results)).collect();
    let (args, roles) = passed.into_iter().map(|(view, role): Passed| (view.through(&moved[&view.node]), role)).unzip();
    Event::Blocks.count();
    Event::BlocksOfOne.count_if(size == 1);
    Event::SummedBlocks.count_if(joins.contains(&Join::Summed));
    Event::CallInBlocks.count_if(results.len() < chain.len());
    Event::GrownInBlock.count_if(nodes.len() > chain.len());

    let (pinned, site) = (bodies[0].is_pinned(), old.nodes[chain[0]].site);
    let sharding =
        Sharding { count, size, last_size, joins: joins.clone(), is_parallel: flow.has_threads, are_blocks: true };
    new.callees.push(Callee::Region(Region { kind: RegionKind::Shards(sharding), roles, bodies }));
    let call = Node::new(Kind::Call(new.callees.len() - 1), DType::Bool, &[], args);
    let call = new.push(Node { pinned, site, ..call });
    for (at, (id, join)) in results.into_iter().zip(joins).enumerate() {
        let node = &old.nodes[id];
        let like = |kind, shape: &[usize], args| Node { site: node.site, ..Node::new(kind, node.dtype, shape, args) };
        let mut shape = node.shape.clone();
        if join == Join::Stacked {
            _ = dim_of(id).map(|dim| shape.remove(dim));
            shape.insert(0, count);
        }
        let mut value = new.push(like(Kind::Result(at), &shape, smallvec![call.clone()]));
        match (join, dim_of(id)) {
            (Join::Stacked, Some(dim)) => value = value.with_axis_moved(0, dim),
            (Join::Stacked, None) => {
                Event::PartialBlocks.count();
                let fold = match node.kind {
                    Kind::Reduce { fold, .. } => fold,
                    _ => Fold::addition(node.dtype),
                };
                let terms = value.with_axis_moved(0, node.shape.len());
                value = new.push(like(Kind::Reduce { fold, times: Elementwise::TIMES }, &node.shape, smallvec![terms]));
            }
            _ => {}
        }
        // Each block has scattered onto nothing.
        if node.write().is_some() && dim_of(id).is_none() {
            let plus = Fold::addition(node.dtype).binary();
            let base = node.args[0].through(&moved[&node.args[0].node]);
            value = new.push(like(Kind::Map(Elementwise::Binary(plus)), &node.shape, smallvec![base, value]));
        }
        moved.insert(id, value);
    }
}

fn adds_up(node: &Node) -> bool {
    matches!(node.kind, Kind::Reduce { fold: Fold::Sum, .. } | Kind::Product | Kind::Update(_))
}

/// A view of a node of the old program, as an argument of the region.
type Passed = (Access, Role);

/// What one block computes, under construction.
struct Body<'a> {
    old: &'a Program,
    size: usize,
    program: Program,
    passed: &'a mut IndexSet<Passed>,
    /// What stands for each argument of the region, and for each node that has been taken in.
    inputs: FxHashMap<usize, Access>,
    nodes: FxHashMap<Id, Access>,
}

impl<'a> Body<'a> {
    fn new(old: &'a Program, size: usize, passed: &'a mut IndexSet<Passed>) -> Self {
        Self {
            old,
            size,
            program: Program::default(),
            passed,
            inputs: FxHashMap::default(),
            nodes: FxHashMap::default(),
        }
    }

    fn of(mut self, blocking: &Blocking, results: &[Id]) -> Program {
        for (&id, cut) in &blocking.nodes {
            let part = self.part(id, cut.as_ref());
            self.nodes.insert(id, part);
        }
        Program { outputs: results.iter().map(|id| self.nodes[id].squeeze()).collect(), ..self.program }
    }

    fn narrowed(&self, shape: &[usize], dim: Option<usize>) -> Dims {
        shape.iter().enumerate().map(|(at, &size)| if Some(at) == dim { self.size } else { size }).collect()
    }

    /// Only a call's arguments may keep an axis of one entry.
    fn without_single(&self, mut view: Access, axis: Option<usize>) -> Access {
        _ = axis.filter(|_| self.size == 1).map(|axis| view.axes.remove(axis));
        view
    }

    fn part(&mut self, id: Id, cut: Option<&Cut>) -> Access {
        let node = &self.old.nodes[id];
        let is_call = self.old.callee(node).is_some();
        let shape = self.narrowed(&node.shape, cut.and_then(|cut| cut.dim).filter(|_| !is_call));
        let mut part = Node {
            pinned: node.pinned,
            site: node.site,
            ..Node::new(node.kind.clone(), node.dtype, &shape, smallvec![])
        };
        for (at, arg) in node.args.iter().enumerate() {
            let axis = cut.and_then(|cut| cut.axes[at]);
            let read = if at == 0 && node.write().is_some() && cut.is_some_and(|cut| cut.dim.is_none()) {
                let neutral = Kind::Scalar(Fold::addition(node.dtype).identity(node.dtype));
                self.program.push(Node::new(neutral, node.dtype, &[], smallvec![])).expand(&shape)
            } else {
                self.read(arg, axis)
            };
            part.args.push(if is_call { read } else { self.without_single(read, axis) });
        }
        match (&mut part.kind, cut) {
            (Kind::Update(write), Some(cut)) => {
                let axis = cut.axes[1].expect("the value is cut");
                let place = write.place.narrow(axis, 0, self.size).through(&Access::whole(0, &shape));
                write.place = self.without_single(place, Some(axis));
            }
            (Kind::Call(callee), Some(cut)) => {
                *callee = self.program.callees.len();
                self.program.callees.push(self.old.narrowed_callee(node, cut, self.size));
            }
            (Kind::Product, _) if part.args[0].axes.len() == part.shape.len() => {
                part.kind = Kind::Reduce { fold: Fold::Sum, times: Elementwise::TIMES };
            }
            _ => {}
        }
        Access::whole(self.program.push(part).node, &shape)
    }

    /// A block's part of a view along one of its axes.
    fn read(&mut self, view: &Access, axis: Option<usize>) -> Access {
        let source = &self.old.nodes[view.node];
        let size = self.size;
        let part = |view: &Access| axis.map_or(view.clone(), |axis| view.narrow(axis, 0, size));
        let moving = axis.filter(|&axis| view.axes[axis].moves());
        let dim = moving.map(|axis| view.axes[axis].dim);
        let is_aligned = dim.is_none_or(|dim| view.aligned_axis(dim, source.shape[dim]).is_some());
        if let Some(own) = self.nodes.get(&view.node) {
            return part(view).through(own);
        }
        let kind = match source.kind {
            Kind::Scalar(_) | Kind::Undef if is_aligned => Some(source.kind.clone()),
            Kind::Positions if dim.is_none() => Some(Kind::Positions),
            Kind::Constant(at) if dim.is_none() => {
                self.program.constants.push(self.old.constants[at].clone());
                Some(Kind::Constant(self.program.constants.len() - 1))
            }
            _ => None,
        };
        if let Some(kind) = kind {
            let shape = self.narrowed(&source.shape, dim);
            let copy = self.program.push(Node::new(kind, source.dtype, &shape, smallvec![]));
            return part(view).through(&Access::whole(copy.node, &shape));
        }
        let (whole, view) = if is_aligned {
            (Access::whole(view.node, &source.shape), view.clone())
        } else {
            view.as_view_of_distinct()
        };
        let dim = moving.map(|axis| view.axes[axis].dim);
        let shape = self.narrowed(&whole.shape(), dim);
        let (position, _) = self.passed.insert_full(match dim {
            None => (whole, Role::Shared),
            Some(dim) if self.size == 1 => (whole.with_axis_moved(dim, 0), Role::Stacked),
            Some(dim) => (whole, Role::Split(dim)),
        });
        let part = part(&view);
        let input = self
            .inputs
            .entry(position)
            .or_insert_with(|| self.program.push(Node::new(Kind::Input(position), source.dtype, &shape, smallvec![])));
        part.through(&Access::whole(input.node, &shape))
    }
}
