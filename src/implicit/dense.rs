//! The default solver, which forms ∂F/∂x and factors it.

use super::candidate::{Candidate, Jacobian};
use super::convergence::{Tolerance, nan_unless};
use super::map::LinearMap;
use super::rule::{LinearSolver, Purpose};
use super::solution::{Prepared, uses};
use crate::tensor::Tensor;
use crate::tree::Tree;

/// The solver of [`root`](super::root) and [`fixed_point`](super::fixed_point), with their option.
///
/// ```
/// use gradstack::{implicit::Dense, prelude::*};
///
/// let rough = |a: &Tensor| for_loop(2, a, |_, x| (x + a / x) / 2.0);
/// let slope = |dense: Dense| {
///     grad(|a: &Tensor| dense.root(a, |x: &Tensor, a| x.square() - a, rough)).call(&Tensor::scalar(4.0))
/// };
/// assert!(slope(Dense::default()).item::<f64>().is_nan());
/// assert_eq!(format!("{:.2}", slope(Dense::default().residual_tolerance(0.1))), "0.24");
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Dense {
    residual_tolerance: Tolerance,
}

impl Dense {
    /// How nearly the solver must have solved the equation; derivatives at any other point are NaN.
    ///
    /// No entry of the residual may exceed what it could change by, to first order, if each unknown x moved
    /// by `tolerance` · (1 + |x|). A step of Newton's method then estimates the error. It must be within 30 times
    /// the tolerance of each unknown, or else change the equation's slopes by no more than that.
    ///
    /// The default is 1e-5 for `f64` and 1e-3 for `f32`. ∞ turns the check off.
    #[track_caller]
    pub fn residual_tolerance(self, tolerance: f64) -> Self {
        Self { residual_tolerance: Tolerance::new(tolerance) }
    }

    uses!(Self; |dense, _| Prepared { solver: Box::new(dense), aids: vec![] });
}

impl LinearSolver for Dense {
    fn solve(&self, map: LinearMap, rhs: &Tensor, _: &[Tensor]) -> Tensor {
        self.residual_tolerance.checked(map, rhs, map.matrix(rhs).solve(rhs))
    }

    fn solve_at_root(&self, map: LinearMap, candidate: &Candidate, rhs: &Tensor, _: &[Tensor]) -> Tensor {
        let solve = |matrix: &Tensor| {
            let (x, is_singular) = solve_or_nan(matrix, rhs);
            Purpose::of_derivative(map).unless_singular(&is_singular, rhs, x)
        };
        let matrix = map.matrix(rhs);
        let Some(tolerance) = self.residual_tolerance.for_dtype(rhs.dtype()) else { return solve(&matrix) };
        let slope = if map.is_transposed { matrix.detach().t() } else { matrix.detach() };
        let magnitudes = slope.abs();
        let jacobian = Jacobian { reach: &|moves| magnitudes.matmul(moves), inverse: &|v| solve_or_nan(&slope, v).0 };
        let is_root = candidate.is_root(tolerance, candidate.is_near(tolerance, jacobian.reach), jacobian);
        nan_unless(&is_root, solve(&is_root.if_else(matrix, Tensor::identity(rhs.size(0), rhs.dtype()))))
    }
}

/// The solution, and whether the matrix is singular.
fn solve_or_nan(matrix: &Tensor, rhs: &Tensor) -> (Tensor, Tensor) {
    // `jit` writes out a small determinant and a small solve, but no factors. A large matrix is factored only once.
    const SMALL: usize = 16;
    let (x, is_singular) = if rhs.size(0).get().is_some_and(|order| order <= SMALL) {
        let is_singular = matrix.detach().slogdet().0.equal(0.0);
        (is_singular.if_else(Tensor::identity(rhs.size(0), rhs.dtype()), matrix).solve(rhs), is_singular)
    } else {
        let (x, info) = matrix.solve_ex(rhs);
        (x, info.not_equal(0) & matrix.isfinite().all())
    };
    (nan_unless(&!&is_singular, x), is_singular)
}
