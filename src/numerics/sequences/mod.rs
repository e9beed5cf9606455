//! Operations along a sequence that are built on loops and transforms.

mod associative;
mod running;
mod tridiagonal;

pub use associative::associative_scan;
