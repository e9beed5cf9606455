//! Solvers that only give values. A linear system's solution is itself a root, so its derivatives are further
//! solves, and never go through a solver's steps.

use std::sync::Arc;

use super::candidate::{Candidate, Jacobian};
use super::convergence::{Tolerance, nan_unless};
use super::map::LinearMap;
use super::rule::{LinearSolver, Purpose};
use super::solution::{Prepared, attach};
use super::traced::without_derivatives;
use crate::ir::DType;
use crate::tensor::Tensor;
use crate::transforms::Call1;

/// The linear system `map`(x) = `rhs`.
#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub map: LinearMap<'a>,
    pub rhs: &'a Tensor,
    /// The tensors that the method's own closures captured.
    pub aids: &'a [Tensor],
    pub purpose: Purpose,
    /// Whether it gives a derivative of the method's own solution, and not of one that the user's solver chose.
    pub is_derived: bool,
}

pub(super) trait Method: Send + Sync + 'static {
    fn invert(&self, request: Request) -> Tensor;

    /// As [`LinearSolver::least_squares_beyond`], for the systems that are derived.
    fn least_squares_beyond(&self, _: DType) -> Option<f64> {
        None
    }

    /// As [`Candidate::is_root`]. `map` is ∂F/∂x or its transpose.
    fn is_root(&self, map: LinearMap, candidate: &Candidate, tolerance: f64, aids: &[Tensor]) -> Tensor {
        // Products only estimate an equation's slopes, so this first test holds all equations to the steepest.
        let is_near =
            |map: LinearMap| candidate.is_near(tolerance, &|moves| map.row_sizes(moves).largest() * moves.largest());
        let Some(slope) = candidate.slope_at(&candidate.x) else { return is_near(map) };
        let map = LinearMap { operator: &|vector| slope.call(vector), is_transposed: false };
        let inverse =
            &|rhs: &Tensor| self.invert(Request { map, rhs, aids, purpose: Purpose::Estimate, is_derived: false });
        candidate.is_root(tolerance, is_near(map), Jacobian { reach: &|moves| map.reach(moves), inverse })
    }
}

#[derive(Clone)]
pub(super) struct MatrixFree {
    method: Arc<dyn Method>,
    residual_tolerance: Tolerance,
    /// Whether this equation's slope is the transpose of that of the user's.
    is_transposed: bool,
    /// Whether this equation is a linear system that the method has solved.
    is_derived: bool,
}

impl MatrixFree {
    pub fn prepared(method: impl Method, aids: &[Tensor], residual_tolerance: Tolerance) -> Prepared {
        let solver = Self { method: Arc::new(method), residual_tolerance, is_transposed: false, is_derived: false };
        Prepared { solver: Box::new(solver), aids: aids.iter().map(Tensor::detach).collect() }
    }

    fn solve_for(&self, purpose: Purpose, map: LinearMap, rhs: &Tensor, aids: &[Tensor]) -> Tensor {
        let is_transposed = map.is_transposed != self.is_transposed;
        let map = LinearMap { is_transposed, ..map };
        let request = Request { map, rhs, aids, purpose, is_derived: self.is_derived && purpose != Purpose::Solution };
        let x = without_derivatives(&mut || vec![self.method.invert(request)]).remove(0);
        let derived =
            Self { residual_tolerance: Tolerance::UNCHECKED, is_transposed, is_derived: true, ..self.clone() };
        attach("solve", x, &|x| map.apply(x) - rhs, Prepared { solver: Box::new(derived), aids: aids.into() })
    }
}

impl LinearSolver for MatrixFree {
    fn solve(&self, map: LinearMap, rhs: &Tensor, aids: &[Tensor]) -> Tensor {
        self.solve_for(Purpose::Solution, map, rhs, aids)
    }

    fn solve_at_root(&self, map: LinearMap, candidate: &Candidate, rhs: &Tensor, aids: &[Tensor]) -> Tensor {
        let solve = |rhs: &Tensor| self.solve_for(Purpose::of_derivative(map), map, rhs, aids);
        let Some(tolerance) = self.residual_tolerance.for_dtype(rhs.dtype()) else { return solve(rhs) };
        let is_root = self.method.is_root(map, candidate, tolerance, aids);
        nan_unless(&is_root, solve(&is_root.if_else(rhs, 0.0)))
    }

    fn least_squares_beyond(&self, dtype: DType) -> Option<f64> {
        self.method.least_squares_beyond(dtype).filter(|_| self.is_derived)
    }
}
