//! Composable function transforms for tensors.

// Lets `#[derive(Tree)]` name this crate from inside it.
extern crate self as gradstack;

// Floor 1
mod error;
mod ir;

// Floor 2
mod cpu;

// Floor 3
mod tensor;

// Floor 4
mod ops;
pub mod random;
mod tree;

// Floor 5
mod graph;

// Floor 6

// Floor 7
mod compile;

// Floor 8

// Floor 9
pub mod io;

pub use error::{Error, ErrorKind, Result, catch};
pub use graph::Graph;
pub use ir::{DType, Element, Size};
pub use ops::*;
pub use tensor::{Op, Randomness, Tensor};
pub use tree::*;
pub use {indexmap, ndarray};
