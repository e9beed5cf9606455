//! Derivatives of what a solver finds, from the equation that it solves and not from its steps.
//!
//! If F(x, θ) = 0, then ∂F/∂x · dx = -∂F/∂θ · dθ. [`root`] and [`fixed_point`] solve this system densely.
//! For many unknowns, [`Gmres`] and [`Cg`] have the same two functions and never form the matrix, and [`Custom`] takes
//! a linear solver of your own. [`Sparse`] finds the matrix's pattern and factors that. Each also has [`solve`], for a
//! linear system that is given as a function.

mod candidate;
mod cg;
mod convergence;
mod custom;
mod dense;
mod gmres;
mod iteration;
mod krylov;
mod least_squares;
mod map;
mod matrix_free;
mod refinement;
mod rule;
mod solution;
#[cfg(feature = "sparse")]
mod sparse;
mod traced;

pub use cg::Cg;
pub use custom::Custom;
pub use dense::Dense;
pub use gmres::Gmres;
pub use krylov::Preconditioned;
pub use map::LinearMap;
#[cfg(feature = "sparse")]
pub use sparse::Sparse;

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
/// the thread's generator. Where ∂residual/∂x is singular, a gradient panics unless the root is masked out. Forward
/// mode cannot know whether it will be, and gives NaN.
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

/// The `x` with `operator(x) = rhs`, by [`Gmres`], for a linear `operator` whose matrix is never formed.
///
/// It is differentiable to any order, in both modes, by `rhs` and by whatever `operator` captures. Each derivative is
/// one more solve. `operator` is traced. For a symmetric, definite one, [`Cg::solve`] is cheaper.
///
/// ```
/// use gradstack::{implicit, prelude::*};
///
/// let total = |leak: &Tensor| implicit::solve(|x: &Tensor| x - leak * x.roll(1, 0), &tensor![1.0, 0.0, 0.0]).sum();
/// let (slope, sum) = grad_and_value(total).call(&Tensor::scalar(0.5));
/// assert_eq!(format!("{sum:.3} {slope:.3}"), "2.000 4.000");
/// ```
///
/// # Panics
/// Unless the leaves of `rhs` are floats and `operator` keeps their types; if the solver does not converge; if
/// `operator` is found not to be linear. Traced code gives NaN for that.
#[track_caller]
pub fn solve<X: Tree>(operator: impl Fn(&X) -> X, rhs: &X) -> X {
    Gmres::default().solve(operator, rhs)
}
