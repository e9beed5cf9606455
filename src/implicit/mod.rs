//! Derivatives of what a solver finds, from the equation that it solves and not from its steps.
//!
//! If F(x, θ) = 0, then ∂F/∂x · dx = -∂F/∂θ · dθ. [`root`] and [`fixed_point`] solve this system densely.
//! For many unknowns, [`Gmres`] has the same two functions and never forms the matrix.

mod convergence;
mod dense;
mod gmres;
mod residual;
mod rule;

pub use dense::Dense;
pub use gmres::Gmres;

use crate::error::{Caller, OrRaise, raise, require};
use crate::interpreters::{Body, Template};
use crate::ir::Primitive;
use crate::tensor::Tensor;
use crate::tree::{self, Tree};
use rule::LinearSolver;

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

#[derive(Clone, Copy)]
enum Equation {
    Root,
    FixedPoint,
}

impl Equation {
    fn name(self) -> &'static str {
        match self {
            Self::Root => "root",
            Self::FixedPoint => "fixed_point",
        }
    }
}

#[track_caller]
fn solution<X: Tree>(equation: Equation, linear: LinearSolver, f: &dyn Fn(&X) -> X, solver: &dyn Fn() -> X) -> X {
    let _caller = Caller::enter();
    let (name, template) = (equation.name(), Template::new());
    let found = template.fill(without_derivatives(&mut || template.flatten(&solver())));
    let leaves = found.leaves();
    if let Some(at) = leaves.iter().position(|leaf| !leaf.dtype().is_float()) {
        let (path, ty) = (&tree::paths(&found)[at], leaves[at].ty());
        raise!(DType, "{name}: the unknowns must be floats, but the solver's result `{path}` is {ty}");
    }
    let residual = |x: &Tensor| {
        let value = f(&found.unravel(x));
        let fits = tree::check_types(&found, &value);
        fits.map_err(|error| error.within(format_args!("{name}: the equation must give the solution's types")))
            .or_raise();
        match equation {
            Equation::Root => value.ravel(),
            Equation::FixedPoint => value.ravel() - x,
        }
    };
    found.unravel(&attach(name, linear, found.ravel(), &residual))
}

/// The values of `f`. Tracing it first finds what it captures, so that no derivative enters it.
fn without_derivatives(f: &mut dyn FnMut() -> Vec<Tensor>) -> Vec<Tensor> {
    let Body { graph, captures } = Body::trace(vec![], &mut |_| f());
    graph.replay(captures.iter().map(Tensor::detach).collect())
}

/// The vector `x`, with the derivatives that it has as a root of `residual`.
fn attach(name: &str, linear: LinearSolver, x: Tensor, residual: &dyn Fn(&Tensor) -> Tensor) -> Tensor {
    let residual = Body::trace(vec![x.ty().owned()], &mut |x| vec![residual(&x[0])]);
    let draws = residual.graph.ops().any(|op| matches!(op.primitive(), Some(Primitive::Reserve(_))));
    require!(!draws, Transform, "{name}: the equation would change with each random draw; give it a `Key`");
    rule::apply(residual, linear, x)
}
