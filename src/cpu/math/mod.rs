//! Elementary and special functions.
//!
//! Those that are generic over [`Real`] have no branches, and serve eager kernels and compiled code alike.
//! Each reduces its argument to a short interval, and evaluates a polynomial there.

mod coefficients;
mod derivative;
mod exponential;
pub(crate) mod families;
mod hyperbolic;
pub(crate) mod integer;
mod power;
mod real;
pub(crate) mod special;
mod statistical;
#[cfg(test)]
mod tests;
mod trigonometric;
mod wide;

pub(crate) use derivative::*;
pub(crate) use exponential::*;
pub(crate) use hyperbolic::*;
pub(crate) use power::*;
pub(crate) use real::{Float, Real};
pub(crate) use statistical::*;
pub(crate) use trigonometric::*;
