mod misuse;
mod options;
pub mod programs;
mod tracing;
