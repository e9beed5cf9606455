//! The modules of `suite` that run compiled code. `.ci/cross` builds these alone, which takes far less time.

#[path = "suite/common.rs"]
#[allow(dead_code)]
mod common;
#[path = "suite/jit/mod.rs"]
mod jit;
#[path = "suite/transforms/programs.rs"]
mod programs;
