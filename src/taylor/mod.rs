//! Forward modes past the first order: Taylor mode and the Laplacian.
//!
//! Each carries some terms beside a value, and says how they get through an operation. Both take their mathematics
//! from the jvp rules, so a new primitive needs nothing here.

mod control;
mod laplacian;
mod level;
mod linear;
mod series;

pub(crate) use laplacian::{Expanded, laplacian};
pub(crate) use series::{taylor, taylor_order};
