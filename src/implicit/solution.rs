//! From a user's equation and solver to a solution that has the equation's derivatives.

use super::convergence::{is_linear, nan_unless};
use super::map::{LinearMap, Operator};
use super::rule::{ImplicitRoot, LinearSolver};
use super::traced::{Traced, without_derivatives};
use crate::error::{Caller, OrRaise, raise, require};
use crate::function::Function;
use crate::interpreters::Template;
use crate::ir::Primitive;
use crate::tensor::{LIBRARY, Tensor};
use crate::tree::{self, Tree};

/// An equation, for a linear solver to prepare for.
pub(super) struct Problem<'a, X> {
    /// The unknowns, at a point where the slope of `residual` is the matrix to invert.
    pub like: &'a X,
    pub residual: Operator<'a>,
}

/// A linear solver, and the tensors that it needs. They have no derivative.
pub(super) struct Prepared {
    pub solver: Box<dyn LinearSolver>,
    pub aids: Vec<Tensor>,
}

type Prepare<'a, X> = &'a dyn Fn(Problem<X>) -> Prepared;

/// Declares the three uses of a linear solver, given its receiver, a bound, and how to prepare it.
macro_rules! uses {
    ($Receiver:ty $(, $F:ident: $Bound:path)?; |$this:ident, $problem:pat_param| $prepare:expr) => {
        /// As [`root`](super::root).
        #[track_caller]
        pub fn root<X: Tree, P: Tree>(
            self: $Receiver,
            theta: &P,
            residual: impl Fn(&X, &P) -> X,
            solver: impl Fn(&P) -> X,
        ) -> X $(where $F: $Bound)? {
            let $this = self;
            super::solution::root(&|x| residual(x, theta), &|| solver(theta), &|$problem| $prepare)
        }

        /// As [`fixed_point`](super::fixed_point).
        #[track_caller]
        pub fn fixed_point<X: Tree, P: Tree>(
            self: $Receiver,
            theta: &P,
            step: impl Fn(&X, &P) -> X,
            solver: impl Fn(&P) -> X,
        ) -> X $(where $F: $Bound)? {
            let $this = self;
            super::solution::fixed_point(&|x| step(x, theta), &|| solver(theta), &|$problem| $prepare)
        }

        /// As [`solve`](super::solve).
        #[track_caller]
        pub fn solve<X: Tree>(self: $Receiver, operator: impl Fn(&X) -> X, rhs: &X) -> X $(where $F: $Bound)? {
            let $this = self;
            super::solution::solve(&operator, rhs, &|$problem| $prepare)
        }
    };
}
pub(super) use uses;

#[track_caller]
pub(super) fn root<X: Tree>(f: &dyn Fn(&X) -> X, solver: &dyn Fn() -> X, prepare: Prepare<X>) -> X {
    let _caller = Caller::enter(LIBRARY);
    let found = found_by("root", solver);
    with_derivatives("root", &found, &on_vectors("root: the equation", &found, f), prepare)
}

#[track_caller]
pub(super) fn fixed_point<X: Tree>(step: &dyn Fn(&X) -> X, solver: &dyn Fn() -> X, prepare: Prepare<X>) -> X {
    let _caller = Caller::enter(LIBRARY);
    let found = found_by("fixed_point", solver);
    let step = on_vectors("fixed_point: the equation", &found, step);
    with_derivatives("fixed_point", &found, &|x| step(x) - x, prepare)
}

#[track_caller]
pub(super) fn solve<X: Tree>(operator: &dyn Fn(&X) -> X, rhs: &X, prepare: Prepare<X>) -> X {
    let _caller = Caller::enter(LIBRARY);
    require_floats("solve", "the right-hand side", rhs);
    // Traced once, so that the user's code is not run again for each use.
    let (traced, captures) = Traced::new(&packed(rhs), &on_vectors("solve: the operator", rhs, operator));
    require_no_draws("solve", &traced);
    let operator = &|x: &Tensor| traced.at(&captures, x);
    let Prepared { solver, aids } = prepare(Problem { like: &rhs.map_leaves(Tensor::zeros_like), residual: operator });
    let (map, b) = (LinearMap { operator, is_transposed: false }, packed(rhs));
    unpacked(rhs, &if_linear(map, &b, solver.solve(map, &b, &aids)))
}

/// The answer `x`, unless `map` is not linear. That is an error where it can be seen at once, and NaN in a trace.
fn if_linear(map: LinearMap, rhs: &Tensor, x: Tensor) -> Tensor {
    let is_linear = without_derivatives(&mut || vec![is_linear(map, &x.isnan().if_else(rhs, &x), rhs)]).remove(0);
    require!(
        !is_linear.is_known_false() || (!&is_linear).is_known_false(),
        Value,
        "solve: the operator is not linear; move a constant term, such as boundary values, to the right-hand side, \
         or use `root`"
    );
    nan_unless(&is_linear, x)
}

fn found_by<X: Tree>(name: &str, solver: &dyn Fn() -> X) -> X {
    let template = Template::new();
    let found = template.fill(without_derivatives(&mut || template.flatten(&solver())));
    require_floats(name, "the solver's result", &found);
    found
}

fn with_derivatives<X: Tree>(name: &str, found: &X, residual: Operator, prepare: Prepare<X>) -> X {
    unpacked(found, &attach(name, packed(found), residual, prepare(Problem { like: found, residual })))
}

fn require_floats<X: Tree>(name: &str, role: &str, unknowns: &X) {
    let leaves = unknowns.leaves();
    if let Some(at) = leaves.iter().position(|leaf| !leaf.dtype().is_differentiable()) {
        let (path, ty) = (&tree::paths(unknowns)[at], leaves[at].ty());
        raise!(DType, "{name}: the unknowns must be floats, but {role} `{path}` is {ty}");
    }
}

fn require_no_draws(name: &str, equation: &Traced) {
    let draws = equation.graph.ops().any(|op| matches!(op.primitive(), Some(Primitive::Reserve(_))));
    require!(!draws, Transform, "{name}: the equation would change with each random draw; give it a `Key`");
}

/// The unknowns as the one vector that solvers work on.
pub(super) fn packed(unknowns: &impl Tree) -> Tensor {
    // An equation need not be holomorphic, so complex unknowns count as their parts.
    Tensor::split_complex(&unknowns.leaves()).ravel()
}

fn unpacked<X: Tree>(like: &X, vector: &Tensor) -> X {
    let leaves = like.leaves();
    let parts = Tensor::split_complex(&leaves).unravel(vector);
    tree::with_leaves(like, Tensor::join_complex(parts, leaves.iter().map(Tensor::dtype)))
}

/// `f`, which must keep the types of `like`, for trees that are packed.
pub(super) fn on_vectors<X: Tree>(role: &str, like: &X, f: &dyn Fn(&X) -> X) -> impl Fn(&Tensor) -> Tensor {
    move |x| {
        let value = f(&unpacked(like, x));
        let fits = tree::check_types(like, &value);
        fits.map_err(|error| error.within(format_args!("{role} must give the solution's types"))).or_raise();
        packed(&value)
    }
}

/// The vector `x`, with the derivatives that it has as a root of `residual`.
pub(super) fn attach(name: &str, x: Tensor, residual: Operator, Prepared { solver, aids }: Prepared) -> Tensor {
    let (residual, theta) = Traced::new(&x, residual);
    require_no_draws(name, &residual);
    ImplicitRoot { residual, linear: solver }.apply(&(theta, aids, x))
}
