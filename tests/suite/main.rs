//! The integration tests, filed as `src` is. They are one binary, since linking is slow.

mod check;
mod common;
mod control;
mod distributions;
mod errors;
mod function;
mod hooks;
mod implicit;
mod io;
mod jit;
mod modes;
mod numerics;
mod ops;
mod optim;
mod random;
mod rules;
mod sparse;
mod taylor;
mod tensor;
mod transforms;
mod wrappers;
