//! The integration tests, in one binary, since linking is slow.

mod common;
mod control_flow;
mod custom_functions;
mod mutation;
mod reference_tables;
mod transforms;
