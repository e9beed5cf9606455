//! Dispatch modes: seeing, checking or changing every primitive that runs.
//!
//! ```
//! use gradstack::modes::{FlopCounter, with_mode};
//! use gradstack::prelude::*;
//!
//! let (flops, a) = (FlopCounter::default(), Tensor::ones([4, 4], DType::F64));
//! with_mode(flops.clone(), || a.matmul(&a));
//! assert_eq!(flops.total(), 128);
//! ```

mod flops;
mod log;
mod nan_check;
mod profiler;

pub use crate::tensor::Mode;
pub use flops::FlopCounter;
pub use log::OpLog;
pub use nan_check::NanCheck;
pub use profiler::Profiler;

use std::panic::Location;
use std::sync::Arc;

use crate::error::{Site, require};
use crate::tensor::{ModeStack, StealGuard};

/// Runs `f` with `mode` on top of the calling thread's stack of modes. The newest sees an operation first.
///
/// The mode sees factories, backward passes, and the operations inside loops and custom functions. Under
/// `trace`, what it does is recorded. `jit` runs its function uncompiled meanwhile, unless
/// [`Mode::ignores_compiled_code`]. The stack is restored after a panic too.
pub fn with_mode<T>(mode: impl Mode, f: impl FnOnce() -> T) -> T {
    let _entered = (StealGuard::new(), ModeStack::enter(Arc::new(mode)));
    f()
}

/// The modes that an operation would go through now, oldest first.
pub fn active_modes() -> Vec<Arc<dyn Mode>> {
    ModeStack::active()
}

/// Whether this thread is inside [`with_mode`], even if the mode is suspended or is running its handler.
pub fn is_in_mode() -> bool {
    ModeStack::is_entered()
}

/// Runs `f` with the newest mode suspended.
///
/// # Panics
/// If no mode is active.
#[track_caller]
pub fn without_top_mode<T>(f: impl FnOnce() -> T) -> T {
    require!(!ModeStack::is_empty(), Transform, "without_top_mode: no mode is active");
    let _suspended = ModeStack::suspend(1);
    f()
}

/// Runs `f` with all modes suspended.
pub fn without_modes<T>(f: impl FnOnce() -> T) -> T {
    let _suspended = ModeStack::suspend(usize::MAX);
    f()
}

/// From inside a mode, the line of the user's program that the operation is for. In a backward pass,
/// that is the line of the forward operation.
#[track_caller]
pub fn op_location() -> &'static Location<'static> {
    Site::here().location
}
