//! Reverse mode, in the forward pass: operations on tracked tensors are written to a tape.

use std::sync::{Arc, Mutex};

use super::Flat;
use super::backward::{Entry, Rule, Slots, Tape};
use crate::error::Site;
use crate::ir::Type;
use crate::rules::{Flags, Primals};
use crate::tensor::{Interpreter, Level, Op, OpKind, Payload, Reversed, Takes, Tensor, Tensors, bind_all, lock};

struct Grad(Mutex<Tape>);

/// Runs `f`, and gives its results with the tape that takes their cotangents to the `tracked` primals.
pub(crate) fn vjp(mut primals: Vec<Tensor>, tracked: &[bool], f: Flat) -> (Vec<Tensor>, Tape) {
    Level::scope(Grad(Mutex::default()), |level, Grad(tape)| {
        let mut types = Vec::new();
        let inputs = primals
            .iter_mut()
            .zip(tracked)
            .map(|(primal, &tracked)| track(level, &mut types, primal, tracked))
            .collect();
        lock(tape).types = types;
        let mut results = f(primals);
        let outputs = results.iter_mut().map(|result| untrack(level, result)).collect();
        (results, Tape { inputs, outputs, ..std::mem::take(&mut lock(tape)) })
    })
}

/// Wraps a float or complex tensor that is `tracked`, and gives its slot.
#[inline(always)]
fn track(level: &Arc<Level>, types: &mut Vec<Type>, primal: &mut Tensor, tracked: bool) -> Option<usize> {
    let (slot, ty) = (types.len(), primal.ty());
    if !tracked || !ty.dtype.is_differentiable() {
        return None;
    }
    types.push(ty.owned());
    *primal = level.wrap(ty.owned(), Payload::Taped(primal.clone(), slot));
    Some(slot)
}

/// Unwraps a tensor of this level, and gives its slot.
#[inline(always)]
fn untrack(level: &Level, tensor: &mut Tensor) -> Option<usize> {
    level.uncover(tensor);
    let &Payload::Taped(ref primal, slot) = level.payload(tensor)? else {
        unreachable!("a level has one kind of payload")
    };
    *tensor = primal.clone();
    Some(slot)
}

impl Interpreter for Grad {
    fn name(&self) -> &'static str {
        "grad"
    }

    fn takes(&self, op: &Op) -> Takes {
        if op.effects().is_collective() { Takes::Yes } else { Takes::No }
    }

    fn process(&self, level: &Arc<Level>, op: &Op, mut args: Tensors) -> Tensors {
        let (mut operands, mut tracked) = (Slots::new(), Flags::new());
        for arg in &mut args {
            let slot = untrack(level, arg);
            operands.push(slot);
            tracked.push(slot.is_some());
        }
        match &op.0 {
            OpKind::Primitive(primitive) => {
                let Some(mut primals) = Primals::of(primitive, &args, &tracked) else {
                    return bind_all(op, args);
                };
                let mut results = bind_all(op, args);
                primals.keep(&results);
                self.record(level, Rule::Primitive(primitive.clone(), primals), operands, &mut results, |_| true);
                results
            }
            OpKind::HigherOrder(operation) => {
                if let Some(hook) = operation.gradient_hook() {
                    lock(&self.0).hooks.attach(hook, &operands, &args);
                    return Tensors::new();
                }
                let Reversed { mut results, tracked, pullback } =
                    operation.clone().vjp(args.into_vec(), tracked.into_vec());
                let rule = if op.effects().is_collective() { Rule::Collective } else { Rule::Pullback };
                self.record(level, rule(pullback), operands, &mut results, |at| tracked[at]);
                results.into()
            }
        }
    }
}

impl Grad {
    /// Writes an operation to the tape, and tracks its results.
    #[inline(always)]
    fn record(
        &self,
        level: &Arc<Level>,
        rule: Rule,
        operands: Slots,
        results: &mut [Tensor],
        is_tracked: impl Fn(usize) -> bool,
    ) {
        let Tape { entries, types, .. } = &mut *lock(&self.0);
        let entry = entries.push(Entry { rule, operands, results: Slots::new(), site: Site::here() });
        for (at, result) in results.iter_mut().enumerate() {
            entry.results.push(track(level, types, result, is_tracked(at)));
        }
    }
}
