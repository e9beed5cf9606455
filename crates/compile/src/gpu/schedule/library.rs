//! Finds the products that cuBLAS takes: one loop of each kind, and a stride of 1 in each matrix.

use super::product::factors;
use super::roles::Roles;
use crate::gpu::driver::{Gemm, Matrix};
use crate::gpu::nest::{Nest, Origin, Place};
use crate::gpu::processor::Processor;
use crate::ir::sort_by_key;
use crate::kernel::{Base, Inst};

pub fn library_call(nest: &Nest, gpu: &Processor) -> Option<(Gemm, [Base; 3])> {
    let [mut a, mut b, c] = factors(nest)?.map(|at| &nest.body.places[at]);
    let [Inst::Load { .. }, Inst::Store { place: 1, fold, .. }] = nest.finish.insts[..] else { return None };
    if nest.points() < gpu.tuning.min_library_product || nest.finish.places[1] != *c {
        return None;
    }
    let mut loops: Vec<usize> = (0..nest.loops.len()).collect();
    sort_by_key(&mut loops, |&at| std::cmp::Reverse(nest.loops[at].size));
    let row = *loops.iter().find(|&&at| c.strides[at] == 1)?;
    if b.strides[row] != 0 {
        (a, b) = (b, a);
    }
    let column = *loops.iter().find(|&&at| c.strides[at] != 0 && a.strides[at] == 0 && at != row)?;
    loops.retain(|&at| at != row && at != column);
    let (depth, batch) = match loops[..] {
        [depth] => (depth, None),
        [depth, batch] | [batch, depth] if nest.loops[depth].is_reduced => (depth, Some(batch)),
        _ => return None,
    };
    let size = |at: usize| i32::try_from(nest.loops[at].size).ok();
    let is_thin = size(row)?.max(size(column)?) < gpu.edge() as i32;
    let has_one_sum = nest.loops.iter().enumerate().all(|(at, each)| each.is_reduced == (at == depth));
    let roles = Roles::of(nest, 0, gpu);
    if b.strides[row] != 0 || is_thin || !has_one_sum || !roles.serial.is_empty() {
        return None;
    }

    let matrix = |place: &Place, down: usize, across: usize| {
        let is_transposed = place.strides[down] != 1;
        let (along, between) = if is_transposed { (across, down) } else { (down, across) };
        let leading = i32::try_from(place.strides[between]).ok()?;
        let batch_stride = batch.map_or(0, |at| place.strides[at] as i64);
        let is_dense = place.strides[along] == 1 && leading >= size(along)? && batch_stride >= 0;
        is_dense.then_some(Matrix { is_transposed, leading, batch_stride })
    };
    let start = |place: &Place| match place.origin {
        Origin::Buffer(buffer) => Some(Base { buffer, offset: place.offset * place.dtype.size_in_bytes() as isize }),
        _ => None,
    };
    let gemm = Gemm {
        dtype: c.dtype,
        sizes: [size(row)?, size(column)?, size(depth)?, batch.map_or(Some(1), size)?],
        matrices: [matrix(a, row, depth)?, matrix(b, depth, column)?, matrix(c, row, column)?],
        adds: fold.is_some(),
    };
    let starts = [start(a)?, start(b)?, start(c)?];
    (gpu.limits.has_library)().then_some((gemm, starts))
}
