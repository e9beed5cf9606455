//! The compiler's back ends for the CPU: an interpreter, and emitters of machine code.
//!
//! The modules stand in the order in which a kernel passes through them.

mod processor;

mod legalize;

mod target;

mod schedule;

#[allow(unsafe_code)]
#[cfg_attr(not(any(target_arch = "aarch64", target_arch = "x86_64")), allow(dead_code, unused_imports))]
mod emit;

// Its tests need no ARM processor.
#[allow(unsafe_code)]
#[cfg(any(target_arch = "aarch64", test))]
mod aarch64;
#[allow(unsafe_code)]
mod interpret;
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod x86;

mod backend;

#[allow(unsafe_code)]
mod compiled;

mod launch;

mod partials;
mod scheduler;

#[allow(unsafe_code)]
mod frame;

mod runnable;

#[allow(unsafe_code)]
#[cfg(test)]
mod tests;

pub use backend::Backend;
pub use frame::Plan;
pub use processor::Cpu;
pub use runnable::{Compiler, Runnable};
