//! From a kernel to a launch: its schedule, the layouts that follow from that, and the steps around it.

use rustc_hash::FxHashSet;

use super::body::Planner;
use super::notes::{mark_scalar_calls, plain_note};
use crate::compile::coverage::Event;
use crate::compile::kernel::{Kernel, Recorder};
use crate::compile::plan::{Action, Launch, Note, Step};
use crate::compile::program::{Access, Axis, Elementwise, Fold, Id};
use crate::compile::schedule::{Addressed, CostModel, Division, Partial, Strided, interleave, packed_like, span};
use crate::compile::target::CACHE_LINE;
use crate::ir::{DType, Dims, Layout, Scalar};

/// The chunks' own copies of a node.
struct Copies {
    /// With the chunk as its first axis.
    rows: Access,
    /// The part of the node that the kernel writes. That of one segment is not all of it.
    total: Access,
    fold: Fold,
    accumulates: bool,
}

impl Planner<'_> {
    pub fn step(&mut self, action: Action, note: Note) {
        self.steps.push(Step { action, note: Some(self.draft.plan.notes.len()), native: None });
        self.draft.plan.notes.push(note);
    }

    fn recorder(&self, like: &Access) -> Recorder {
        Recorder::new(self.values[like.node].dtype != DType::F32)
    }

    pub fn copy(&mut self, from: &Access, to: &Access) {
        if let Some(value) = self.program.nodes.get(from.node).and_then(|_| self.program.scalar(from)) {
            return self.fill(to, value);
        }
        let mut recorder = self.recorder(from);
        let value = recorder.load(from.clone(), None);
        recorder.store(to.clone(), value, None);
        self.kernel(recorder.finish(from.shape()), false, false, plain_note("copy"));
    }

    pub fn fill(&mut self, to: &Access, value: Scalar) {
        let mut recorder = self.recorder(to);
        recorder.store(to.clone(), recorder.number(value), None);
        self.kernel(recorder.finish(to.shape()), false, false, plain_note("fill"));
    }

    /// A copy of a view, in this layout.
    pub fn copied(&mut self, from: &Access, layout: Layout) -> Access {
        let storage = self.own_buffer(self.values[from.node].dtype, layout);
        let copy = self.temporary(from, storage);
        self.copy(from, &copy);
        copy
    }

    /// `may_pack` lets it copy operands into a better layout first.
    pub fn kernel(&mut self, mut kernel: Kernel, is_product: bool, may_pack: bool, mut note: Note) {
        if kernel.insts.is_empty() {
            return;
        }
        kernel.accesses().filter(|(inst, _)| !inst.writes()).for_each(|(_, place)| _ = self.located(place));
        let target = self.draft.target;
        let costs = CostModel::new(&kernel, &self.values, &target, may_pack);
        let lane = costs.lane(is_product);
        for (node, dim) in costs.packs(lane) {
            Event::PackedOperand.count();
            let packed = self.packed(node, dim);
            let is_served = |place: &&mut Access| {
                place.node == node && place.axes[lane] == Axis { dim, step: 1, ..place.axes[lane] }
            };
            kernel.places.iter_mut().filter(is_served).for_each(|place| place.node = packed);
        }
        let costs = CostModel::new(&kernel, &self.values, &target, false);
        let (order, info) = (costs.order(lane, is_product), costs.loops);
        Event::LanesAlongSum.count_if(info[lane].is_reduced);
        kernel.places.iter().for_each(|place| self.lay_out(place, &order, lane));

        let located: Vec<_> =
            kernel.places.iter().map(|place| (self.values[place.node].dtype, self.located(place))).collect();
        let mut addressed = Addressed::new(&kernel, &located, &order, &info, lane);
        interleave(&mut addressed.nest, is_product, &target);
        let sizes: Vec<usize> =
            kernel.places.iter().map(|place| self.values[place.node].shape.iter().product()).collect();
        let division = Division::of(&addressed, &sizes, is_product, !self.draft.is_in_shard, &target);

        let (copies, rows) = self.divert_to_copies(&kernel, &mut addressed, &division);
        let written: FxHashSet<Id> =
            kernel.accesses().filter(|(inst, _)| inst.writes()).map(|(_, place)| place.node).collect();
        let bytes = |id: Id| self.values[id].shape.iter().product::<usize>() * self.values[id].dtype.size_in_bytes();
        note.bytes_written = written.into_iter().map(bytes).sum();
        mark_scalar_calls(&mut note, &kernel);
        let launch = Launch::new(addressed, &division, &rows, &mut self.draft.library);
        self.step(Action::Launch(launch), note);
        copies.iter().for_each(|copies| self.fold_copies(copies));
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
        if (stride * bytes).is_multiple_of(self.draft.target.conflicting_stride) {
            stride += CACHE_LINE / bytes;
        }
        for dim in (0..value.shape.len()).rev().filter(|dim| !looped.contains(dim)) {
            layout.strides[dim] = stride as isize;
            stride *= value.shape[dim];
        }
        self.store(place.node, layout);
    }

    /// Has each chunk write its partial results to a row of a temporary. Gives those, and for each partial
    /// result the bytes from one row to the next.
    fn divert_to_copies(
        &mut self,
        kernel: &Kernel,
        addressed: &mut Addressed,
        division: &Division,
    ) -> (Vec<Copies>, Vec<isize>) {
        let (mut all, mut row_bytes): (Vec<Copies>, _) = (vec![], vec![]);
        let count = division.chunks.map_or(1, |chunks| chunks.count);
        for &Partial { stream, place, fold, accumulates } in &division.partials {
            let total = kernel.places[place].node;
            let (whole, dtype) = (Access::whole(total, &self.values[total].shape), self.values[total].dtype);
            let Strided { layout, .. } = self.located(&whole);
            let (row, bytes) = (span(&layout), dtype.size_in_bytes().cast_signed());
            if all.iter().all(|copies| copies.total.node != total) {
                // A row has the strides of the node, so that the nest need not change.
                let mut rows = Layout { offset: layout.offset - row.start, ..layout.clone() };
                rows.shape.insert(0, count);
                rows.strides.insert(0, row.len().next_multiple_of(CACHE_LINE / bytes as usize) as isize);
                let like = whole.expand(&rows.shape);
                let storage = self.own_buffer(dtype, rows);
                if accumulates {
                    let count = span(&storage.layout).len();
                    let flat = Strided { buffer: storage.buffer, layout: Layout::row_major(&[count]) };
                    let all = self.temporary(&whole.with_axes([Axis::broadcast(count)]), flat);
                    self.fill(&all, fold.identity(dtype));
                }
                let rows = self.temporary(&like, storage);
                all.push(Copies { rows, total: written_part(kernel, whole.clone()), fold, accumulates });
            }
            let rows = all.iter().find(|copies| copies.total.node == total).map(|copies| copies.rows.clone());
            let rows = self.located(&rows.expect("it has been added"));
            let base = &mut addressed.bases[stream];
            (base.buffer, base.offset) = (rows.buffer, base.offset - row.start * bytes);
            row_bytes.push(rows.layout.strides[0] * bytes);
        }
        (all, row_bytes)
    }

    fn fold_copies(&mut self, &Copies { ref rows, ref total, fold, accumulates }: &Copies) {
        Event::ChunksOfSegment.count_if(total.shape() != self.values[total.node].shape);
        let narrowed = |rows: Access, dim: usize| rows.narrow(dim + 1, total.start[dim], total.axes[dim].size);
        let (mut recorder, rows) = (self.recorder(rows), (0..total.axes.len()).fold(rows.clone(), narrowed));
        if accumulates {
            let row = |at| rows.narrow(0, at, 1).with_axes(rows.axes[1..].iter().copied());
            let terms: Vec<_> = (0..rows.axes[0].size).map(|at| (recorder.load(row(at), None), None)).collect();
            let sum = recorder.fold(fold, Elementwise::TIMES, self.values[total.node].dtype, &terms);
            recorder.store(total.clone(), sum, Some(fold));
            return self.kernel(recorder.finish(total.shape()), false, false, plain_note("partial results"));
        }
        let value = recorder.load(rows.clone(), None);
        recorder.reduce(fold, total.expand(&rows.shape()), (value, None), false);
        self.kernel(recorder.finish(rows.shape()), false, false, plain_note("partial results"));
    }
}

/// The range around all that a kernel writes of a node, given as a view of the whole.
fn written_part(kernel: &Kernel, mut part: Access) -> Access {
    let places = kernel.accesses().filter(|(inst, _)| inst.writes()).map(|(_, place)| place);
    let places: Vec<&Access> = places.filter(|place| place.node == part.node).collect();
    for dim in 0..part.axes.len() {
        let bounds = places.iter().map(|place| place.bounds(dim));
        let (low, high) = bounds.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).expect("the kernel writes the node");
        part = part.narrow(dim, low.cast_unsigned(), high.abs_diff(low) + 1);
    }
    part
}
