//! The integration tests, in one binary, since linking is slow.

mod arrays;
mod check;
mod common;
mod control_flow;
mod custom_functions;
mod edges;
mod linalg;
mod mutation;
mod operations;
mod random;
mod reference_tables;
mod reported_faults;
mod transforms;
mod writes;
