//! Eager kernels and callbacks, called from a plan.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::journal::Journal;
use crate::compile::plan::{Buffers, HostCall, Work};
use crate::cpu::{self, Array};
use crate::error::{Error, Result, Site};
use crate::ir::Effects;
use crate::tensor::{OpKind, Tensor, bind_all};

/// Why a run gave no results.
pub enum Stop {
    Failed(Error),
    /// Something that the plan assumes of the data does not hold.
    Deopt,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl HostCall {
    /// The operands may be lent. The results are not, and are row-major, with the types of their buffers.
    pub fn run(&self, operands: SmallVec<[Array; 3]>, buffers: &Buffers, journal: &mut Journal) -> Result<Vec<Array>> {
        let _site = self.site.map(Site::enter);
        let fits = |results: &[Array]| {
            let fits = |(at, buffer): (usize, &Option<_>)| {
                let wanted = buffer.map(|buffer| (buffers[buffer].dtype, buffers[buffer].span.len()));
                wanted.is_none() || wanted == results.get(at).map(|result| (result.dtype(), result.layout().count()))
            };
            self.results.iter().enumerate().all(fits)
        };
        let results = match &self.work {
            Work::Primitive(primitive, types) => {
                let mut operands: SmallVec<[_; 3]> = operands.iter().map(Cow::Borrowed).collect();
                let Site { operation, location, .. } = Site::here();
                let blame =
                    |error: Error| error.in_operation(operation.unwrap_or(primitive.name_in_errors())).at(location);
                cpu::run(primitive, &mut operands, types).map_err(blame)?.into_vec()
            }
            Work::Effect(op) => {
                let call = || {
                    let results = match &op.0 {
                        // It keeps nothing that it is lent.
                        OpKind::HigherOrder(collective) if op.effects().is_collective() => {
                            collective.evaluate(operands.iter().cloned().map(Tensor::from_array).collect()).into()
                        }
                        _ => {
                            let operands = operands.iter().map(|operand| operand.copied().map(Tensor::from_array));
                            bind_all(op, operands.collect::<Result<_>>()?)
                        }
                    };
                    results.iter().map(|result| result.data().map(Cow::into_owned)).collect()
                };
                if op.effects().contains(Effects::ORDERED) { journal.recall(fits, call)? } else { call()? }
            }
        };
        assert!(fits(&results), "a call gives the types that it was traced with");
        let kept = |result: Array| {
            if result.is_lent() || !result.layout().is_row_major() { result.copied() } else { Ok(result) }
        };
        results.into_iter().map(kept).collect()
    }
}
