//! Removing dead code, from inside branches and loops too.
//!
//! A backward pass runs its body again, but needs only some of what that computes. Whatever could fail in the rest has
//! had its turn in the forward pass.

use std::sync::Arc;

use super::operation;
use crate::graph::{Control, Graph, Needs, Node, Scan, Var, While, chosen};
use crate::interpreters::{Body, Template};
use crate::tree::Tree;

/// Binds only those operations of `f` that its result or an effect needs.
pub(super) fn without_dead_code<T: Tree>(f: impl FnOnce() -> T) -> T {
    let (output, mut f) = (Template::new(), Some(f));
    let Body { graph, captures } =
        Body::trace(vec![], &mut |_| output.flatten(&f.take().expect("it is traced once")()));
    let (pruned, read) = graph.pruned();
    output.fill(pruned.replay(chosen(captures, &read).collect()))
}

impl Graph {
    /// The graph without dead code, and which of the inputs it still takes.
    pub(crate) fn pruned(&self) -> (Self, Vec<bool>) {
        self.pruned_among_first(self.inputs.len())
    }

    /// As `pruned`, when only the first `count` inputs may go.
    pub(crate) fn pruned_among_first(&self, count: usize) -> (Self, Vec<bool>) {
        let outputs = self.all_outputs();
        let mut inputs = self.needed_inputs(&outputs);
        inputs[count..].fill(true);
        let pruned = self.restricted(&inputs, &outputs);
        inputs.truncate(count);
        (pruned, inputs)
    }

    /// The part of the graph between some inputs and outputs. The `inputs` include all that the `outputs` need.
    fn restricted(&self, inputs: &[bool], outputs: &[bool]) -> Self {
        let needed = self.needed_variables(outputs);
        let mut copy = Renumbered { from: self, to: Self::default(), names: vec![None; self.types.len()] };
        copy.to.inputs = chosen(&self.inputs, inputs).map(|&var| copy.define(var)).collect();
        let constants = self.constants.iter().filter(|(var, _)| needed[*var]);
        copy.to.constants = constants.map(|(var, value)| (copy.define(*var), value.clone())).collect();
        for node in &self.nodes {
            let Some(needs) = node.needs(&needed) else { continue };
            let op = node.op.control().and_then(|control| control.restricted(&needs)).map(operation);
            let operands = chosen(&node.operands, &needs.operands).map(|&var| copy.name(var)).collect();
            let results = chosen(&node.results, &needs.results).map(|&var| copy.define(var)).collect();
            copy.to.nodes.push(Node { op: op.unwrap_or_else(|| node.op.clone()), operands, results, ..node.clone() });
        }
        copy.to.outputs = chosen(&self.outputs, outputs).map(|&var| copy.name(var)).collect();
        copy.to
    }
}

/// A copy under construction, with variables of its own.
struct Renumbered<'a> {
    from: &'a Graph,
    to: Graph,
    names: Vec<Option<Var>>,
}

impl Renumbered<'_> {
    fn define(&mut self, var: Var) -> Var {
        *self.names[var].insert(self.to.add_variable(self.from.types[var].clone()))
    }

    fn name(&self, var: Var) -> Var {
        self.names[var].expect("what is needed was kept")
    }
}

impl Control {
    /// `None` for a call, whose rules need all of it.
    fn restricted(&self, Needs { operands, results }: &Needs) -> Option<Self> {
        let part = |body: &Graph, inputs: &[bool], outputs: &[bool]| Arc::new(body.restricted(inputs, outputs));
        let count = |flags: &[bool]| flags.iter().filter(|&&flag| flag).count();
        Some(match self {
            Self::Cond { then, otherwise } => {
                let [then, otherwise] = [then, otherwise].map(|branch| part(branch, &operands[1..], results));
                Self::Cond { then, otherwise }
            }
            Self::Scan(scan) => Self::Scan(Scan {
                body: part(&scan.body, operands, results),
                captures: count(&operands[..scan.captures]),
                carries: count(&results[..scan.carries]),
                ..*scan
            }),
            Self::While(While { test, step, back, captures }) => {
                let state = &operands[..step.inputs.len()];
                Self::While(While {
                    test: part(test, state, &[true]),
                    step: part(step, state, &state[*captures..]),
                    back: back.as_ref().map(|back| part(back, operands, results)),
                    captures: count(&state[..*captures]),
                })
            }
            Self::Checkpoint(body) => Self::Checkpoint(part(body, operands, results)),
            Self::Call { .. } => return None,
        })
    }
}
