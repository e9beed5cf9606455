//! Cuts the batch of a loop or branch into shards, each of which runs all of it by itself.
//!
//! The guard's mask tells which of a shard's examples are active. It stops when its own are done, keeps its state
//! close at hand, and waits for no other shard on the way.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::smallvec;

use super::batch::{Batch, Numbering};
use super::separate::{Part, Shares, is_zero, separate};
use super::squeeze::squeeze;
use crate::coverage::Event;
use crate::import::Speculation;
use crate::ir::{Comparison, DType, Dims, Scalar, Size, Unary, sort_by_key};
use crate::program::{
    Access, Axis, Callee, DisjointSets, Elementwise, Fold, Id, Join, Kind, Node, Program, Region, RegionKind, Role,
    Sharding,
};
use crate::target::{BatchStats, ShardSize, Target};
use crate::thresholds::EXPECTED_STEPS;

pub fn cut_batches(program: &mut Program, target: &dyn Target, speculation: Speculation) {
    // Without speculation, an error must name its example, and a shard cannot tell which of the whole batch that is.
    if speculation == Speculation::Nothing || !program.callees.iter().any(|callee| matches!(callee, Callee::Region(_)))
    {
        return;
    }
    // For each call, the positions of its results, with their types.
    let mut results: FxHashMap<Id, Vec<Node>> = FxHashMap::default();
    for node in program.nodes.iter().filter(|node| matches!(node.kind, Kind::Result(_))) {
        results.entry(node.args[0].node).or_default().push(node.clone());
    }
    // For each call that was cut, by its new number, what stands for the result at each position.
    let mut joined: FxHashMap<Id, FxHashMap<usize, Access>> = FxHashMap::default();
    program.replace_nodes(|program, id, mut node| {
        if let Kind::Result(at) = node.kind
            && let Some(joined) = joined.get(&node.args[0].node)
        {
            return joined[&at].clone();
        }
        let (Kind::Call(callee), Some(_)) = (node.kind.clone(), program.region(&node)) else {
            return program.push(node);
        };
        let results = results.remove(&id).unwrap_or_default();
        let Some(mut cut) = IsolatedCall::of(program, &node, &results).cut(target, speculation) else {
            for body in program.callees[callee].bodies_mut().iter_mut() {
                cut_batches(body, target, speculation);
            }
            return program.push(node);
        };
        // Lone examples are entries of a stack.
        for (arg, role) in node.args.iter_mut().zip(&mut cut.region.roles).filter(|_| cut.size == 1) {
            if let Role::Split(axis) = *role {
                (*arg, *role) = (arg.with_axis_moved(axis, 0), Role::Stacked);
            }
        }
        let call = program.push(node);
        joined.insert(call.node, cut.join(program, &call, &results));
        program.callees[callee] = Callee::Region(cut.region);
        call
    });
}

/// A program that makes one call of a region, with the same arguments and results.
struct IsolatedCall {
    program: Program,
    numbering: Numbering,
    classes: Vec<usize>,
    /// The classes of the dimensions that some view does not show whole.
    broken: FxHashSet<usize>,
    /// Its inputs come first, and then the call.
    inputs: usize,
    /// Which arguments are known to be zeros.
    zeros: Vec<bool>,
}

struct Sharded {
    region: Region,
    /// For each result.
    parts: Vec<Part>,
    axes: Vec<Option<usize>>,
    count: usize,
    size: usize,
    shares: Shares,
}

impl IsolatedCall {
    fn of(outer: &Program, call: &Node, results: &[Node]) -> Self {
        let mut program = Program { callees: outer.callee(call).into_iter().cloned().collect(), ..Program::default() };
        let input = |(at, arg): (usize, &Access)| {
            program.push(Node::new(Kind::Input(at), outer.dtype(arg), &arg.shape(), smallvec![]))
        };
        let args = call.args.iter().enumerate().map(input).collect();
        let inner = program.push(Node { kind: Kind::Call(0), args, ..call.clone() });
        for result in results {
            let output = program.push(Node { args: smallvec![inner.clone()], ..result.clone() });
            program.outputs.push(output);
        }
        let mut sets = DisjointSets::default();
        let numbering = Numbering::of(&program, &mut sets);
        let classes = sets.classes();
        let broken = sets.broken.iter().flat_map(|(_, dims)| dims).map(|&dim| classes[dim]).collect();
        let zeros = call.args.iter().map(|arg| outer.scalar(arg).is_some_and(is_zero)).collect();
        Self { program, numbering, classes, broken, inputs: call.args.len(), zeros }
    }

    /// Cuts the longest dimension of an argument along which examples do not mix. That of a guard goes first, since
    /// only along it do shards stop early.
    fn cut(&self, target: &dyn Target, speculation: Speculation) -> Option<Sharded> {
        let mut guarded = FxHashSet::default();
        self.find_guards(&self.program, &self.numbering, &mut guarded);
        let inputs = self.program.nodes[..self.inputs].iter().zip(&self.numbering.nodes);
        let dimensions = inputs.flat_map(|(node, &first)| node.shape.iter().zip(&self.classes[first..]));
        let mut candidates: Vec<(usize, usize)> = dimensions.map(|(&size, &class)| (size, class)).collect();
        candidates.retain(|(size, class)| *size >= target.min_sharded_batch() && !self.broken.contains(class));
        sort_by_key(&mut candidates, |&(size, class)| (!guarded.contains(&class), std::cmp::Reverse(size), class));
        candidates.dedup();
        candidates.into_iter().take(target.thresholds().max_tried_batches).find_map(|(size, class)| {
            let batch = Batch { classes: &self.classes, class };
            self.cut_along(batch, size, guarded.contains(&class), target, speculation)
        })
    }

    /// Adds the classes along which the mask of a guard lies.
    fn find_guards(&self, program: &Program, numbering: &Numbering, guarded: &mut FxHashSet<usize>) {
        for (node, &first) in program.nodes.iter().zip(&numbering.nodes) {
            if node.kind == Kind::Map(Elementwise::Active) {
                guarded.extend(&self.classes[first..first + node.shape.len()]);
            }
        }
        for (callee, numberings) in program.callees.iter().zip(&numbering.bodies) {
            for (body, numbering) in callee.bodies().iter().zip(numberings) {
                self.find_guards(body, numbering, guarded);
            }
        }
    }

    fn cut_along(
        &self,
        batch: Batch,
        size: usize,
        is_guarded: bool,
        target: &dyn Target,
        speculation: Speculation,
    ) -> Option<Sharded> {
        let axis = |id: Id| batch.among(self.numbering.nodes[id], self.program.nodes[id].shape.len()).next();
        let roles: Vec<Role> = (0..self.inputs).map(|id| axis(id).map_or(Role::Shared, Role::Split)).collect();
        let inputs: Vec<Part> = roles.iter().zip(&self.zeros).map(part_of_input).collect();
        let separated = |shares| Some((shares, separate(&self.program, &self.numbering, batch, shares, &inputs)?));
        // Scaled shares have to be checked for overflow, which only a plan that speculates on its numbers does.
        let scaled = || if speculation == Speculation::Numbers { separated(Shares::Scaled) } else { None };
        let (shares, parts) =
            separated(Shares::Added).or_else(scaled).filter(|(_, parts)| !parts.contains(&Part::Local))?;

        let sums = self.program.outputs.iter().zip(&parts).filter(|(_, part)| **part == Part::Sum);
        let summed_bytes: usize = sums.map(|(output, _)| self.program.nodes[output.node].bytes()).sum();
        let mut stats = BatchStats { examples: size, is_guarded, summed_bytes, ..BatchStats::default() };
        stats.visit(&self.program, &self.numbering, batch, None);
        let ShardSize { examples: shard, is_parallel } = target.shard_size(&stats)?;
        // One example would be no dimension at all, so unless all are alone it joins the shard before it.
        let count = if shard == 1 { size } else { (size - 1).div_ceil(shard) };
        let (shard, last_size) = (if count == 1 { size } else { shard }, size - (count - 1) * shard);

        let drops_donors = speculation == Speculation::Numbers && summed_bytes == 0;
        let mut bodies = vec![];
        for size in [shard].into_iter().chain((last_size != shard).then_some(last_size)) {
            let mut body = self.program.clone();
            Narrowing { batch, size, drops_donors }.apply(&mut body, &self.numbering, false);
            if size == 1 {
                squeeze(&mut body);
            }
            body.prune();
            bodies.push(body);
        }
        let axes: Vec<Option<usize>> = self.program.outputs.iter().map(|output| axis(output.node)).collect();
        let joins = axes.iter().map(|axis| axis.filter(|_| shard > 1).map_or(Join::Stacked, Join::Along)).collect();
        Event::LoneExamples.count_if(shard == 1);
        Event::Shards.count();
        Event::LastShard.count_if(bodies.len() > 1);
        Event::GuardedShards.count_if(is_guarded);
        Event::SummedShards.count_if(count > 1 && summed_bytes > 0);
        Event::ScaledShards.count_if(count > 1 && shares == Shares::Scaled);
        Event::ParallelShards.count_if(count > 1 && is_parallel);
        let kind =
            RegionKind::Shards(Sharding { count, size: shard, last_size, joins, is_parallel, are_blocks: false });
        Some(Sharded { region: Region { kind, roles, bodies }, parts, axes, count, size: shard, shares })
    }
}

fn part_of_input((role, &is_zero): (&Role, &bool)) -> Part {
    match role {
        Role::Split(_) => Part::Split,
        _ if is_zero => Part::Zero,
        _ => Part::Shared,
    }
}

impl Sharded {
    /// Adds the results of the sharded call, and gives what stands for each result of the original one.
    fn join(&self, program: &mut Program, call: &Access, results: &[Node]) -> FxHashMap<usize, Access> {
        let join = |(at, (original, &part)): (usize, (&Node, &Part))| {
            let Kind::Result(position) = original.kind else { unreachable!("these are results") };
            let result = Node { kind: Kind::Result(at), args: smallvec![call.clone()], ..original.clone() };
            if let (Some(axis), 1) = (self.axes[at], self.size) {
                let shape = Access::whole(0, &original.shape).with_axis_moved(axis, 0).shape();
                return (position, program.push(Node { shape, ..result }).with_axis_moved(0, axis));
            }
            if part == Part::Split || self.count == 1 {
                return (position, program.push(result));
            }
            let shape = [&[self.count], &original.shape[..]].concat().into();
            let mut stack = program.push(Node { shape, ..result }).with_axis_moved(0, original.shape.len());
            if part != Part::Sum {
                stack.axes.pop();
                return (position, stack);
            }
            let kind = Kind::Reduce { fold: Fold::addition(original.dtype), times: Elementwise::TIMES };
            let total = program.push(Node { kind, args: smallvec![stack], ..original.clone() });
            let may_overflow = self.shares == Shares::Scaled && original.dtype.is_float();
            (position, if may_overflow { assumed_finite(program, total) } else { total })
        };
        results.iter().zip(&self.parts).enumerate().map(join).collect()
    }
}

/// `x`, in a run that deoptimises unless it is finite.
fn assumed_finite(program: &mut Program, x: Access) -> Access {
    let (dtype, shape) = (program.dtype(&x), x.shape());
    let infinity = Kind::Scalar(Scalar::F64(f64::INFINITY).cast(dtype));
    let infinity = program.push(Node::new(infinity, dtype, &[], smallvec![])).expand(&shape);
    let mut map = |function, dtype, args| program.push(Node::new(Kind::Map(function), dtype, &shape, args));
    let magnitude = map(Elementwise::Unary(Unary::Abs), dtype, smallvec![x.clone()]);
    let is_finite = map(Elementwise::Compare(Comparison::Lt), DType::Bool, smallvec![magnitude, infinity]);
    map(Elementwise::Assume, dtype, smallvec![x, is_finite])
}

impl BatchStats {
    /// `steps` is how often the program runs, if it is a body.
    fn visit(&mut self, program: &Program, numbering: &Numbering, batch: Batch, steps: Option<f64>) {
        for (node, &first) in program.nodes.iter().zip(&numbering.nodes).filter(|_| steps.is_some()) {
            let extent = node.extent();
            let points = if node.write().is_some() { node.args[1].count() } else { extent.iter().product() };
            let Some(axis) = batch.among(first, extent.len()).next() else {
                self.shared_work +=
                    if node.is_computed() || matches!(node.kind, Kind::Result(_)) { points as f64 } else { 0.0 };
                continue;
            };
            self.work += points as f64;
            self.total_work += points as f64 * steps.unwrap_or(1.0);
            self.largest = self.largest.max(if axis < node.shape.len() { node.bytes() / extent[axis] } else { 0 });
            self.has_product |= node.is_product();
            let is_narrower = |other: DType| node.dtype.size_in_bytes() < other.size_in_bytes();
            if node.dtype != DType::Bool && self.narrowest.is_none_or(is_narrower) {
                self.narrowest = Some(node.dtype);
            }
        }
        for (callee, numberings) in program.callees.iter().zip(&numbering.bodies) {
            let Callee::Region(region) = callee else {
                self.has_call = true;
                continue;
            };
            self.has_loop |= !matches!(region.kind, RegionKind::Cond);
            let repeats = match region.kind {
                RegionKind::Scan { length, .. } => length,
                RegionKind::While => EXPECTED_STEPS,
                RegionKind::Cond | RegionKind::Shards(_) => 1,
            };
            for (body, numbering) in region.bodies.iter().zip(numberings) {
                self.visit(body, numbering, batch, Some(steps.unwrap_or(1.0) * repeats as f64));
            }
        }
    }
}

/// Gives the batch another size throughout a program.
struct Narrowing<'a> {
    batch: Batch<'a>,
    size: usize,
    drops_donors: bool,
}

impl Narrowing<'_> {
    fn narrow(&self, axes: &mut [Axis], first: usize) {
        for at in self.batch.among(first, axes.len()) {
            axes[at] = axes[at].strided(self.size, 1);
        }
    }

    fn apply(&self, program: &mut Program, numbering: &Numbering, is_step: bool) {
        let mut is_donor = vec![false; program.nodes.len()];
        for (id, node) in program.nodes.iter_mut().enumerate() {
            let (first, rank) = (numbering.nodes[id], node.shape.len());
            node.examples = self.batch.among(first, node.extent().len()).next();
            for dim in self.batch.among(first, rank) {
                node.shape[dim] = self.size;
            }
            for (arg, &first_axis) in node.args.iter_mut().zip(&numbering.args[id]) {
                self.narrow(&mut arg.axes, first_axis);
            }
            match &mut node.kind {
                Kind::Update(write) => {
                    let of_value = node.args[1].axes.len().min(write.place.axes.len());
                    self.narrow(&mut write.place.axes[..of_value], first + rank);
                }
                Kind::Gather => is_donor[id] = self.batch.among(numbering.args[id][0] + rank, 1).count() == 1,
                &mut Kind::Call(callee) => {
                    if let (Callee::Primitive(_, types), Some(matrices)) =
                        (&mut program.callees[callee], node.args.first())
                    {
                        let axes: Dims = self.batch.among(numbering.args[id][0], matrices.axes.len()).collect();
                        for ty in types.iter_mut() {
                            for &at in &axes {
                                ty.shape[at] = Size::from(self.size);
                            }
                        }
                    }
                }
                _ => {}
            }
        }
        for (output, &first_axis) in program.outputs.iter_mut().zip(&numbering.outputs) {
            self.narrow(&mut output.axes, first_axis);
        }
        for (callee, numberings) in program.callees.iter_mut().zip(&numbering.bodies) {
            let is_loop = matches!(callee, Callee::Region(Region { kind: RegionKind::While, .. }));
            for (body, numbering) in callee.bodies_mut().iter_mut().zip(numberings) {
                self.apply(body, numbering, is_loop);
            }
        }
        // A lone example is its own donor, which `squeeze` finds.
        if self.drops_donors && self.size > 1 {
            drop_donors(program, &is_donor, is_step);
        }
    }
}

/// Lets inactive examples go on with their own values, whose results the guard throws away.
///
/// That is always right, since a failure deoptimises the run. It pays only if none is to be expected: where nothing
/// is checked, and for an example that has left a loop, but for what may be its indices.
fn drop_donors(program: &mut Program, is_donor: &[bool], is_step: bool) {
    let is_index_check = |node: &Node| node.pinned && (node.is_indexed() || node.dtype == DType::I64);
    let (checks, checks_indices) = (program.any_node(&Node::is_check), program.any_node(&is_index_check));
    let covers: Vec<bool> = (program.nodes.iter())
        .map(|node| node.kind == Kind::Map(Elementwise::Select) && is_donor[node.args[2].node])
        .collect();
    program.replace_nodes(|program, id, node| {
        match covers[id] && (!checks || (is_step && (node.dtype.is_float() || !checks_indices))) {
            true => {
                Event::DonorDropped.count();
                node.args[1].clone()
            }
            false => program.push(node),
        }
    });
}
