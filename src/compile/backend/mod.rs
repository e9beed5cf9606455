//! The back ends that run nests: an interpreter, and an emitter of machine code.

#![allow(unsafe_code)]

// Its tests need no ARM processor.
#[cfg(any(target_arch = "aarch64", test))]
mod aarch64;
mod choice;
mod compiled;
#[cfg_attr(not(any(target_arch = "aarch64", target_arch = "x86_64")), allow(dead_code, unused_imports))]
mod emit;
mod interpret;
mod script;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use choice::Backend;
pub use compiled::{CompiledKernel, Library, Native};
pub use script::{Move, Repeat, Script, Statement};
