//! Whole programs, as a user would write them.

pub mod control;
pub mod learning;
pub mod mechanics;
pub mod sequences;
pub mod solvers;

use gradstack::{Tensor, indexmap::IndexMap};

/// A program's inputs, or its outputs.
pub type Named = IndexMap<String, Tensor>;

pub fn named<const N: usize>(entries: [(&str, Tensor); N]) -> Named {
    entries.into_iter().map(|(name, tensor)| (name.to_owned(), tensor)).collect()
}
