//! Runs a plan.

#![allow(unsafe_code)]

mod frame;
mod host_call;
mod journal;
mod profile;

pub use frame::execute;
pub use host_call::Stop;
pub use journal::Journal;
pub use profile::{Profile, Timings};
