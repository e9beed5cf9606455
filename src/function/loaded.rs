//! A custom function from a graph file.

use std::sync::Arc;

use super::call::Call;
use super::rules::{Derivatives, Resize, Rules, Saved};
use super::vmapify::vmapify;
use crate::error::{Result, raise};
use crate::graph::Graph;
use crate::tensor::{Batch, Op, Tensor};

/// A function of which only the name and the forward graph are left. It runs and maps.
struct Loaded {
    name: String,
    forward: Arc<Graph>,
}

pub(crate) fn loaded_function(name: String, forward: Arc<Graph>) -> Op {
    Call::traced(Arc::new(Loaded { name, forward: forward.clone() }), forward)
}

impl Loaded {
    fn refuse(&self, rule: &str) -> ! {
        raise!(
            MissingRule,
            "{} was loaded from a file, which keeps no `{rule}` rule; trace and save the derivative instead",
            self.name
        )
    }
}

impl Rules for Loaded {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_collective(&self) -> bool {
        false
    }

    fn forward(&self, inputs: Vec<Tensor>) -> Vec<Tensor> {
        self.forward.replay(inputs)
    }

    fn setup(&self, _: &[bool], _: &[Tensor], outputs: &[Tensor]) -> Saved {
        Saved::nothing(outputs)
    }

    fn backward(&self, _: &Saved, _: Derivatives) -> Derivatives {
        self.refuse("backward")
    }

    fn jvp(&self, _: &Saved, _: Derivatives) -> Derivatives {
        self.refuse("jvp")
    }

    fn vmap(self: Arc<Self>, batch: &Batch, inputs: Vec<Tensor>, batched: Vec<bool>) -> (Vec<Tensor>, Vec<bool>) {
        vmapify(self, batch, inputs, batched)
    }

    fn resize(self: Arc<Self>, resize: Resize) -> Result<Arc<dyn Rules>> {
        Ok(Arc::new(Self { name: self.name.clone(), forward: Arc::new(self.forward.resize(resize)?) }))
    }
}
