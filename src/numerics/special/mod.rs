//! Special functions. Some are composed of loops, which is why they are not in `ops`.

pub(crate) mod gamma;
pub(crate) mod incomplete;
pub(crate) mod lanes;
mod methods;
pub(crate) mod tails;
