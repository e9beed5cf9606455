//! Operations that give positions: of an extreme, and in a sorted sequence.

use super::builder::Builder;
use crate::ir::{Binary, Comparison, DType, Reduction, Scalar, Unary};
use crate::program::{Access, Axis, Elementwise, Fold, Kind};

impl Builder {
    /// The first position of the maximum or minimum, which is NaN if any entry is. It lacks the dimension.
    pub fn first_extreme(&mut self, extreme: Reduction, x: &Access, dim: usize) -> Access {
        // The extreme needs `x` with its dimensions merged anyway. Merging the candidates instead would store them.
        let min_unmerged = std::mem::replace(&mut self.thresholds.min_unmerged, usize::MAX);
        let position = self.least_candidate(extreme, x, dim);
        self.thresholds.min_unmerged = min_unmerged;
        position
    }

    fn least_candidate(&mut self, extreme: Reduction, x: &Access, dim: usize) -> Access {
        let dtype = self.program.dtype(x);
        let x = x.with_axis_moved(dim, x.axes.len() - 1);
        let (last, shape) = (x.axes.len() - 1, x.shape());
        let is_extreme = match (dtype, extreme) {
            (DType::Bool, Reduction::Max) => x.clone(),
            (DType::Bool, _) => self.unary(Unary::Not, &x),
            _ => {
                let mut value = self.reduce(extreme, &x, &[last]);
                value.axes.push(Axis::broadcast(shape[last]));
                let (is_equal, is_nan) =
                    (self.compare(Comparison::Eq, &x, &value), self.compare(Comparison::Ne, &x, &x));
                if dtype.is_float() { self.binary(Binary::Or, &is_equal, &is_nan) } else { is_equal }
            }
        };
        // As floats of the entries' dtype, positions share their kernel, and a minimum is one instruction.
        let holds_positions = |float: &DType| float.is_float() && shape[last] as u64 <= 1 << float.digits();
        let counted = [dtype, self.target.accumulator(DType::F32)].into_iter().find(holds_positions);
        let counted = counted.unwrap_or(DType::I64.computed_in());
        let positions = self.positions(counted, &shape, last);
        let never = self.number(f64::INFINITY, &positions);
        let candidates = self.select(&is_extreme, &positions, &never);
        let mut first = self.folded_along(Fold::Least, &[&candidates], last);
        if dtype == DType::Bool {
            let (never, zero) = (self.number(f64::INFINITY, &first), self.number(0.0, &first));
            let is_found = self.compare(Comparison::Lt, &first, &never);
            first = self.select(&is_found, &first, &zero);
        }
        let position = self.cast(&first, DType::I64);
        if self.program.nodes[x.node].kind == Kind::Map(Elementwise::Active) {
            self.donors.insert(position.node);
        }
        position
    }

    /// A binary search without branches, for all values at once.
    pub fn search_sorted(&mut self, sorted: &Access, values: &Access, right: bool) -> Access {
        let wide = self.target.beside_index(self.program.dtype(sorted));
        let (sorted, values) = (self.cast(sorted, wide), self.cast(values, wide));
        let (last, shape) = (sorted.axes.len() - 1, values.shape());
        let (mut found, mut left) = (self.full(Scalar::I64(0), &shape), sorted.axes[last].size);
        // The answer is among `found..=found + left`.
        while left > 0 {
            let half = left.div_ceil(2);
            let candidates = sorted.narrow(last, half - 1, sorted.axes[last].size + 1 - half);
            let entry = self.gathered(&candidates, &found, last);
            let comes_first = self.comes_first(&entry, &values, right);
            let (step, stay) = (self.full(Scalar::I64(half as i64), &shape), self.full(Scalar::I64(0), &shape));
            let step = self.select(&comes_first, &step, &stay);
            found = self.binary(Binary::Add, &found, &step);
            left -= half;
        }
        found
    }

    /// `entry < value`, or `<=` for `right`, where NaN is the largest value.
    fn comes_first(&mut self, entry: &Access, value: &Access, right: bool) -> Access {
        let (low, high) = if right { (entry, value) } else { (value, entry) };
        let (is_in_order, is_nan) = (self.compare(Comparison::Le, low, high), self.compare(Comparison::Ne, high, high));
        let is_at_most = self.binary(Binary::Or, &is_in_order, &is_nan);
        if right { is_at_most } else { self.unary(Unary::Not, &is_at_most) }
    }
}
