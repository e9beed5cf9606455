//! Batches of which only some examples are in a branch or still in a loop.
//!
//! The others get the values of the first that is, the donor. They then do just what it does, so they
//! cannot hang, index out of range or make a NaN that it does not.

use crate::ir::{DType, Primitive, Shape, Size};
use crate::ops::Keep;
use crate::tensor::{Batch, Tensor, bind};

impl Tensor {
    /// For this mask over a batch, each whole example from `then` or from `otherwise`.
    pub(crate) fn by_example(&self, then: &Self, otherwise: &Self) -> Self {
        let mut column = Shape::from_elem(Size::ONE, then.ndim());
        column[0] = self.size(0);
        self.reshape(column).if_else(then, otherwise)
    }
}

impl Batch {
    /// The same batch, with only those active that also pass `test`.
    pub fn restricted_to(&self, test: &Tensor) -> Self {
        Self { active: Some(self.active.as_ref().map_or_else(|| test.clone(), |active| active & test)), ..self.clone() }
    }

    pub fn active_mask(&self) -> Tensor {
        self.active.clone().unwrap_or_else(|| Tensor::ones([self.size], DType::Bool))
    }

    /// Whether any example is active.
    pub fn any_active(&self) -> Tensor {
        bind(Primitive::Active, [self.active_mask()]).any()
    }

    /// `examples`, with the donor's value in each inactive one. At least one must be active.
    pub fn cover_inactive(&self, examples: &Tensor) -> Tensor {
        let Some(active) = &self.active else { return examples.clone() };
        let marked = bind(Primitive::Active, [active.clone()]);
        let donor = match self.size.get() {
            Some(1..) => marked.argmax_dim(Keep(0)),
            // A batch that may be empty has no `argmax`.
            _ => marked.cumsum(0).equal(0).sum_dim(Keep(0)),
        };
        active.by_example(examples, &examples.detach().index_select(0, &donor))
    }
}
