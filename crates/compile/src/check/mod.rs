//! A plain evaluator of programs. Each import step and each rewrite is held against it, so that a fault names its pass.

mod compare;
mod evaluate;

pub use compare::{Tolerance, largest};
pub use evaluate::{Evaluator, Value, read, to_value};
