//! The integration tests, in one binary, since linking is slow.

mod arrays;
mod book;
mod check;
mod common;
mod control_flow;
mod custom_functions;
mod custom_rules;
mod edges;
mod graph_files;
mod hooks;
mod implicit;
mod jit;
mod linalg;
mod misuse;
mod modes;
mod mutation;
mod operations;
mod programs;
mod random;
mod reference_tables;
mod reported_faults;
mod stress;
mod tracing;
mod transforms;
mod wrappers;
mod writes;
