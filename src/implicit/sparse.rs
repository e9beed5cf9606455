//! The solver that finds the pattern of ∂F/∂x, and factors it as a sparse matrix.

use super::candidate::{Candidate, Jacobian};
use super::convergence::Tolerance;
use super::map::{LinearMap, Operator};
use super::matrix_free::{MatrixFree, Method, Request};
use super::rule::Purpose;
use super::solution::{packed, uses};
use super::traced::without_derivatives;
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
        let (pattern, values) = slope(problem.residual, &packed(problem.like));
        let tolerance = sparse.residual_tolerance;
        MatrixFree::prepared(Factored { pattern, tolerance }, &values, tolerance)
    });
}

/// The matrix without its values, and those.
fn slope(residual: Operator, x: &Tensor) -> (Matrix, Vec<Tensor>) {
    let pattern = Template::new();
    let values = without_derivatives(&mut || pattern.flatten(&sparse_jacobian(residual).call(x)));
    (tree::skeleton(pattern.get()), values)
}

/// ∂F/∂x, whose values are the one aid.
struct Factored {
    pattern: Matrix,
    tolerance: Tolerance,
}

impl Method for Factored {
    fn invert(&self, Request { map, rhs, aids, purpose, .. }: Request) -> Tensor {
        let slope = self.pattern.with_values(&aids[0]);
        let slope = if map.is_transposed { slope.t() } else { slope };
        if purpose == Purpose::Solution {
            return self.tolerance.checked(map, rhs, slope.solve(rhs));
        }
        let x = slope.solve_or_nan(rhs);
        let is_singular = x.isnan().all() & aids[0].isfinite().all() & rhs.isfinite().all();
        purpose.unless_singular(&is_singular, rhs, x)
    }

    fn is_root(&self, _: LinearMap, candidate: &Candidate, tolerance: f64, aids: &[Tensor]) -> Tensor {
        let (slope, magnitudes) = (self.pattern.with_values(&aids[0]), self.pattern.with_values(&aids[0].abs()));
        let jacobian = Jacobian { reach: &|moves| magnitudes.matmul(moves), inverse: &|v| slope.solve_or_nan(v) };
        candidate.is_root(tolerance, candidate.is_near(tolerance, jacobian.reach), jacobian)
    }
}
