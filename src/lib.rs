//! Composable function transforms for tensors.

// Lets `#[derive(Tree)]` name this crate from inside it.
extern crate self as gradstack;

// Floor 1
mod error;
mod ir;

// Floor 2
mod cpu;

// Floor 3
mod tensor;

// Floor 4
mod ops;
pub mod random;
mod tree;

// Floor 5
mod graph;
mod rules;

// Floor 6
mod interpreters;

// Floor 7
mod compile;
mod control;
mod function;

// Floor 8
mod transforms;

// Floor 9
mod check;
pub mod implicit;
pub mod hooks;
pub mod io;
pub mod modes;
mod wrapper;

pub use check::{Check, check};
pub use compile::Backend;
pub use error::{Error, ErrorKind, Result, catch};
pub use graph::Graph;
pub use ir::{DType, Element, Size};
pub use ops::*;
pub use wrapper::Wrapper;
pub use tensor::{Aliasing, Op, Randomness, Tensor};
pub use transforms::*;
pub use interpreters::is_tracing;
pub use control::{cond, for_loop, scan, scan_reverse, while_loop};
pub use function::{Context, Function, GraphFunction, Setup, VmapInfo, callback, lift, reductify};
pub use tree::*;
pub use {indexmap, ndarray};

/// The names that most programs use: `use gradstack::prelude::*`.
pub mod prelude {
    pub use crate::{
        All, Arg, Aux, Call1, Call2, Call3, Call4, Call5, Call6, Call7, Call8, DType, Func, Function, checkpoint, cond, for_loop, scan, while_loop, Keep, Tensor, Tree, catch, einsum,
        functionalize, functionalize_mut, grad, grad_and_value, hessian, hvp, jacfwd, jacrev, jit, jvp, linearize, s,
        tensor, trace, vjp, vmap,
    };
}
