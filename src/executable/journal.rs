//! Runs the effects of a plan. It keeps what callbacks gave, so that a run that starts again does not call them again.

use std::borrow::Cow;

use gradstack_compile::run::Fits;

use crate::cpu::Array;
use crate::error::Result;
use crate::ir::Effects;
use crate::tensor::{GeneratorState, Op, OpKind, Tensor, bind_all};

#[derive(Default)]
pub struct Journal {
    /// The results of each call, and the generator as the call left it.
    entries: Vec<(Vec<Array>, GeneratorState)>,
    next: usize,
    /// Whether the present run is the last that can come.
    is_last: bool,
}

impl Journal {
    pub fn start_run(&mut self, is_last: bool) {
        (self.next, self.is_last) = (0, is_last);
    }

    /// The operands are only lent.
    pub fn run(&mut self, op: &Op, operands: &[Array], fits: &Fits) -> Result<Vec<Array>> {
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
        if op.effects().contains(Effects::ORDERED) { self.recall(fits, call) } else { call() }
    }

    /// What an earlier run got at this turn, if that `fits`, and otherwise what `call` gives.
    fn recall(&mut self, fits: &Fits, call: impl FnOnce() -> Result<Vec<Array>>) -> Result<Vec<Array>> {
        if let Some((results, generator)) = self.entries.get(self.next).filter(|(results, _)| fits(results)) {
            self.next += 1;
            generator.restore();
            return Ok(results.clone());
        }
        self.entries.truncate(self.next);
        let results = call()?;
        if !self.is_last {
            self.entries.push((results.clone(), GeneratorState::current()));
            self.next += 1;
        }
        Ok(results)
    }
}
