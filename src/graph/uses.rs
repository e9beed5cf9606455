//! How a body uses its inputs, as far as that decides what a transform of it must keep or copy.

use super::{Control, Graph, Node, Scan, Var, While};
use crate::ir::{Effects, Primitive, View, known};
use crate::tensor::Op;

/// A part is small if the whole has this many times its elements.
const SMALL_PART: usize = 16;

impl Op {
    /// Whether it is a view that shows each element once.
    pub(crate) fn rearranges(&self) -> bool {
        matches!(self.primitive(), Some(Primitive::View(View::Reshape(_) | View::Permute(_))))
    }

    /// Whether reverse mode runs the user's code for it or inside it: a hook, or a custom function's rules.
    pub(crate) fn has_user_rules(&self) -> bool {
        match self.control() {
            Some(Control::Call { .. }) => true,
            Some(control) => control.bodies().any(|(_, body)| body.nodes.iter().any(|node| node.op.has_user_rules())),
            None => self.effects().contains(Effects::OBSERVES),
        }
    }
}

impl Graph {
    /// `None` for a dynamic size.
    pub(crate) fn element_count(&self, var: Var) -> Option<usize> {
        known(&self.types[var].shape).map(|shape| shape.iter().fold(1, |count, &size| size.saturating_mul(count)))
    }

    /// Whether a hook sees the gradient of this variable.
    pub(crate) fn is_observed(&self, var: Var) -> bool {
        self.nodes.iter().any(|node| node.operands.contains(&var) && node.op.effects().contains(Effects::OBSERVES))
    }

    /// The input that an output merely hands on, with no hook in between.
    pub(crate) fn handed_on(&self, output: usize) -> Option<usize> {
        let var = self.outputs[output];
        self.inputs.iter().position(|&input| input == var).filter(|_| !self.is_observed(var))
    }

    /// For each variable, whether it depends on one of these.
    pub(crate) fn dependents_of(&self, sources: impl IntoIterator<Item = Var>) -> Vec<bool> {
        let mut depends = self.marking(sources);
        for node in &self.nodes {
            if node.operands.iter().any(|&var| depends[var]) {
                for &var in &node.results {
                    depends[var] = true;
                }
            }
        }
        depends
    }

    /// For each input, whether its gradient may come out of the user's code.
    pub(crate) fn feeds_user_rules(&self) -> Vec<bool> {
        let mut feeds = self.marking([]);
        for node in self.nodes.iter().rev() {
            if node.results.iter().any(|&var| feeds[var]) || node.op.has_user_rules() {
                for &var in &node.operands {
                    feeds[var] = true;
                }
            }
        }
        self.inputs.iter().map(|&var| feeds[var]).collect()
    }

    /// Whether the node gives a small part of its first operand.
    pub(crate) fn picks_small_part(&self, node: &Node) -> bool {
        let picks = match node.op.primitive() {
            Some(Primitive::View(view) | Primitive::Copy(view)) => matches!(view, View::Slice(_) | View::Diagonal),
            other => matches!(other, Some(Primitive::Gather(_))),
        };
        let is_small = |part| self.element_count(node.operands[0]).is_none_or(|whole| whole / SMALL_PART >= part);
        picks && self.element_count(node.results[0]).is_some_and(is_small)
    }

    /// Whether the node writes to a small part of its first operand.
    pub(crate) fn writes_small_part(&self, node: &Node) -> bool {
        let count = |at: usize| self.element_count(node.operands[at]);
        matches!(node.op.primitive(), Some(Primitive::Scatter { .. } | Primitive::Update { .. }))
            && count(0)
                .zip(count(node.operands.len() - 1))
                .is_some_and(|(whole, part)| (1..=whole / SMALL_PART).contains(&part))
    }

    /// For each input, whether a small part of it is read, here or by a body inside.
    pub(crate) fn read_in_parts(&self) -> Vec<bool> {
        let in_parts = self.variables_read_in_parts();
        self.inputs.iter().map(|&var| in_parts[var]).collect()
    }

    /// The same for each variable. A read of a rearrangement counts for what it rearranges.
    pub(crate) fn variables_read_in_parts(&self) -> Vec<bool> {
        let mut in_parts = self.marking([]);
        for node in self.nodes.iter().rev() {
            let picks = self.picks_small_part(node) || (node.op.rearranges() && in_parts[node.results[0]]);
            let by_operand = node.op.control().map_or_else(|| vec![picks], Control::read_in_parts);
            for (&var, is_so) in node.operands.iter().zip(by_operand) {
                in_parts[var] |= is_so;
            }
        }
        in_parts
    }
}

impl Control {
    /// For each leading operand that the bodies take as it is, whether they read a small part of it.
    pub fn read_in_parts(&self) -> Vec<bool> {
        match self {
            Self::Cond { then, otherwise } => {
                [vec![false], super::either(&then.read_in_parts(), &otherwise.read_in_parts())].concat()
            }
            Self::Scan(Scan { body, captures, .. }) | Self::While(While { step: body, captures, .. }) => {
                body.read_in_parts()[..*captures].into()
            }
            Self::Checkpoint(body) => body.read_in_parts(),
            Self::Call { .. } => vec![],
        }
    }
}
