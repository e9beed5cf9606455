//! The passes, in the order in which they act.

// While the graph is imported: each is a family of rewrites in the builder.
mod contract;
mod indexing;
mod linalg;
mod scan;
pub(super) mod simplify;
mod views;

// On the whole program.
pub(super) mod accumulate;
mod classes;
pub(super) mod partition;
pub(super) mod unroll;

pub(super) mod fuse;

// On each fused group.
pub(super) mod lower;

pub(super) mod schedule;

pub(super) mod tile;

// On the finished plan.
pub(super) mod buffers;
