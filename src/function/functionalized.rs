//! A custom function under `functionalize`: the same rules, each run under `functionalize` in its turn.

use std::sync::Arc;

use super::rules::{Derivatives, Resize, Rules, Saved};
use crate::error::Result;
use crate::interpreters::functionalize;
use crate::tensor::{Batch, Tensor};

pub(super) struct Functionalized {
    pub inner: Arc<dyn Rules>,
    pub remove_views: bool,
}

impl Rules for Functionalized {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn is_collective(&self) -> bool {
        self.inner.is_collective()
    }

    fn forward(&self, inputs: Vec<Tensor>) -> Vec<Tensor> {
        functionalize(self.remove_views, || self.inner.forward(inputs))
    }

    fn setup(&self, needs_grad: &[bool], inputs: &[Tensor], outputs: &[Tensor]) -> Saved {
        functionalize(self.remove_views, || self.inner.setup(needs_grad, inputs, outputs))
    }

    fn backward(&self, saved: &Saved, grads: Derivatives) -> Derivatives {
        functionalize(self.remove_views, || self.inner.backward(saved, grads))
    }

    fn jvp(&self, saved: &Saved, tangents: Derivatives) -> Derivatives {
        functionalize(self.remove_views, || self.inner.jvp(saved, tangents))
    }

    fn vmap(self: Arc<Self>, batch: &Batch, inputs: Vec<Tensor>, batched: Vec<bool>) -> (Vec<Tensor>, Vec<bool>) {
        functionalize(self.remove_views, || self.inner.clone().vmap(batch, inputs, batched))
    }

    fn resize(self: Arc<Self>, resize: Resize) -> Result<Arc<dyn Rules>> {
        Ok(Arc::new(Self { inner: self.inner.clone().resize(resize)?, ..*self }))
    }
}
