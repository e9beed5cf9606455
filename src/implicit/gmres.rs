//! A linear solver that needs only products with the matrix: restarted GMRES, in the "adaptive simpler"
//! form, which updates the solution at each step and so has no least-squares problem to solve.

use super::convergence::{Tolerance, nan_unless};
use super::rule::{LinearSolver, Operator, Slope};
use super::solution::{Equation, attach, solution, without_derivatives};
use crate::control::while_loop;
use crate::error::{ensure, require};
use crate::function::callback;
use crate::ir::DType;
use crate::tensor::Tensor;
use crate::tree::Tree;

/// [`root`](super::root) and [`fixed_point`](super::fixed_point) with a matrix-free linear solver, for many
/// unknowns. It keeps `2 · restart` vectors where the dense solver keeps a square matrix.
///
/// A derivative for which it does not converge raises [`ErrorKind::Linalg`](crate::ErrorKind::Linalg).
/// That check is a [`callback`], so a graph of such a derivative cannot be saved.
///
/// ```
/// use gradstack::{implicit::Gmres, prelude::*};
///
/// let cube_root = |a: &Tensor| {
///     Gmres::default().root(a, |x: &Tensor, a| x.pow(3) - a, |a| a.pow(1.0 / 3.0)).sum()
/// };
/// let slopes = grad(cube_root).call(&Tensor::full([10_000], 8.0));
/// assert!((slopes - 1.0 / 12.0).abs().amax().item::<f64>() < 1e-12);
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Gmres {
    tolerance: Option<f64>,
    restart: usize,
    max_steps: usize,
    residual_tolerance: Tolerance,
}

impl Default for Gmres {
    fn default() -> Self {
        Self { tolerance: None, restart: 30, max_steps: 1000, residual_tolerance: Tolerance::default() }
    }
}

/// Where a cycle of steps stands. Row k of `images` is the operator applied to row k of `directions`.
#[derive(Tree)]
struct Search {
    x: Tensor,
    residual: Tensor,
    directions: Tensor,
    /// Orthonormal, with zeros in the rows to come.
    images: Tensor,
    next_direction: Tensor,
    steps: Tensor,
}

impl Gmres {
    /// The norm of a linear system's residual at which to stop, relative to that of its right-hand side.
    /// The default is 1e-10 for `f64` and 1e-5 for `f32`.
    #[track_caller]
    pub fn tolerance(self, tolerance: f64) -> Self {
        require!(tolerance > 0.0 && tolerance < 1.0, Value, "tolerance: {tolerance} is not between 0 and 1");
        Self { tolerance: Some(tolerance), ..self }
    }

    /// How many steps to take before their directions are forgotten. The default is 30.
    #[track_caller]
    pub fn restart(self, steps: usize) -> Self {
        require!(steps > 0, Value, "restart: it takes at least one step");
        Self { restart: steps, ..self }
    }

    /// How many steps to take before giving up. The default is 1,000.
    pub fn max_steps(self, steps: usize) -> Self {
        Self { max_steps: steps, ..self }
    }

    /// As [`Dense::residual_tolerance`](super::Dense::residual_tolerance). Without the matrix, all entries of
    /// the residual are held to one bound, which is estimated for the steepest.
    #[track_caller]
    pub fn residual_tolerance(self, tolerance: f64) -> Self {
        Self { residual_tolerance: Tolerance::new(tolerance), ..self }
    }

    /// As [`root`](super::root).
    #[track_caller]
    pub fn root<X: Tree, P: Tree>(self, theta: &P, residual: impl Fn(&X, &P) -> X, solver: impl Fn(&P) -> X) -> X {
        solution(Equation::Root, self, &|x| residual(x, theta), &|| solver(theta))
    }

    /// As [`fixed_point`](super::fixed_point).
    #[track_caller]
    pub fn fixed_point<X: Tree, P: Tree>(self, theta: &P, step: impl Fn(&X, &P) -> X, solver: impl Fn(&P) -> X) -> X {
        solution(Equation::FixedPoint, self, &|x| step(x, theta), &|| solver(theta))
    }

    /// The solution is itself a root, so its derivatives are further solves and never go through the loop.
    fn solve_system(self, operator: Operator, rhs: &Tensor) -> Tensor {
        let x = without_derivatives(&mut || vec![self.iterate(operator, rhs)]).remove(0);
        let checked_already = Self { residual_tolerance: Tolerance::UNCHECKED, ..self };
        attach("Gmres", checked_already, x, &|x| operator(x) - rhs)
    }

    fn iterate(self, operator: Operator, rhs: &Tensor) -> Tensor {
        let tolerance = self.tolerance.unwrap_or(if rhs.dtype() == DType::F32 { 1e-5 } else { 1e-10 });
        let go_on =
            |residual: &Tensor, steps: &Tensor| residual.norm().gt(tolerance).logical_and(steps.lt(self.max_steps));
        let scale = rhs.norm();
        let unit_rhs = rhs / scale.equal(0.0).if_else(1.0, &scale);
        let start = (rhs.zeros_like(), unit_rhs.clone(), Tensor::scalar(0_i64));
        let (x, residual, steps) = while_loop(
            &start,
            |(_, residual, steps)| go_on(residual, steps),
            |(x, residual, first)| {
                let end = while_loop(
                    &Search::new(x, residual, first, self.restart),
                    |search| {
                        go_on(&search.residual, &search.steps).logical_and((&search.steps - first).lt(self.restart))
                    },
                    |search| search.advance(operator, &(&search.steps - first)),
                );
                // The updated residual drifts from the true one, which alone decides.
                let residual = &unit_rhs - operator(&end.x);
                (end.x, residual, end.steps)
            },
        );
        require_convergence(residual.norm(), steps, tolerance);
        x * scale
    }
}

impl LinearSolver for Gmres {
    fn solve(&self, Slope { operator, x, residual, .. }: Slope, rhs: &Tensor) -> Tensor {
        const GOLDEN_ANGLE: f64 = 2.399963229728653;
        // One product with an irregular vector shows how large the entries are.
        let probe = || (Tensor::iota(x.size(0)).to_dtype(x.dtype()) * GOLDEN_ANGLE).cos();
        let reach = |moves: Tensor| operator(&probe()).peak(&[0]) * moves.peak(&[0]);
        match self.residual_tolerance.admits(x, &residual, reach) {
            Some(is_solved) => nan_unless(&is_solved, self.solve_system(operator, &is_solved.if_else(rhs, 0.0))),
            None => self.solve_system(operator, rhs),
        }
    }
}

impl Search {
    fn new(x: &Tensor, residual: &Tensor, steps: &Tensor, rows: usize) -> Self {
        let empty = Tensor::zeros((rows, x.size(0)), x.dtype());
        Self {
            x: x.clone(),
            residual: residual.clone(),
            directions: empty.clone(),
            images: empty,
            next_direction: residual / residual.norm(),
            steps: steps.clone(),
        }
    }

    /// Minimises the residual along one more direction, which is stored in `row`.
    fn advance(&self, operator: Operator, row: &Tensor) -> Self {
        let orthogonalize = |(direction, image): (Tensor, Tensor)| {
            let overlaps = self.images.matmul(&image);
            (direction - overlaps.matmul(&self.directions), image - overlaps.matmul(&self.images))
        };
        // Gram-Schmidt twice, since once loses orthogonality.
        let fresh = (self.next_direction.clone(), operator(&self.next_direction));
        let (direction, image) = orthogonalize(orthogonalize(fresh));
        let length = image.norm();
        let (direction, image) = (direction / &length, image / &length);
        let distance = image.dot(&self.residual);
        let residual = &self.residual - &distance * &image;
        // A residual that has hardly moved is nearly in the old span, and the image is the better way on.
        let has_moved = residual.norm().lt(self.residual.norm() * 0.9);
        let is_row = Tensor::iota(self.images.size(0)).equal(row).unsqueeze(1);
        Self {
            x: &self.x + distance * &direction,
            next_direction: has_moved.if_else(&residual / residual.norm(), &image),
            residual,
            directions: is_row.if_else(direction, &self.directions),
            images: is_row.if_else(image, &self.images),
            steps: &self.steps + 1,
        }
    }
}

fn require_convergence(residual: Tensor, steps: Tensor, tolerance: f64) {
    callback(&(residual.le(tolerance), residual, steps), &(), move |(has_converged, residual, steps)| {
        ensure!(
            has_converged.item(),
            Linalg,
            "Gmres did not converge: after {steps} steps the relative residual is {:e}, not {tolerance:e}; the \
             equation may be singular here, or need a larger `restart`, `max_steps` or `tolerance`",
            residual.item::<f64>()
        );
        Ok(())
    });
}
