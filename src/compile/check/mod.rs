//! Holds each import step and each rewrite against a plain evaluator, on real inputs, so that a fault names its pass.

mod compare;
mod evaluate;
mod passes;

pub use passes::check_passes;
