//! Gradients of scalar functions.

use super::sealed::Sealed;
use super::wrt::{Chosen, Variables};
use super::{Func, Wrt, transform};
use crate::error::{Site, require};
use crate::interpreters::{self, Flat, Template, backward_pass};
use crate::ir::{DeviceId, Scalar, Type};
use crate::tensor::Tensor;
use crate::tree::{Aux, Tree};

/// What a function returns to have a gradient: a scalar, or `(scalar, Aux(..))`.
///
/// A bare pair is no loss, since either half could be meant:
///
/// ```compile_fail,E0277
/// # use gradstack::prelude::*;
/// let _ = grad(Tensor::slogdet);
/// ```
#[diagnostic::on_unimplemented(
    message = "a function that returns `{Self}` has no gradient",
    note = "return a scalar `Tensor`, or `(loss, Aux(anything))` to hand more back; for other results use `jacrev`"
)]
pub trait Loss: Tree + Sealed<Tensor> {
    /// A derivative `G`, paired with the auxiliary output if there is one.
    type With<G>;

    #[doc(hidden)]
    fn with<G>(self, derivative: G) -> Self::With<G>;
}

impl Sealed<Tensor> for Tensor {}
impl<A> Sealed<Tensor> for (Tensor, Aux<A>) {}

impl Loss for Tensor {
    type With<G> = G;

    fn with<G>(self, derivative: G) -> G {
        derivative
    }
}

impl<A: Tree> Loss for (Tensor, Aux<A>) {
    type With<G> = (G, A);

    fn with<G>(self, derivative: G) -> (G, A) {
        (derivative, self.1.0)
    }
}

/// What the gradients of some primals must be like: their types, and their devices where these are known.
pub(super) struct Likeness(Vec<(Type, Option<DeviceId>)>);

impl Likeness {
    pub fn of(primals: &[Tensor]) -> Self {
        Self(primals.iter().map(|primal| (primal.ty().owned(), primal.known_device())).collect())
    }

    /// A tensor for each gradient: zeros where there is none.
    #[track_caller]
    pub fn materialize(&self, gradients: Vec<Option<Tensor>>) -> Vec<Tensor> {
        let _site = Site::here().enter();
        let like_primal = |(gradient, (ty, device)): (Option<Tensor>, &(Type, _))| {
            gradient.unwrap_or_else(|| Tensor::zeros_of(ty.by_ref())).returned_to(*device)
        };
        gradients.into_iter().zip(&self.0).map(like_primal).collect()
    }
}

/// The gradient of the first result of `f`, and all its results.
#[track_caller]
pub(super) fn gradient(transform: &str, variables: Variables, f: Flat) -> (Vec<Tensor>, Vec<Tensor>) {
    let likeness = Likeness::of(&variables.primals);
    let (results, tape) = interpreters::vjp(variables.primals, &variables.tracked, f);
    let loss = results[0].ty();
    require!(
        loss.shape.is_empty(),
        Transform,
        "{transform}: the function must return a scalar, but returned {loss}; reduce it with `sum` or `mean`, \
         or use `jacrev`"
    );
    require!(
        !loss.dtype.is_complex(),
        DType,
        "{transform}: the function must return a real scalar, but returned {loss}; take its `real` or `abs`, or use \
         `jacrev` for the derivative of a holomorphic function"
    );
    require!(loss.dtype.is_float(), DType, "{transform}: the function returned {loss}, which has no derivative");
    let seed = Tensor::from_scalar(Scalar::one(loss.dtype));
    let gradients = backward_pass(|| tape.into_gradients(vec![Some(seed)]));
    (likeness.materialize(gradients), results)
}

#[track_caller]
fn evaluate<F, Args: Tree, W: Wrt<Args>>(transform: &str, f: &F, args: &Args) -> (W::Part, F::Output)
where
    F: Func<Args, Output: Loss>,
{
    let (chosen, variables) = Chosen::<Args, W>::new(transform, args);
    let output = Template::new();
    let (gradients, results) = gradient(transform, variables, &mut |x| output.flatten(&f.invoke(&chosen.args_with(x))));
    (chosen.fill(gradients), output.fill(results))
}

transform! {
    /// What [`grad`] returns.
    Grad<F, Args, W> {}
}

/// The gradient of a scalar function, by its first argument unless [`wrt`](Grad::wrt) says otherwise.
///
/// It has that argument's type, with zeros for leaves that were not used. A function that returns
/// `(loss, Aux(a))` gives `(gradient, a)`.
///
/// ```
/// use gradstack::prelude::*;
///
/// let f = |x: &Tensor, y: &Tensor| (x * y).sum();
/// let (x, y) = (tensor![1.0, 2.0], tensor![3.0, 4.0]);
/// assert_eq!(grad(f).call(&x, &y), y);
/// assert_eq!(grad(f).wrt(Arg::<1>).call(&x, &y), x);
/// ```
///
/// A call panics if the result is not a scalar, or if a chosen leaf is neither a float nor frozen.
pub fn grad<F: Func<Args, Output: Loss>, Args: Tree>(f: F) -> Grad<F, Args> {
    Grad::new(f)
}

impl<F: Func<Args, Output: Loss>, Args: Tree, W: Wrt<Args>> Func<Args> for Grad<F, Args, W> {
    type Output = <F::Output as Loss>::With<W::Part>;

    fn invoke(&self, args: &Args) -> Self::Output {
        let (gradient, output) = evaluate::<F, Args, W>("grad", &self.f, args);
        output.with(gradient)
    }
}

transform! {
    /// What [`grad_and_value`] returns.
    GradAndValue<F, Args, W> {}
}

/// As [`grad`], giving the function's whole result too.
///
/// ```
/// # use gradstack::prelude::*;
/// let (slope, value) = grad_and_value(Tensor::square).call(&Tensor::scalar(3.0));
/// assert_eq!((slope.item::<f64>(), value.item::<f64>()), (6.0, 9.0));
/// ```
pub fn grad_and_value<F: Func<Args, Output: Loss>, Args: Tree>(f: F) -> GradAndValue<F, Args> {
    GradAndValue::new(f)
}

impl<F: Func<Args, Output: Loss>, Args: Tree, W: Wrt<Args>> Func<Args> for GradAndValue<F, Args, W> {
    type Output = (W::Part, F::Output);

    fn invoke(&self, args: &Args) -> Self::Output {
        evaluate::<F, Args, W>("grad_and_value", &self.f, args)
    }
}
