//! Whether the unmasked form of a graph can stand in for it: see `ir::absence`.
//!
//! An unmasked derivative may be NaN where it should be absent, and the sign of its zeros means nothing. `AsValue` mends
//! the sign and can check for NaN. So a derivative is *unchecked* until it has passed one.

use super::{Control, Graph, Node, Query, Scan, Var, While, chosen, either};
use crate::ir::{Primitive, Unary};

impl Graph {
    /// Whether each derivative that it computes passes `AsValue` before it is returned, is given to the user's code,
    /// or decides a branch.
    pub(crate) fn checks_its_derivatives(&self) -> bool {
        self.unchecked_outputs(&vec![false; self.inputs.len()]).is_some_and(|outputs| !outputs.contains(&true))
    }

    /// A flag for each output, given those of the inputs. `None` if an unchecked derivative gets out in another way.
    fn unchecked_outputs(&self, inputs: &[bool]) -> Option<Vec<bool>> {
        let mut answer = self.answers.get_or_insert_with(Query::Unchecked { inputs: inputs.into() }, || {
            let flags = |vars: &[Var], unchecked: &[bool]| vars.iter().map(|&var| unchecked[var]).collect::<Vec<_>>();
            let mut unchecked = self.marking(chosen(self.inputs.iter().copied(), inputs));
            for node in &self.nodes {
                let Some(results) = node.unchecked_results(flags(&node.operands, &unchecked)) else {
                    return vec![false];
                };
                for (&var, flag) in node.results.iter().zip(results) {
                    unchecked[var] = flag;
                }
            }
            [flags(&self.outputs, &unchecked), vec![true]].concat()
        });
        let none_gets_out = answer.pop()?;
        none_gets_out.then_some(answer)
    }

    /// The same for the step of a loop. It raises the flags of the carries, which are the inputs from `first` on.
    fn unchecked_as_step(&self, inputs: &mut [bool], first: usize, carries: usize) -> Option<Vec<bool>> {
        loop {
            let mut outputs = self.unchecked_outputs(inputs)?;
            let carried = either(&outputs[..carries], &inputs[first..]);
            if carried == inputs[first..][..carries] {
                outputs[..carries].copy_from_slice(&carried);
                return Some(outputs);
            }
            inputs[first..][..carries].copy_from_slice(&carried);
        }
    }
}

impl Node {
    fn unchecked_results(&self, operands: Vec<bool>) -> Option<Vec<bool>> {
        if let Some(control) = self.op.control() {
            return control.unchecked_results(operands);
        }
        let takes_one = operands.contains(&true);
        let is_unchecked = match self.op.primitive() {
            Some(Primitive::Unary(Unary::AsValue)) => false,
            Some(Primitive::Unary(Unary::AsDerivative) | Primitive::IsAbsent) => true,
            Some(primitive) => takes_one || primitive.unmasked().is_some(),
            None if takes_one && self.op.effects().must_run() => return None,
            None => takes_one,
        };
        Some(vec![is_unchecked; self.results.len()])
    }
}

impl Control {
    fn unchecked_results(&self, mut operands: Vec<bool>) -> Option<Vec<bool>> {
        match self {
            Self::Checkpoint(body) | Self::Call { forward: body, .. } => body.unchecked_outputs(&operands),
            Self::Cond { .. } if operands[0] => None,
            Self::Cond { then, otherwise } => {
                Some(either(&then.unchecked_outputs(&operands[1..])?, &otherwise.unchecked_outputs(&operands[1..])?))
            }
            &Self::Scan(Scan { ref body, captures, carries, .. }) => {
                body.unchecked_as_step(&mut operands, captures, carries)
            }
            Self::While(While { test, step, back, captures }) => {
                let state = step.inputs.len();
                let carries = step.unchecked_as_step(&mut operands[..state], *captures, step.outputs.len())?;
                match back {
                    _ if test.unchecked_outputs(&operands[..state])?[0] => None,
                    Some(back) => back.unchecked_as_step(&mut operands, state, back.outputs.len()),
                    None => Some(carries),
                }
            }
        }
    }
}
