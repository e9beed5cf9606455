//! The method of conjugate gradients.

use super::convergence::Tolerance;
use super::iteration::{Krylov, Progress, System};
use super::krylov::{Options, Preconditioned, krylov_method};
use super::solution::uses;
use crate::control::while_loop;
use crate::error::require;
use crate::tensor::Tensor;
use crate::tree::Tree;

/// Conjugate gradients: the matrix-free solver for a symmetric, definite matrix, such as a Laplacian, a covariance, or
/// the Hessian at a minimum. It keeps four vectors.
///
/// Where it does not converge, as it may not for another matrix, it raises
/// [`ErrorKind::Linalg`](crate::ErrorKind::Linalg).
///
/// The matrix may be singular, as a Laplacian with Neumann's boundaries is, if the system has solutions. Without a
/// preconditioner, `solve` then gives the shortest, and its derivatives are those of the pseudo-inverse.
///
/// ```
/// use gradstack::{implicit::Cg, prelude::*};
///
/// let ridge = |shift: &Tensor| {
///     let operator = |x: &Tensor| tensor![[2.0, 1.0], [1.0, 2.0]].matmul(x) + shift * x;
///     Cg::default().solve(operator, &tensor![4.0, 4.0]).sum()
/// };
/// let (slope, sum) = grad_and_value(ridge).call(&Tensor::scalar(1.0));
/// assert_eq!(format!("{sum:.3} {slope:.3}"), "2.000 -0.500");
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Cg {
    options: Options,
}

krylov_method!(Cg);

#[derive(Tree)]
struct Descent {
    progress: Progress,
    direction: Tensor,
    /// The last residual times its preconditioned form.
    energy: Tensor,
    /// The least magnitude that this has had.
    least_energy: Tensor,
}

impl Krylov for Cg {
    const IS_SYMMETRIC: bool = true;

    fn iterate(self, system: &System) -> Progress {
        system.restarted(&system.start(), &|progress| system.is_unfinished(progress), &|start| {
            let (direction, energy) = (start.x.zeros_like(), Tensor::ones([], start.x.dtype()));
            let start = Descent { progress: start.clone(), direction, least_energy: &energy * f64::INFINITY, energy };
            while_loop(&start, |descent| system.is_unfinished(&descent.progress), |descent| descent.advance(system))
                .progress
        })
    }
}

impl Descent {
    fn advance(&self, system: &System) -> Self {
        let Progress { x, residual, steps } = &self.progress;
        let steepest = (system.preconditioner)(residual);
        let energy = residual.dot(&steepest);
        let direction = steepest + &energy / &self.energy * &self.direction;
        let image = system.map.apply(&direction);
        let distance = &energy / direction.dot(&image);
        let least_energy = energy.abs().minimum(&self.least_energy);
        let steps = system.counted(steps, &(energy.abs() / &least_energy));
        let progress = Progress { x: x + &distance * &direction, residual: residual - distance * image, steps };
        Self { progress, direction, energy, least_energy }
    }
}
