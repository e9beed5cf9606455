//! Derivatives of what a solver finds, from the equation that it solves and not from its steps.
//!
//! If F(x, θ) = 0, then ∂F/∂x · dx = -∂F/∂θ · dθ. [`root`] and [`fixed_point`] solve this system densely.
//! For many unknowns, [`Gmres`] has the same two functions and never forms the matrix.

mod convergence;
mod dense;
mod gmres;
mod residual;
mod rule;
mod solution;

pub use dense::Dense;
pub use gmres::Gmres;

use crate::tree::Tree;

/// The `x` with `residual(x, theta) = 0` that `solver` finds, differentiable in `theta` to any order, in
/// both modes, without differentiating the solver.
///
/// Both closures may capture any tensor in scope; what `residual` captures is differentiated like `theta`.
/// They are traced, so a solver loops with [`while_loop`](crate::while_loop), and a foreign one goes in a
/// [`callback`](crate::callback). Where the solver has not solved the equation the derivatives are NaN:
/// see [`Dense::residual_tolerance`].
///
/// ```
/// use gradstack::{implicit, prelude::*};
///
/// let newton = |a: &Tensor| for_loop(20, a, |_, x| (x + a / x) / 2.0);
/// let sqrt = |a: &Tensor| implicit::root(a, |x: &Tensor, a| x.square() - a, newton);
/// assert_eq!(grad(sqrt).call(&Tensor::scalar(4.0)), Tensor::scalar(0.25));
/// ```
///
/// # Panics
/// Unless the solution's leaves are floats and the residual has their types, or if the residual draws from
/// the thread's generator. A derivative panics where ∂residual/∂x is singular.
#[track_caller]
pub fn root<X: Tree, P: Tree>(theta: &P, residual: impl Fn(&X, &P) -> X, solver: impl Fn(&P) -> X) -> X {
    Dense::default().root(theta, residual, solver)
}

/// The `x` with `step(x, theta) = x` that `solver` finds: the [`root`] of their difference.
///
/// ```
/// use gradstack::{implicit, prelude::*};
///
/// let step = |x: &Tensor, a: &Tensor| x * a + 1.0;
/// let iterate = |a: &Tensor| for_loop(100, &a.zeros_like(), |_, x| step(x, a));
/// let geometric_sum = |a: &Tensor| implicit::fixed_point(a, step, iterate);
/// assert_eq!(grad(geometric_sum).call(&Tensor::scalar(0.5)), Tensor::scalar(4.0));
/// ```
///
/// # Panics
/// As [`root`] does.
#[track_caller]
pub fn fixed_point<X: Tree, P: Tree>(theta: &P, step: impl Fn(&X, &P) -> X, solver: impl Fn(&P) -> X) -> X {
    Dense::default().fixed_point(theta, step, solver)
}
