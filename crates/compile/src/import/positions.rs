//! Positions are whole numbers, and a float holds small ones exactly. As floats, they share the kernels of other floats.

use smallvec::smallvec;

use super::builder::Builder;
use crate::coverage::Event;
use crate::ir::{DType, Dims};
use crate::program::{Access, Elementwise, Kind};

/// Up to here, the float holds each whole number.
fn whole_limit(float: DType) -> u64 {
    1 << float.digits()
}

impl Builder {
    /// Positions that are cast to a float which holds them all are counted in it.
    pub(super) fn counted_in(&mut self, dtype: DType, x: &Access) -> Option<Access> {
        let node = &self.program.nodes[x.node];
        let shape: Dims = node.shape.clone();
        (node.kind == Kind::Positions && dtype.is_float() && node.count() as u64 <= whole_limit(dtype)).then(|| {
            Event::PositionsCast.count();
            Access { node: self.node(Kind::Positions, dtype, &shape, smallvec![]).node, ..x.clone() }
        })
    }

    /// A mask that compares small positions, as a triangle's does, in the dtype among whose values it chooses.
    pub(super) fn compared_in(&mut self, dtype: DType, mask: &Access) -> Option<Access> {
        let node = &self.program.nodes[mask.node];
        let Kind::Map(Elementwise::Compare(comparison)) = node.kind else { return None };
        let is_narrow = dtype.is_float() && self.target.beside_index(dtype) != dtype;
        if !is_narrow || !node.args.iter().all(|arg| self.is_small_whole(arg, whole_limit(dtype))) {
            return None;
        }
        Event::PositionsCompared.count();
        let [a, b] = [0, 1].map(|at| mask.through(&node.args[at]));
        let (a, b) = (self.cast(&a, dtype), self.cast(&b, dtype));
        Some(self.compare(comparison, &a, &b))
    }

    fn is_small_whole(&self, x: &Access, limit: u64) -> bool {
        let (node, distinct) = (&self.program.nodes[x.node], x.without_repeats());
        let known = || self.known(&distinct).filter(|_| distinct.count() <= self.thresholds.max_folded)?.to_vec().ok();
        node.dtype == DType::I64
            && match node.kind {
                Kind::Positions => node.count() as u64 <= limit,
                _ => known().is_some_and(|values: Vec<i64>| values.iter().all(|value| value.unsigned_abs() <= limit)),
            }
    }
}
