//! Operations on `i64` for which the CPU has eager kernels only.

use super::value::Value;
use crate::error::Result;
use crate::import::Builder;
use crate::ir::{Contraction, Cumulative, Dims, Reduction};

pub fn prod(x: &Value, dims: &[usize]) -> Result<Value> {
    dims.iter()
        .try_fold(x.clone(), |x, &dim| Ok(x.running_in_order(Cumulative::Prod, dim)?.narrow(dim, x.size(dim) - 1, 1)))
}

pub fn contract(labels: &Contraction, operands: &[Value]) -> Value {
    let [a, b] = Builder::factors(labels, &operands[0].view, &operands[1].view).map(|view| operands[0].with(view));
    let (terms, summed): (_, Dims) = (&a * &b, (labels.out.len()..a.shape().len()).collect());
    terms.made(|builder| builder.reduce(Reduction::Sum, &terms.view, &summed))
}
