//! Backward hooks: seeing or changing a gradient on its way, under every transform.
//!
//! [`Tensor::register_hook`] hooks one tensor, and [`hooked`] a whole function. A hook belongs to the
//! innermost `grad` that tracks its tensor. Under `vmap` it sees one example, and under `jit` or in a loop
//! it is traced like any other code; so one that wants to read data uses [`observer`].

mod around;
mod operation;

pub use crate::interpreters::queue_callback;
pub use around::{Hooked, hooked};

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::error::{OrRaise, Result, Site};
use crate::function::callback;
use crate::tensor::{GradientHook, Gradients, Registration, Tensor, Version};
use crate::tree::{self, Tree};

impl Tensor {
    /// Has `hook` called with this tensor's gradient; `Some` replaces that gradient.
    ///
    /// It is called once, on the summed gradient, after the hooks that were registered earlier. If no
    /// `grad` tracks this tensor, it does nothing. A replacement of another shape or dtype is an error.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let f = |x: &Tensor| {
    ///     x.register_hook(|gradient| Some(gradient.clamp(-3.0, 3.0)));
    ///     x.square()
    /// };
    /// assert_eq!(vmap(grad(f)).call(&tensor![1.0, 5.0]), tensor![2.0, 3.0]);
    /// ```
    #[track_caller]
    pub fn register_hook(&self, hook: impl Fn(&Tensor) -> Option<Tensor> + Send + Sync + 'static) -> RemovableHandle {
        let registration = Registration::new(Arc::new(Version::default()));
        registration.version.watch_after_trace();
        let handle = RemovableHandle(registration.clone());
        let registrations = vec![registration.clone()];
        let edit = Arc::new(move |_, mut gradients: Gradients, _: &[Tensor]| {
            let gradient = gradients.remove(0).expect("a hook fires when a gradient has arrived");
            let edited = run_hook(&registration, &gradient, || hook(&gradient)).unwrap_or(gradient);
            vec![(!edited.is_symbolic_zero()).then_some(edited)]
        });
        operation::bind_hook(GradientHook { registrations, inputs: 1, outputs: 0, edit }, vec![self.clone()]);
        handle
    }
}

/// Runs a user's hook, and checks that a replacement has the types of `like`, or is the symbolic zero.
fn run_hook<T: Tree>(registration: &Registration, like: &T, hook: impl FnOnce() -> Option<T>) -> Option<T> {
    let replacement = {
        let _own_lines = Site::leave();
        hook()?
    };
    let blame = |error: crate::Error| error.within(format_args!("{registration} must keep the gradient's types"));
    tree::check_derivative(like, &replacement).map_err(|error| blame(error).at(registration.location)).or_raise();
    Some(replacement)
}

/// A hook that only looks, and gets real values on every call: once an example under `vmap`, and also
/// under `jit` and in loops.
///
/// ```
/// # use gradstack::{hooks::observer, prelude::*};
/// let f = |x: &Tensor| {
///     x.register_hook(observer(|gradient: &Tensor| Ok(println!("{gradient}"))));
///     x.square()
/// };
/// vmap(grad(f)).call(&tensor![1.0, 5.0]); // Prints 2, then 10.
/// ```
pub fn observer<T: Tree>(
    look: impl Fn(&T) -> Result<()> + Send + Sync + 'static,
) -> impl Fn(&T) -> Option<T> + Send + Sync + 'static {
    let look = Arc::new(look);
    move |gradient| {
        let look = look.clone();
        callback(gradient, &(), move |gradient| look(gradient));
        None
    }
}

/// Removes a hook on request. Dropping it leaves the hook in place.
#[derive(Clone)]
pub struct RemovableHandle(Arc<Registration>);

impl RemovableHandle {
    /// Removes the hook, if it is still there. A hook may remove itself; `jit` notices at its next call.
    pub fn remove(&self) {
        if !self.0.removed.swap(true, Relaxed) {
            self.0.version.advance();
        }
    }

    /// A guard that removes the hook when it is dropped.
    pub fn remove_on_drop(self) -> HookGuard {
        HookGuard(self)
    }

    /// Says that a saved graph may lose this hook, and be differentiated as if there had been none.
    pub fn not_to_be_saved(self) -> Self {
        self.0.not_to_be_saved.store(true, Relaxed);
        self
    }

    /// A number that is larger for each later hook.
    pub fn id(&self) -> u64 {
        self.0.id
    }
}

impl std::fmt::Debug for RemovableHandle {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}", self.0)
    }
}

/// Removes its hook when it is dropped.
#[derive(Debug)]
#[must_use = "dropping the guard removes the hook"]
pub struct HookGuard(RemovableHandle);

impl Drop for HookGuard {
    fn drop(&mut self) {
        self.0.remove();
    }
}
