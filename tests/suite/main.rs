//! The integration tests, in one binary, since linking is slow.

mod arrays;
mod check;
mod common;
mod control_flow;
mod custom_functions;
mod custom_rules;
mod edges;
mod graph_files;
mod hooks;
mod implicit;
mod linalg;
mod misuse;
mod modes;
mod mutation;
mod operations;
mod random;
mod programs;
mod reference_tables;
mod reported_faults;
mod tracing;
mod transforms;
mod wrappers;
mod writes;
mod stress;
