//! A call of the user's code that has run already. It gives what it gave then, and has the derivatives that it had.

use std::any::Any;
use std::sync::Arc;

use super::call::Call;
use super::callback::refuse_derivative;
use super::rules::{Derivatives, Resize, Rules, Saved};
use super::vmapify::vmapify;
use crate::error::Result;
use crate::interpreters::{Purpose, trace};
use crate::tensor::{Batch, Op, OpKind, Tensor, types_of};

/// Its inputs are those of the call, and then its results.
struct Recalled {
    /// Those of a custom function. A callback has none.
    rules: Option<Arc<dyn Rules>>,
    inputs: usize,
}

/// Stands in for `op` on `args`, which is a callback or a custom function that gave these `results`.
#[track_caller]
pub(crate) fn recalled(op: &Op, args: Vec<Tensor>, results: Vec<Tensor>) -> Vec<Tensor> {
    let OpKind::HigherOrder(operation) = &op.0 else { unreachable!("a primitive runs no code of the user's") };
    let call: Option<&Call> = (&**operation as &dyn Any).downcast_ref();
    // A function that has neither run nor been traced does not know the structure of its results yet.
    if call.is_some_and(|call| call.forward_graph().is_none()) {
        op.bind(args.iter().map(Tensor::detach).collect());
    }
    let rules = Arc::new(Recalled { rules: call.map(|call| call.rules.clone()), inputs: args.len() });
    let inputs = [args, results].concat();
    let forward = trace(Purpose::Body, types_of(&inputs), &mut |inputs| rules.forward(inputs));
    Call::traced(rules, Arc::new(forward)).bind(inputs)
}

impl Rules for Recalled {
    fn name(&self) -> &str {
        self.rules.as_ref().map_or("callback", |rules| rules.name())
    }

    fn is_collective(&self) -> bool {
        false
    }

    fn forward(&self, mut inputs: Vec<Tensor>) -> Vec<Tensor> {
        inputs.split_off(self.inputs)
    }

    fn setup(&self, needs_grad: &[bool], inputs: &[Tensor], outputs: &[Tensor]) -> Saved {
        match &self.rules {
            Some(rules) => rules.setup(&needs_grad[..self.inputs], &inputs[..self.inputs], outputs),
            None => Saved::nothing(outputs),
        }
    }

    fn backward(&self, saved: &Saved, grads: Derivatives) -> Derivatives {
        let Some(rules) = &self.rules else { refuse_derivative() };
        let of_results = vec![None; grads.len()];
        [rules.backward(saved, grads), of_results].concat()
    }

    fn jvp(&self, saved: &Saved, tangents: Derivatives) -> Derivatives {
        let Some(rules) = &self.rules else { refuse_derivative() };
        rules.jvp(saved, tangents[..self.inputs].into())
    }

    /// The function's own rule would run it again.
    fn vmap(self: Arc<Self>, batch: &Batch, inputs: Vec<Tensor>, batched: Vec<bool>) -> (Vec<Tensor>, Vec<bool>) {
        vmapify(self, batch, inputs, batched)
    }

    fn resize(self: Arc<Self>, resize: Resize) -> Result<Arc<dyn Rules>> {
        let rules = self.rules.clone().map(|rules| rules.resize(resize)).transpose()?;
        Ok(Arc::new(Self { rules, ..*self }))
    }
}
