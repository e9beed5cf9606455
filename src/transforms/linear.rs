//! A function's linear approximation, applied forwards or backwards.

use std::sync::Arc;

use super::Func;
use super::grad::Likeness;
use super::sealed::Sealed;
use super::wrt::Variables;
use crate::error::{Caller, OrRaise};
use crate::interpreters::{self, Template, backward_pass, signature};
use crate::tensor::{LIBRARY, Tensor};
use crate::tree::{self, Tree};

#[track_caller]
pub(super) fn variables<X: Tree>(transform: &str, x: &X) -> Variables {
    Variables::of(transform, x, &|| tree::argument_paths(&(tree::skeleton(x),)))
}

/// The leaves of a tangent or cotangent of `primal`, with `None` for the symbolic zero.
#[track_caller]
pub(super) fn directions<T: Tree>(role: &str, primal: &T, direction: &T) -> Vec<Option<Tensor>> {
    let fits = tree::check_derivative(primal, direction);
    fits.map_err(|error| error.within(format_args!("the {role} must have the types of its primal"))).or_raise();
    direction.leaves().into_iter().map(|leaf| (!leaf.is_symbolic_zero()).then(|| leaf.into_derivative())).collect()
}

/// `f(x)`, and its derivative along `tangent`, by forward mode.
///
/// ```
/// # use gradstack::prelude::*;
/// let (y, dy) = jvp(Tensor::square, &tensor![1.0, 3.0], &tensor![1.0, 0.5]);
/// assert_eq!((y, dy), (tensor![1.0, 9.0], tensor![2.0, 3.0]));
/// ```
///
/// # Panics
/// If `tangent` differs from `x` in structure, shape or dtype, or a leaf is an integer or a mask and not frozen.
#[track_caller]
pub fn jvp<X: Tree, Y: Tree>(f: impl Func<(X,), Output = Y>, x: &X, tangent: &X) -> (Y, Y) {
    let _caller = Caller::enter(LIBRARY);
    let Variables { primals, tracked } = variables("jvp", x);
    let tangents = directions("tangent", x, tangent).into_iter().zip(tracked).map(|(t, tracked)| t.filter(|_| tracked));
    let output = Template::new();
    let (values, tangents) = interpreters::jvp(primals, tangents.collect(), &mut |leaves| {
        output.flatten(&f.invoke(&(tree::with_leaves(x, leaves),)))
    });
    let tangents =
        output.fill(values.iter().zip(tangents).map(|(y, dy)| dy.map_or_else(|| y.zeros_like(), Tensor::into_value)));
    (output.fill(values), tangents)
}

/// `f(x)`, and the map that takes a cotangent of it to one of `x`, by reverse mode.
///
/// ```
/// # use gradstack::prelude::*;
/// let (_, pullback) = vjp(Tensor::square, &tensor![1.0, 3.0]);
/// assert_eq!(pullback.call(&tensor![1.0, 0.5]), tensor![2.0, 3.0]);
/// ```
///
/// # Panics
/// If a leaf of `x` is neither a float nor frozen.
#[track_caller]
pub fn vjp<X: Tree, Y: Tree>(f: impl Func<(X,), Output = Y>, x: &X) -> (Y, Linear<Y, X>) {
    let _caller = Caller::enter(LIBRARY);
    let Variables { primals, tracked } = variables("vjp", x);
    let (likeness, output) = (Likeness::of(&primals), Template::new());
    let (values, tape) =
        interpreters::vjp(primals, &tracked, &mut |leaves| output.flatten(&f.invoke(&(tree::with_leaves(x, leaves),))));
    let y = output.fill(values);
    let pullback = Linear::new("cotangent", &y, x, move |cotangents| {
        likeness.materialize(backward_pass(|| tape.gradients(cotangents)))
    });
    (y, pullback)
}

/// `f(x)`, and the map that takes a tangent of `x` to one of it.
///
/// Calling the map runs only the operations on tangents, except that a loop, branch or checkpoint
/// runs its body again.
///
/// ```
/// # use gradstack::prelude::*;
/// let (_, slope) = linearize(Tensor::square, &tensor![1.0, 3.0]);
/// assert_eq!(slope.call(&tensor![1.0, 0.5]), tensor![2.0, 3.0]);
/// ```
///
/// # Panics
/// If a leaf of `x` is neither a float nor frozen.
#[track_caller]
pub fn linearize<X: Tree, Y: Tree>(f: impl Func<(X,), Output = Y>, x: &X) -> (Y, Linear<X, Y>) {
    let _caller = Caller::enter(LIBRARY);
    let Variables { primals, tracked } = variables("linearize", x);
    let output = Template::new();
    let (values, graph) = interpreters::linearize(primals, &tracked, &mut |leaves| {
        output.flatten(&f.invoke(&(tree::with_leaves(x, leaves),)))
    });
    let y = output.fill(values);
    let pushforward = Linear::new("tangent", x, &y, move |tangents| {
        let tangents = tangents
            .into_iter()
            .zip(graph.input_types())
            .map(|(t, ty)| t.unwrap_or_else(|| Tensor::absent_of(ty.by_ref())));
        graph.replay(tangents.collect()).into_iter().map(Tensor::into_value).collect()
    });
    (y, pushforward)
}

type FlatMap = dyn Fn(Vec<Option<Tensor>>) -> Vec<Tensor> + Send + Sync;

/// A linear map that can be called many times, and transformed in its turn: see [`vjp`] and [`linearize`].
pub struct Linear<In, Out> {
    role: &'static str,
    templates: Arc<(In, Out)>,
    map: Arc<FlatMap>,
}

impl<In: Tree, Out: Tree> Linear<In, Out> {
    fn new(
        role: &'static str,
        input: &In,
        output: &Out,
        map: impl Fn(Vec<Option<Tensor>>) -> Vec<Tensor> + Send + Sync + 'static,
    ) -> Self {
        Self { role, templates: Arc::new((signature(input), tree::skeleton(output))), map: Arc::new(map) }
    }
}

impl<In, Out> Clone for Linear<In, Out> {
    fn clone(&self) -> Self {
        Self { role: self.role, templates: self.templates.clone(), map: self.map.clone() }
    }
}

impl<In, Out> Sealed<(In,)> for Linear<In, Out> {}
impl<In, Out> Sealed<(In,)> for &Linear<In, Out> {}

impl<In: Tree, Out: Tree> Func<(In,)> for Linear<In, Out> {
    type Output = Out;

    fn invoke(&self, (direction,): &(In,)) -> Out {
        let (input, output) = &*self.templates;
        tree::with_leaves(output, (self.map)(directions(self.role, input, direction)))
    }
}

impl<In: Tree, Out: Tree> Func<(In,)> for &Linear<In, Out> {
    type Output = Out;

    fn invoke(&self, args: &(In,)) -> Out {
        (**self).invoke(args)
    }
}
