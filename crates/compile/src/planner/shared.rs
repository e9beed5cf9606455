//! What the planner of a region shares with those of its bodies.

use super::value::Value;
use crate::ir::Scalar;
use crate::kernel::{Base, BufferId};
use crate::plan::Strided;

/// A buffer that shows one part of another at a time.
pub struct Cursor {
    pub part: Strided,
    /// Where it is for the first part, and the bytes from one part to the next.
    pub first: Base,
    pub stride: isize,
}

/// A result of blocks, which has no storage until a kernel of the first block writes its part.
pub struct Joined {
    /// The dimension along which the parts lie, and its whole size. Without one they are stacked, and that is their count.
    pub dim: Option<usize>,
    pub size: usize,
    /// The whole, and a cursor on it, once they have been made.
    pub made: Option<(Strided, Cursor)>,
}

/// What is done once, in front of a region.
#[derive(Default)]
pub struct Front {
    /// The buffers that all runs of the innermost loop, or all shards, read alike.
    pub unchanged: Vec<BufferId>,
    /// What is to be copied, and where to.
    pub copies: Vec<(Value, Strided)>,
    pub fills: Vec<(Value, Scalar)>,
    /// Whether the runs share their scratch memory, as those of a loop do.
    pub is_loop: bool,
}
