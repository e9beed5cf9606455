//! The user's own linear solver.

use super::convergence::Tolerance;
use super::map::{LinearMap, Operator};
use super::matrix_free::{MatrixFree, Method, Request};
use super::solution::{Prepared, packed, uses};
use super::traced::Traced;
use crate::error::OrRaise;
use crate::tensor::Tensor;
use crate::transforms::{Call1, linearize, vjp};
use crate::tree::{self, Tree};

/// [`root`](super::root), [`fixed_point`](super::fixed_point) and [`solve`](super::solve), with a linear solver of
/// your own: a function that takes a [`LinearMap`] and a vector b to the x with `map.apply(x)` = b.
///
/// The function is traced, once for the matrix and once for its transpose, and may capture any tensor in scope. It is
/// never differentiated, so it may loop, or be a [`callback`](crate::callback): derivatives of every order are further
/// calls of it. An answer that does not solve its system becomes NaN.
///
/// ```
/// use gradstack::{implicit::Custom, prelude::*};
///
/// // The unknowns do not interact, so the matrix is diagonal, and one product shows it.
/// let diagonal = Custom::new(|map, b| b / map.apply(&b.ones_like()));
/// let sqrt = |a: &Tensor| diagonal.root(a, |x: &Tensor, a| x.square() - a, Tensor::sqrt).sum();
/// assert_eq!(grad(sqrt).call(&tensor![1.0, 4.0]), tensor![0.5, 0.25]);
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Custom<F> {
    solver: F,
    residual_tolerance: Tolerance,
}

impl<F: Fn(&LinearMap, &Tensor) -> Tensor> Custom<F> {
    /// Wraps the solver.
    pub fn new(solver: F) -> Self {
        Self { solver, residual_tolerance: Tolerance::default() }
    }

    /// As [`Gmres::residual_tolerance`](super::Gmres::residual_tolerance). It also bounds the residual of each linear
    /// system, relative to the size of each equation. For a solver that is inexact on purpose, ∞ turns both checks
    /// off.
    #[track_caller]
    pub fn residual_tolerance(self, tolerance: f64) -> Self {
        Self { residual_tolerance: Tolerance::new(tolerance), ..self }
    }

    uses!(&Self; |this, problem| {
        Inverses::prepared(&this.solver, problem.residual, &packed(problem.like), this.residual_tolerance)
    });
}

/// The solver, traced for the slope and for its transpose.
struct Inverses {
    plain: Traced,
    transposed: Traced,
    /// How many of the aids belong to the first.
    plain_aids: usize,
    tolerance: Tolerance,
}

impl Inverses {
    fn prepared(
        solver: &dyn Fn(&LinearMap, &Tensor) -> Tensor,
        residual: Operator,
        x: &Tensor,
        tolerance: Tolerance,
    ) -> Prepared {
        let [(plain, first), (transposed, second)] = [false, true].map(|is_transposed| {
            Traced::new(x, &|rhs| {
                let slope = if is_transposed { vjp(residual, x).1 } else { linearize(residual, x).1 };
                let solution = solver(&LinearMap { operator: &|vector| slope.call(vector), is_transposed }, rhs);
                let fits = tree::check_types(rhs, &solution);
                fits.map_err(|error| error.within("the linear solver must give a vector like its right-hand side"))
                    .or_raise();
                solution
            })
        });
        let inverses = Self { plain, transposed, plain_aids: first.len(), tolerance };
        MatrixFree::prepared(inverses, &[first, second].concat(), tolerance)
    }
}

impl Method for Inverses {
    fn invert(&self, Request { map, rhs, aids, .. }: Request) -> Tensor {
        let (first, second) = aids.split_at(self.plain_aids);
        let x = if map.is_transposed { self.transposed.at(second, rhs) } else { self.plain.at(first, rhs) };
        self.tolerance.checked(map, rhs, x)
    }
}
