//! The solver that finds the pattern of ∂F/∂x, and factors it as a sparse matrix.

use super::convergence::{Tolerance, nan_unless};
use super::map::{LinearMap, Operator};
use super::matrix_free::{MatrixFree, Method};
use super::solution::{packed, uses, without_derivatives};
use crate::interpreters::Template;
use crate::sparse::{Matrix, sparse_jacobian};
use crate::tensor::Tensor;
use crate::transforms::Call1;
use crate::tree::{self, Tree};

/// [`root`](super::root), [`fixed_point`](super::fixed_point) and [`solve`](super::solve), for many unknowns that
/// each meet only a few others. It takes ∂F/∂x by [`sparse_jacobian`], and solves by [`Matrix::solve`].
///
/// The matrix is formed once, with the solution, and all derivatives share it. Sizes must be static.
///
/// ```
/// use gradstack::{implicit::Sparse, prelude::*, sparse_jacobian};
///
/// let residual = |u: &Tensor, a: &Tensor| u.pow(3) + 3.0 * u - u.roll(1, 0) - a;
/// let newton = |a: &Tensor| {
///     for_loop(8, a, |_, u| u - sparse_jacobian(residual).call(u, a).solve(&residual(u, a)))
/// };
/// let total = |a: &Tensor| Sparse::default().root(a, residual, newton).sum();
/// let slopes = grad(total).call(&Tensor::full([1000], 3.0));
/// assert!((slopes - 0.2).abs().amax().item::<f64>() < 1e-12);
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Sparse {
    residual_tolerance: Tolerance,
}

impl Sparse {
    /// As [`Dense::residual_tolerance`](super::Dense::residual_tolerance).
    #[track_caller]
    pub fn residual_tolerance(self, tolerance: f64) -> Self {
        Self { residual_tolerance: Tolerance::new(tolerance) }
    }

    uses!(Self; |sparse, problem| {
        let (pattern, values) = sparse.slope(problem.residual, &packed(problem.like));
        MatrixFree::prepared(Pattern(pattern), &values, Tolerance::UNCHECKED)
    });

    /// The matrix without its values, and those. They are NaN if `x` is no solution, and so is whatever is solved.
    fn slope(self, residual: Operator, x: &Tensor) -> (Matrix, Vec<Tensor>) {
        let pattern = Template::new();
        let values = without_derivatives(&mut || {
            let slope = sparse_jacobian(residual).call(x);
            let reach = |moves: Tensor| slope.map_leaves(Tensor::abs).matmul(&moves);
            pattern.flatten(&match self.residual_tolerance.admits(x, &residual(x), reach) {
                Some(is_solved) => slope.with_values(&nan_unless(&is_solved, slope.values().clone())),
                None => slope,
            })
        });
        (tree::skeleton(pattern.get()), values)
    }
}

/// ∂F/∂x, whose values are the one aid.
struct Pattern(Matrix);

impl Method for Pattern {
    /// It is inline so that only a program which uses it compiles the sparse factorisations.
    #[inline]
    fn invert(&self, map: LinearMap, rhs: &Tensor, aids: &[Tensor]) -> Tensor {
        let slope = self.0.with_values(&aids[0]);
        if map.is_transposed { slope.t() } else { slope }.solve(rhs)
    }
}
