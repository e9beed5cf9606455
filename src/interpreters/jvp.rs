//! Forward mode: each tensor that depends on the inputs carries its tangent.

use std::sync::Arc;

use super::Flat;
use super::deferred::deferring_collectives;
use super::trace::{Purpose, trace_with_level};
use crate::graph::Graph;
use crate::rules::{self, Flags, Primals, Tangents};
use crate::tensor::{Interpreter, Level, Op, OpKind, Payload, Repeatable, Takes, Tensor, Tensors, bind_all, types_of};

struct Jvp {
    /// Under `linearize`, the trace that records the tangents and must not get hold of a primal.
    tangent_trace: Option<Arc<Level>>,
}

/// Runs `f`, and gives its results with their tangents. `None` is a zero.
pub(crate) fn jvp(primals: Vec<Tensor>, tangents: Vec<Option<Tensor>>, f: Flat) -> (Vec<Tensor>, Vec<Option<Tensor>>) {
    Jvp { tangent_trace: None }.run(primals, tangents, f)
}

/// Runs `f`, and gives its results with a graph that takes the tangents of the primals to theirs.
pub(crate) fn linearize(primals: Vec<Tensor>, tracked: &[bool], f: Flat) -> (Vec<Tensor>, Graph) {
    let types = types_of(&primals);
    let mut results = vec![];
    let graph = trace_with_level(Purpose::Tangents, types, &mut |level, tangents| {
        let tangents = tangents.into_iter().zip(tracked).map(|(tangent, tracked)| tracked.then_some(tangent));
        let (values, tangents) = Jvp { tangent_trace: Some(level.clone()) }.run(primals.clone(), tangents.collect(), f);
        results = values;
        results.iter().zip(tangents).map(|(value, tangent)| tangent.unwrap_or_else(|| value.zeros_like())).collect()
    });
    (results, graph)
}

fn pair(level: &Arc<Level>, primal: Tensor, tangent: Option<Tensor>) -> Tensor {
    match tangent {
        Some(tangent) if primal.dtype().is_differentiable() => {
            level.wrap(primal.ty().owned(), Payload::Dual(primal, tangent))
        }
        _ => primal,
    }
}

fn split(level: &Level, tensor: Tensor) -> (Tensor, Option<Tensor>) {
    match level.unwrap(tensor) {
        Ok(Payload::Dual(primal, tangent)) => (primal, Some(tangent)),
        Ok(_) => unreachable!("a level has one kind of payload"),
        Err(constant) => (constant, None),
    }
}

impl Jvp {
    fn run(self, primals: Vec<Tensor>, tangents: Vec<Option<Tensor>>, f: Flat) -> (Vec<Tensor>, Vec<Option<Tensor>>) {
        Level::scope(self, |level, _| {
            let args = primals.into_iter().zip(tangents).map(|(primal, tangent)| pair(level, primal, tangent));
            f(args.collect()).into_iter().map(|result| split(level, result)).unzip()
        })
    }
}

impl Interpreter for Jvp {
    fn name(&self) -> &'static str {
        "jvp"
    }

    fn takes(&self, op: &Op) -> Takes {
        if op.effects().is_collective() { Takes::Yes } else { Takes::No }
    }

    fn process(&self, level: &Arc<Level>, op: &Op, args: Tensors) -> Tensors {
        let (primals, tangents): (Tensors, Tangents) = args.into_iter().map(|arg| split(level, arg)).unzip();
        let (results, tangents): (Tensors, Tangents) = match &op.0 {
            OpKind::Primitive(primitive) => {
                let tracked: Flags = tangents.iter().map(Option::is_some).collect();
                let Some(mut kept) = Primals::of(primitive, &primals, &tracked) else {
                    return bind_all(op, primals);
                };
                let results = bind_all(op, primals);
                kept.keep(&results);
                (results, rules::jvp(primitive, &kept, tangents))
            }
            // The linear map runs a body again on each call, and must see the same values each time.
            OpKind::HigherOrder(operation)
                if let Some(trace) = &self.tangent_trace
                    && let Some(Repeatable { results, mut again }) = operation.clone().run_repeatably(&primals) =>
            {
                let (_, tangents) =
                    deferring_collectives(trace, || jvp(primals.into_vec(), tangents.into_vec(), &mut again));
                (results.into(), tangents.into())
            }
            OpKind::HigherOrder(operation)
                if let Some(trace) = self.tangent_trace.as_ref().filter(|_| op.effects().is_collective()) =>
            {
                let rule = || operation.clone().jvp(primals.to_vec(), tangents.into_vec());
                let (_, tangents) = deferring_collectives(trace, rule);
                (bind_all(op, primals), tangents.into())
            }
            OpKind::HigherOrder(operation) => {
                let (results, tangents) = operation.clone().jvp(primals.to_vec(), tangents.into_vec());
                // A loop or branch computes primals and tangents in one operation, which the trace then took.
                let is_traced = self.tangent_trace.as_ref().is_some_and(|trace| results.iter().any(|y| trace.owns(y)));
                (if is_traced { bind_all(op, primals) } else { results.into() }, tangents.into())
            }
        };
        results.into_iter().zip(tangents).map(|(result, tangent)| pair(level, result, tangent)).collect()
    }
}
