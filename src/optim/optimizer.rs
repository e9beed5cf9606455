//! What all optimisers do, and the steps between trees and the lists that they work on.

use crate::error::{OrRaise, require};
use crate::ops::Operand;
use crate::tensor::Tensor;
use crate::tree::{self, Tree, check_trainable, trainable};

/// A rule for moving parameters against their gradient.
pub trait Optimizer {
    /// What it remembers from step to step. It does not depend on the rate, so each step may have its own.
    type State: Tree + Clone;

    /// The state before the first step.
    fn init<P: Tree>(&self, parameters: &P) -> Self::State;

    /// The parameters and the state after one step. Frozen leaves, integers, masks and keys stay as they are.
    ///
    /// # Panics
    /// If the gradient differs from the parameters in structure, or in the shape or dtype of a trainable leaf; if the
    /// state is another model's.
    #[track_caller]
    fn step<P: Tree>(&self, parameters: &P, gradient: &P, state: &Self::State) -> (P, Self::State);
}

#[track_caller]
pub(super) fn setting(name: &str, value: impl Operand) -> Tensor {
    let value = Tensor::of_operand(value);
    require!(value.ndim() == 0, Shape, "{name}: it is {}, not a scalar; to try several, use `vmap`", value.ty());
    value
}

pub(super) fn zeros_for(parameters: &impl Tree) -> Vec<Tensor> {
    parameters.trainable_leaves().iter().map(Tensor::zeros_like).collect()
}

/// Each trainable leaf with its gradient. Each of `memories` must have a tensor like each of those leaves.
#[track_caller]
pub(super) fn pairs<P: Tree>(parameters: &P, gradient: &P, memories: &[&Vec<Tensor>]) -> Vec<(Tensor, Tensor)> {
    let fits = check_trainable(parameters, gradient);
    fits.map_err(|error| error.within("step: the gradient must have the types of the parameters")).or_raise();
    let leaves = parameters.trainable_leaves();
    for memory in memories {
        let fits = tree::check_types(&leaves, memory);
        fits.map_err(|error| error.within("step: the state must come from `init` of these parameters")).or_raise();
    }
    let slopes = gradient.leaves().into_iter().zip(trainable(parameters)).filter(|(_, is_kept)| *is_kept);
    let dense = |(leaf, (slope, _)): (Tensor, (Tensor, bool))| {
        let slope = if slope.is_symbolic_zero() { leaf.zeros_like() } else { slope };
        (leaf, slope)
    };
    leaves.into_iter().zip(slopes).map(dense).collect()
}

pub(super) fn with_trainable<P: Tree>(parameters: &P, leaves: Vec<Tensor>) -> P {
    let mut leaves = leaves.into_iter();
    parameters.map_trainable(|_| leaves.next().expect("there is a tensor for each trainable leaf"))
}
