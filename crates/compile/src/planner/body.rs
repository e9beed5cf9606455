//! Plans one program, given where its inputs are and where its outputs are wanted.

use std::borrow::Cow;

use rustc_hash::{FxHashMap, FxHashSet};

use super::shared::{Front, Joined};
use super::value::Value;
use super::weights::weights;
use crate::eager::{self, Array};
use crate::error::Result;
use crate::fuse::Groups;
use crate::ir::{DType, Dims, Layout, Primitive, Scalar, Type, sizes, sort_by_key};
use crate::kernel::BufferId;
use crate::kernel::{Kernel, Kernels};
use crate::plan::{Buffer, Launch, Note, Plan, Step, Storage};
use crate::plan::{Strided, span};
use crate::program::{Access, Axis, Id, Kind, Node, Program, Role};
use crate::target::Target;

/// A processor that turns kernels into launches.
pub trait Scheduler: Target + Copy {
    type Launch: Launch;
    /// What the launches of one plan share, such as the code of equal kernels.
    type Library: Default;

    /// Adds the steps that run a kernel. What it reads is stored. A value that it writes and that has no storage yet
    /// gets the layout that suits the schedule.
    fn launch(planner: &mut Planner<Self>, kernel: Kernel, how: Launching, note: Note);

    /// Has the last word on the steps of a body. No other steps use the `temporaries`.
    fn arrange(_planner: &mut Planner<Self>, _temporaries: &[BufferId]) {}

    /// The room that a buffer takes in scratch memory, unless that overflows.
    fn padded(bytes: usize) -> Option<usize>;
}

#[derive(Clone, Copy)]
pub struct Launching {
    pub is_product: bool,
    /// Whether operands may be copied into a better layout first.
    pub may_pack: bool,
}

/// A program at each stage so far.
#[derive(Clone, Copy)]
pub struct Stages<'a> {
    pub program: &'a Program,
    pub groups: &'a Groups,
    pub kernels: &'a Kernels,
}

/// The plan under construction, which all bodies share.
pub struct Draft<S: Scheduler> {
    pub plan: Plan<S::Launch>,
    pub library: S::Library,
    pub target: S,
    /// The buffers that the present scope keeps in its scratch memory.
    pub scratch: Vec<BufferId>,
    /// The buffers that are to hold 0, 1, 2 and so on.
    pub positions: Vec<BufferId>,
    /// Whether the present scope is that of a shard.
    pub is_in_shard: bool,
    pub(super) front: Front,
    /// The nodes of the next body that are parts of a result whose layout is open.
    pub(super) joined: FxHashMap<Id, Joined>,
}

pub struct Planner<'a, S: Scheduler> {
    pub draft: &'a mut Draft<S>,
    pub program: &'a Program,
    pub groups: &'a Groups,
    pub kernels: &'a Kernels,
    pub steps: Vec<Step<S::Launch>>,
    /// One for each node, and then the planner's own.
    pub values: Vec<Value>,
    /// Copies of a value that have this dimension innermost.
    pub packs: FxHashMap<(Id, usize), Id>,
    /// Where nodes are wanted.
    pub demands: FxHashMap<Id, Strided>,
    /// The buffers that this body may overwrite.
    pub owned: FxHashSet<BufferId>,
    /// For each buffer, the last group that reads it so far.
    pub last_reads: FxHashMap<BufferId, usize>,
    /// For each node, the last group that reads it, be it as a part of another node.
    pub last_readers: Vec<usize>,
    pub is_output: Vec<bool>,
    pub(super) joined: FxHashMap<Id, Joined>,
    /// Where the buffers that this body made start among `Draft::scratch`.
    first_temporary: usize,
}

impl Stages<'_> {
    pub fn body(self, callee: usize, at: usize) -> Self {
        let program = &self.program.callees[callee].bodies()[at];
        Self { program, groups: &self.groups.bodies[callee][at], kernels: &self.kernels.bodies[callee][at] }
    }
}

/// Where a node of this shape must lie for `view`, a permutation of it, to lie at `wanted`.
pub fn unpermuted(view: &Access, shape: &[usize], wanted: &Strided) -> Strided {
    let stride = |(dim, &size)| view.aligned_axis(dim, size).map_or(0, |axis| wanted.layout.strides[axis]);
    let layout = Layout::new(shape, shape.iter().enumerate().map(stride).collect(), wanted.layout.offset);
    Strided { buffer: wanted.buffer, layout }
}

/// Where a node of this shape must lie for `view`, which splits its dimensions, to lie at `wanted`, if it can.
pub fn merged(view: &Access, shape: &[usize], wanted: &Strided) -> Option<Strided> {
    let stride = |dim| {
        let (unit, _) = view.along(dim).find(|(_, axis)| axis.step == 1)?;
        let stride = wanted.layout.strides[unit];
        let is_in_step = |(at, axis): (usize, Axis)| axis.step > 0 && wanted.layout.strides[at] == axis.step * stride;
        view.along(dim).all(is_in_step).then_some(stride)
    };
    let strides = (0..shape.len()).map(stride).collect::<Option<_>>()?;
    let layout = Layout::new(shape, strides, wanted.layout.offset);
    (view.count() == layout.count()).then_some(Strided { buffer: wanted.buffer, layout })
}

impl<S: Scheduler> Draft<S> {
    pub fn new(target: S) -> Self {
        Self {
            plan: Plan::default(),
            library: S::Library::default(),
            target,
            scratch: vec![],
            positions: vec![],
            is_in_shard: false,
            front: Front::default(),
            joined: FxHashMap::default(),
        }
    }

    pub fn buffer(&mut self, dtype: DType, layout: Layout, storage: Storage) -> Strided {
        let buffer = self.plan.buffers.insert(Buffer { dtype, span: span(&layout), storage });
        self.scratch.extend((storage == Storage::Scratch).then_some(buffer));
        Strided { buffer, layout }
    }

    /// Scratch memory that the scope around the present body has yet to take as its own.
    pub(super) fn outer_buffer(&mut self, dtype: DType, layout: Layout) -> Strided {
        let storage = self.buffer(dtype, layout, Storage::Scratch);
        self.scratch.pop();
        storage
    }

    /// A layout for what passes between the runs of a body: innermost are a shard's examples, or else what is
    /// too long to be unrolled.
    pub fn preferred(&self, shape: &[usize], examples: Option<usize>) -> Layout {
        let mut order: Dims = (0..shape.len()).collect();
        sort_by_key(&mut order, |&dim| (Some(dim) == examples, shape[dim] > self.target.thresholds().max_unrolled));
        Layout::packed(shape, order.into_iter())
    }

    /// Makes the tables of positions that kernels read. One may be too large for memory.
    pub fn fill_positions(&mut self) -> Result<()> {
        for &buffer in &self.positions {
            let Buffer { dtype, ref span, .. } = self.plan.buffers[buffer];
            let run = |primitive, operands: &mut [Cow<Array>], dtype| {
                eager::run(&primitive, operands, &[Type::new(dtype, sizes(&[span.len()]))]).map(|mut all| all.remove(0))
            };
            let mut table = run(Primitive::Iota(span.len().into()), &mut [], DType::I64)?;
            if dtype != DType::I64 {
                table = run(Primitive::Cast(dtype), &mut [Cow::Owned(table)], dtype)?;
            }
            self.plan.constants.push((buffer, table));
        }
        Ok(())
    }

    /// Plans the steps of a program. It may overwrite the `owned` inputs. Its outputs are then still to be delivered,
    /// which costs nothing for those that could be computed at their destination.
    pub fn body<'a>(
        &'a mut self,
        Stages { program, groups, kernels }: Stages<'a>,
        inputs: &[Strided],
        owned: &[usize],
        destinations: &[Option<Strided>],
    ) -> Result<Planner<'a, S>> {
        let value = |(node, weights): (&Node, _)| Value {
            dtype: node.dtype,
            shape: node.shape.clone(),
            weights,
            examples: node.examples,
            is_invariant: false,
            storage: None,
        };
        let mut planner = Planner {
            first_temporary: self.scratch.len(),
            joined: std::mem::take(&mut self.joined),
            draft: self,
            program,
            groups,
            kernels,
            steps: vec![],
            values: program.nodes.iter().zip(weights(program)).map(value).collect(),
            packs: FxHashMap::default(),
            demands: FxHashMap::default(),
            owned: owned.iter().map(|&at| inputs[at].buffer).collect(),
            last_reads: FxHashMap::default(),
            last_readers: last_readers(program, groups),
            is_output: vec![false; program.nodes.len()],
        };
        for output in &program.outputs {
            planner.is_output[output.node] = true;
        }
        planner.demand(destinations);
        for (id, node) in program.nodes.iter().enumerate() {
            if let Kind::Input(at) = node.kind {
                let Strided { buffer, layout } = &inputs[at];
                planner.values[id].is_invariant = planner.draft.front.unchanged.contains(buffer);
                planner.keep(id, Strided { buffer: *buffer, layout: squeezed(layout) });
            }
        }
        for (at, (group, kernel)) in groups.groups.iter().zip(&kernels.of_group).enumerate() {
            match kernel {
                Some(kernel) => planner.group(at, kernel),
                None if matches!(program.nodes[group.nodes[0]].kind, Kind::Concat(_)) => {
                    planner.hold_parts(group.nodes[0])
                }
                None => planner.call(group.nodes[0])?,
            }
        }
        Ok(planner)
    }
}

fn last_readers(program: &Program, groups: &Groups) -> Vec<usize> {
    let mut last = vec![0; program.nodes.len()];
    for (id, node) in program.nodes.iter().enumerate().rev() {
        let read_at = if matches!(node.kind, Kind::Concat(_)) { last[id] } else { groups.group_of[id].unwrap_or(0) };
        for arg in &node.args {
            last[arg.node] = last[arg.node].max(read_at);
        }
    }
    last
}

fn squeezed(layout: &Layout) -> Layout {
    let (shape, strides) = layout.dims().filter(|&(size, _)| size != 1).unzip();
    Layout { shape, strides, offset: layout.offset }
}

impl<S: Scheduler> Planner<'_, S> {
    /// Asks for outputs at their destinations, and for the first carries of loops in buffers that the loops take over.
    fn demand(&mut self, destinations: &[Option<Strided>]) {
        let program = self.program;
        for (output, destination) in program.outputs.iter().zip(destinations) {
            let shape = &program.nodes[output.node].shape;
            let wanted = destination.as_ref().and_then(|destination| match output.is_permutation_of(shape) {
                true => Some(unpermuted(output, shape, destination)),
                false => merged(output, shape, destination).filter(|_| output.splits_all_of(shape)),
            });
            if let Some(wanted) = wanted.filter(|_| !matches!(program.nodes[output.node].kind, Kind::Input(_))) {
                self.owned.insert(wanted.buffer);
                self.demands.insert(output.node, wanted);
            }
        }
        self.pass_demands_to_bases();
        for (call, region) in program.nodes.iter().filter_map(|node| Some((node, program.region(node)?))) {
            let carries =
                call.args.iter().zip(&region.roles).filter(|(_, role)| matches!(role, Role::Carry | Role::Adjoint));
            for (first, _) in carries.filter(|(first, _)| program.origin(first).is_none()) {
                let node = &program.nodes[first.node];
                let storage = self.own_buffer(node.dtype, self.draft.preferred(&node.shape, node.examples));
                self.demands.insert(first.node, storage);
            }
        }
    }

    pub fn own_buffer(&mut self, dtype: DType, layout: Layout) -> Strided {
        let storage = self.draft.buffer(dtype, layout, Storage::Scratch);
        self.owned.insert(storage.buffer);
        storage
    }

    /// Gives a value a new buffer.
    pub fn store(&mut self, id: Id, layout: Layout) {
        let dtype = self.values[id].dtype;
        let storage = match self.joined.get_mut(&id) {
            Some(joined) => joined.part(self.draft, dtype, &layout),
            None => self.own_buffer(dtype, layout),
        };
        self.keep(id, storage);
    }

    pub fn keep(&mut self, id: Id, storage: Strided) {
        let readers = self.groups.readers.get(id).into_iter().flatten();
        let last = readers.filter_map(|&(reader, _)| self.groups.group_of[reader]).max().unwrap_or(0);
        let last = if self.is_output.get(id) == Some(&true) { usize::MAX } else { last };
        let last_read = self.last_reads.entry(storage.buffer).or_default();
        *last_read = last.max(*last_read);
        self.values[id].storage = Some(storage);
    }

    /// A value of the planner's own, with the dtype and the dimensions of a view.
    pub fn temporary(&mut self, like: &Access, storage: Strided) -> Access {
        let Value { dtype, ref weights, examples, .. } = self.values[like.node];
        let weights = like.axes.iter().map(|axis| if axis.moves() { weights[axis.dim] } else { 0 }).collect();
        let examples = like.axes.iter().position(|axis| axis.moves() && Some(axis.dim) == examples);
        let storage = Strided { layout: squeezed(&storage.layout), ..storage };
        let (shape, whole) = (storage.layout.shape.clone(), Access::whole(self.values.len(), &like.shape()));
        self.values.push(Value { dtype, shape, weights, examples, is_invariant: false, storage: Some(storage) });
        whole
    }

    /// Where a view of a value lies. A constant gets its buffer when it is first wanted.
    pub fn located(&mut self, access: &Access) -> Strided {
        if self.values[access.node].storage.is_none() {
            let node = &self.program.nodes[access.node];
            let layout =
                if node.kind == Kind::Undef { Layout::uniform(&node.shape) } else { Layout::row_major(&node.shape) };
            let storage = self.draft.buffer(node.dtype, layout, Storage::Given);
            let (buffer, constants) = (storage.buffer, &mut self.draft.plan.constants);
            match node.kind {
                Kind::Scalar(value) => constants.push((buffer, Array::scalar(value))),
                Kind::Undef => constants.push((buffer, Array::full(Scalar::zero(node.dtype), &node.shape))),
                Kind::Constant(at) => constants.push((buffer, self.program.constants[at].clone())),
                Kind::Positions => self.draft.positions.push(buffer),
                _ => unreachable!("groups come after their operands"),
            }
            self.keep(access.node, storage);
        }
        self.values[access.node].storage.as_ref().expect("it was just stored").view(access)
    }

    /// Copies an output to its destination, unless it is there. Tells where it is then.
    pub fn deliver(&mut self, at: usize, destination: Option<&Strided>) -> Strided {
        let output = &self.program.outputs[at];
        let located = self.located(output);
        let Some(destination) = destination.filter(|destination| !located.is_at(destination)) else { return located };
        let output = output.squeeze();
        let to = self.temporary(&output, destination.clone());
        self.copy(&output, &to);
        destination.clone()
    }

    pub fn finish(mut self) -> Vec<Step<S::Launch>> {
        let temporaries = self.draft.scratch[self.first_temporary..].to_vec();
        S::arrange(&mut self, &temporaries);
        self.steps
    }
}
