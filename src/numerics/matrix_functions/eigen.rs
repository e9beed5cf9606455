//! The eigenvalues and eigenvectors of one symmetric or Hermitian matrix, as constants.

use crate::ir::{Linalg, Primitive};
use crate::tensor::{Tensor, bind};
use crate::tree::Tree;

#[derive(Clone, Tree)]
pub(super) struct Eigen {
    pub values: Tensor,
    pub vectors: Tensor,
}

pub(super) fn symmetric(a: &Tensor) -> Tensor {
    0.5 * a + 0.5 * a.adjoint()
}

/// A bound on the rounding error of any of these eigenvalues or singular values.
fn rounding(values: &Tensor) -> Tensor {
    values.peak(&[0]) * (4.0 * values.dtype().epsilon()) * values.size(0)
}

/// The `values` with a `right` = `left` diag(`values`), with 0 for each that has no correct digit. A function that is
/// singular at 0 then shows it, and gives no large number that looks right.
///
/// A value may be tiny and still exact, as on a diagonal, so each is held against its own error.
pub(super) fn without_noise(a: &Tensor, [left, right]: [&Tensor; 2], values: Tensor) -> Tensor {
    let is_small = values.abs().le(rounding(&values));
    if is_small.is_known_false() {
        return values;
    }
    let of_factorisation = ((left.conj() * a.matmul(right)).real().sum_dim(0) - &values).abs();
    let of_entries = (left.abs() * (a.abs() * a.dtype().epsilon()).matmul(&right.abs())).sum_dim(0);
    (is_small & values.abs().le(2.0 * (of_factorisation + of_entries))).if_else(0.0, values)
}

impl Eigen {
    /// The values ascend. It fails unless `a` is symmetric but for rounding.
    pub fn of(a: &Tensor) -> Self {
        let precision = Tensor::ones([1, 1], a.dtype()) * a.dtype().epsilon();
        let a = bind(Primitive::Linalg(Linalg::Symmetric), [a.detach(), precision]);
        let (values, vectors) = a.eigh();
        Self { values: without_noise(&a, [&vectors; 2], values), vectors }
    }

    /// With 0 for the values that only rounding made negative.
    pub fn of_semidefinite(a: &Tensor) -> Self {
        let Self { values, vectors } = Self::of(a);
        Self { values: (values.lt(0.0) & values.ge(-rounding(&values))).if_else(0.0, values), vectors }
    }

    /// The matrix with the same vectors and other values.
    pub fn with_values(&self, values: &Tensor) -> Tensor {
        symmetric(&(&self.vectors * values).matmul(&self.vectors.adjoint()))
    }

    /// `x` in the basis of the vectors.
    pub fn inward(&self, x: &Tensor) -> Tensor {
        self.vectors.adjoint().matmul(x).matmul(&self.vectors)
    }

    /// The backward pass, for an `x` that was made from `sources`. It is exactly symmetric if they all are, so that steps
    /// along a gradient keep a matrix symmetric.
    pub fn outward<'a>(&self, x: &Tensor, sources: impl IntoIterator<Item = &'a Tensor>) -> Tensor {
        let result = self.vectors.matmul(x).matmul(&self.vectors.adjoint());
        let are_symmetric = sources.into_iter().map(|source| source.equal(source.adjoint()).all());
        are_symmetric.reduce(|all, one| all & one).expect("there is a source").if_else(symmetric(&result), result)
    }

    /// What a rule gives for these as an input.
    pub fn no_derivative() -> Self {
        Self { values: Tensor::symbolic_zero(), vectors: Tensor::symbolic_zero() }
    }
}
