//! From a kernel to a nest: which loop the lanes run along, the order of the others, addresses, and tasks.

mod cost_model;
mod disjoint;
mod interleave;
mod nest;
mod product;
mod tasks;

pub use cost_model::CostModel;
pub use interleave::interleave;
pub use nest::{Addressed, Element, Indexing, Nest, Place, Stream};
pub use tasks::{Division, Partial, Split};

#[cfg(test)]
pub use {cost_model::LoopInfo, disjoint::is_apart_along, nest::Loop};
