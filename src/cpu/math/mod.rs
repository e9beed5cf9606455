//! Elementary and special functions.

mod coefficients;
mod elementary;
pub(crate) mod integer;
mod real;
pub(crate) mod special;
#[cfg(test)]
mod tests;

pub(crate) use elementary::*;
pub(crate) use real::{Float, Real};
