//! What the interpreters, `jit` and graph files need to know of a hook.

use std::cell::RefCell;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::Tensor;
use crate::lru::{Footprint, Tally};

/// The gradients of a hook's inputs and then of its outputs. `None` is one that is absent.
pub(crate) type Gradients = Vec<Option<Tensor>>;

/// Whose gradients have just become complete.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Outputs,
    Inputs,
    /// As `Inputs`, when `grad` tracks none of them, so that no gradient can be replaced.
    NoInputs,
}

type Edit = dyn Fn(Stage, Gradients, &[Tensor]) -> Gradients + Send + Sync;

/// The operation of a hook has no result. Its operands are `inputs` tensors, then `outputs` tensors,
/// then any that `edit` needs for itself. A hook on a tensor has one input and no output.
#[derive(Clone)]
pub(crate) struct GradientHook {
    pub registrations: Vec<Arc<Registration>>,
    pub inputs: usize,
    pub outputs: usize,
    pub edit: Arc<Edit>,
}

impl GradientHook {
    /// A function's call keeps the hooks that it had then. A tensor's hook can be removed until it fires.
    pub fn is_active(&self) -> bool {
        self.outputs > 0 || self.registrations.iter().any(|registration| !registration.is_removed())
    }
}

/// One hook of the user's, shared with its handle.
pub(crate) struct Registration {
    pub id: u64,
    pub location: &'static Location<'static>,
    pub removed: AtomicBool,
    pub not_to_be_saved: AtomicBool,
    pub version: Arc<Version>,
}

impl Registration {
    #[track_caller]
    pub fn new(version: Arc<Version>) -> Arc<Self> {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let (id, location) = (IDS.fetch_add(1, Relaxed), Location::caller());
        Arc::new(Self { id, location, removed: false.into(), not_to_be_saved: false.into(), version })
    }

    pub fn is_removed(&self) -> bool {
        self.removed.load(Relaxed)
    }

    /// Whether saving a graph must say that it dropped this hook.
    #[cfg(feature = "io")]
    pub fn would_be_missed(&self) -> bool {
        !self.is_removed() && !self.not_to_be_saved.load(Relaxed)
    }
}

impl std::fmt::Display for Registration {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "the hook registered at {}", self.location)
    }
}

/// Counts the changes to a set of hooks, so that code compiled with them can tell that it is stale.
#[derive(Default)]
pub(crate) struct Version(AtomicU64);

/// The sets of hooks that a trace used, each with its version.
#[derive(Default)]
pub(crate) struct HookDependencies(Vec<(Arc<Version>, Option<u64>)>);

thread_local!(static RECORDING: RefCell<Option<HookDependencies>> = const { RefCell::new(None) });

impl Version {
    pub fn advance(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    /// The running trace, if any, is stale after any change from now on.
    pub fn watch(self: &Arc<Self>) {
        self.record(Some(self.0.load(Relaxed)));
    }

    /// For hooks that the traced function makes itself: what it does to them, it would do on every call.
    pub fn watch_after_trace(self: &Arc<Self>) {
        self.record(None);
    }

    fn record(self: &Arc<Self>, seen: Option<u64>) {
        RECORDING.with_borrow_mut(|recording| recording.iter_mut().for_each(|all| all.0.push((self.clone(), seen))));
    }
}

impl HookDependencies {
    pub fn of<T>(trace: impl FnOnce() -> T) -> (T, Self) {
        struct Restore(Option<HookDependencies>);
        impl Drop for Restore {
            fn drop(&mut self) {
                RECORDING.set(self.0.take());
            }
        }
        let outer = Restore(RECORDING.replace(Some(Self::default())));
        let result = trace();
        let mut found = RECORDING.take().unwrap_or_default();
        drop(outer);
        for (version, seen) in &mut found.0 {
            *seen = seen.or(Some(version.0.load(Relaxed)));
        }
        (result, found)
    }

    pub fn are_current(&self) -> bool {
        self.0.iter().all(|(version, seen)| *seen == Some(version.0.load(Relaxed)))
    }

    /// An enclosing trace that takes in the traced code depends on the same hooks.
    pub fn pass_on(&self) {
        for (version, seen) in &self.0 {
            version.record(*seen);
        }
    }
}

impl Footprint for HookDependencies {
    fn add_to(&self, tally: &mut Tally) {
        tally.add(size_of_val(&self.0[..]));
    }
}
