//! From closures to bodies, and bodies under each transform.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;

use super::{Optional, operation};
use crate::error::{OrRaise, Site, require};
use crate::graph::{Control, Graph, Node};
use crate::interpreters::{self, Body, Tape};
use crate::ir::{DType, Effects, Primitive, Scalar, TypeRef};
use crate::tensor::{Batch, Cotangent, Tensor, bind};
use crate::tree::{self, Tree};

/// Gives all bodies the same captures, which it returns.
pub(super) fn share_captures(bodies: impl IntoIterator<Item = Body>) -> (Vec<Tensor>, Vec<Arc<Graph>>) {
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
        Arc::new(Graph { last_uses: Default::default(), ..graph })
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

#[track_caller]
pub(super) fn require_same_carry<C: Tree>(construct: &str, before: &C, after: &C) {
    let same = tree::check_types(before, after);
    same.map_err(|error| error.within(format_args!("{construct}: a step must keep the types of the carry"))).or_raise();
}

/// Splits off the first `count` entries of a list, and leaves the rest.
pub(super) fn front<T>(list: &mut Vec<T>, count: usize) -> Vec<T> {
    list.drain(..count).collect()
}

/// A derivative of which every entry is structurally absent, which -0 stands for.
pub(super) fn nothing(ty: TypeRef) -> Tensor {
    bind(Primitive::Full(Scalar::F64(-0.0).cast(ty.dtype), ty.shape.into()), [])
}

/// Makes present exactly the derivatives that are `wanted`, with `nothing` like their primals where needed.
pub(super) fn fill(derivatives: Optional, primals: &[Tensor], wanted: &[bool]) -> Optional {
    let filled = derivatives.into_iter().zip(primals).zip(wanted);
    filled.map(|((given, primal), wanted)| wanted.then(|| given.unwrap_or_else(|| nothing(primal.ty())))).collect()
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

pub(super) fn applied(cotangents: Vec<Option<Cotangent>>) -> Optional {
    cotangents.into_iter().map(|cotangent| cotangent.map(Cotangent::applied)).collect()
}

pub(super) fn unmasked(cotangents: Optional) -> Vec<Option<Cotangent>> {
    cotangents.into_iter().map(|cotangent| cotangent.map(Into::into)).collect()
}

/// Adds each term to its sum, if both are there.
pub(super) fn accumulate(sums: &Optional, terms: Optional) -> Optional {
    let add = |(sum, term): (&Option<Tensor>, Option<Tensor>)| {
        Some(term.into_iter().fold(sum.clone()?, |sum, term| sum + term))
    };
    sums.iter().zip(terms).map(add).collect()
}

/// The operands of a branch or a step that only the active examples of `batch` take.
///
/// A shared operand that is being differentiated is repeated first, so that the others' share of its
/// gradient is masked out before the shares are summed.
pub(super) fn guard(batch: &Batch, args: &[Tensor], batched: &[bool]) -> (Vec<Tensor>, Vec<bool>) {
    let guarded = args.iter().zip(batched).map(|(arg, &batched)| match batched || arg.is_differentiated() {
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

    /// Runs the body again, to take the cotangents of its results to those of its operands.
    pub(super) fn pull_back(
        &self,
        primals: Vec<Tensor>,
        tracked: &[bool],
        cotangents: Vec<Option<Cotangent>>,
    ) -> Vec<Option<Cotangent>> {
        self.without_observers().vjp(primals, tracked).1.pull_back_once(cotangents)
    }

    /// Without the callbacks that have no results. They have seen these values on the way forward.
    pub(super) fn without_observers(&self) -> Self {
        let quiet = |node: &Node| match node.op.control() {
            _ if !node.op.effects().contains(Effects::ORDERED) => Some(node.clone()),
            None if node.results.is_empty() => None,
            None | Some(Control::Call { .. }) => Some(node.clone()),
            Some(control) => {
                let control = control.map_bodies(|body| Ok(body.without_observers())).or_raise();
                Some(Node { op: operation(control), ..node.clone() })
            }
        };
        Self { nodes: self.nodes.iter().filter_map(quiet).collect(), last_uses: Default::default(), ..self.clone() }
    }
}
