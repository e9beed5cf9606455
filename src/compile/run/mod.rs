//! Runs a plan.

#![allow(unsafe_code)]

mod frame;
mod journal;
mod outcall;
mod profile;

pub use frame::execute;
pub use journal::Journal;
pub use outcall::Stop;
pub use profile::{Profile, Timings};
