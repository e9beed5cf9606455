//! The back end for GPUs: one kernel text, which runs through CUDA or OpenCL.
//!
//! The modules stand in the order in which a program passes through them.

mod processor;

mod compose;
mod target;

mod overlap;

mod nest;

mod launch;

#[allow(unsafe_code)]
#[cfg_attr(not(feature = "cuda"), allow(dead_code, reason = "only CUDA has a library of products"))]
mod driver;

mod schedule;

mod arrange;
mod scheduler;

mod packing;

mod render;

mod blocks;
mod dispatch;

mod disk;
mod kernels;
mod pool;

mod device;

mod array;

mod housing;

mod frame;

mod runnable;

mod primitives;

#[cfg(test)]
mod tests;

pub use array::DeviceArray;
pub use device::{Gpu, all, first};
pub use runnable::{Compiler, Runnable};
