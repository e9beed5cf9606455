//! From a fused group to a register program: a register for each entry of a node's unrolled dimensions.

use rustc_hash::FxHashMap;

use super::fuse::{Fusion, Group};
use crate::compile::access::{Access, Axis, Id, points};
use crate::compile::kernel::{Body, Fold, Recorder, Reg};
use crate::compile::layout::Strided;
use crate::compile::program::{Function, Kind, Node, Program};
use crate::ir::{Binary, DType, Dims, Scalar};

struct Lowering<'a> {
    program: &'a Program,
    fusion: &'a Fusion<'a>,
    group: &'a Group,
    recorder: Recorder,
    /// The entries of each inline node, in row-major order of its unrolled dimensions.
    entries: FxHashMap<Id, Vec<Reg>>,
}

/// Lowers these nodes of a group, and stores those for which `is_stored` holds.
pub(in crate::compile) fn lower(
    program: &Program,
    fusion: &Fusion,
    (group, nodes): (&Group, &[Id]),
    recorder: Recorder,
    is_stored: impl Fn(Id) -> bool,
) -> Body {
    let mut lowering = Lowering { program, fusion, group, recorder, entries: FxHashMap::default() };
    for &id in nodes {
        match &program.nodes[id].kind {
            _ if fusion.is_inline(id) => lowering.inline(id, is_stored(id)),
            Kind::Update { place, add } => lowering.update(id, place, *add),
            _ => lowering.reduction(id),
        }
    }
    lowering.recorder.finish(group.sizes.clone())
}

impl Lowering<'_> {
    /// The extent, with each dimension that is not unrolled cut to its first entry.
    fn unrolled_extent(&self, id: Id) -> Dims {
        let sizes = self.program.nodes[id].extent().into_iter().zip(&self.fusion.unrolled[id]);
        sizes.map(|(size, &is_unrolled)| if is_unrolled { size } else { 1 }).collect()
    }

    /// The element at `point` of a view whose axes are those of a node's extent from `first` on, as a
    /// view whose axes are the loops.
    fn at(&self, id: Id, view: &Access, first: usize, point: &[usize]) -> Access {
        let mut element = view.with_axes(self.group.sizes.iter().map(|&size| Axis::broadcast(size)));
        for ((&axis, along), &entry) in view.axes.iter().zip(&self.fusion.placements[id][first..]).zip(point) {
            match *along {
                Some(along) => element.axes[along] = axis,
                None => element.advance(axis, entry),
            }
        }
        element
    }

    /// The position of an element among its node's entries.
    fn entry(&self, id: Id, index: &[usize]) -> usize {
        let dims = self.program.nodes[id].shape.iter().zip(index).zip(&self.fusion.unrolled[id]);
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
            Kind::Blank => self.recorder.number(Scalar::zero(source.dtype)),
            Kind::Constant(at) if !element.axes.iter().any(Axis::moves) => {
                let place = Strided::row_major(at, &source.shape).view(&element.with_axes([]));
                self.recorder.number(place.of(&self.program.constants[at], 0).first())
            }
            _ => self.recorder.load(element),
        }
    }

    fn inline(&mut self, id: Id, is_stored: bool) {
        let (node, extent) = (&self.program.nodes[id], self.unrolled_extent(id));
        let (own, others) = extent.split_at(node.shape.len());
        let mut entries: Vec<Reg> = points(own).map(|point| self.element(id, &point, others)).collect();
        if let Kind::Update { place, add } = &node.kind {
            for point in points(others) {
                let entry = self.entry(id, &self.at(id, place, own.len(), &point).start);
                let mut value = self.read(id, 1, &point);
                if *add {
                    value = self.recorder.function(
                        Function::Binary(Binary::Add),
                        node.dtype,
                        &[(entries[entry], node.dtype), (value, node.dtype)],
                    );
                }
                entries[entry] = value;
            }
        }
        for (point, &value) in points(own).zip(&entries).filter(|_| is_stored) {
            let place = self.at(id, &Access::whole(id, &node.shape), 0, &point);
            self.recorder.store(place, value, false);
        }
        self.entries.insert(id, entries);
    }

    /// One entry of a node. For an update, it is that of the base.
    fn element(&mut self, id: Id, point: &[usize], others: &[usize]) -> Reg {
        let node = &self.program.nodes[id];
        match node.kind {
            Kind::Map(function) => {
                let read = |(at, arg)| (self.read(id, at, point), self.program.dtype(arg));
                let args: Vec<(Reg, DType)> = node.args.iter().enumerate().map(read).collect();
                self.recorder.function(function, node.dtype, &args)
            }
            Kind::Reduce(_) => {
                let terms = self.terms(id, point, others);
                self.recorder.fold(fold_of(node), node.dtype, &terms)
            }
            _ => self.read(id, 0, point),
        }
    }

    /// What a reduction takes along its unrolled dimensions: values, each perhaps with a factor.
    fn terms(&mut self, id: Id, point: &[usize], reduced: &[usize]) -> Vec<(Reg, Option<Reg>)> {
        let has_factor = self.program.nodes[id].args.len() == 2;
        let term = |rest: Dims| {
            let point = [point, &rest].concat();
            (self.read(id, 0, &point), has_factor.then(|| self.read(id, 1, &point)))
        };
        points(reduced).map(term).collect()
    }

    /// An update of a base that is already in place.
    fn update(&mut self, id: Id, place: &Access, add: bool) {
        let (node, extent) = (&self.program.nodes[id], self.unrolled_extent(id));
        let rank = node.shape.len();
        for (axis, along) in self.fusion.placements[id][rank..][..place.axes.len()].iter().enumerate() {
            self.recorder.overlapping |= along.map_or(0, |along| u64::from(place.overlaps_along(axis)) << along);
        }
        for point in points(&extent[rank..]) {
            let (value, place) = (self.read(id, 1, &point), Access { node: id, ..self.at(id, place, rank, &point) });
            if node.is_product() {
                let factor = self.read(id, 2, &point);
                self.recorder.reduce(Fold::Sum, place, (value, Some(factor)), add);
            } else {
                self.recorder.store(place, value, add);
            }
        }
    }

    /// A reduction along a loop, or a product.
    fn reduction(&mut self, id: Id) {
        let (node, extent) = (&self.program.nodes[id], self.unrolled_extent(id));
        let (own, others) = extent.split_at(node.shape.len());
        for point in points(own) {
            let term = match self.terms(id, &point, others)[..] {
                [term] => term,
                ref terms => (self.recorder.fold(fold_of(node), node.dtype, terms), None),
            };
            let place = self.at(id, &Access::whole(id, &node.shape), 0, &point);
            self.recorder.reduce(fold_of(node), place, term, false);
        }
    }
}

fn fold_of(node: &Node) -> Fold {
    match node.kind {
        Kind::Reduce(reduction) => Fold::of(reduction, node.dtype),
        _ => Fold::Sum,
    }
}
