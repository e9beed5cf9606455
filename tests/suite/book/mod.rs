//! The code of the book's walkthroughs.

mod basics;
mod control_flow;
mod custom_functions;
mod jit;
mod seeing_inside;
