//! Dispatch modes: users' handlers that see every primitive on its way to a kernel.

use std::cell::RefCell;
use std::sync::Arc;

use super::{Op, Tensor, Tensors};
use crate::error::{OrRaise, Result};

/// A handler for every primitive that runs in its scope: see [`with_mode`](crate::modes::with_mode).
pub trait Mode: Send + Sync + 'static {
    /// Gives the results of `op`, usually by way of [`Op::apply`].
    fn dispatch(&self, op: &Op, args: &[Tensor]) -> Result<Vec<Tensor>>;
}

thread_local!(static MODES: RefCell<Vec<Arc<dyn Mode>>> = const { RefCell::new(Vec::new()) });

/// The calling thread's modes.
pub(crate) struct ModeStack;

impl ModeStack {
    #[inline]
    pub fn is_empty() -> bool {
        MODES.with_borrow(Vec::is_empty)
    }

    /// Whether `jit` must run its function as it is, so that a mode can see the operations.
    pub fn forbids_compiling() -> bool {
        !Self::is_empty()
    }

    pub(super) fn dispatch(op: &Op, args: &[Tensor]) -> Tensors {
        let mode = MODES.with_borrow_mut(Vec::pop).expect("the caller saw a mode");
        let results = mode.dispatch(op, args);
        MODES.with_borrow_mut(|modes| modes.push(mode));
        results.or_raise().into()
    }
}
