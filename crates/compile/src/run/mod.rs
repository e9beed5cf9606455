//! What running a plan takes on any processor: calls that leave compiled code, and the clocks of a profile.

mod host_call;
mod profile;
mod scaling;

pub use host_call::{Effects, Fits, Stop};
pub use profile::{Profile, Timings};
