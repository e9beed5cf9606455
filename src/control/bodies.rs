//! From closures to bodies, and bodies under each transform.

use std::borrow::Cow;
use std::collections::HashMap;

use indexmap::IndexMap;

use super::{Optional, operation};
use crate::error::{OrRaise, Site, require};
use crate::graph::{Control, Graph, Node, Var};
use crate::interpreters::{self, Body, Tape};
use crate::ir::{DType, Effects, Type};
use crate::tensor::{Batch, Tensor, bind_all, types_of};
use crate::tree::{self, Tree};

/// Gives all bodies the same captures, which it returns.
pub(super) fn share_captures(bodies: impl IntoIterator<Item = Body>) -> (Vec<Tensor>, Vec<Graph>) {
    let bodies: Vec<_> = bodies.into_iter().collect();
    let shared: IndexMap<_, _> =
        bodies.iter().flat_map(|body| &body.captures).map(|x| (x.address(), x.clone())).collect();
    let graphs = bodies.into_iter().map(|Body { mut graph, captures }| {
        let args = graph.inputs.split_off(captures.len());
        let own: HashMap<_, _> = captures.iter().map(Tensor::address).zip(graph.inputs.drain(..)).collect();
        for (address, capture) in &shared {
            let var = own.get(address).copied().unwrap_or_else(|| graph.add_variable(capture.ty().owned()));
            graph.inputs.push(var);
        }
        graph.inputs.extend(args);
        Graph { last_uses: Default::default(), answers: Default::default(), ..graph }
    });
    let graphs = graphs.collect();
    (shared.into_values().collect(), graphs)
}

#[track_caller]
pub(super) fn require_predicate(construct: &str, predicate: &Tensor) {
    let ty = predicate.ty();
    require!(ty.dtype == DType::Bool, DType, "{construct}: the condition is {ty}, not bool; make one by comparing");
    require!(
        ty.shape.is_empty(),
        Shape,
        "{construct}: the condition is {ty}, not a scalar; reduce it with `any` or `all`, or use `if_else`"
    );
}

/// The first carry, with each weak float in the precision that the steps give it.
///
/// `step` gets the carry and tensors of the `other` types. It is traced here only if there is a weak float.
pub(super) fn with_settled_precision<C: Tree>(init: &C, others: &[Type], step: &dyn Fn(&C, Vec<Tensor>) -> C) -> C {
    let around = |leaves: Vec<Tensor>| tree::replace_leaves(init, leaves, |new, _| new);
    let meet_step = |leaves, args| {
        let carry = around(leaves);
        // A misfit is reported when the loop itself is traced.
        tree::common_signature(&carry, &step(&carry, args)).ok().map(|common| common.leaves())
    };
    around(settled_leaves(init.leaves(), others, &meet_step))
}

/// From a carry and the other arguments of a step to the types in which that carry and the next meet.
type MeetStep<'a> = dyn Fn(Vec<Tensor>, Vec<Tensor>) -> Option<Vec<Tensor>> + 'a;

fn settled_leaves(mut leaves: Vec<Tensor>, others: &[Type], meet_step: &MeetStep) -> Vec<Tensor> {
    let count_weak = |leaves: &[Tensor]| leaves.iter().filter(|leaf| leaf.is_weak()).count();
    while count_weak(&leaves) > 0 {
        let mut common = None;
        Body::trace([&types_of(&leaves), others].concat(), &mut |mut args| {
            common = meet_step(tree::with_leaves(&leaves, front(&mut args, leaves.len())), args);
            vec![]
        });
        match common {
            Some(common) if count_weak(&common) < count_weak(&leaves) => leaves = tree::converted_like(&common, leaves),
            _ => break,
        }
    }
    leaves
}

/// What a step gave, with the types of the carry that it got.
#[track_caller]
pub(super) fn next_carry<C: Tree>(construct: &str, before: &C, after: &C) -> C {
    let hint = "only tensors can change in a carry, so write a number that does as `Tensor::scalar(0)`";
    let same_structure = tree::check_structure(before, after).map_err(|error| error.detailed(hint));
    let common = same_structure.and_then(|()| tree::common_signature(before, after));
    let same_types = common.and_then(|common| tree::check_types(before, &common));
    same_types
        .map_err(|error| error.within(format_args!("{construct}: a step must keep the types of the carry")))
        .or_raise();
    tree::converted_like(before, after.leaves())
}

/// Splits off the first `count` entries of a list, and leaves the rest.
pub(super) fn front<T>(list: &mut Vec<T>, count: usize) -> Vec<T> {
    list.drain(..count).collect()
}

/// The `known` tensors, with the `others` in the gaps between them and after them.
pub(super) fn interleave(known: Optional, others: Vec<Tensor>) -> Vec<Tensor> {
    let mut others = others.into_iter();
    let mut all: Vec<_> = known.into_iter().filter_map(|known| known.or_else(|| others.next())).collect();
    all.extend(others);
    all
}

/// Makes present exactly the derivatives that are `wanted`, absent in every entry where needed.
pub(super) fn fill(derivatives: Optional, primals: &[Tensor], wanted: &[bool]) -> Optional {
    let filled = derivatives.into_iter().zip(primals).zip(wanted);
    filled
        .map(|((given, primal), wanted)| wanted.then(|| given.unwrap_or_else(|| Tensor::absent_of(primal.ty()))))
        .collect()
}

/// Makes batched all the tensors that are `wanted` so.
pub(super) fn spread(batch: &Batch, tensors: Vec<Tensor>, batched: &[bool], wanted: &[bool]) -> Vec<Tensor> {
    let flags = batched.iter().zip(wanted);
    tensors
        .into_iter()
        .zip(flags)
        .map(|(x, (&batched, &wanted))| x.into_batch(batched || !wanted, batch.size))
        .collect()
}

/// Adds the terms to the first sums.
pub(super) fn accumulate(mut sums: Optional, terms: Optional) -> Optional {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum = term.into_iter().chain(sum.take()).reduce(|earlier, later| earlier + later);
    }
    sums
}

/// The operands of `body`, which only the active examples of `batch` take.
///
/// The cotangents of the others are absent, so they add nothing to that of a shared operand. Only the user's code can
/// make something of nothing: an operand whose gradient comes out of it is repeated, and so guarded for each example.
pub(super) fn guard(batch: &Batch, body: &Graph, args: &[Tensor], batched: &[bool]) -> (Vec<Tensor>, Vec<bool>) {
    require!(!body.effects().is_collective(), Transform, "vmap: {}", Effects::WHY_NOT_BY_EXAMPLE);
    let operands = args.iter().zip(batched).zip(body.feeds_user_rules());
    let guarded = operands.map(|((arg, &batched), may_leak)| match batched || (may_leak && arg.is_differentiated()) {
        true => (batch.cover_inactive(&arg.clone().into_batch(batched, batch.size)), true),
        false => (arg.clone(), false),
    });
    guarded.unzip()
}

impl Body {
    /// Registers outside the body its hooks on captured tensors, so that each fires once, on the whole gradient.
    pub(super) fn with_hooks_hoisted(mut self) -> Self {
        let captured = self.graph.inputs.iter().zip(&self.captures);
        let values: HashMap<_, _> = captured.chain(self.graph.constants.iter().map(|(var, x)| (var, x))).collect();
        let is_on_captures = |node: &mut Node| {
            node.op.control().is_none()
                && node.op.effects() == Effects::OBSERVES
                && node.operands.iter().all(|var| values.contains_key(var))
        };
        for Node { op, operands, site, .. } in self.graph.nodes.extract_if(.., is_on_captures) {
            let _site = site.map(Site::enter);
            op.bind(operands.iter().map(|var| values[var].clone()).collect());
        }
        self
    }

    /// Rearranges outside the body each capture of which it then reads a small part. Inside, the rearrangement would
    /// get a whole cotangent each time.
    pub(super) fn with_views_hoisted(mut self) -> Self {
        // A hook on a capture fires at another time than one on a value of the body.
        if self.graph.effects().contains(Effects::OBSERVES) {
            return self;
        }
        let in_parts = self.graph.variables_read_in_parts();
        for node in std::mem::take(&mut self.graph.nodes) {
            let is_worth_it = node.op.rearranges() && in_parts[node.results[0]];
            let mut captured = self.graph.inputs.iter().zip(&self.captures);
            let Some((_, capture)) = is_worth_it.then(|| captured.find(|(var, _)| **var == node.operands[0])).flatten()
            else {
                self.graph.nodes.push(node);
                continue;
            };
            let _site = node.site.map(Site::enter);
            let view = node.op.bind(vec![capture.clone()]);
            self.graph.inputs.insert(self.captures.len(), node.results[0]);
            self.captures.extend(view);
        }
        self
    }
}

impl Graph {
    /// The results, and a tangent for those that are `wanted`.
    pub(super) fn jvp(&self, primals: Vec<Tensor>, tangents: Optional, wanted: &[bool]) -> (Vec<Tensor>, Optional) {
        let (results, tangents) = interpreters::jvp(primals, tangents, &mut |args| self.replay(args));
        let tangents = fill(tangents, &results, wanted);
        (results, tangents)
    }

    /// The results, of which those that are `wanted` are batched.
    pub(super) fn vmap(&self, batch: &Batch, args: Vec<Tensor>, batched: &[bool], wanted: &[bool]) -> Vec<Tensor> {
        let (results, batched) = interpreters::vmap(batch, args, batched, &mut |args| self.replay(args));
        spread(batch, results, &batched, wanted)
    }

    /// A forward pass runs this too, and drops the tape: its level takes the hooks that belong to it,
    /// which an outer `grad` must not find.
    pub(super) fn vjp(&self, primals: Vec<Tensor>, tracked: &[bool]) -> (Vec<Tensor>, Tape) {
        interpreters::vjp(primals, tracked, &mut |args| self.replay(args))
    }

    /// Runs the body again, to take the cotangents of its results to those of its operands. It adds them to
    /// the `sums` of the first operands.
    pub(super) fn pull_back(
        &self,
        primals: Vec<Tensor>,
        tracked: &[bool],
        cotangents: Optional,
        sums: Optional,
    ) -> Optional {
        self.pull_back_recalling(&[], primals, tracked, cotangents, sums)
    }

    /// As `pull_back`, with the values of some variables given, so that computing them again is dead code.
    pub(super) fn pull_back_recalling(
        &self,
        recalled: &[(Var, Tensor)],
        primals: Vec<Tensor>,
        tracked: &[bool],
        cotangents: Optional,
        mut sums: Optional,
    ) -> Optional {
        let body = self.without_observers();
        let recall = |(var, computed): (&Var, Tensor)| match recalled.iter().find(|(known, _)| known == var) {
            Some((_, value)) => computed.with_primal(value.clone()),
            None => computed,
        };
        let run = |node: &Node, args| node.results.iter().zip(bind_all(&node.op, args)).map(recall).collect();
        let tape = interpreters::vjp(primals, tracked, &mut |args| body.replay_with(args, run)).1;
        let operands = sums.iter_mut().zip(&body.inputs).zip(body.read_in_parts());
        let in_place = operands.map(|((sum, &var), in_parts)| sum.take_if(|_| in_parts && !body.is_observed(var)));
        accumulate(tape.pull_back_onto(cotangents, in_place.collect()), sums)
    }

    /// Without the callbacks that have no results. They have seen these values in the forward pass.
    pub(super) fn without_observers(&self) -> Cow<'_, Self> {
        if !self.nodes.iter().any(Node::has_observer) {
            return Cow::Borrowed(self);
        }
        let quiet = |node: &Node| match node.op.control() {
            _ if !node.has_observer() => Some(node.clone()),
            None => None,
            Some(control) => {
                let control = control.map_bodies(|body| Ok(body.without_observers().into_owned())).or_raise();
                Some(Node { op: operation(control), ..node.clone() })
            }
        };
        let nodes = self.nodes.iter().filter_map(quiet).collect();
        Cow::Owned(Self { nodes, last_uses: Default::default(), ..self.clone() })
    }
}

impl Node {
    /// Whether it is a callback without results, or a branch, loop or checkpoint that holds one.
    fn has_observer(&self) -> bool {
        match self.op.control() {
            None => self.results.is_empty() && self.op.effects().contains(Effects::ORDERED),
            Some(Control::Call { .. }) => false,
            Some(control) => control.bodies().any(|(_, body)| body.nodes.iter().any(Self::has_observer)),
        }
    }
}
