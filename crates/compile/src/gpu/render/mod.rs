//! Writes kernels as text, in the C that CUDA and OpenCL share.
//!
//! The text is made of numbers and of this folder's own words. No name or text of a user's gets into it.

mod functions;
mod grid;
mod maps;
mod pass;
mod product;
mod region;
mod spread;
mod text;
mod writer;

pub use grid::for_grid;
pub use region::{for_one_block, for_shards};
pub use text::{KernelText, kernel_name, module};
pub use writer::{FAILED, HISTORY_FULL, Rendered, STATUS_BYTES};
