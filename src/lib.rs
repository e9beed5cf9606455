//! Write a function over tensors once, and compose [`grad`], [`jvp`], [`vmap`], [`functionalize`] and [`jit`]
//! around it in any order.
//!
//! # A tour
//!
//! A [`Tensor`] is a value with PyTorch's operations. A transform takes a function of references, and gives
//! one that runs with `call`.
//!
//! ```
//! use gradstack::prelude::*;
//!
//! let f = |x: &Tensor| x.pow(3);
//! assert_eq!(grad(f).call(&Tensor::scalar(2.0)).item::<f64>(), 12.0);
//! assert_eq!(vmap(grad(grad(f))).call(&tensor![1.0, 2.0]), tensor![6.0, 12.0]);
//! ```
//!
//! Arguments and results are [trees](trait@Tree) of tensors, so a gradient has the type of your model. Here
//! are the gradients of each example in a batch, compiled to machine code on the first call:
//!
//! ```
//! # use gradstack::prelude::*;
//! #[derive(Tree)]
//! struct Line {
//!     w: Tensor,
//!     b: Tensor,
//! }
//!
//! let loss = |line: &Line, x: &Tensor, y: &Tensor| (line.w.dot(x) + &line.b - y).square();
//! let line = Line { w: tensor![1.0, 2.0], b: Tensor::scalar(0.5) };
//! let (xs, ys) = (tensor![[1.0, 0.0], [0.0, 1.0]], tensor![1.0, 1.0]);
//!
//! let grads: Line = jit(vmap(grad(loss)).in_dims((None, 0, 0))).call(&line, &xs, &ys);
//! assert_eq!(grads.b, tensor![1.0, 3.0]);
//! ```
//!
//! [`cond`], [`scan`] and [`while_loop`] work under every transform, even when each example takes its own path.
//!
//! ```
//! # use gradstack::prelude::*;
//! let power_past_ten = |x: &Tensor| while_loop(x, |y| y.lt(10.0), |y| y * x);
//! assert_eq!(vmap(grad(power_past_ten)).call(&tensor![2.0, 3.0]), tensor![32.0, 27.0]);
//! ```
//!
//! Misuse panics at your line, so formulas need no `?`. [`catch`] gives the [`Error`] as a value.
//!
//! ```
//! # use gradstack::{ErrorKind, prelude::*};
//! let error = catch(|| grad(Tensor::sin).call(&tensor![1.0, 2.0])).unwrap_err();
//! assert_eq!(error.kind(), ErrorKind::Transform);
//! ```
//!
//! # Where to look
//!
//! | For | See |
//! |---|---|
//! | Jacobians and Hessians | [`jacrev`], [`jacfwd`], [`hessian`], [`jvp`], [`vjp`], [`hvp`], [`linearize`] |
//! | Higher orders | [`taylor()`], [`laplacian`], [`Tensor::matrix_function`] |
//! | Rules of your own, and foreign code | [`Function`], [`callback`], [`check()`], [`implicit`] |
//! | Training | [`optim`], [`trait@Tree`] |
//! | Writes | [`ViewMut`], [`functionalize`] |
//! | Complex numbers and Fourier transforms | [`Tensor::complex`], [`Tensor::fft`], [`Fft`] |
//! | A GPU | [`Device`], [`Tree::to_device`] |
//! | Less memory | [`checkpoint`], [`chunk_size`](transforms::Vmap::chunk_size) |
//! | Programs as data | [`trace`], [`Graph`] |
//! | Finding a NaN, counting the cost | [`modes`], [`hooks`] |
//! | A tensor type of your own | [`Wrapper`] |
//! | Random numbers and files | [`random`], [`distributions`], [`io`] |
//! | Operations that several processes run together | [`collective`] |

#![warn(missing_docs)]

// Lets `#[derive(Tree)]` name this crate from inside it.
extern crate self as gradstack;

// The crates below all floors.
use gradstack_core::{cpu, error, ir, lru};

/// The folder of this crate's sources.
const SOURCES: &str = error::folder_of(file!());

// Floor 1
mod tensor;

// Floor 2
mod ops;
pub mod random;
mod tree;

// Floor 3
mod graph;
mod rules;

// Floor 4
mod interpreters;

// Floor 5
mod control;
mod executable;
mod function;
mod taylor;

// Floor 6
pub mod transforms;

// Floor 7
mod check;
pub mod distributions;
pub mod hooks;
pub mod implicit;
#[cfg(feature = "io")]
pub mod io;
pub mod modes;
mod numerics;
pub mod optim;
#[cfg(feature = "sparse")]
pub mod sparse;
mod wrapper;

pub use check::{Check, check};
pub use control::{Steps, cond, for_loop, scan, scan_reverse, switch, while_loop};
pub use error::{Cause, Error, ErrorKind, Result, catch};
pub use function::{Context, Function, Setup, VmapInfo, callback, collective, lift, reductify};
pub use gradstack_compile::cpu::Backend;
pub use gradstack_compile::run::Profile;
pub use graph::Graph;
pub use interpreters::is_tracing;
pub use ir::{DType, Element, Size};
pub use numerics::sequences::associative_scan;
pub use ops::{
    Attention, Axes, BinaryCrossEntropy, Conv, CrossEntropy, Dim, Extent, Fft, FftNorm, IntoShape, Keep, Operand, Pool,
    Position, Slicing, Triangular, ViewMut, einsum,
};
#[cfg(feature = "sparse")]
pub use sparse::{sparse_hessian, sparse_jacobian};
pub use tensor::{Aliasing, Device, Op, Randomness, Tensor};
pub use transforms::{
    All, Arg, Call1, Call2, Call3, Call4, Call5, Call6, Call7, Call8, Func, GraphFunction, Jit, checkpoint,
    functionalize, functionalize_mut, grad, grad_and_value, hessian, hvp, jacfwd, jacrev, jit, jvp, laplacian,
    linearize, taylor, trace, vjp, vmap,
};
pub use tree::{Aux, Nest, Tree};
pub use wrapper::Wrapper;
pub use {indexmap, ndarray, num_complex};
#[doc(hidden)]
pub use {ops::__literal, tree::__derive};

/// For tests of the compiler: smaller thresholds, a check of each pass, and counts of the paths that were taken.
#[doc(hidden)]
pub mod audit {
    pub use gradstack_compile::audit::Audit;
    pub use gradstack_compile::coverage::coverage;
}

/// The names that most programs use: `use gradstack::prelude::*`.
pub mod prelude {
    pub use crate::distributions::Distribution;
    pub use crate::optim::Optimizer;
    pub use crate::random::Key;
    pub use crate::{
        All, Arg, Aux, Call1, Call2, Call3, Call4, Call5, Call6, Call7, Call8, DType, Func, Function, Keep, Tensor,
        Tree, callback, catch, checkpoint, cond, einsum, for_loop, functionalize, functionalize_mut, grad,
        grad_and_value, hessian, hvp, jacfwd, jacrev, jit, jvp, laplacian, linearize, s, scan, scan_reverse, switch,
        taylor, tensor, trace, vjp, vmap, while_loop,
    };
    #[cfg(feature = "sparse")]
    pub use crate::{sparse_hessian, sparse_jacobian};
}

/// Has the tests run the README's code.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
