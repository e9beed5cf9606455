//! A custom function over flat leaves, as calls and the wrappers of its rules see it.

use std::any::Any;
use std::sync::Arc;

use crate::error::Result;
use crate::ir::Size;
use crate::tensor::{Batch, Tensor};

pub(super) type Resize<'a> = &'a dyn Fn(Size) -> Result<Size>;
/// A gradient or tangent for each leaf. `None` is a zero.
pub(super) type Derivatives = Vec<Option<Tensor>>;

/// The five methods of a custom function, over flat leaves.
pub(super) trait Rules: Send + Sync + 'static {
    fn name(&self) -> &str;
    fn is_collective(&self) -> bool;
    fn forward(&self, inputs: Vec<Tensor>) -> Vec<Tensor>;
    fn setup(&self, needs_grad: &[bool], inputs: &[Tensor], outputs: &[Tensor]) -> Saved;
    fn backward(&self, saved: &Saved, grads: Derivatives) -> Derivatives;
    fn jvp(&self, saved: &Saved, tangents: Derivatives) -> Derivatives;
    fn vmap(self: Arc<Self>, batch: &Batch, inputs: Vec<Tensor>, batched: Vec<bool>) -> (Vec<Tensor>, Vec<bool>);
    fn resize(self: Arc<Self>, resize: Resize) -> Result<Arc<dyn Rules>>;
}

/// One level's record of a call. The tensors are kept apart so that `vmapify` can map over them.
#[derive(Clone)]
pub(super) struct Saved {
    pub tensors: Vec<Tensor>,
    pub state: Arc<dyn Any + Send + Sync>,
    /// Which outputs have a derivative.
    pub differentiable: Vec<bool>,
}

impl Saved {
    /// The record of a call that keeps nothing.
    pub fn nothing(outputs: &[Tensor]) -> Self {
        let differentiable = outputs.iter().map(|output| output.dtype().is_differentiable()).collect();
        Self { tensors: vec![], state: Arc::new(()), differentiable }
    }

    pub fn state<T: 'static>(&self) -> &T {
        self.state.downcast_ref().expect("rules read the state that their own setup made")
    }
}
