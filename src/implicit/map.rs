//! A square matrix that is known only by its products with vectors.

use crate::ir::Primitive;
use crate::tensor::{Tensor, bind};
use crate::transforms::{Call1, vmap};

/// A function of vectors.
pub(super) type Operator<'a> = &'a dyn Fn(&Tensor) -> Tensor;

/// The matrix of a linear system, as a function of vectors: ∂F/∂x, the operator of `solve`, or the transpose of
/// either. The unknowns are in one vector, as [`Tree::ravel`](crate::Tree::ravel) lays them out. A complex
/// leaf counts as two real ones: its real and its imaginary part.
///
/// It is made of ordinary operations, so it can be mapped, traced and differentiated. See [`Custom`](super::Custom).
#[derive(Clone, Copy)]
pub struct LinearMap<'a> {
    pub(super) operator: Operator<'a>,
    pub(super) is_transposed: bool,
}

impl LinearMap<'_> {
    /// The matrix times `vector`.
    pub fn apply(&self, vector: &Tensor) -> Tensor {
        (self.operator)(vector)
    }

    /// Whether the matrix is the transpose, as it is for a gradient. [`apply`](Self::apply) takes care of that;
    /// it matters to a solver that has factors or a pattern of its own.
    pub fn is_transposed(&self) -> bool {
        self.is_transposed
    }

    /// The whole matrix, for vectors of the size and dtype of `like`.
    pub fn matrix(&self, like: &Tensor) -> Tensor {
        vmap(self.operator).out_dims(1).call(&bind(Primitive::Eye(like.size(0), like.dtype()), []))
    }

    /// About the size of the largest entries, which one product with an irregular vector shows.
    pub(super) fn magnitude(&self, like: &Tensor) -> Tensor {
        const GOLDEN_ANGLE: f64 = 2.399963229728653;
        self.apply(&(Tensor::iota(like.size(0)).to_dtype(like.dtype()) * GOLDEN_ANGLE).cos()).peak(&[0])
    }
}
