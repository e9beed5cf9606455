//! The default solver, which forms ∂F/∂x and factors it.

use super::convergence::{Tolerance, nan_unless};
use super::map::LinearMap;
use super::rule::{LinearSolver, Slope};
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
    /// by `tolerance` · (1 + |x|). The default is 1e-5 for `f64` and 1e-3 for `f32`. ∞ turns the check off.
    #[track_caller]
    pub fn residual_tolerance(self, tolerance: f64) -> Self {
        Self { residual_tolerance: Tolerance::new(tolerance) }
    }

    uses!(Self; |dense, _| Prepared { solver: Box::new(dense), aids: vec![] });
}

impl LinearSolver for Dense {
    fn solve(&self, map: LinearMap, rhs: &Tensor, _: &[Tensor]) -> Tensor {
        map.matrix(rhs).solve(rhs)
    }

    fn solve_at_root(&self, Slope { map, x, residual }: Slope, rhs: &Tensor, _: &[Tensor]) -> Tensor {
        let (matrix, identity) = (map.matrix(rhs), Tensor::identity(rhs.size(0), rhs.dtype()));
        let jacobian = if map.is_transposed { matrix.t() } else { matrix.clone() };
        let reach = |moves: Tensor| jacobian.detach().abs().matmul(&moves);
        match self.residual_tolerance.admits(x, &residual, reach) {
            Some(is_solved) => nan_unless(&is_solved, is_solved.if_else(matrix, identity).solve(rhs)),
            None => matrix.solve(rhs),
        }
    }
}
