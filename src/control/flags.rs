//! Which results of a body have a tangent, a cotangent or a batch, given which operands do.
//!
//! The steps of a loop must agree on that. It is found by tracing the transformed
//! body and throwing the trace away. Assuming "all" instead would multiply zeros by infinite slopes, and
//! give every example a loop counter of its own.

use std::ops::Range;

use super::bodies::unmasked;
use crate::graph::Graph;
use crate::interpreters::{self, Body, rehearsal};
use crate::ir::Type;
use crate::tensor::{Batch, Tensor};

pub(super) fn present<T>(list: &[Option<T>]) -> Vec<bool> {
    list.iter().map(Option::is_some).collect()
}

pub(super) fn either(a: &[bool], b: &[bool]) -> Vec<bool> {
    a.iter().zip(b).map(|(a, b)| a | b).collect()
}

/// What `f` finds out on stand-ins for the operands of `body`. Nothing runs.
fn rehearse<T>(body: &Graph, mut f: impl FnMut(Vec<Tensor>) -> T) -> T {
    let mut found = None;
    Body::trace(body.input_types().cloned().collect(), &mut |args| {
        found = Some(rehearsal(|| f(args)));
        vec![]
    });
    found.expect("tracing calls the function")
}

fn zeros_where<'a>(types: impl Iterator<Item = &'a Type>, flags: &[bool]) -> Vec<Option<Tensor>> {
    types.zip(flags).map(|(ty, flag)| flag.then(|| ty.zeros())).collect()
}

impl Graph {
    pub(super) fn with_tangents(&self, operands: &[bool]) -> Vec<bool> {
        rehearse(self, |args| {
            let tangents = zeros_where(self.input_types(), operands);
            present(&interpreters::jvp(args, tangents, &mut |args| self.replay(args)).1)
        })
    }

    pub(super) fn tracked_results(&self, operands: &[bool]) -> Vec<bool> {
        rehearse(self, |args| self.vjp(args, operands).1.tracked_outputs())
    }

    /// Which operands get a cotangent, when these `results` have one.
    pub(super) fn with_cotangents(&self, tracked: &[bool], results: &[bool]) -> Vec<bool> {
        rehearse(self, |args| {
            present(&self.pull_back(args, tracked, unmasked(zeros_where(self.output_types(), results))))
        })
    }

    pub(super) fn batched_results(&self, batch: &Batch, operands: &[bool]) -> Vec<bool> {
        rehearse(self, |args| {
            let args = args.into_iter().zip(operands).map(|(arg, &batched)| arg.into_batch(!batched, batch.size));
            interpreters::vmap(batch, args.collect(), operands, &mut |args| self.replay(args)).1
        })
    }
}

/// Raises the flags of a loop's carries until a step keeps them, and gives the flags that the step gives.
/// The carries are `given[from]` going in, and as many from `to` coming out.
pub(super) fn settle(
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
