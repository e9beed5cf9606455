//! Paddings of one array become windows of a single padded copy.
//!
//! The gradient of a slice is a padding, so that of a stencil is a sum of many, each of which would be stored. After
//! this it is a stencil again.

use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use crate::coverage::Event;
use crate::ir::{Binary, Dims, Element, Scalar};
use crate::program::{Access, Elementwise, Fold, Id, Kind, Node, Program, Source, Write};
use crate::thresholds::Thresholds;

/// A node that has one number everywhere but in a box.
struct Padding {
    id: Id,
    /// Where the box starts.
    start: Dims,
    /// Whether what is in the box is a multiple of the array that is shared.
    is_scaled: bool,
}

/// The box, what is in it, and the number around it. An addition to most of an array adds such a padding.
fn parts<'a>(program: &Program, node: &'a Node) -> Option<(&'a Access, &'a Access, Scalar)> {
    let Some(Write { place, add, source: Source::Value }) = node.write() else { return None };
    let is_box = place.axes.len() == node.shape.len()
        && place.axes.iter().enumerate().all(|(dim, axis)| (axis.dim, axis.step) == (dim, 1));
    let rest = match add {
        true => (2 * place.count() > node.count()).then(|| Fold::addition(node.dtype).identity(node.dtype)),
        false => program.scalar(&node.args[0]),
    };
    Some((place, &node.args[1], rest.filter(|_| is_box)?))
}

/// Whether a node is a derivative times a finite number, which leaves absent entries absent.
fn scales_derivative(program: &Program, node: &Node) -> bool {
    matches!(node.kind, Kind::Map(Elementwise::Unmasked(Binary::StrongMul) | Elementwise::Binary(Binary::StrongMul)))
        && program.scalar(&node.args[1]).is_some_and(|factor| f64::from_scalar(factor).is_finite())
}

pub fn share_paddings(program: &mut Program, thresholds: &Thresholds) {
    let mut by_contents: IndexMap<(Access, Scalar), Vec<Padding>> = IndexMap::new();
    for (id, node) in program.nodes.iter().enumerate().filter(|(_, node)| node.bytes() >= thresholds.large_bytes) {
        let Some((place, value, rest)) = parts(program, node) else { continue };
        let source = &program.nodes[value.node];
        let is_scaled = scales_derivative(program, source) && rest == Scalar::absent(node.dtype);
        let contents = if is_scaled { value.through(&source.args[0]) } else { value.clone() };
        let padding = Padding { id, start: place.start.clone(), is_scaled };
        by_contents.entry((contents, rest)).or_default().push(padding);
    }
    // For each padding that is replaced: which copy it is a window of, and where that window starts.
    let mut windows: Vec<Option<(usize, Dims, bool)>> = vec![None; program.nodes.len()];
    let mut copies = vec![];
    for ((contents, rest), paddings) in by_contents.iter().filter(|(_, paddings)| paddings.len() > 1) {
        let greatest = |of: &dyn Fn(&Padding, usize) -> usize| -> Dims {
            (0..contents.axes.len()).map(|dim| paddings.iter().map(|each| of(each, dim)).max().unwrap_or(0)).collect()
        };
        let before = greatest(&|each, dim| each.start[dim]);
        let shape = greatest(&|each, dim| before[dim] - each.start[dim] + program.nodes[each.id].shape[dim]);
        let separately: usize = paddings.iter().map(|each| program.nodes[each.id].count()).sum();
        if shape
            .iter()
            .try_fold(1, |count: usize, &size| count.checked_mul(size))
            .is_some_and(|count| count < separately)
        {
            for Padding { id, start, is_scaled } in paddings {
                windows[*id] = Some((copies.len(), before.iter().zip(start).map(|(a, b)| a - b).collect(), *is_scaled));
            }
            copies.push((before, shape, *rest, None));
        }
    }
    if copies.is_empty() {
        return;
    }
    program.replace_nodes(|program, id, node| {
        let Some((copy, start, is_scaled)) = windows[id].take() else { return program.push(node) };
        Event::PaddingShared.count();
        let scaling = is_scaled.then(|| program.nodes[node.args[1].node].clone());
        let (before, shape, rest, made) = &mut copies[copy];
        let copy = *made.get_or_insert_with(|| {
            let contents = scaling.as_ref().map_or(node.args[1].clone(), |map| node.args[1].through(&map.args[0]));
            let place = Access { start: before.clone(), ..Access::whole(0, &contents.shape()) };
            let kind = Kind::Update(Box::new(Write { place, add: false, source: Source::Value }));
            let rest = program.push(Node::new(Kind::Scalar(*rest), node.dtype, &[], smallvec![])).expand(shape);
            program.push(Node { kind, shape: shape.clone(), args: smallvec![rest, contents], ..node.clone() }).node
        });
        let mut padding = Access { start, ..Access::whole(copy, &node.shape) };
        if let Some(map) = scaling {
            Event::FactorLifted.count();
            let factor = map.args[1].with_axes([]).expand(&node.shape);
            padding = program.push(Node { shape: node.shape.clone(), args: smallvec![padding, factor], ..map });
        }
        if node.write().is_some_and(|write| !write.add) {
            return padding;
        }
        let plus = Kind::Map(Elementwise::Binary(Fold::addition(node.dtype).binary()));
        program.push(Node { kind: plus, args: smallvec![node.args[0].clone(), padding], ..node })
    });
    program.prune();
}

/// Where a stencil reads a padded copy, maps read the original there too. It is then fetched once, or never stored.
pub fn read_inside_paddings(program: &mut Program, thresholds: &Thresholds) {
    let mut map_reads = vec![0; program.nodes.len()];
    let is_map = |node: &Node| matches!(node.kind, Kind::Map(_));
    program
        .nodes
        .iter()
        .filter(|node| is_map(node))
        .flat_map(|node| &node.args)
        .for_each(|arg| map_reads[arg.node] += 1);
    // For each original, the inside of its copy.
    let mut insides: FxHashMap<Id, Access> = FxHashMap::default();
    for (id, reads) in map_reads.into_iter().enumerate() {
        let node = &program.nodes[id];
        if let Some((place, value, _)) = parts(program, node).filter(|_| node.bytes() >= thresholds.large_bytes)
            && node.write().is_some_and(|write| !write.add)
            && reads > 1
            && *value == Access::whole(value.node, &program.nodes[value.node].shape)
        {
            insides.insert(value.node, Access { node: id, ..place.clone() });
        }
        if is_map(node) {
            for arg in &mut program.nodes[id].args {
                if let Some(inside) = insides.get(&arg.node) {
                    Event::ReadInsidePadding.count();
                    *arg = arg.through(inside);
                }
            }
        }
    }
}
