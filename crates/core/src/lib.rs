//! What gradstack's tensors are made of: errors, the IR, scalar mathematics, and arrays with their kernels.
//!
//! It knows no `Tensor`. Use it through the crate `gradstack`, since all that is not exported there may change.

// Floor 1
pub mod error;
pub mod ir;
pub mod lru;

// Floor 2
pub mod math;

// Floor 3
pub mod cpu;

/// The folder of this crate's sources.
pub const SOURCES: &str = error::folder_of(file!());
