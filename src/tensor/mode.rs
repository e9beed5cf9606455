//! Dispatch modes: users' handlers that see every primitive on its way to a kernel.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use super::operands::result_types;
use super::{Op, Tensor, Tensors};
use crate::error::{OrRaise, Result, short_type_name};

/// A handler for every primitive that runs in its scope: see [`with_mode`](crate::modes::with_mode).
///
/// It runs below all transforms, so it sees whole batches and the operations of backward passes.
pub trait Mode: Send + Sync + 'static {
    /// Gives the results of `op`, usually by way of [`Op::apply`]. They must have the types that `op` gives.
    ///
    /// This mode is off the stack meanwhile, so operations here go to the next one down.
    fn dispatch(&self, op: &Op, args: &[Tensor]) -> Result<Vec<Tensor>>;

    /// What errors call this mode. By default, the name of its type.
    fn name(&self) -> String {
        short_type_name::<Self>()
    }

    /// With `true`, `jit` still compiles, and this mode sees nothing of what it runs.
    fn ignores_compiled_code(&self) -> bool {
        false
    }
}

/// Lets the caller keep a mode while it is active, or enter it twice.
impl<M: Mode + ?Sized> Mode for Arc<M> {
    fn dispatch(&self, op: &Op, args: &[Tensor]) -> Result<Vec<Tensor>> {
        (**self).dispatch(op, args)
    }

    fn name(&self) -> String {
        (**self).name()
    }

    fn ignores_compiled_code(&self) -> bool {
        (**self).ignores_compiled_code()
    }
}

thread_local! {
    static MODES: RefCell<Vec<Arc<dyn Mode>>> = const { RefCell::new(Vec::new()) };
    /// The length of `MODES`, where `bind` can read it fastest.
    static ACTIVE: Cell<usize> = const { Cell::new(0) };
    static ENTERED: Cell<usize> = const { Cell::new(0) };
}

/// A change to the calling thread's modes, undone on drop.
#[must_use]
pub(crate) struct ModeStack {
    kept: usize,
    suspended: Vec<Arc<dyn Mode>>,
    entered: usize,
}

impl ModeStack {
    #[inline]
    pub fn is_empty() -> bool {
        ACTIVE.get() == 0
    }

    /// Whether a mode has been entered, even if it is suspended now.
    pub fn is_entered() -> bool {
        ENTERED.get() > 0
    }

    /// Oldest first.
    pub fn active() -> Vec<Arc<dyn Mode>> {
        MODES.with_borrow(Vec::clone)
    }

    /// Whether `jit` must run its function as it is, so that a mode can see the operations.
    pub fn forbids_compiling() -> bool {
        !Self::is_empty() && Self::active().iter().any(|mode| !mode.ignores_compiled_code())
    }

    pub fn enter(mode: Arc<dyn Mode>) -> Self {
        let change = Self::suspend(0);
        MODES.with_borrow_mut(|modes| modes.push(mode));
        ACTIVE.set(change.kept + 1);
        ENTERED.set(change.entered + 1);
        change
    }

    /// Takes off the newest `count` modes, or as many as there are.
    pub fn suspend(count: usize) -> Self {
        let kept = ACTIVE.get().saturating_sub(count);
        ACTIVE.set(kept);
        Self { kept, suspended: MODES.with_borrow_mut(|modes| modes.split_off(kept)), entered: ENTERED.get() }
    }

    /// Takes off every mode, as if none had been entered.
    pub(super) fn leave_all() -> Self {
        let change = Self::suspend(usize::MAX);
        ENTERED.set(0);
        change
    }

    #[cold]
    pub(super) fn dispatch(op: &Op, args: &[Tensor]) -> Tensors {
        // A misfit is the program's fault, and a mode should not have to expect one.
        op.primitive().map(|primitive| result_types(primitive, args)).transpose().or_raise();
        let change = Self::suspend(1);
        let mode = &change.suspended[0];
        let results = mode.dispatch(op, args).or_raise();
        op.check_results(args, results)
            .map_err(|error| error.within(format_args!("the mode {}", mode.name())))
            .or_raise()
    }
}

impl Drop for ModeStack {
    fn drop(&mut self) {
        // Dropped outside the borrow, since a mode's `drop` may run operations.
        let _left = MODES.with_borrow_mut(|modes| {
            let left = modes.split_off(self.kept);
            modes.append(&mut self.suspended);
            ACTIVE.set(modes.len());
            left
        });
        ENTERED.set(self.entered);
    }
}
