//! The eigenvalues and eigenvectors of one symmetric matrix, as constants.

use crate::ir::DType;
use crate::tensor::Tensor;
use crate::tree::Tree;

#[derive(Clone, Tree)]
pub(super) struct Eigen {
    pub values: Tensor,
    pub vectors: Tensor,
}

pub(super) fn symmetric(a: &Tensor) -> Tensor {
    0.5 * a + 0.5 * a.t()
}

pub(super) fn epsilon(dtype: DType) -> f64 {
    if dtype == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON }
}

impl Eigen {
    /// The values ascend.
    pub fn of(a: &Tensor) -> Self {
        let (values, vectors) = a.detach().eigh();
        Self { values, vectors }
    }

    /// With 0 for the values that only rounding made negative.
    pub fn of_semidefinite(a: &Tensor) -> Self {
        let Self { values, vectors } = Self::of(a);
        let rounding = values.peak(&[0]) * a.size(0) * (4.0 * epsilon(a.dtype()));
        Self { values: (values.lt(0.0) & values.ge(-rounding)).if_else(0.0, values), vectors }
    }

    /// The matrix with the same vectors and other values.
    pub fn with_values(&self, values: &Tensor) -> Tensor {
        symmetric(&(&self.vectors * values).matmul(&self.vectors.t()))
    }

    /// `x` in the basis of the vectors.
    pub fn inward(&self, x: &Tensor) -> Tensor {
        self.vectors.t().matmul(x).matmul(&self.vectors)
    }

    pub fn outward(&self, x: &Tensor) -> Tensor {
        self.vectors.matmul(x).matmul(&self.vectors.t())
    }

    /// What a rule gives for these as an input.
    pub fn no_derivative() -> Self {
        Self { values: Tensor::symbolic_zero(), vectors: Tensor::symbolic_zero() }
    }
}
