//! From a fused group to a register program: a register for each entry of a node's unrolled dimensions.

use rustc_hash::FxHashMap;

use super::inst::{Kernel, Reg};
use super::recorder::Recorder;
use super::simplify::Term;
use crate::fuse::{Group, Groups};
use crate::ir::{Dims, Scalar};
use crate::program::{Access, Axis, Elementwise, Fold, Id, Kind, Node, Program, Source, Write, points};

struct Lowering<'a> {
    program: &'a Program,
    groups: &'a Groups,
    group: &'a Group,
    recorder: Recorder,
    /// The entries of each inline node, in row-major order of its unrolled dimensions.
    entries: FxHashMap<Id, Vec<Reg>>,
}

pub fn lower_group(program: &Program, groups: &Groups, group: &Group, is_stored: &dyn Fn(Id) -> bool) -> Kernel {
    let (recorder, entries) = (Recorder::default(), FxHashMap::default());
    let mut lowering = Lowering { program, groups, group, recorder, entries };
    for &id in &group.nodes {
        match program.nodes[id].write() {
            _ if groups.inline[id] => lowering.inline(id, is_stored(id)),
            Some(write) => lowering.update(id, write),
            None => lowering.reduction(id),
        }
    }
    lowering.recorder.finish(group.sizes.clone())
}

impl Lowering<'_> {
    /// The extent, with each dimension that is not unrolled cut to its first entry.
    fn unrolled_extent(&self, id: Id) -> Dims {
        let sizes = self.program.nodes[id].extent().into_iter().zip(&self.groups.unrolled[id]);
        sizes.map(|(size, &is_unrolled)| if is_unrolled { size } else { 1 }).collect()
    }

    /// The element at `point` of a view whose axes are those of a node's extent from `first` on, as a
    /// view whose axes are the loops.
    fn at(&self, id: Id, view: &Access, first: usize, point: &[usize]) -> Access {
        let mut element = view.with_axes(self.group.sizes.iter().map(|&size| Axis::broadcast(size)));
        for ((&axis, along), &entry) in view.axes.iter().zip(&self.groups.placements[id][first..]).zip(point) {
            match *along {
                Some(along) => element.axes[along] = axis,
                None => element.advance(axis, entry),
            }
        }
        element
    }

    /// As `at`, for a view whose last axis is indexed, and stays.
    fn indexed_at(&self, id: Id, view: &Access, first: usize, point: &[usize]) -> Access {
        let mut element = self.at(id, view, first, point);
        element.axes.extend(view.axes.last().copied());
        element
    }

    /// The position of an element among its node's entries.
    fn entry(&self, id: Id, index: &[usize]) -> usize {
        let dims = self.program.nodes[id].shape.iter().zip(index).zip(&self.groups.unrolled[id]);
        dims.filter(|(_, is_unrolled)| **is_unrolled).fold(0, |entry, ((size, at), _)| entry * size + at)
    }

    fn read(&mut self, id: Id, arg: usize, point: &[usize]) -> Reg {
        let node = &self.program.nodes[id];
        let element = self.at(id, &node.args[arg], node.first_axis(arg), point);
        let source = &self.program.nodes[element.node];
        if let Some(entries) = self.entries.get(&element.node) {
            return entries[self.entry(element.node, &element.start)];
        }
        match source.kind {
            Kind::Scalar(value) => self.recorder.number(value),
            Kind::Undef => self.recorder.number(Scalar::zero(source.dtype)),
            _ if element.axes.iter().any(Axis::moves) => self.recorder.load(element, None, source.dtype),
            Kind::Positions => self.recorder.number(Scalar::I64(element.start[0] as i64).cast(source.dtype)),
            _ => match self.program.known(&element.with_axes([])) {
                Some(constant) => self.recorder.number(constant.first()),
                None => self.recorder.load(element, None, source.dtype),
            },
        }
    }

    fn inline(&mut self, id: Id, is_stored: bool) {
        let (node, extent) = (&self.program.nodes[id], self.unrolled_extent(id));
        let (of_result, others) = extent.split_at(node.shape.len());
        let mut entries: Vec<Reg> = points(of_result).map(|point| self.element(id, &point, others)).collect();
        if let Some(Write { place, add, .. }) = node.write() {
            for point in points(others) {
                let entry = self.entry(id, &self.at(id, place, of_result.len(), &point).start);
                let mut value = self.read(id, 1, &point);
                if *add {
                    let terms = [(entries[entry], None), (value, None)];
                    value = self.recorder.fold(Fold::addition(node.dtype), Elementwise::TIMES, &terms);
                }
                entries[entry] = value;
            }
        }
        for (point, &value) in points(of_result).zip(&entries).filter(|_| is_stored) {
            let place = self.at(id, &Access::whole(id, &node.shape), 0, &point);
            self.recorder.store(place, value, None);
        }
        self.entries.insert(id, entries);
    }

    /// One entry of a node. For an update, it is that of the base.
    fn element(&mut self, id: Id, point: &[usize], others: &[usize]) -> Reg {
        let node = &self.program.nodes[id];
        match node.kind {
            Kind::Map(function) => {
                let args: Vec<Reg> = (0..node.args.len()).map(|at| self.read(id, at, point)).collect();
                self.recorder.function(function, &args)
            }
            Kind::Reduce { .. } => {
                let (fold, times) = folding(node);
                let terms = self.terms(id, point, others);
                self.recorder.fold(fold, times, &terms)
            }
            Kind::Gather => {
                let index = self.read(id, 1, point);
                self.recorder.load(self.indexed_at(id, &node.args[0], 0, point), Some(index), node.dtype)
            }
            _ => self.read(id, 0, point),
        }
    }

    /// What a reduction takes along its unrolled dimensions: values, each perhaps with a factor.
    fn terms(&mut self, id: Id, point: &[usize], reduced: &[usize]) -> Vec<Term> {
        let has_factor = self.program.nodes[id].args.len() == 2;
        let term = |rest: Dims| {
            let point = [point, &rest].concat();
            (self.read(id, 0, &point), has_factor.then(|| self.read(id, 1, &point)))
        };
        points(reduced).map(term).collect()
    }

    /// An update of a base that is already in place.
    fn update(&mut self, id: Id, Write { place, add, source }: &Write) {
        let (node, extent) = (&self.program.nodes[id], self.unrolled_extent(id));
        let (rank, fold) = (node.shape.len(), add.then(|| Fold::addition(node.dtype)));
        let place = Access { node: id, ..place.clone() };
        for point in points(&extent[rank..]) {
            let value = self.read(id, 1, &point);
            match source {
                Source::Value => self.recorder.store(self.at(id, &place, rank, &point), value, fold),
                Source::Product => {
                    let factor = self.read(id, 2, &point);
                    self.recorder.reduce(Fold::Dot, self.at(id, &place, rank, &point), (value, Some(factor)), *add);
                }
                Source::Indexed => {
                    let index = self.read(id, 2, &point);
                    self.recorder.scatter(self.indexed_at(id, &place, rank, &point), index, value, fold);
                }
            }
        }
    }

    /// A reduction along a loop, or a product.
    fn reduction(&mut self, id: Id) {
        let (node, extent) = (&self.program.nodes[id], self.unrolled_extent(id));
        let (of_result, others) = extent.split_at(node.shape.len());
        let (fold, times) = folding(node);
        for point in points(of_result) {
            let term = match self.terms(id, &point, others)[..] {
                [term] => term,
                ref terms => (self.recorder.fold(fold, times, terms), None),
            };
            let place = self.at(id, &Access::whole(id, &node.shape), 0, &point);
            self.recorder.reduce(fold, place, term, false);
        }
    }
}

fn folding(node: &Node) -> (Fold, Elementwise) {
    match node.kind {
        Kind::Reduce { fold, times } if node.args.len() == 1 || times != Elementwise::TIMES => (fold, times),
        _ => (Fold::Dot, Elementwise::TIMES),
    }
}
