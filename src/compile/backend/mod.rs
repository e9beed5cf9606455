//! The back ends that run nests: an interpreter, and an emitter of machine code.

#![allow(unsafe_code)]

mod choice;
#[cfg(target_arch = "x86_64")]
mod emit;
mod interpret;
mod routine;
mod script;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use choice::Backend;
pub use routine::{Library, Native, Routine};
pub use script::{Move, Repeat, Script, Statement};
