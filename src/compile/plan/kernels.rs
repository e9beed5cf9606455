//! From a register program to a launch: layouts, loops, addresses and tiles.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;

use super::planner::Planner;
use super::{Action, Home};
use crate::compile::access::{Access, Axis, Id};
use crate::compile::backend::{Base, Launch};
use crate::compile::kernel::{Body, Fold, Inst, Kernel, Loop, Place, Recorder, Stream};
use crate::compile::layout::{BufferId, CACHE_LINE, packed_like, span};
use crate::compile::passes::schedule::{About, Survey};
use crate::compile::passes::simplify::Liberty;
use crate::compile::passes::tile::{self, Cut};
use crate::compile::program::{Kind, Steps};
use crate::cpu::Layout;
use crate::ir::{DType, Dims};

/// Entries of an unrolled dimension that lie a multiple of this many bytes apart would compete for one
/// set of a cache, so a line is left between them.
const CONFLICTING_STRIDE: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Fused,
    Product,
    /// A kernel of the planner's own.
    Auxiliary,
    /// The whole body of a scan with this many steps.
    EveryStep(usize),
}

impl Planner<'_> {
    pub fn copy(&mut self, from: &Access, to: &Access) {
        let mut recorder = self.recorder(from);
        let value = match self.program.nodes.get(from.node).map(|node| &node.kind) {
            Some(&Kind::Scalar(value)) => recorder.number(value),
            _ => recorder.load(from.clone()),
        };
        recorder.store(to.clone(), value, false);
        self.kernel(recorder.finish(from.shape()), Role::Auxiliary, "copy".into());
    }

    /// A copy of a view, in this layout.
    pub fn copied(&mut self, from: &Access, layout: Layout) -> Access {
        let copy = self.temporary(from, layout);
        self.copy(from, &copy);
        copy
    }

    fn recorder(&self, like: &Access) -> Recorder {
        Recorder::new(self.values[like.node].dtype.size_in_bytes() == 8, Liberty::None)
    }

    pub fn kernel(&mut self, mut body: Body, role: Role, label: String) {
        if body.insts.is_empty() {
            return;
        }
        if body.sizes.is_empty() {
            body.sizes.push(1);
            body.places.iter_mut().for_each(|place| place.axes.push(Axis::broadcast(1)));
        }
        for inst in &body.insts {
            if let Inst::Load { place } = *inst {
                self.located(&body.places[place as usize]);
            }
        }
        let (target, is_product) = (self.library.target(body.is_wide), role == Role::Product);
        let survey = Survey::new(&body, &self.values, target, matches!(role, Role::Fused | Role::Product));
        let lane = survey.lane(is_product);
        for (node, dim) in survey.packs(lane) {
            let packed = self.packed(node, dim);
            let reads = body
                .places
                .iter_mut()
                .filter(|place| place.node == node && place.axes[lane] == Axis { dim, step: 1, ..place.axes[lane] });
            reads.for_each(|place| place.node = packed);
        }
        let survey = Survey::new(&body, &self.values, target, false);
        let (order, loops) = (survey.order(lane, is_product), survey.loops);
        body.places.iter().for_each(|place| self.lay_out(place, &order, lane));

        let (mut kernel, mut bases, loops) = self.addressed(&body, &order, &loops, lane);
        tile::interleave(&mut kernel, is_product, target);
        let repeats = if let Role::EveryStep(steps) = role { steps } else { 1 };
        let tasks = tile::task_count(&kernel, repeats, target);
        let chunks = tile::chunks(&kernel, &loops, tasks, is_product, target);
        let count = chunks.map_or(1, |Cut { along, length }| kernel.loops[along].size.div_ceil(length));
        let partials = if count > 1 { self.divert_to_partials(&body, &kernel, &mut bases, count) } else { vec![] };
        let tiles = tile::tiles(&kernel, &loops, tasks.div_ceil(count), target);
        // Chunks whose additions to memory may meet must take turns.
        let is_parallel = tasks > 1 && chunks.is_none_or(|cut| !loops[cut.along].overlaps);
        let launch = Launch::new(kernel, bases, [tiles, chunks], is_parallel, self.library);
        self.step(Action::Launch { launch, label });
        for (fold, partial, total) in partials {
            self.fold_partials(fold, &partial, total);
        }
    }

    /// A copy of a value that has this dimension innermost, and the others in their order.
    fn packed(&mut self, id: Id, innermost: usize) -> Id {
        if let Some(&packed) = self.packs.get(&(id, innermost)) {
            return packed;
        }
        let whole = Access::whole(id, &self.values[id].shape);
        let layout = packed_like(&self.located(&whole).layout, Some(innermost));
        let packed = self.copied(&whole, layout).node;
        self.packs.insert((id, innermost), packed);
        packed
    }

    /// Gives a result that has no layout yet the order of the loops, with the lanes innermost and the
    /// unrolled dimensions outermost.
    fn lay_out(&mut self, place: &Access, order: &[usize], lane: usize) {
        let value = &self.values[place.node];
        if value.storage.is_some() {
            return;
        }
        let loops = order.iter().filter(|&&at| at != lane).chain([&lane]).map(|&at| place.axes[at]);
        let mut looped = Dims::new();
        for axis in loops.filter(Axis::moves) {
            looped.retain(|dim| *dim != axis.dim);
            looped.push(axis.dim);
        }
        let mut layout = Layout::packed(&value.shape, looped.iter().copied());
        let (mut stride, bytes) = (layout.distinct_count(), value.dtype.size_in_bytes());
        if (stride * bytes).is_multiple_of(CONFLICTING_STRIDE) {
            stride += CACHE_LINE / bytes;
        }
        for dim in (0..value.shape.len()).rev().filter(|dim| !looped.contains(dim)) {
            layout.strides[dim] = stride as isize;
            stride *= value.shape[dim];
        }
        self.store(place.node, layout, Home::Scratch(0));
    }

    /// The kernel, with neighbouring loops merged where every address allows it; the start of each of its
    /// streams; and what is known of each loop.
    fn addressed(
        &mut self,
        body: &Body,
        order: &[usize],
        about: &[About],
        lane: usize,
    ) -> (Kernel, Vec<Base>, Vec<About>) {
        let mut streams: IndexMap<(BufferId, Stream), Base, FxBuildHasher> = IndexMap::default();
        let mut place = |access: &Access| {
            let (located, dtype) = (self.located(access), self.values[access.node].dtype);
            let (used, whole) = (span(&located.layout), &self.plan.buffers[located.buffer].span);
            assert!(whole.start <= used.start && used.end <= whole.end, "kernels stay in their buffers");
            let bytes = dtype.size_in_bytes() as isize;
            let strides = order.iter().map(|&at| located.layout.strides[at] * bytes).collect();
            let (buffer, offset) = (located.buffer, located.layout.offset * bytes);
            let entry = streams.entry((buffer, Stream { strides, is_bool: dtype == DType::Bool }));
            Place {
                stream: entry.index(),
                offset: offset - entry.or_insert(Base { buffer, offset, chunk_stride: None }).offset,
            }
        };
        let places = body.places.iter().map(&mut place).collect();
        let (mut streams, bases): (Vec<Stream>, Vec<Base>) =
            streams.into_iter().map(|((_, stream), base)| (stream, base)).unzip();

        let mut loops: Vec<Loop> = order
            .iter()
            .map(|&at| Loop { size: body.sizes[at], unroll: 1, is_reduced: about[at].is_reduced })
            .collect();
        let mut about: Vec<About> = order.iter().map(|&at| about[at]).collect();
        let mut lane = order.iter().position(|&at| at == lane).unwrap_or_default();
        for inner in (1..loops.len()).rev() {
            let outer = inner - 1;
            let in_step = |stream: &Stream| stream.strides[outer] == stream.strides[inner] * loops[inner].size as isize;
            let are_alike =
                about[outer].is_reduced == about[inner].is_reduced && about[outer].overlaps == about[inner].overlaps;
            if outer != lane && are_alike && streams.iter().all(in_step) {
                loops[inner].size *= loops[outer].size;
                loops.remove(outer);
                about.remove(inner);
                streams.iter_mut().for_each(|stream| _ = stream.strides.remove(outer));
                lane -= usize::from(lane > outer);
            }
        }
        (Kernel { insts: body.insts[..].into(), is_wide: body.is_wide, loops, lane, places, streams }, bases, about)
    }

    /// Has each of `count` chunks put its reductions into a row of a temporary. Gives each temporary,
    /// with how and into what its rows are folded.
    fn divert_to_partials(
        &mut self,
        body: &Body,
        kernel: &Kernel,
        bases: &mut [Base],
        count: usize,
    ) -> Vec<(Fold, Access, Id)> {
        let reductions = kernel
            .reductions()
            .map(|(fold, place, _)| (fold, body.places[place as usize].node, kernel.places[place as usize].stream));
        let divert = |(fold, total, stream): (Fold, Id, usize)| {
            let Layout { mut shape, mut strides, .. } =
                self.located(&Access::whole(total, &self.values[total].shape)).layout;
            let (dtype, row) = (self.values[total].dtype, self.plan.buffers[bases[stream].buffer].span.end);
            shape.insert(0, count);
            strides.insert(0, row);
            let rows = Access::whole(total, &shape[1..]).expand(&shape);
            let partial = self.temporary(&rows, Layout::new(&shape, strides, 0));
            bases[stream].buffer = self.located(&partial).buffer;
            bases[stream].chunk_stride = Some(row * dtype.size_in_bytes() as isize);
            (fold, partial, total)
        };
        reductions.collect::<IndexSet<_, FxBuildHasher>>().into_iter().map(divert).collect()
    }

    fn fold_partials(&mut self, fold: Fold, partial: &Access, total: Id) {
        let mut recorder = self.recorder(partial);
        let value = recorder.load(partial.clone());
        recorder.reduce(
            fold,
            Access::whole(total, &self.values[total].shape).expand(&partial.shape()),
            (value, None),
            false,
        );
        self.kernel(recorder.finish(partial.shape()), Role::Auxiliary, "partial results".into());
    }

    /// Whether each pass through the loops reads only those carries that the same pass wrote a step earlier.
    pub fn carries_stay_in_lane(&self, body: &Body, steps: Steps) -> bool {
        let carries = self.program.inputs.iter().zip(&self.program.outputs).take(steps.carries);
        carries.into_iter().all(|(&input, output)| {
            let Some(written) = body.places.iter().find(|place| place.node == output.node) else {
                return false;
            };
            let is_same_element = |read: &Access| output.aligned_to(read, written);
            body.places.iter().filter(|place| place.node == input).all(is_same_element)
        })
    }
}

impl Access {
    /// Whether `read`, a place in a node that has this view's shape, moves as `written` does in this view's node.
    fn aligned_to(&self, read: &Self, written: &Self) -> bool {
        let moves_alike = |(read, written): (&Axis, &Axis)| read.step == 1 && self.axes[read.dim] == *written;
        read.axes.iter().zip(&written.axes).all(moves_alike)
    }
}
