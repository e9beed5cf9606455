//! The integration tests, in one binary, since linking is slow.

mod book;
mod common;
mod data;
mod deadlocks;
mod derivatives;
mod failures;
#[path = "../launch/mod.rs"]
pub mod launch;
mod lockstep;
