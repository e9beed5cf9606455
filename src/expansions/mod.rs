//! Forward modes past the first order: Taylor mode and the Laplacian.
//!
//! Each carries some terms beside a value, and says how they get through an operation. Both take their mathematics
//! from the jvp rules, so a new primitive needs nothing here.

mod flow;
mod laplacian;
mod level;
mod linear;
mod taylor;

pub(crate) use laplacian::{Expanded, laplacian};
pub(crate) use taylor::{taylor, taylor_order};
