//! What reverse mode keeps of each step of a scan: the least from which the backward pass can run the step again.

use crate::error::catch;
use crate::graph::{Graph, Scan, Var, chosen};

/// Of a scan's body, the variables whose values are kept.
#[derive(Clone)]
pub(super) struct Kept {
    /// Small parts of large values, which can stand in for the carries that they come from.
    pub parts: Vec<Var>,
    /// A flag for each carry, and then for each part.
    pub flags: Vec<bool>,
}

impl Scan {
    /// What the backward pass reads, at most, when these `results` are tracked.
    pub(super) fn worth_keeping(&self, tracked: &[bool], results: &[bool]) -> Kept {
        let everything = Kept { parts: vec![], flags: vec![true; self.carries] };
        // The user's rules must not run for a cotangent that never comes, nor may one process alone run the loop again.
        if self.body.nodes.iter().any(|node| node.op.has_user_rules() || node.op.effects().is_collective()) {
            return everything;
        }
        let reading = |parts: Vec<Var>| self.read_by_backward_pass(tracked, results, parts);
        let choices = catch(|| [reading(vec![]), reading(self.small_parts())]);
        // A missing rule is an error only if the backward pass reaches it.
        let Ok([carries, parts]) = choices else { return everything };
        if self.elements_of(&parts) < self.elements_of(&carries) / 2 { parts } else { carries }
    }

    pub(super) fn read_by_backward_pass(&self, tracked: &[bool], results: &[bool], parts: Vec<Var>) -> Kept {
        let read = self.body.backward_pass(tracked, results, &parts).read;
        let flags = [&read[self.captures..][..self.carries], &read[self.body.inputs.len()..]].concat();
        Kept { parts, flags }
    }

    /// The body, giving the kept values after its own results.
    pub(super) fn body_keeping(&self, kept: &Kept) -> Graph {
        let outputs = self.body.outputs.iter().copied().chain(self.variables(kept)).collect();
        Graph { outputs, last_uses: Default::default(), ..Graph::clone(&self.body) }
    }

    pub(super) fn carry_variables(&self) -> &[Var] {
        &self.body.inputs[self.captures..][..self.carries]
    }

    fn variables(&self, kept: &Kept) -> Vec<Var> {
        chosen(self.carry_variables().iter().chain(&kept.parts).copied(), &kept.flags).collect()
    }

    fn elements_of(&self, kept: &Kept) -> usize {
        let counts = self.variables(kept).into_iter().map(|var| self.body.element_count(var).unwrap_or(usize::MAX));
        counts.fold(0, usize::saturating_add)
    }

    /// In program order, so a body that recalls its readings has the same as the one that recorded them.
    pub(super) fn small_parts(&self) -> Vec<Var> {
        let varies = self.body.dependents_of(self.carry_variables().iter().copied());
        let picks = self.body.nodes.iter().filter(|node| self.body.picks_small_part(node) && varies[node.operands[0]]);
        picks.map(|node| node.results[0]).collect()
    }
}
