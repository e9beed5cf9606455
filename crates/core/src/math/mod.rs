//! Elementary and special functions.
//!
//! Those that are generic over [`Real`] have no branches, and serve eager kernels and compiled code alike.
//! Each reduces its argument to a short interval, and evaluates a polynomial there.

mod coefficients;
mod derivative;
mod exponential;
pub mod families;
mod hyperbolic;
pub mod integer;
pub mod number;
mod power;
mod real;
pub mod special;
mod statistical;
#[cfg(test)]
#[allow(unsafe_code)]
mod tests;
mod trigonometric;
mod wide;

pub use derivative::*;
pub use exponential::*;
pub use hyperbolic::*;
pub use power::*;
pub use real::{Float, Real};
pub use statistical::*;
pub use trigonometric::*;
