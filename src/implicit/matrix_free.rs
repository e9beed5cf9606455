//! Solvers that only give values. A linear system's solution is itself a root, so its derivatives are further
//! solves, and never go through a solver's steps.

use std::sync::Arc;

use super::convergence::{Tolerance, nan_unless};
use super::map::LinearMap;
use super::rule::{LinearSolver, Slope};
use super::solution::{Prepared, attach, without_derivatives};
use crate::tensor::Tensor;

pub(super) trait Method: Send + Sync + 'static {
    /// The x with `map`(x) = `rhs`. `aids` are the tensors that the method's own closures captured.
    fn invert(&self, map: LinearMap, rhs: &Tensor, aids: &[Tensor]) -> Tensor;
}

#[derive(Clone)]
pub(super) struct MatrixFree {
    method: Arc<dyn Method>,
    residual_tolerance: Tolerance,
    /// Whether this equation's slope is the transpose of that of the user's.
    is_transposed: bool,
}

impl MatrixFree {
    pub fn prepared(method: impl Method, aids: &[Tensor], residual_tolerance: Tolerance) -> Prepared {
        let solver = Self { method: Arc::new(method), residual_tolerance, is_transposed: false };
        Prepared { solver: Box::new(solver), aids: aids.iter().map(Tensor::detach).collect() }
    }
}

impl LinearSolver for MatrixFree {
    fn solve(&self, map: LinearMap, rhs: &Tensor, aids: &[Tensor]) -> Tensor {
        let is_transposed = map.is_transposed != self.is_transposed;
        let map = LinearMap { is_transposed, ..map };
        let x = without_derivatives(&mut || vec![self.method.invert(map, rhs, aids)]).remove(0);
        let checked_already = Self { residual_tolerance: Tolerance::UNCHECKED, is_transposed, ..self.clone() };
        attach("solve", x, &|x| map.apply(x) - rhs, Prepared { solver: Box::new(checked_already), aids: aids.into() })
    }

    fn solve_at_root(&self, Slope { map, x, residual }: Slope, rhs: &Tensor, aids: &[Tensor]) -> Tensor {
        match self.residual_tolerance.admits(x, &residual, |moves| map.magnitude(x) * moves.peak(&[0])) {
            Some(is_solved) => nan_unless(&is_solved, self.solve(map, &is_solved.if_else(rhs, 0.0), aids)),
            None => self.solve(map, rhs, aids),
        }
    }
}
