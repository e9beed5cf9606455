//! Frozen integers and masks among the leaves, such as counters and random keys. Float arithmetic on a whole model,
//! such as a descent step, would change their dtype and round them.

use super::places::{AnyTree, frozen};
use crate::tensor::Tensor;

/// Whether `new` is what float arithmetic made of `old`, which is leaf `at` of `tree`, frozen, and no float.
pub(super) fn is_spoiled(tree: &dyn AnyTree, at: usize, old: &Tensor, new: &Tensor) -> bool {
    let is_converted = !old.dtype().is_differentiable() && new.dtype().is_differentiable();
    is_converted && !new.is_symbolic_zero() && new.sizes() == old.sizes() && frozen(tree)[at]
}
