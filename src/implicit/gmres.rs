//! A linear solver that needs only products with the matrix: restarted GMRES, in the "adaptive simpler"
//! form, which updates the solution at each step and so has no least-squares problem to solve.

use super::convergence::Tolerance;
use super::iteration::{Krylov, Progress, System};
use super::krylov::{Options, Preconditioned, krylov_method};
use super::solution::uses;
use crate::control::while_loop;
use crate::error::require;
use crate::tensor::Tensor;
use crate::tree::Tree;

/// The steps of the first cycles, which are cheap and enough for most systems.
const SHORT_CYCLE: usize = 30;
const SHORT_CYCLES: usize = 3;
/// How many numbers the directions of a later cycle may take.
const LONG_CYCLE_STORAGE: usize = 1 << 18;

/// The matrix-free solver for any regular matrix. It keeps `2 · restart` vectors where the dense solver keeps a
/// square matrix.
///
/// Where it does not converge, it raises [`ErrorKind::Linalg`](crate::ErrorKind::Linalg).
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
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Gmres {
    options: Options,
    restart: Option<usize>,
}

krylov_method!(Gmres);

impl Gmres {
    /// How many steps to take before their directions are forgotten.
    ///
    /// The default is 30 for the first 90 steps. After those, it is as many as there are unknowns, or as fit into
    /// 2¹⁸ numbers, but no fewer.
    #[track_caller]
    pub fn restart(self, steps: usize) -> Self {
        require!(steps > 0, Value, "restart: it takes at least one step");
        Self { restart: Some(steps), ..self }
    }
}

impl Krylov for Gmres {
    const IS_SYMMETRIC: bool = false;

    fn iterate(self, system: &System) -> Progress {
        let to_the_end = |start: &Progress, length: usize| {
            system.restarted(start, &|progress| system.is_unfinished(progress), &|start| cycle(system, start, length))
        };
        // A dynamic size counts as the largest for which a cycle is whole.
        let unknowns = system.rhs.size(0).get().unwrap_or(LONG_CYCLE_STORAGE.isqrt());
        let long = unknowns.min(LONG_CYCLE_STORAGE / unknowns.max(1));
        if self.restart.is_some() || long <= SHORT_CYCLE {
            return to_the_end(&system.start(), self.restart.unwrap_or(SHORT_CYCLE));
        }
        let is_early =
            |progress: &Progress| system.is_unfinished(progress) & progress.steps.lt(SHORT_CYCLES * SHORT_CYCLE);
        to_the_end(&system.restarted(&system.start(), &is_early, &|start| cycle(system, start, SHORT_CYCLE)), long)
    }
}

fn cycle(system: &System, start: &Progress, length: usize) -> Progress {
    let row = |search: &Search| &search.progress.steps - &start.steps;
    let go_on = |search: &Search| system.is_unfinished(&search.progress) & row(search).lt(length);
    while_loop(&Search::new(start, length), go_on, |search| search.advance(system, &row(search))).progress
}

/// The residual with length 1, or 0 if the system is solved.
fn downhill(progress: &Progress) -> Tensor {
    let length = progress.remainder();
    &progress.residual / length.gt(0.0).if_else(length.clone(), 1.0)
}

/// Where a cycle of steps stands. Row k of `images` is the operator applied to row k of `directions`.
#[derive(Tree)]
struct Search {
    progress: Progress,
    directions: Tensor,
    /// Orthonormal, with zeros in the rows to come.
    images: Tensor,
    next_direction: Tensor,
}

impl Search {
    fn new(start: &Progress, rows: usize) -> Self {
        let empty = Tensor::zeros((rows, start.x.size(0)), start.x.dtype());
        let next_direction = downhill(start);
        Self { progress: start.clone(), directions: empty.clone(), images: empty, next_direction }
    }

    /// Minimises the residual along one more direction, which is stored in `row`.
    fn advance(&self, system: &System, row: &Tensor) -> Self {
        let Progress { x, residual: old_residual, steps } = &self.progress;
        let orthogonalize = |(direction, image): (Tensor, Tensor)| {
            let overlaps = self.images.matmul(&image);
            (direction - overlaps.matmul(&self.directions), image - overlaps.matmul(&self.images))
        };
        let fresh = (system.preconditioner)(&self.next_direction);
        // Gram-Schmidt twice, since once loses orthogonality.
        let (direction, image) = orthogonalize(orthogonalize((fresh.clone(), system.map.apply(&fresh))));
        let length = image.norm();
        let (direction, image) = (direction / &length, image / &length);
        let distance = image.dot(old_residual);
        let (x, residual) = (x + &distance * &direction, old_residual - distance * &image);
        let progress = Progress { x, residual, steps: steps + 1 };
        // A residual that has hardly moved is nearly in the old span, and the image is the better way on.
        let has_moved = progress.remainder().lt(self.progress.remainder() * 0.9);
        Self {
            next_direction: has_moved.if_else(downhill(&progress), &image),
            progress,
            directions: self.directions.index_put(&[row], direction),
            images: self.images.index_put(&[row], image),
        }
    }
}
