//! Tracing a function once for each signature, and running it compiled.

mod cache;
mod compiled;
mod composites;
mod reverse;
mod rules;

use std::sync::Arc;

use super::{Func, transform};
use crate::error::{Caller, OrRaise, require};
use crate::interpreters::{self, Template};
use crate::ir::known;
use crate::tensor::{LIBRARY, ModeStack, Tensor, Wrapping, device_of};
use crate::tree::{self, Tree};
use cache::{Cache, Entry, Signature, Traced};
use gradstack_compile::cpu::Backend;
use gradstack_compile::run::Profile;

transform! {
    /// What [`jit`] returns. Clones share their compiled code.
    Jit<F, Args> { backend: Option<Backend>, cache: Arc<Cache> }
}

/// The same function, compiled: traced once for each signature, fused, and run as machine code.
///
/// A signature is the structure, static values, shapes, dtypes and device of the arguments. `f` runs only
/// when one is new, on tensors without data: branch with [`cond`](crate::cond), and reach plain Rust with
/// [`callback`](crate::callback). What it captures is taken to stay as it was then.
///
/// Results differ from eager ones only by rounding. A transform of a compiled function is compiled too, on its
/// first call, so the rules of a custom function are traced then. Outermost, `jit` can also fuse what the
/// transforms around it add.
///
/// ```
/// use gradstack::prelude::*;
///
/// let slopes = jit(vmap(grad(|x: &Tensor| x * x)));
/// assert_eq!(slopes.call(&tensor![1.0, 2.0]), tensor![2.0, 4.0]);
/// ```
pub fn jit<F: Func<Args, Output: Tree>, Args: Tree>(f: F) -> Jit<F, Args> {
    Jit::new(f, None, Arc::default())
}

impl<F, Args> Jit<F, Args> {
    /// Compiles for this back end, whatever `GRADSTACK_BACKEND` says. One that is not
    /// [available](Backend::available) gives way to the fastest that is.
    pub fn backend(self, backend: Backend) -> Self {
        Self::new(self.f, Some(backend), Arc::default())
    }

    /// Why the function was traced again, for each of the latest times that it was.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let f = jit(Tensor::sum);
    /// f.call(&tensor![1.0]);
    /// f.call(&tensor![1.0, 2.0]);
    /// assert_eq!(f.recompilations(), ["argument 0 was f64[1], and is now f64[2]"]);
    /// ```
    pub fn recompilations(&self) -> Vec<String> {
        self.cache.reasons()
    }
}

impl<F: Func<Args, Output: Tree>, Args: Tree> Jit<F, Args> {
    /// The optimised plan for a tuple of arguments, as text for people. They may be [fake](Tensor::fake).
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let f = jit(|x: &Tensor| (x.sin() * x).sum());
    /// assert!(f.plan(&(Tensor::fake([100], DType::F64),)).contains("sin, mul, sum"));
    /// ```
    ///
    /// # Panics
    /// If a size is dynamic, or the function captures a tensor of a running transform.
    #[track_caller]
    pub fn plan(&self, args: &Args) -> String {
        let _caller = Caller::enter(LIBRARY);
        let _modes = ModeStack::suspend(usize::MAX);
        let (leaves, wrapping) = Wrapping::split(args.leaves());
        self.entry(args, &leaves, &wrapping).executable(&leaves).to_string()
    }

    /// Runs the function on a tuple of arguments, and tells where the time and the memory went: for each step of
    /// the [plan](Self::plan), with the lines of your program that it comes from. Compiling is not counted.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let f = jit(|x: &Tensor| x.matmul(x).tanh().sum());
    /// println!("{}", f.profile(&(Tensor::ones([64, 64], DType::F64),)));
    /// ```
    ///
    /// # Panics
    /// As `plan` and a call do, or unless the arguments are plain data.
    #[track_caller]
    pub fn profile(&self, args: &Args) -> Profile {
        let _caller = Caller::enter(LIBRARY);
        let _modes = ModeStack::suspend(usize::MAX);
        let (leaves, wrapping) = Wrapping::split(args.leaves());
        let leaves: Vec<_> = leaves.into_iter().map(Tensor::without_ended_levels).collect();
        let is_plain = leaves.iter().all(|leaf| leaf.has_data());
        require!(is_plain, Transform, "jit: a profile needs arguments with data, outside any transform");
        self.entry(args, &leaves, &wrapping).executable(&leaves).profile(&leaves).or_raise()
    }

    #[track_caller]
    fn entry(&self, args: &Args, leaves: &[Tensor], wrapping: &Wrapping) -> Arc<Entry> {
        let same_structure = &|entry: &Entry| trees::<F, Args>(entry).0.same_structure(args);
        let device = device_of(leaves).map_err(|error| error.within("jit")).or_raise();
        let signature = Signature { leaves, device, wrapping, same_structure };
        if let Some(entry) = self.cache.find(&signature) {
            return entry;
        }
        let template = Template::new();
        let traced =
            Traced::of(&signature, &mut |leaves| template.flatten(&self.f.invoke(&tree::with_leaves(args, leaves))));
        let tree_bytes = tree::structure_bytes(args) + tree::structure_bytes(template.get());
        let entry = Entry::new(Box::new((interpreters::signature(args), template)), tree_bytes, traced, self.backend);
        self.cache.insert(entry, &signature, &|latest| {
            tree::check_structure(&trees::<F, Args>(latest).0, args).map(|()| tree::argument_paths(args))
        })
    }
}

/// The arguments and the result that an entry was traced with, both without data.
fn trees<F: Func<Args, Output: Tree>, Args: Tree>(entry: &Entry) -> &(Args, Template<F::Output>) {
    entry.trees.downcast_ref().expect("a cache serves one function")
}

impl<F: Func<Args, Output: Tree>, Args: Tree> Func<Args> for Jit<F, Args> {
    type Output = F::Output;

    fn invoke(&self, args: &Args) -> F::Output {
        let (leaves, wrapping) = Wrapping::split(args.leaves());
        if ModeStack::forbids_compiling() || leaves.iter().any(|leaf| known(leaf.sizes()).is_none()) {
            return self.f.invoke(args);
        }
        let _modes = (!ModeStack::is_empty()).then(|| ModeStack::suspend(usize::MAX));
        let entry = self.entry(args, &leaves, &wrapping);
        trees::<F, Args>(&entry).1.fill(entry.run(leaves))
    }
}
