//! What the planner knows of each value that is kept in memory.

use super::weights::Weights;
use crate::ir::{DType, Dims};
use crate::plan::Strided;

/// A node, or a copy that the planner made, and where it is kept.
#[derive(Clone)]
pub struct Value {
    pub dtype: DType,
    pub shape: Dims,
    pub weights: Weights,
    /// In a shard of a batch, the dimension along which the examples lie.
    pub examples: Option<usize>,
    /// Whether all runs of its body see the same, so that a copy of it can be made once, in front of them.
    pub is_invariant: bool,
    /// Until this is set, the kernel that writes the value is free to choose its layout.
    pub storage: Option<Strided>,
}

impl Value {
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.count() * self.dtype.size_in_bytes()
    }
}
