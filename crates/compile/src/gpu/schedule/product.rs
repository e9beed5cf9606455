//! A product on the grid, in tiles that pass through shared memory. Its operands may have any strides.

use super::roles::Roles;
use crate::coverage::Event;
use crate::gpu::nest::{Nest, Place};
use crate::gpu::processor::Processor;
use crate::ir::sort_by_key;
use crate::kernel::Inst;

/// One operand, and the loops along which only it moves.
pub struct Side {
    pub place: usize,
    pub loops: Vec<usize>,
    /// The entries of these that a block takes.
    pub tile: usize,
    /// Whether its elements lie closer together along the sum than along these.
    pub is_along_depth: bool,
}

pub struct Tiling {
    pub batch: Vec<usize>,
    pub rows: Side,
    /// Neighbouring threads take neighbouring columns.
    pub columns: Side,
    pub depth: Vec<usize>,
    /// The side of the square of threads, and the terms of one tile.
    pub edge: usize,
    pub chunks: usize,
    /// The terms of one chunk.
    pub length: usize,
}

/// The places of the two factors and of the result, if the body is nothing but their product.
pub fn factors(nest: &Nest) -> Option<[usize; 3]> {
    match nest.body.insts[..] {
        [
            Inst::Load { place: a, index: None, .. },
            Inst::Load { place: b, index: None, .. },
            Inst::Reduce { place, factor: Some(factor), value, .. },
        ] if nest.is_product && value != factor => Some([a, b, place].map(|at| at as usize)),
        _ => None,
    }
}

/// The shortest step that a place takes along any of these loops.
fn closest(place: &Place, loops: &[usize]) -> usize {
    loops.iter().map(|&at| place.strides[at].unsigned_abs()).filter(|&step| step > 0).min().unwrap_or(usize::MAX)
}

impl Tiling {
    /// It puts the outputs of `roles` in the order batch, rows, columns.
    pub fn of(nest: &Nest, roles: &mut Roles, gpu: &Processor) -> Option<Self> {
        let ([mut a, mut b, total], places, edge) = (factors(nest)?, &nest.body.places, gpu.edge());
        let own_loops = |own: usize, other: usize| {
            let mut loops = roles.outputs.clone();
            loops.retain(|&at| places[own].strides[at] != 0 && places[other].strides[at] == 0);
            sort_by_key(&mut loops, |&at| -places[own].strides[at].abs());
            loops
        };
        let target =
            nest.finish.accesses().find(|(inst, ..)| inst.writes()).map_or(&places[total], |(.., place)| place);
        if closest(target, &own_loops(a, b)) < closest(target, &own_loops(b, a)) {
            (a, b) = (b, a);
        }
        let (rows, columns) = (own_loops(a, b), own_loops(b, a));
        let batch: Vec<usize> =
            roles.outputs.iter().copied().filter(|at| !rows.contains(at) && !columns.contains(at)).collect();
        let mut depth = roles.terms.clone();
        sort_by_key(&mut depth, |&at| -places[a].strides[at].abs().min(places[b].strides[at].abs()));
        let [count, m, n, k] = [&batch, &rows, &columns, &depth].map(|loops| nest.count(loops));
        if m < edge && n < edge {
            // Most of a tile would be empty, so it is left to be a sum like any other.
            return None;
        }

        // The largest tiles of which there are enough for the device, with the chunks that a long sum allows.
        let side = |size: usize, most: usize| size.next_power_of_two().clamp(edge, most);
        let tiles = |most: usize| count * m.div_ceil(side(m, most)) * n.div_ceil(side(n, most));
        let (least_chunk, multiprocessors) = (gpu.tuning.min_product_chunk, gpu.limits.multiprocessors);
        let widest = 32 / places[a].dtype.size_in_bytes();
        let fills = |&most: &usize| tiles(most) * (k / (2 * least_chunk)).max(1) >= multiprocessors;
        let most = [widest * edge, 4 * edge].into_iter().find(fills).unwrap_or(2 * edge);
        let chunks = (4 * multiprocessors / tiles(most)).min(k / least_chunk).max(1);
        let length = k.div_ceil(chunks).next_multiple_of(edge);

        Event::TiledProduct.count();
        roles.outputs = [&batch[..], &rows, &columns].concat();
        let [rows, columns] = [(a, rows, m), (b, columns, n)].map(|(place, loops, size)| {
            let is_along_depth = closest(&places[place], &depth) < closest(&places[place], &loops);
            Side { place, loops, tile: side(size, most), is_along_depth }
        });
        Some(Self { batch, rows, columns, depth, edge, chunks: k.div_ceil(length), length })
    }
}
