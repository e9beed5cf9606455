//! Running sums and products, as loops. Their terms are joined in order, and those of `f32` in `f64`.

use super::bodies::{Bound, FlowCall};
use super::builder::Builder;
use crate::compile::program::{Access, Form, Role};
use crate::compile::target::LONGEST_UNROLLED;
use crate::error::Result;
use crate::ir::{Binary, Cumulative, DType, Scalar, Type, sizes};

impl Builder {
    pub fn running(&mut self, kind: Cumulative, x: &Access, dim: usize) -> Result<Access> {
        let (dtype, length) = (self.program.dtype(x), x.axes[dim].size);
        let wide = if dtype.is_float() { DType::F64 } else { dtype };
        let (function, neutral) = match kind {
            Cumulative::Sum => (Binary::Add, Scalar::F64(-0.0).cast(wide)),
            Cumulative::Prod => (Binary::Mul, Scalar::one(wide)),
        };
        let step = |builder: &mut Self, total: &Access, term: &Access| {
            let term = builder.cast(term, wide);
            let total = builder.binary(function, total, &term);
            (builder.cast(&total, dtype), total)
        };
        if length <= LONGEST_UNROLLED {
            let (mut total, mut entries) = (self.full(neutral, &x.narrow(dim, 0, 1).shape()), vec![]);
            for at in 0..length {
                let entry;
                (entry, total) = step(self, &total, &x.narrow(dim, at, 1));
                entries.push(entry);
            }
            return Ok(self.cat(&entries, dim));
        }

        let terms = x.with_axis_moved(dim, 0);
        let first = self.full(neutral, &terms.shape()[1..]);
        let mut call = FlowCall::new(self, Form::Scan { length, reverse: false });
        let passed = [call.pass(&first, Role::Carry), call.pass(&terms, Role::Stacked)];
        let mut body = call.body();
        let inputs = call.inputs(&mut body, &passed)?;
        let inputs = call.inside(&mut body, inputs)?;
        let (entry, total) = step(&mut body.builder, &inputs[0], &inputs[1]);
        call.finish(body, vec![Bound::Inner(total), Bound::Inner(entry)])?;
        Ok(call.results(1, &[Type::new(dtype, sizes(&terms.shape()))])?[0].with_axis_moved(0, dim))
    }
}
