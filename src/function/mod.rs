//! Custom functions: a user's function with rules of its own, under every transform.
//!
//! Each interpreter peels its level off the call and applies the function again below, so every level
//! uses the user's rules and none looks inside `forward`.

mod absence;
mod call;
mod callback;
pub mod collective;
mod draws;
mod functionalized;
mod loaded;
mod recalled;
mod reductify;
mod rules;
mod seeded;
mod typed;
mod vmapify;

pub use callback::{callback, lift};
pub use reductify::reductify;

pub(crate) use loaded::loaded_function;
pub(crate) use recalled::recalled;
pub(crate) use seeded::Generator;

use crate::error::{Error, ErrorKind, Result};
use crate::interpreters::Template;
use crate::tensor::Randomness;
use crate::tree::Tree;

/// A function with rules of its own.
///
/// Rules are written with tensor operations, so they can be transformed too. Settings that are not
/// tensors are fields of `Self`; tensors come through `Input`. A rule that is missing is an error only
/// when a transform needs it.
///
/// ```
/// use gradstack::{Context, Result, Setup, prelude::*};
///
/// /// The identity, whose gradient is clipped to ±limit.
/// struct ClipGradient(f64);
///
/// impl Function for ClipGradient {
///     type Input = Tensor;
///     type Output = Tensor;
///     type Saved = ();
///     const GENERATE_VMAP_RULE: bool = true;
///
///     fn forward(&self, x: &Tensor) -> Result<Tensor> {
///         Ok(x.clone())
///     }
///     fn setup_context(&self, _: &mut Setup, _: &Tensor, _: &Tensor) {}
///     fn backward(&self, _: &Context<()>, grad: &Tensor) -> Result<Tensor> {
///         Ok(grad.clamp(-self.0, self.0))
///     }
/// }
///
/// let f = |x: &Tensor| ClipGradient(3.0).apply(x).square();
/// assert_eq!(vmap(grad(f)).call(&tensor![1.0, 5.0]), tensor![2.0, 3.0]);
/// ```
#[expect(unused_variables, reason = "the default rules name their arguments for those who write their own")]
pub trait Function: Send + Sync + Sized + 'static {
    /// The arguments.
    type Input: Tree;
    /// The results.
    type Output: Tree;
    /// What `setup_context` keeps for `backward` and `jvp`: tensors, shapes, anything that is a tree.
    type Saved: Tree;

    /// Derive the `vmap` rule by running the other four methods under `vmap`.
    const GENERATE_VMAP_RULE: bool = false;
    /// Derive `backward` from `jvp`, or `jvp` from `backward`. The given rule must be linear.
    const TRANSPOSE_MISSING_RULE: bool = false;
    /// Its methods run [collectives](collective), for which other processes wait. Each `grad` and `jvp` around it then
    /// runs its rule, by all its floats, even where the inputs are constants or the outputs are not used.
    const IS_COLLECTIVE: bool = false;

    /// The value. It is never differentiated. To read data under `vmap` or `jit`, use [`callback`].
    fn forward(&self, input: &Self::Input) -> Result<Self::Output>;

    /// Chooses what the derivative rules will need. It runs once for each `grad` or `jvp` that tracks an input.
    fn setup_context(&self, setup: &mut Setup, input: &Self::Input, output: &Self::Output) -> Self::Saved;

    /// Takes the gradient of the output to that of the input.
    ///
    /// A leaf may be [`Tensor::symbolic_zero`](crate::Tensor::symbolic_zero), or have a shape to which
    /// its input broadcasts; it is then summed down.
    fn backward(&self, ctx: &Context<Self::Saved>, grad: &Self::Output) -> Result<Self::Input> {
        Err(NoRule::error())
    }

    /// Takes the tangent of the input to that of the output. A leaf has exactly its output's shape, or is
    /// [`Tensor::symbolic_zero`](crate::Tensor::symbolic_zero).
    fn jvp(&self, ctx: &Context<Self::Saved>, tangent: &Self::Input) -> Result<Self::Output> {
        Err(NoRule::error())
    }

    /// Computes a whole batch, usually by applying the function again. It is skipped if nothing is batched.
    ///
    /// `in_dims` has an entry for each leaf of `input`; the result has one for each output leaf.
    fn vmap(
        &self,
        info: &VmapInfo,
        in_dims: &[Option<usize>],
        input: &Self::Input,
    ) -> Result<(Self::Output, Vec<Option<usize>>)> {
        Err(NoRule::error())
    }

    /// Calls the function. This is not for overriding.
    #[track_caller]
    fn apply(self, input: &Self::Input) -> Self::Output {
        Typed::apply(self, input)
    }
}

/// A function, with the structure of one call's input and output.
struct Typed<F: Function> {
    function: F,
    name: String,
    input: F::Input,
    output: Template<F::Output>,
}

/// What the default methods give, by which a missing rule is told from a failing one.
#[derive(Debug)]
struct NoRule;

impl NoRule {
    fn error() -> Error {
        Error::custom(Self).with_kind(ErrorKind::MissingRule)
    }

    fn caused(error: &Error) -> bool {
        std::error::Error::source(error).is_some_and(|source| source.is::<Self>())
    }
}

impl std::fmt::Display for NoRule {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("the function does not have this rule")
    }
}

impl std::error::Error for NoRule {}

/// The choices that [`Function::setup_context`] can make. Leaves count from 0, in the tree's order.
pub struct Setup {
    needs_input_grad: Vec<bool>,
    non_differentiable: Vec<usize>,
    materialize: bool,
}

impl Setup {
    /// No derivative of any order flows through this leaf of the output.
    pub fn mark_non_differentiable(&mut self, output_leaf: usize) {
        self.non_differentiable.push(output_leaf);
    }

    /// With `false`, an absent gradient or tangent arrives as the symbolic zero, not as full zeros.
    pub fn set_materialize_grads(&mut self, materialize: bool) {
        self.materialize = materialize;
    }

    /// Whether the transform differentiates by this leaf of the input.
    #[track_caller]
    pub fn needs_input_grad(&self, input_leaf: usize) -> bool {
        let count = self.needs_input_grad.len();
        crate::error::require!(
            input_leaf < count,
            Index,
            "needs_input_grad({input_leaf}): the input has {count} leaves"
        );
        self.needs_input_grad[input_leaf]
    }
}

/// What [`Function::backward`] and [`Function::jvp`] know of the call.
pub struct Context<S> {
    saved: S,
    setup: std::sync::Arc<Setup>,
}

impl<S> Context<S> {
    /// What `setup_context` returned.
    pub fn saved(&self) -> &S {
        &self.saved
    }

    /// Whether the transform differentiates by this leaf of the input. If not, its gradient is ignored.
    #[track_caller]
    pub fn needs_input_grad(&self, input_leaf: usize) -> bool {
        self.setup.needs_input_grad(input_leaf)
    }
}

/// What a hand-written [`Function::vmap`] knows of the `vmap` that calls it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct VmapInfo {
    /// The number of examples.
    pub batch_size: usize,
    /// What a random draw must mean.
    pub randomness: Randomness,
}
