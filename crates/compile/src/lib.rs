//! gradstack's compiler: from a program to a plan, and the back ends that run one.
//!
//! It knows no `Tensor` and no graph. Use it through the crate `gradstack`, since all that is not exported there may
//! change. Each module imports only from those on its own floor and below, and only `cpu` and `gpu` know a processor.

// What is known while compiling is computed by the eager kernels.
use gradstack_core::{cpu as eager, error, ir, lru, math};

// Floor 1
pub mod thresholds;

// Floor 2
pub mod audit;
pub mod coverage;
pub mod inspect;
pub mod program;

// Floor 3
pub mod target;

// Floor 4
pub mod import;

// Floor 5
pub mod fuse;

// Floor 6
pub mod check;
pub mod rewrite;

// Floor 7
pub mod kernel;

// Floor 8
mod opcodes;
pub mod plan;

// Floor 9
pub mod planner;
pub mod run;

// Floor 10
pub mod pipeline;

// Floor 11
pub mod cpu;
#[cfg_attr(not(feature = "gpu"), path = "gpu/absent.rs")]
pub mod gpu;

/// The folder of this crate's sources.
pub const SOURCES: &str = error::folder_of(file!());
