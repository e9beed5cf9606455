//! Which results of a body have a tangent, a cotangent or a batch, given which operands do.
//!
//! The steps of a loop must agree on that. It is found by tracing the transformed body and throwing the trace
//! away. Assuming "all" instead would compute derivatives that are absent, and give every example a loop
//! counter of its own.

use std::ops::Range;

use super::bodies::front;
use crate::graph::{Graph, Query, Var, either};
use crate::interpreters::{self, Body, abstract_evaluation};
use crate::ir::Type;
use crate::tensor::{Batch, OpKind, Tensor};

pub(crate) fn present<T>(list: &[Option<T>]) -> Vec<bool> {
    list.iter().map(Option::is_some).collect()
}

/// What the backward pass through a body does.
pub(super) struct BackwardPass {
    /// Which operands get a cotangent.
    pub reached: Vec<bool>,
    /// Which values it reads: of the operands, and then of the variables that it may recall.
    pub read: Vec<bool>,
}

/// Stand-ins for derivatives. They have no values, which a rule might take a short cut for.
fn unknown_where<'a>(types: impl Iterator<Item = &'a Type>, flags: &[bool]) -> Vec<Option<Tensor>> {
    types.zip(flags).map(|(ty, flag)| flag.then(|| Tensor::of_type(ty.clone()))).collect()
}

impl Graph {
    /// What `f` finds out on stand-ins for the operands. Nothing runs.
    fn evaluate_abstractly(&self, query: Query, mut f: impl FnMut(Vec<Tensor>) -> Vec<bool>) -> Vec<bool> {
        self.answers.get_or_insert_with(query, || {
            let mut found = vec![];
            Body::trace(self.input_types().cloned().collect(), &mut |args| {
                found = abstract_evaluation(|| f(args));
                vec![]
            });
            found
        })
    }

    pub(crate) fn with_tangents(&self, operands: &[bool]) -> Vec<bool> {
        self.evaluate_abstractly(Query::Tangents { inputs: operands.into() }, |args| {
            let tangents = unknown_where(self.input_types(), operands);
            present(&interpreters::jvp(args, tangents, &mut |args| self.replay(args)).1)
        })
    }

    pub(super) fn tracked_results(&self, operands: &[bool]) -> Vec<bool> {
        let query = Query::Tracked { inputs: operands.into() };
        self.evaluate_abstractly(query, |args| self.vjp(args, operands).1.tracked_outputs())
    }

    pub(super) fn batched_results(&self, batch: &Batch, operands: &[bool]) -> Vec<bool> {
        let query = Query::Batched { inputs: operands.into(), size: batch.size, randomness: batch.randomness };
        self.evaluate_abstractly(query, |args| {
            let args = args.into_iter().zip(operands).map(|(arg, &batched)| arg.into_batch(!batched, batch.size));
            interpreters::vmap(batch, args.collect(), operands, &mut |args| self.replay(args)).1
        })
    }

    /// The backward pass from these `results`, when it is given the values of the `recalled` variables.
    pub(super) fn backward_pass(&self, tracked: &[bool], results: &[bool], recalled: &[Var]) -> BackwardPass {
        let query = Query::Backward {
            tracked: tracked.into(),
            outputs: results.into(),
            recalled: recalled.into(),
            active_hooks: self.active_hooks(),
        };
        let mut answer = self.answers.get_or_insert_with(query, || {
            let (vars, mut reached) = ([&self.inputs, recalled].concat(), vec![]);
            let traced = Body::trace(vars.iter().map(|&var| self.types[var].clone()).collect(), &mut |mut values| {
                let primals = front(&mut values, self.inputs.len());
                let recalled: Vec<_> = recalled.iter().copied().zip(values).collect();
                let given = unknown_where(self.output_types(), results);
                let cotangents =
                    abstract_evaluation(|| self.pull_back_recalling(&recalled, primals, tracked, given, vec![]));
                reached = present(&cotangents);
                cotangents.into_iter().flatten().collect()
            });
            let read = traced.graph.needed_inputs(&traced.graph.all_outputs());
            [&reached, &read[traced.captures.len()..]].concat()
        });
        BackwardPass { reached: front(&mut answer, self.inputs.len()), read: answer }
    }

    /// A hook can be removed but not put back, so their number tells which are left.
    fn active_hooks(&self) -> usize {
        let hooks = self.ops().filter_map(|op| match &op.0 {
            OpKind::HigherOrder(operation) => operation.gradient_hook(),
            OpKind::Primitive(_) => None,
        });
        hooks.filter(|hook| hook.is_active()).count()
    }
}

/// Raises the flags of a loop's carries until a step keeps them, and gives the flags that the step gives.
/// The carries are `given[from]` going in, and as many from `to` coming out.
pub(crate) fn fixed_point(
    given: &mut [bool],
    from: Range<usize>,
    to: usize,
    step: impl Fn(&[bool]) -> Vec<bool>,
) -> Vec<bool> {
    loop {
        let mut found = step(given);
        let joined = either(&given[from.clone()], &found[to..]);
        if joined == given[from.clone()] {
            found[to..][..joined.len()].copy_from_slice(&joined);
            return found;
        }
        given[from.clone()].copy_from_slice(&joined);
    }
}
