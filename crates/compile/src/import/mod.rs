//! Builds a program from primitives, branches and loops. What has no fused form is left to its eager kernel.
//! A complex variable becomes two values, its parts, so a program has none: not among its inputs and outputs either.

mod bodies;
mod builder;
mod complex_linalg;
mod contract;
mod derivatives;
mod elementwise;
mod indexing;
mod linalg;
mod order;
mod positions;
mod primitives;
mod running;
mod search;
mod views;

pub use bodies::{Bound, Inner, RegionCall, outer};
pub use builder::{Builder, Speculation, lengths};
pub use primitives::can_fail;

use crate::error::{Result, ensure};
use crate::program::{Node, Program};

/// What is fused takes no memory, so nothing else would stop a kernel from running for days.
const MAX_ELEMENTS: u64 = 1 << 44;

/// A program that has been built, without what it does not need. It fails if the rest could never be run.
pub fn pruned(mut program: Program) -> Result<Program> {
    program.prune();
    let is_too_large = |node: &Node| node.elements_visited() as u64 > MAX_ELEMENTS;
    ensure!(!program.any_node(&is_too_large), Shape, "an operation would visit more than {MAX_ELEMENTS} elements");
    Ok(program)
}
