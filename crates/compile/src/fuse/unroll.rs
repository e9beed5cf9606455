//! Chooses the short dimensions that are unrolled. The others are loops.
//!
//! An unrolled dimension costs a register for each entry, and in return can be sliced, joined, broadcast
//! and summed inside a fused loop. A `vmap` over a function of small vectors thus has one loop: the batch.

use crate::coverage::Event;
use crate::ir::{DType, Dims, sort_by_key};
use crate::program::{Classes, Kind, Node, Program};
use crate::thresholds::Thresholds;

/// The dimensions of a node's extent that it sums, or along which it reads a constant or repeats a result.
fn wanted(program: &Program, node: &Node, thresholds: &Thresholds) -> Dims {
    let is_trailing = |shape: &[usize], dim: usize| {
        shape[dim] <= thresholds.tiny || shape[dim..].iter().all(|&size| size <= thresholds.max_unrolled)
    };
    // Summed together with other dimensions, rows are better merged into one long loop.
    let sums_rows_alone = node.args.first().is_some_and(|terms| terms.axes.len() == node.shape.len() + 1);
    let is_one_of_many_rows = |shape: &[usize], dim: usize| {
        let rows: usize = shape[..dim].iter().product();
        dim + 1 == shape.len() && shape[dim] <= thresholds.max_unrolled_row && rows > thresholds.max_entries
    };
    let is_long_mask = |source: &Node| source.dtype == DType::Bool && source.count() > 2 * thresholds.max_unrolled;
    let mut wanted = Dims::new();
    for (position, arg) in node.args.iter().enumerate().skip(node.is_indexed().into()) {
        let (source, shape) = (&program.nodes[arg.node], arg.shape());
        for (at, axis) in arg.axes.iter().enumerate() {
            let is_reduced = matches!(node.kind, Kind::Reduce { .. }) && at >= node.shape.len();
            let gains = match axis.moves() {
                true if is_reduced && (axis.size <= thresholds.tiny || is_trailing(&source.shape, axis.dim)) => true,
                true if is_reduced => {
                    let is_row = sums_rows_alone && is_one_of_many_rows(&source.shape, axis.dim);
                    Event::RowsUnrolled.count_if(is_row);
                    is_row
                }
                true if matches!(source.kind, Kind::Constant(_)) && is_trailing(&shape, at) => {
                    // A mask of several vectors is loaded quicker than its entries are picked out.
                    let stays_loop = is_long_mask(source) && node.count() >= thresholds.min_unmerged;
                    Event::LongMask.count_if(stays_loop);
                    !stays_loop
                }
                true => false,
                false => source.fuses() && is_trailing(&shape, at),
            };
            wanted.extend(gains.then_some(node.first_axis(position) + at));
        }
    }
    wanted
}

/// For each node, whether each dimension of its extent is unrolled.
pub fn unrolled(program: &Program, thresholds: &Thresholds) -> Vec<Vec<bool>> {
    let classes = Classes::of(program, |source, reader| {
        reader.fuses() && (source.fuses() || matches!(source.kind, Kind::Input(_)))
    });
    let mut is_unrolled = vec![false; classes.count()];
    for (_, dims) in classes.broken.iter().filter(|(size, _)| *size <= thresholds.max_unrolled) {
        for &class in dims {
            is_unrolled[class] = true;
        }
    }
    let fused = || program.nodes.iter().enumerate().filter(|(_, node)| node.fuses());
    // Unrolled outside a long run of elements, a dimension only multiplies the code and the places that it touches.
    let mut is_outer = vec![false; classes.count()];
    for (id, node) in fused() {
        let leads = |&dim: &usize| {
            node.shape[dim] > thresholds.tiny
                && node.shape[dim + 1..].iter().product::<usize>() > thresholds.max_entries
        };
        for dim in (0..node.shape.len()).filter(leads) {
            is_outer[classes.of_node(id)[dim]] = true;
        }
    }
    for (id, node) in fused() {
        let wanted = wanted(program, node, thresholds).into_iter().map(|dim| classes.of_node(id)[dim]);
        for class in wanted {
            is_unrolled[class] |= !is_outer[class];
        }
    }
    for (id, node) in fused() {
        if let Some(dim) = node.examples {
            is_unrolled[classes.of_node(id)[dim]] = false;
        }
    }
    // Where a node would have too many entries, its longest dimensions stay loops.
    for (id, node) in fused() {
        let (class, extent, rank) = (classes.of_node(id), node.extent(), node.shape.len());
        let summed = if matches!(node.kind, Kind::Reduce { .. }) { 0 } else { rank };
        let (entries, terms) = match node.examples.map(|dim| extent[dim] <= thresholds.max_thin_shard) {
            Some(true) => (thresholds.max_entries_in_thin_shard, thresholds.max_terms_in_thin_shard),
            Some(false) => (thresholds.max_entries_in_shard, thresholds.max_terms_in_shard),
            None => (thresholds.max_entries, thresholds.max_terms),
        };
        for (dims, most) in [(0..rank, entries), (summed..extent.len(), terms)] {
            let mut dims: Dims = dims.collect();
            sort_by_key(&mut dims, |&dim| (extent[dim], usize::MAX - dim));
            let mut entries = 1;
            for dim in dims {
                is_unrolled[class[dim]] &= extent[dim] <= thresholds.max_unrolled_row && entries * extent[dim] <= most;
                entries *= if is_unrolled[class[dim]] { extent[dim] } else { 1 };
            }
        }
    }
    Event::Unrolled.count_if(is_unrolled.contains(&true));
    let of_node = |(id, node): (usize, &Node)| {
        classes.of_node(id).iter().map(|&class| node.fuses() && is_unrolled[class]).collect()
    };
    program.nodes.iter().enumerate().map(of_node).collect()
}
