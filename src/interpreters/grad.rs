//! Reverse mode, on the way forward: operations on tracked tensors are written to a tape.

use std::sync::{Arc, Mutex};

use super::Flat;
use super::backward::{Entry, Rule, Slots, Tape};
use crate::error::Site;
use crate::rules::{Flags, Primals};
use crate::tensor::{
    Interpreter, Level, Op, OpKind, Payload, Reversed, Tensor, Tensors, listed, lock, unzipped,
};

struct Grad(Mutex<Tape>);

/// Runs `f`, and gives its results with the tape that takes their cotangents to the `tracked` primals.
pub(crate) fn vjp(primals: Vec<Tensor>, tracked: &[bool], f: Flat) -> (Vec<Tensor>, Tape) {
    Level::scope(Grad(Mutex::default()), |level, Grad(tape)| {
        let (args, inputs) = {
            let tape = &mut lock(tape);
            primals
                .into_iter()
                .zip(tracked)
                .map(|(primal, &tracked)| track(level, tape, primal, tracked))
                .unzip()
        };
        let (results, outputs) = f(args).into_iter().map(|result| untrack(level, result)).unzip();
        (results, Tape { inputs, outputs, ..std::mem::take(&mut lock(tape)) })
    })
}

fn track(level: &Arc<Level>, tape: &mut Tape, primal: Tensor, tracked: bool) -> (Tensor, Option<usize>) {
    if !tracked || !primal.dtype().is_float() {
        return (primal, None);
    }
    let (slot, ty) = (tape.types.len(), primal.ty().owned());
    tape.types.push(ty.clone());
    (level.wrap(ty, Payload::Taped(primal, slot)), Some(slot))
}

fn untrack(level: &Level, tensor: Tensor) -> (Tensor, Option<usize>) {
    match level.unbox(tensor) {
        Ok(Payload::Taped(primal, slot)) => (primal, Some(slot)),
        Ok(_) => unreachable!("a level has one kind of payload"),
        Err(constant) => (constant, None),
    }
}

impl Interpreter for Grad {
    fn name(&self) -> &'static str {
        "grad"
    }

    fn process(&self, level: &Arc<Level>, op: &Op, args: Tensors) -> Tensors {
        let (primals, operands): (Tensors, Slots) = unzipped(args.into_iter().map(|arg| untrack(level, arg)));
        let tracked: Flags = listed(operands.iter().map(Option::is_some));
        let (results, tracked_results, rule): (Tensors, Flags, _) = match &op.0 {
            OpKind::Primitive(primitive) => match Primals::bind(op, primitive, primals, &tracked) {
                (results, None) => return results,
                (results, Some(primals)) => {
                    let all = listed(results.iter().map(|_| true));
                    (results, all, Rule::Primitive(primitive.clone(), primals))
                }
            },
            OpKind::HigherOrder(operation) => {
                if let Some(hook) = operation.gradient_hook() {
                    lock(&self.0).hooks.attach(hook, operands, &primals);
                    return Tensors::new();
                }
                let Reversed { results, tracked, pullback } =
                    operation.clone().vjp(primals.into_vec(), tracked.into_vec());
                (results.into(), tracked.into(), Rule::Pullback(pullback))
            }
        };
        let tape = &mut lock(&self.0);
        let boxed = results
            .into_iter()
            .zip(tracked_results)
            .map(|(result, tracked)| track(level, tape, result, tracked));
        let (boxed, results) = unzipped(boxed);
        tape.entries.push(Entry { rule, operands, results, site: Site::here() });
        boxed
    }
}
