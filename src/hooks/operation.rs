//! A hook as an operation without results. Trace records it, Vmap maps it, and the first Grad that owns an
//! operand keeps it. So it survives `jit`, `checkpoint` and loop bodies.

use std::sync::Arc;

use crate::error::{Result, require};
use crate::interpreters;
use crate::ir::{Effects, Size, Types};
use crate::tensor::{Batch, GradientHook, Gradients, HigherOrder, Op, Reversed, Stage, Tensor};

#[track_caller]
pub(super) fn bind_hook(hook: GradientHook, operands: Vec<Tensor>) {
    Op::higher_order(Arc::new(hook)).bind(operands);
}

/// A hook on a batch. The last operand of its operation is the mask of the active examples.
struct Mapped {
    inner: GradientHook,
    batch: Batch,
    is_guarded: bool,
    batched: Vec<bool>,
}

impl Mapped {
    fn edit(&self, stage: Stage, gradients: Gradients, context: &[Tensor]) -> Gradients {
        let (active, context) = context.split_last().expect("the mask comes last");
        let batch =
            Batch { size: active.size(0), active: self.is_guarded.then(|| active.clone()), ..self.batch.clone() };
        let operands = gradients.iter().cloned().chain(context.iter().cloned().map(Some)).zip(&self.batched);
        let (args, batched): (Vec<_>, Vec<_>) =
            operands.filter_map(|(operand, &batched)| Some((operand?, batched))).unzip();

        let mut edited = Gradients::new();
        let (results, batched) = interpreters::vmap(&batch, args, &batched, &mut |example| {
            let mut example = example.into_iter();
            let gradients = gradients.iter().map(|gradient| gradient.as_ref().and_then(|_| example.next())).collect();
            edited = (self.inner.edit)(stage, gradients, example.as_slice());
            edited.iter().flatten().cloned().collect()
        });
        let mut results = results.into_iter().zip(batched);
        let placed = edited.iter().zip(&self.batched).map(|(edited, &is_batch)| {
            let (result, varies) = edited.as_ref().and_then(|_| results.next())?;
            require!(
                is_batch || !varies,
                Transform,
                "{} gave each example its own gradient for a tensor that they share; put `vmap` outside `grad`",
                self.inner.registrations[0]
            );
            Some(result.into_batch(varies || !is_batch, batch.size))
        });
        placed.collect()
    }
}

impl HigherOrder for GradientHook {
    fn name(&self) -> &str {
        "hook"
    }

    fn effects(&self) -> Effects {
        Effects::OBSERVES
    }

    fn evaluate(&self, _: Vec<Tensor>) -> Vec<Tensor> {
        vec![]
    }

    fn record(self: Arc<Self>, _: &[Tensor]) -> (Op, Types) {
        (Op::higher_order(self), Types::new())
    }

    fn jvp(self: Arc<Self>, primals: Vec<Tensor>, _: Vec<Option<Tensor>>) -> (Vec<Tensor>, Vec<Option<Tensor>>) {
        (Op::higher_order(self).bind(primals), vec![])
    }

    fn vjp(self: Arc<Self>, _: Vec<Tensor>, _: Vec<bool>) -> Reversed {
        unreachable!("grad puts a hook on its tape instead")
    }

    fn vmap(self: Arc<Self>, batch: &Batch, mut args: Vec<Tensor>, batched: Vec<bool>) -> (Vec<Tensor>, Vec<bool>) {
        args.push(batch.active_mask());
        let (is_guarded, batch) = (batch.active.is_some(), Batch { active: None, ..batch.clone() });
        let mapped = Mapped { inner: (*self).clone(), batch, is_guarded, batched };
        let edit = Arc::new(move |stage, gradients, context: &[Tensor]| mapped.edit(stage, gradients, context));
        bind_hook(Self { edit, ..(*self).clone() }, args);
        (vec![], vec![])
    }

    fn functionalize(self: Arc<Self>, _: bool) -> Op {
        Op::higher_order(self)
    }

    fn resize(self: Arc<Self>, _: &dyn Fn(Size) -> Result<Size>) -> Result<Op> {
        Ok(Op::higher_order(self))
    }

    fn gradient_hook(&self) -> Option<&GradientHook> {
        Some(self)
    }
}
