//! A carry that no step changes is a capture: it is not stored for each step, nor repeated for each example.

use super::bodies::interleave;
use crate::graph::{Graph, chosen};
use crate::tensor::Tensor;

/// Which carries of a loop its step hands on as they are.
pub(super) struct Unchanged {
    captures: usize,
    /// The value of each such carry.
    values: Vec<Option<Tensor>>,
    changes: Vec<bool>,
}

impl Unchanged {
    /// Finds them, and takes them from the outputs of `step`.
    pub fn take_from(step: &mut Graph, captures: usize, init: &[Tensor]) -> Self {
        let changes: Vec<_> = (0..init.len()).map(|at| step.handed_on(at) != Some(captures + at)).collect();
        let values = init.iter().zip(&changes).map(|(value, changes)| (!changes).then(|| value.clone())).collect();
        let carries: Vec<_> = chosen(step.outputs.iter().copied(), &changes).collect();
        step.outputs.splice(..init.len(), carries);
        Self { captures, values, changes }
    }

    /// How many captures the loop has now.
    pub fn captures(&self) -> usize {
        self.captures + self.values.iter().flatten().count()
    }

    /// Reorders the operands of the loop, or the inputs of a body, so that these follow the other captures.
    pub fn move_to_captures<T>(&self, operands: &mut Vec<T>) {
        let carries = operands.drain(self.captures..self.captures + self.changes.len()).zip(&self.changes);
        let (changing, unchanged): (Vec<_>, Vec<_>) = carries.partition(|(_, changes)| **changes);
        operands.splice(self.captures..self.captures, unchanged.into_iter().chain(changing).map(|(carry, _)| carry));
    }

    /// Puts them back among the results of the loop.
    pub fn restore(self, results: Vec<Tensor>) -> Vec<Tensor> {
        interleave(self.values, results)
    }
}
