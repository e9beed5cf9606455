//! Turns the fused groups of a program into steps, and gives each stored node a buffer and a layout.

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::kernels::Role;
use super::{Action, Buffer, Home, Plan, Step};
use crate::compile::access::{Access, Id};
use crate::compile::backend::Library;
use crate::compile::kernel::Recorder;
use crate::compile::layout::{Strided, packed_like, same_strides, span};
use crate::compile::passes::accumulate::accumulate_products;
use crate::compile::passes::buffers;
use crate::compile::passes::fuse::{Fusion, Group};
use crate::compile::passes::lower::lower;
use crate::compile::passes::partition::{self, Weights};
use crate::compile::program::{Function, Kind, Node, Program, Steps};
use crate::cpu::{Array, Layout};
use crate::error::Result;
use crate::ir::{DType, Dims};

/// A node, or a copy that the planner made, and where it is kept.
pub(in crate::compile) struct Value {
    pub dtype: DType,
    pub shape: Dims,
    pub weights: Weights,
    pub storage: Option<Strided>,
}

/// How a plan's inputs and outputs lie in memory.
pub(in crate::compile) enum Signature {
    /// Inputs are row-major. So are outputs that it computes; others may be views.
    Function,
    /// Each output has a buffer to itself, with exactly its layout.
    Step { steps: Steps, inputs: Vec<Layout>, outputs: Vec<Layout> },
}

pub(super) struct Planner<'a> {
    pub program: &'a Program,
    pub fusion: &'a Fusion<'a>,
    pub library: &'a mut Library,
    pub plan: Plan,
    pub values: Vec<Value>,
    /// Copies of a value that have this dimension innermost.
    pub packs: FxHashMap<(Id, usize), Id>,
    /// The layouts that outputs need of nodes.
    demands: FxHashMap<Id, Layout>,
    /// For each buffer, the last group that reads it so far.
    last_reads: Vec<usize>,
    outputs: Vec<bool>,
    pub steps: Option<Steps>,
    pub has_independent_tiles: bool,
}

/// The plan, and whether the tiles of a scan's body are independent.
pub(in crate::compile) fn plan(
    mut program: Program,
    signature: Signature,
    library: &mut Library,
) -> Result<(Plan, bool)> {
    accumulate_products(&mut program);
    let demands = claim_outputs(&mut program, &signature);
    let mut calls: Vec<_> = std::mem::take(&mut program.calls).into_iter().map(Some).collect();
    let updates: Vec<bool> = calls.iter().flatten().map(|call| call.callee.updates_operand()).collect();
    let fusion = Fusion::of(&program, &updates);
    let mut planner = Planner::new(&program, &fusion, library, demands, &signature);
    for (at, group) in fusion.groups.iter().enumerate() {
        match program.nodes[group.nodes[0]].kind {
            Kind::Call(call) => planner.call(group.nodes[0], calls[call].take().expect("a call has one node"))?,
            _ => planner.group(at, group),
        }
    }
    planner.plan.outputs = program.outputs.iter().map(|output| planner.exposed(output)).collect();
    if let Some(Steps { carries, .. }) = planner.steps {
        let Plan { outputs, buffers, .. } = &mut planner.plan;
        outputs[carries..].iter().for_each(|y| buffers[y.buffer].home = Home::Lent);
    }
    buffers::assign(&mut planner.plan)?;
    Ok((planner.plan, planner.has_independent_tiles))
}

/// The layout of a node of this shape under which `view`, a permutation of it, has `layout`.
fn unpermuted(view: &Access, shape: &[usize], layout: &Layout) -> Layout {
    let stride = |(dim, &size)| view.aligned_axis(dim, size).map_or(0, |axis| layout.strides[axis]);
    Layout::new(shape, shape.iter().enumerate().map(stride).collect(), 0)
}

/// Has each output computed where it is wanted, by a copy if need be, and gives the layouts that this takes.
fn claim_outputs(program: &mut Program, signature: &Signature) -> FxHashMap<Id, Layout> {
    let mut demands = FxHashMap::default();
    for at in 0..program.outputs.len() {
        let output = program.outputs[at].clone();
        let node = &program.nodes[output.node];
        let is_free = output.is_permutation_of(&node.shape) && !demands.contains_key(&output.node);
        let layout = match signature {
            Signature::Function if !node.is_computed() => continue,
            Signature::Function => Layout::row_major(&output.shape()),
            Signature::Step { outputs, .. } => outputs[at].clone(),
        };
        let is_carried_as_it_comes = matches!(signature, Signature::Step { steps, .. } if at < steps.carries)
            && matches!(node.kind, Kind::Result(_))
            && !matches!(program.nodes[node.args[0].node].kind, Kind::Call(call) if program.calls[call].callee.is_scan())
            && unpermuted(&output, &node.shape, &layout).is_row_major();
        if !(is_free && (node.is_computed() || is_carried_as_it_comes)) {
            let (source, dtype) = (output.squeeze(), node.dtype);
            program.outputs[at] = Access::whole(program.nodes.len(), &output.shape());
            let (kind, shape) = (Kind::Map(Function::Copy), source.shape());
            program.nodes.push(Node { kind, dtype, shape, args: smallvec![source], pinned: false });
        }
        let output = &program.outputs[at];
        demands.insert(output.node, unpermuted(output, &program.nodes[output.node].shape, &layout));
    }
    // A base that is laid out as its update can be updated in place.
    for (id, node) in
        program.nodes.iter().enumerate().rev().filter(|(_, node)| matches!(node.kind, Kind::Update { .. }))
    {
        let (view, base) = (&node.args[0], &program.nodes[node.args[0].node]);
        if let Some(layout) = demands.get(&id).filter(|_| base.is_computed() && view.is_permutation_of(&base.shape)) {
            let layout = unpermuted(view, &base.shape, layout);
            demands.entry(view.node).or_insert(layout);
        }
    }
    demands
}

impl<'a> Planner<'a> {
    fn new(
        program: &'a Program,
        fusion: &'a Fusion<'a>,
        library: &'a mut Library,
        demands: FxHashMap<Id, Layout>,
        signature: &Signature,
    ) -> Self {
        let value = |(node, weights): (&Node, _)| Value {
            dtype: node.dtype,
            shape: node.shape.clone(),
            weights,
            storage: None,
        };
        let mut planner = Self {
            program,
            fusion,
            library,
            plan: Plan::default(),
            values: program.nodes.iter().zip(partition::weights(program)).map(value).collect(),
            packs: FxHashMap::default(),
            demands,
            last_reads: vec![],
            outputs: vec![false; program.nodes.len()],
            steps: if let Signature::Step { steps, .. } = signature { Some(*steps) } else { None },
            has_independent_tiles: false,
        };
        program.outputs.iter().for_each(|output| planner.outputs[output.node] = true);
        for (at, &id) in program.inputs.iter().enumerate() {
            let (layout, home) = match signature {
                Signature::Function => (Layout::row_major(&program.nodes[id].shape), Home::Input),
                Signature::Step { steps, inputs, .. } => {
                    (inputs[at].clone(), if at < steps.carries { Home::Input } else { Home::Lent })
                }
            };
            planner.store(id, layout, home);
        }
        planner
    }

    /// Gives a value a new buffer.
    pub fn store(&mut self, id: Id, layout: Layout, home: Home) {
        let buffer = self.plan.buffers.len();
        self.plan.buffers.push(Buffer { dtype: self.values[id].dtype, span: span(&layout), home });
        self.last_reads.push(0);
        self.keep(id, Strided { buffer, layout });
    }

    fn keep(&mut self, id: Id, storage: Strided) {
        let readers = self.fusion.readers.get(id).into_iter().flatten();
        let last = readers.filter_map(|&(reader, _)| self.fusion.group_of[reader]).max().unwrap_or(0);
        let last = if self.outputs.get(id) == Some(&true) { usize::MAX } else { last };
        self.last_reads[storage.buffer] = self.last_reads[storage.buffer].max(last);
        self.values[id].storage = Some(storage);
    }

    /// A value of the planner's own, with the dtype and the dimensions of a view.
    pub fn temporary(&mut self, like: &Access, layout: Layout) -> Access {
        let Value { dtype, weights, .. } = &self.values[like.node];
        let weights = like.axes.iter().map(|axis| if axis.moves() { weights[axis.dim] } else { 0 }).collect();
        self.values.push(Value { dtype: *dtype, shape: like.shape(), weights, storage: None });
        self.store(self.values.len() - 1, layout, Home::Scratch(0));
        Access::whole(self.values.len() - 1, &like.shape())
    }

    /// Where a view of a value lies. A constant gets its buffer when it is first wanted.
    pub fn located(&mut self, access: &Access) -> Strided {
        if self.values[access.node].storage.is_none() {
            let array = match self.program.nodes[access.node].kind {
                Kind::Scalar(value) => Array::scalar(value),
                Kind::Constant(at) => self.program.constants[at].clone(),
                _ => unreachable!("groups come after their operands"),
            };
            self.store(access.node, Layout::row_major(&self.values[access.node].shape), Home::Lent);
            self.plan.constants.push((self.plan.buffers.len() - 1, array));
        }
        self.values[access.node].storage.as_ref().expect("it was just stored").view(access)
    }

    /// As `located`, for what has to be seen as an array.
    pub fn exposed(&mut self, access: &Access) -> Strided {
        let located = self.located(access);
        let home = &mut self.plan.buffers[located.buffer].home;
        if let Home::Scratch(_) = home {
            *home = Home::Own;
        }
        located
    }

    pub fn step(&mut self, action: Action) {
        self.plan.steps.push(Step { action, allocates: vec![], releases: vec![] });
    }

    fn group(&mut self, at: usize, group: &Group) {
        let (program, fusion) = (self.program, self.fusion);
        let nodes: Vec<Id> = group.nodes.iter().copied().filter(|&id| self.prepare(at, id)).collect();
        let is_stored = |id: Id| self.is_stored(at, id);
        let body =
            lower(program, fusion, (group, &nodes), Recorder::new(group.is_wide, self.library.liberty), is_stored);
        let role = match self.steps {
            _ if program.nodes[group.nodes[0]].is_product() => Role::Product,
            Some(steps)
                if fusion.groups.len() == 1
                    && nodes.iter().all(|&id| fusion.is_inline(id))
                    && self.carries_stay_in_lane(&body, steps) =>
            {
                self.has_independent_tiles = true;
                Role::EveryStep(steps.length)
            }
            _ => Role::Fused,
        };
        let unfilled: Vec<Id> = nodes.iter().copied().filter(|&id| self.waits_for_fill(id)).collect();
        let first = self.plan.steps.len();
        self.kernel(body, role, super::print::label(program, &nodes));
        for id in unfilled {
            self.copy(&program.nodes[id].args[0], &Access::whole(id, &program.nodes[id].shape));
            self.plan.steps[first..].rotate_right(1);
        }
    }

    /// Whether it updates a constant in memory that has no layout until the update's kernel is scheduled.
    fn waits_for_fill(&self, id: Id) -> bool {
        let node = &self.program.nodes[id];
        matches!(node.kind, Kind::Update { .. })
            && !self.fusion.is_inline(id)
            && self.values[id].storage.is_none()
            && self.program.scalar(&node.args[0]).is_some()
    }

    fn is_stored(&self, group: usize, id: Id) -> bool {
        self.outputs[id]
            || self.fusion.readers[id].iter().any(|&(reader, _)| self.fusion.group_of[reader] != Some(group))
    }

    /// Fixes a node's storage, if that is not for its kernel to choose. Tells whether it needs the kernel.
    fn prepare(&mut self, group: usize, id: Id) -> bool {
        let (node, demand) = (&self.program.nodes[id], self.demands.get(&id).cloned());
        let (Kind::Update { place, add }, false) = (&node.kind, self.fusion.is_inline(id)) else {
            demand.into_iter().for_each(|layout| self.store(id, layout, Home::Scratch(0)));
            return true;
        };
        let (base, value) = (&node.args[0], &node.args[1]);
        let is_blank = self.program.nodes[base.node].kind == Kind::Blank;
        if let Some(alias) =
            self.merged_in_place(place, value, &node.shape).filter(|_| is_blank && !add && demand.is_none())
        {
            self.keep(id, alias);
            return false;
        }
        let fits = |storage: &Strided| demand.as_ref().is_none_or(|layout| same_strides(layout, &storage.layout));
        if let Some(storage) = self.spare_storage(group, id, base).filter(fits) {
            self.keep(id, storage);
            return true;
        }
        let is_uniform = is_blank || self.program.scalar(base).is_some();
        if is_uniform && demand.is_none() && 2 * value.count() >= node.count() {
            return true;
        }
        let layout = demand.unwrap_or_else(|| match &self.values[base.node].storage {
            Some(storage) => packed_like(&storage.view(base).layout, None),
            None => Layout::row_major(&node.shape),
        });
        self.store(id, layout, Home::Scratch(0));
        if !is_blank {
            self.copy(base, &Access::whole(id, &node.shape));
        }
        true
    }

    /// The storage of a value that fills all of `place`, if its elements already lie as they would there.
    fn merged_in_place(&self, place: &Access, value: &Access, shape: &[usize]) -> Option<Strided> {
        let is_elsewhere = |storage: &&Strided| !self.demands.contains_key(&value.node) && storage.layout.count() > 0;
        let source = self.values[value.node].storage.as_ref().filter(is_elsewhere)?.view(value);
        let stride = |dim| {
            let (unit, _) = place.along(dim).find(|(_, axis)| axis.step == 1)?;
            let stride = source.layout.strides[unit];
            place
                .along(dim)
                .all(|(at, axis)| axis.step > 0 && source.layout.strides[at] == axis.step * stride)
                .then_some(stride)
        };
        let strides = (0..shape.len()).map(stride).collect::<Option<_>>()?;
        let layout = Layout::new(shape, strides, source.layout.offset);
        (place.count() == layout.count()).then_some(Strided { buffer: source.buffer, layout })
    }

    /// The storage of a base that fills a buffer of the plan's own, which nothing but this update still reads.
    fn spare_storage(&self, group: usize, update: Id, base: &Access) -> Option<Strided> {
        let node = &self.program.nodes[base.node];
        let storage = self.values[base.node].storage.as_ref()?.view(base);
        let is_own = matches!(self.plan.buffers[storage.buffer].home, Home::Scratch(_));
        let is_read_here = self.fusion.groups[group].nodes.iter().any(|&id| {
            let args = self.program.nodes[id].args.iter().skip(usize::from(id == update));
            args.filter_map(|arg| self.values[arg.node].storage.as_ref()).any(|other| other.buffer == storage.buffer)
        });
        let is_whole =
            base.is_permutation_of(&node.shape) && storage.layout.offset == 0 && !storage.layout.may_overlap();
        let is_tight =
            self.plan.buffers[storage.buffer].span.len() == node.count() || !self.demands.contains_key(&update);
        (is_own && is_whole && is_tight && !is_read_here && self.last_reads[storage.buffer] == group).then_some(storage)
    }
}
