//! Hooks around a whole function.

use std::sync::{Arc, Mutex};

use super::operation::bind_hook;
use super::{RemovableHandle, run_hook};
use crate::error::require;
use crate::interpreters::signature;
use crate::ir::{Primitive, View};
use crate::tensor::{GradientHook, Gradients, Registration, Stage, Tensor, Version, bind, lock};
use crate::transforms::Func;
use crate::transforms::sealed::Sealed;
use crate::tree::{self, Tree};

type PreHook<Out> = dyn Fn(&Out) -> Option<Out> + Send + Sync;
type FullHook<Args, Out> = dyn Fn(&Args, &Out) -> Option<Args> + Send + Sync;

enum Hook<Args, Out> {
    Pre(Box<PreHook<Out>>),
    Full(Box<FullHook<Args, Out>>),
}

type Entry<Args, Out> = Arc<(Arc<Registration>, Hook<Args, Out>)>;
type Registry<Args, Out> = Mutex<Vec<Entry<Args, Out>>>;

/// What [`hooked`] returns. Clones share their hooks.
pub struct Hooked<F: Func<Args>, Args> {
    f: F,
    hooks: Arc<Registry<Args, F::Output>>,
    version: Arc<Version>,
}

/// The same function, with hooks on the gradients of its outputs and of its arguments.
///
/// A call has the hooks that were registered when it was made. A leaf without a gradient arrives as the
/// symbolic zero. Full hooks stay silent in a pass that misses the arguments or bypasses the outputs.
///
/// ```
/// use gradstack::{hooks::hooked, prelude::*};
///
/// let layer = hooked(|w: &Tensor, x: &Tensor| w * x);
/// let (w, xs) = (Tensor::scalar(1.0), tensor![2.0, 5.0]);
/// let per_sample = vmap(grad(&layer)).in_dims((None, 0));
///
/// let clip = layer.register_full_hook(|(dw, dx), _| Some((dw.minimum(3.0), dx.clone())));
/// assert_eq!(per_sample.call(&w, &xs), tensor![2.0, 3.0]);
/// clip.remove();
/// assert_eq!(per_sample.call(&w, &xs), tensor![2.0, 5.0]);
/// ```
pub fn hooked<F: Func<Args, Output: Tree>, Args: Tree>(f: F) -> Hooked<F, Args> {
    Hooked { f, hooks: Arc::default(), version: Arc::default() }
}

impl<F: Func<Args>, Args> Hooked<F, Args> {
    /// Has `hook` called with the gradient of the output, before that flows into the function. `Some`
    /// replaces it.
    #[track_caller]
    pub fn register_pre_hook(
        &self,
        hook: impl Fn(&F::Output) -> Option<F::Output> + Send + Sync + 'static,
    ) -> RemovableHandle {
        self.register(Hook::Pre(Box::new(hook)))
    }

    /// Has `hook` called with the gradient of the arguments, and with that of the output as the pre-hooks
    /// left it. `Some` replaces the former; that is an error if no argument is being differentiated.
    #[track_caller]
    pub fn register_full_hook(
        &self,
        hook: impl Fn(&Args, &F::Output) -> Option<Args> + Send + Sync + 'static,
    ) -> RemovableHandle {
        self.register(Hook::Full(Box::new(hook)))
    }

    #[track_caller]
    fn register(&self, hook: Hook<Args, F::Output>) -> RemovableHandle {
        let registration = Registration::new(self.version.clone());
        lock(&self.hooks).push(Arc::new((registration.clone(), hook)));
        self.version.advance();
        RemovableHandle(registration)
    }

    fn current(&self) -> Vec<Entry<Args, F::Output>> {
        let entries = &mut lock(&self.hooks);
        entries.retain(|entry| !entry.0.is_removed());
        entries.clone()
    }
}

impl<F: Func<Args> + Clone, Args> Clone for Hooked<F, Args> {
    fn clone(&self) -> Self {
        Self { f: self.f.clone(), hooks: self.hooks.clone(), version: self.version.clone() }
    }
}

impl<F: Func<Args>, Args> Sealed<Args> for Hooked<F, Args> {}
impl<F: Func<Args>, Args> Sealed<Args> for &Hooked<F, Args> {}

impl<F: Func<Args, Output: Tree>, Args: Tree> Func<Args> for &Hooked<F, Args> {
    type Output = F::Output;

    fn invoke(&self, args: &Args) -> F::Output {
        (**self).invoke(args)
    }
}

impl<F: Func<Args, Output: Tree>, Args: Tree> Func<Args> for Hooked<F, Args> {
    type Output = F::Output;

    fn invoke(&self, args: &Args) -> F::Output {
        self.version.watch();
        let entries = self.current();
        if entries.is_empty() {
            return self.f.invoke(args);
        }
        let args = args.map_leaves(alias);
        let output = self.f.invoke(&args).map_leaves(alias);
        let (inputs, outputs) = (args.leaves(), output.leaves());
        let registrations = entries.iter().map(|entry| entry.0.clone()).collect();
        let call = Call { entries, args: signature(&args), output: signature(&output) };
        let edit = Arc::new(move |stage, gradients, _: &[Tensor]| call.edit(stage, gradients));
        bind_hook(
            GradientHook { registrations, inputs: inputs.len(), outputs: outputs.len(), edit },
            [inputs, outputs].concat(),
        );
        output
    }
}

/// The same value with a gradient of its own, which holds only what flows through this call.
fn alias(x: &Tensor) -> Tensor {
    if x.dtype().is_differentiable() {
        bind(Primitive::View(View::Reshape(x.sizes().into())), [x.clone()])
    } else {
        x.clone()
    }
}

/// One call's hooks, and the types of its arguments and output.
struct Call<Args, Out> {
    entries: Vec<Entry<Args, Out>>,
    args: Args,
    output: Out,
}

impl<Args: Tree, Out: Tree> Call<Args, Out> {
    fn edit(&self, stage: Stage, gradients: Gradients) -> Gradients {
        let mut leaves = gradients.into_iter().map(|gradient| gradient.unwrap_or_else(Tensor::symbolic_zero));
        let mut of_args = tree::with_leaves(&self.args, leaves.by_ref());
        let mut of_output = tree::with_leaves(&self.output, leaves);
        for (registration, hook) in self.entries.iter().map(|entry| &**entry) {
            match hook {
                Hook::Pre(hook) if stage == Stage::Outputs => {
                    of_output = run_hook(registration, &self.output, || hook(&of_output)).unwrap_or(of_output);
                }
                Hook::Full(hook) if stage != Stage::Outputs => {
                    of_args = run_hook(registration, &self.args, || hook(&of_args, &of_output)).unwrap_or(of_args);
                    let is_allowed = stage == Stage::Inputs || of_args.leaves().iter().all(Tensor::is_symbolic_zero);
                    require!(
                        is_allowed,
                        Transform,
                        "{registration} gave a gradient, but no argument needs one; return `None`"
                    );
                }
                Hook::Pre(_) | Hook::Full(_) => {}
            }
        }
        (of_args, of_output).leaves().into_iter().map(|leaf| (!leaf.is_symbolic_zero()).then_some(leaf)).collect()
    }
}
