//! Running sums and products, as loops. Their terms are joined in order, in the target's accumulator.

use super::bodies::{Bound, RegionCall};
use super::builder::{Builder, Speculation};
use crate::coverage::Event;
use crate::error::Result;
use crate::ir::{Binary, Comparison, Cumulative, Scalar, Type, sizes};
use crate::program::{Access, RegionKind, Role};

impl Builder {
    /// A running product of floats may leave the range and then meet a factor 0 or ∞. That gives NaN here, where the
    /// eager kernel lets the factor decide, so it is assumed not to be NaN or else left to that kernel.
    pub fn running(&mut self, kind: Cumulative, x: &Access, dim: usize) -> Result<Option<Access>> {
        let (dtype, length) = (self.program.dtype(x), x.axes[dim].size);
        let may_leave_range = kind == Cumulative::Prod && dtype.is_float() && length > 2;
        if may_leave_range && self.speculation < Speculation::Numbers {
            return Ok(None);
        }
        let inner: usize = x.shape()[dim + 1..].iter().product();
        let is_large = length > 2 * self.thresholds.max_unrolled && x.count() >= self.thresholds.min_unmerged;
        let is_long = is_large || length > self.thresholds.max_running_loop;
        if is_long && inner <= self.thresholds.tiny && self.target.has_eager_kernels() {
            if length > self.thresholds.max_running_loop { Event::RunningEager } else { Event::ManyRunningEager }
                .count();
            return Ok(None);
        }
        self.running_in_order(kind, x, dim, may_leave_range).map(Some)
    }

    /// With `assumes_numbers`, a NaN deoptimises the run.
    pub fn running_in_order(
        &mut self,
        kind: Cumulative,
        x: &Access,
        dim: usize,
        assumes_numbers: bool,
    ) -> Result<Access> {
        let (dtype, length) = (self.program.dtype(x), x.axes[dim].size);
        let wide = if dtype.is_float() { self.target.accumulator(dtype) } else { dtype };
        let (function, neutral) = match kind {
            Cumulative::Sum => (Binary::Add, Scalar::F64(-0.0).cast(wide)),
            Cumulative::Prod => (Binary::Mul, Scalar::one(wide)),
        };
        let step = |builder: &mut Self, total: &Access, term: &Access| {
            let term = builder.cast(term, wide);
            let total = builder.binary(function, total, &term);
            let mut entry = total.clone();
            if assumes_numbers {
                let is_number = builder.compare(Comparison::Eq, &total, &total);
                entry = builder.assume(&total, &is_number);
            }
            (builder.cast(&entry, dtype), total)
        };
        if length <= self.thresholds.max_unrolled {
            let (mut total, mut entries) = (self.full(neutral, &x.narrow(dim, 0, 1).shape()), vec![]);
            for at in 0..length {
                let entry;
                (entry, total) = step(self, &total, &x.narrow(dim, at, 1));
                entries.push(entry);
            }
            Event::RunningUnrolled.count();
            return Ok(self.cat(&entries, dim));
        }

        Event::RunningLoop.count();
        let terms = x.with_axis_moved(dim, 0);
        let first = self.full(neutral, &terms.shape()[1..]);
        let mut call = RegionCall::new(self, RegionKind::Scan { length, reverse: false });
        let passed = [call.pass(&first, Role::Carry), call.pass(&terms, Role::Stacked)];
        let mut body = call.body();
        let inputs = call.inputs(&mut body, &passed)?;
        let inputs = call.inside(&mut body, inputs)?;
        let (entry, total) = step(&mut body.builder, &inputs[0], &inputs[1]);
        call.finish(body, vec![Bound::Inner(total), Bound::Inner(entry)])?;
        Ok(call.results(1, &[Type::new(dtype, sizes(&terms.shape()))])?[0].with_axis_moved(0, dim))
    }
}
