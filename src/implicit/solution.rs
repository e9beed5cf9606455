//! From a user's equation and solver to a solution that has the equation's derivatives.

use super::rule::{self, LinearSolver};
use crate::error::{Caller, OrRaise, raise, require};
use crate::interpreters::{Body, Template};
use crate::ir::Primitive;
use crate::tensor::Tensor;
use crate::tree::{self, Tree};

#[derive(Clone, Copy)]
pub(super) enum Equation {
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
pub(super) fn solution<X: Tree>(
    equation: Equation,
    linear: impl LinearSolver,
    f: &dyn Fn(&X) -> X,
    solver: &dyn Fn() -> X,
) -> X {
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
pub(super) fn without_derivatives(f: &mut dyn FnMut() -> Vec<Tensor>) -> Vec<Tensor> {
    let Body { graph, captures } = Body::trace(vec![], &mut |_| f());
    graph.replay(captures.iter().map(Tensor::detach).collect())
}

/// The vector `x`, with the derivatives that it has as a root of `residual`.
pub(super) fn attach(name: &str, linear: impl LinearSolver, x: Tensor, residual: &dyn Fn(&Tensor) -> Tensor) -> Tensor {
    let residual = Body::trace(vec![x.ty().owned()], &mut |x| vec![residual(&x[0])]);
    let draws = residual.graph.ops().any(|op| matches!(op.primitive(), Some(Primitive::Reserve(_))));
    require!(!draws, Transform, "{name}: the equation would change with each random draw; give it a `Key`");
    rule::apply(residual, Box::new(linear), x)
}
