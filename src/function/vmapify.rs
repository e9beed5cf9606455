//! The generated batching rule: a new custom function, whose methods are the old ones under `vmap`.
//!
//! Whenever an input is batched, every output is. An output that merely does not vary would otherwise
//! get its cotangent summed over the batch, and then counted once for each example.

use std::sync::Arc;

use super::absence::Idle;
use super::call;
use super::reductify::reduce_to_input;
use super::rules::{Derivatives, Resize, Rules, Saved};
use crate::error::{OrRaise, Result};
use crate::interpreters::vmap;
use crate::ir::DType;
use crate::tensor::{Batch, Randomness, Tensor};

/// Its first input is the mask of the active examples, which also gives it the batch size.
#[derive(Clone)]
struct Vmapified {
    inner: Arc<dyn Rules>,
    /// Which of the inner function's inputs are batched.
    batched: Vec<bool>,
    outputs_batched: bool,
    first: usize,
    randomness: Randomness,
    is_guarded: bool,
}

/// What the inner setup kept, for one example.
struct State {
    inner: Saved,
    /// For each saved tensor. Backward and jvp read the same record.
    batched: Vec<bool>,
}

pub(super) fn vmapify(
    inner: Arc<dyn Rules>,
    batch: &Batch,
    inputs: Vec<Tensor>,
    batched: Vec<bool>,
) -> (Vec<Tensor>, Vec<bool>) {
    let Batch { size, first, randomness, ref active } = *batch;
    let outputs_batched = batched.contains(&true) || randomness == Randomness::Different;
    // A mask that differs in an outer batch would make outputs differ there too, so it goes only where needed.
    let active = active.clone().filter(|_| outputs_batched);
    let rules = Vmapified { inner, batched, outputs_batched, first, randomness, is_guarded: active.is_some() };
    let active = active.unwrap_or_else(|| Tensor::ones([size], DType::Bool));
    let outputs = call::apply(Arc::new(rules), [vec![active], inputs].concat());
    let batched = vec![outputs_batched; outputs.len()];
    (outputs, batched)
}

impl Vmapified {
    fn batch(&self, active: &Tensor) -> Batch {
        let Self { first, randomness, .. } = *self;
        Batch { size: active.size(0), first, randomness, active: self.is_guarded.then(|| active.clone()) }
    }

    fn for_outputs(&self, count: usize) -> Vec<bool> {
        vec![self.outputs_batched; count]
    }

    /// Runs a derivative rule on each example, and brings each result to the batching of its primal.
    fn map_rule(
        &self,
        rule: impl Fn(&Saved, Derivatives) -> Derivatives,
        saved: &Saved,
        (given, given_batched): (Derivatives, &[bool]),
        primal_batched: &[bool],
    ) -> Derivatives {
        let State { inner, batched } = saved.state();
        let (active, tensors) = saved.tensors.split_first().expect("setup saved the mask");
        let batch = self.batch(active);
        let present = given.iter().zip(given_batched).filter_map(|(given, &batched)| Some((given.clone()?, batched)));
        let (args, batched): (Vec<_>, Vec<_>) =
            tensors.iter().cloned().zip(batched.iter().copied()).chain(present).unzip();

        let mut results = Derivatives::new();
        let (mapped, batched) = vmap(&batch, args, &batched, &mut |mut example| {
            let mut derivatives = example.split_off(tensors.len()).into_iter();
            let given = given.iter().map(|given| given.as_ref().and_then(|_| derivatives.next())).collect();
            results = rule(&Saved { tensors: example, ..inner.clone() }, given);
            results.iter().flatten().cloned().collect()
        });
        let (mut mapped, idle) = (mapped.into_iter().zip(batched), Idle::of(&given, |at| given_batched[at]));
        let reduced = results.iter().zip(primal_batched).map(|(result, &primal_batched)| {
            let (result, batched) = result.as_ref().and_then(|_| mapped.next())?;
            // What does not vary must stay so, or it would be counted once for each example.
            let result = if batched && !self.is_collective() { idle.erase(result) } else { result };
            Some(
                reduce_to_input(&result, batched.then_some(0), primal_batched.then_some(0), batch.size, None)
                    .or_raise(),
            )
        });
        reduced.collect()
    }
}

impl Rules for Vmapified {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn is_collective(&self) -> bool {
        self.inner.is_collective()
    }

    fn forward(&self, mut inputs: Vec<Tensor>) -> Vec<Tensor> {
        let batch = self.batch(&inputs.remove(0));
        let (outputs, batched) = vmap(&batch, inputs, &self.batched, &mut |example| self.inner.forward(example));
        outputs
            .into_iter()
            .zip(batched)
            .map(|(y, batched)| y.into_batch(batched || !self.outputs_batched, batch.size))
            .collect()
    }

    fn setup(&self, needs_grad: &[bool], inputs: &[Tensor], outputs: &[Tensor]) -> Saved {
        let (active, inputs) = inputs.split_first().expect("the mask comes first");
        let batched = [self.batched.clone(), self.for_outputs(outputs.len())].concat();
        let mut inner = None;
        let (tensors, batched) = vmap(&self.batch(active), [inputs, outputs].concat(), &batched, &mut |example| {
            let (inputs, outputs) = example.split_at(inputs.len());
            std::mem::take(&mut inner.insert(self.inner.setup(&needs_grad[1..], inputs, outputs)).tensors)
        });
        let inner = inner.expect("vmap has called the function");
        let differentiable = inner.differentiable.clone();
        Saved {
            tensors: [vec![active.clone()], tensors].concat(),
            state: Arc::new(State { inner, batched }),
            differentiable,
        }
    }

    fn backward(&self, saved: &Saved, grads: Derivatives) -> Derivatives {
        let outputs = self.for_outputs(grads.len());
        let grads =
            self.map_rule(|saved, grads| self.inner.backward(saved, grads), saved, (grads, &outputs), &self.batched);
        [vec![None], grads].concat()
    }

    fn jvp(&self, saved: &Saved, mut tangents: Derivatives) -> Derivatives {
        let (tangents, outputs) = (tangents.split_off(1), self.for_outputs(saved.differentiable.len()));
        self.map_rule(|saved, tangents| self.inner.jvp(saved, tangents), saved, (tangents, &self.batched), &outputs)
    }

    fn vmap(self: Arc<Self>, batch: &Batch, inputs: Vec<Tensor>, batched: Vec<bool>) -> (Vec<Tensor>, Vec<bool>) {
        vmapify(self, batch, inputs, batched)
    }

    fn resize(self: Arc<Self>, resize: Resize) -> Result<Arc<dyn Rules>> {
        Ok(Arc::new(Self { inner: self.inner.clone().resize(resize)?, ..(*self).clone() }))
    }
}
