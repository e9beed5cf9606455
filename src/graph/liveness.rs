//! Which values a graph needs for some of its outputs, and for its effects.

use super::{Control, Graph, Node, Query, Scan, Var, While, chosen, either};

/// What a node must take and give, for some of its results to be right. A loop gives each carry that it needs.
pub(crate) struct Needs {
    pub operands: Vec<bool>,
    pub results: Vec<bool>,
}

impl Graph {
    /// A flag for each variable, set for these.
    pub(crate) fn marking(&self, vars: impl IntoIterator<Item = Var>) -> Vec<bool> {
        let mut marked = vec![false; self.types.len()];
        for var in vars {
            marked[var] = true;
        }
        marked
    }

    /// A flag for each variable.
    pub(crate) fn needed_variables(&self, outputs: &[bool]) -> Vec<bool> {
        let mut needed = self.marking(chosen(self.outputs.iter().copied(), outputs));
        for node in self.nodes.iter().rev() {
            if let Some(needs) = node.needs(&needed) {
                for &var in chosen(&node.operands, &needs.operands) {
                    needed[var] = true;
                }
            }
        }
        needed
    }

    pub(crate) fn needed_inputs(&self, outputs: &[bool]) -> Vec<bool> {
        self.answers.get_or_insert_with(Query::NeededInputs { outputs: outputs.into() }, || {
            let needed = self.needed_variables(outputs);
            self.inputs.iter().map(|&var| needed[var]).collect()
        })
    }

    /// A flag for each output, all set.
    pub(crate) fn all_outputs(&self) -> Vec<bool> {
        vec![true; self.outputs.len()]
    }
}

impl Node {
    /// `None` if the node can go, when only the `needed` variables are read.
    pub(crate) fn needs(&self, needed: &[bool]) -> Option<Needs> {
        if !self.results.iter().any(|&var| needed[var]) && self.op.effects().is_empty() {
            return None;
        }
        let wanted = || self.results.iter().map(|&var| needed[var]).collect::<Vec<_>>();
        Some(match self.op.control() {
            None | Some(Control::Call { .. }) => {
                Needs { operands: vec![true; self.operands.len()], results: vec![true; self.results.len()] }
            }
            Some(Control::Cond { then, otherwise }) => {
                let by_branches = either(&then.needed_inputs(&wanted()), &otherwise.needed_inputs(&wanted()));
                Needs { operands: [vec![true], by_branches].concat(), results: wanted() }
            }
            Some(Control::Checkpoint(body)) => Needs { operands: body.needed_inputs(&wanted()), results: wanted() },
            Some(Control::Scan(Scan { body, captures, carries, .. })) => {
                body.needs_as_step(*captures, *carries, wanted())
            }
            Some(Control::While(while_loop)) => while_loop.needs(wanted()),
        })
    }
}

impl Graph {
    /// As the step of a loop, whose first `carries` outputs become the inputs from `first` on.
    fn needs_as_step(&self, first: usize, carries: usize, mut results: Vec<bool>) -> Needs {
        loop {
            let mut operands = self.needed_inputs(&results);
            let carried = either(&results[..carries], &operands[first..]);
            if carried == results[..carries] {
                operands[first..][..carries].copy_from_slice(&carried);
                return Needs { operands, results };
            }
            results[..carries].copy_from_slice(&carried);
        }
    }
}

impl While {
    fn needs(&self, wanted: Vec<bool>) -> Needs {
        let state = self.step.inputs.len();
        let (of_state, adjoints) = match &self.back {
            Some(back) => {
                let Needs { operands, results } = back.needs_as_step(state, wanted.len(), wanted);
                (operands, Some(results))
            }
            None => ([vec![false; self.captures], wanted].concat(), None),
        };
        let read = either(&of_state, &self.test.needed_inputs(&[true]));
        let step = self.step.needs_as_step(self.captures, state - self.captures, read[self.captures..].into());
        let mut operands = either(&read, &step.operands);
        operands.extend(adjoints.iter().flatten());
        Needs { operands, results: adjoints.unwrap_or(step.results) }
    }
}
