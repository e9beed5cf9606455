//! One interpreter for each transform, with a flat entry over lists of tensors.
//!
//! They handle levels, wrapping, zeros and accumulation. The mathematics is in `rules`.

mod backward;
mod backward_hooks;
mod deferred;
mod functionalize;
mod grad;
mod guard;
mod jvp;
mod template;
mod trace;
mod vmap;

pub use backward_hooks::queue_callback;
pub use trace::is_tracing;

pub(crate) use backward::Tape;
pub(crate) use backward_hooks::{abstract_evaluation, backward_pass};
pub(crate) use functionalize::functionalize;
pub(crate) use grad::vjp;
pub(crate) use jvp::{jvp, linearize};
pub(crate) use template::{Template, signature};
pub(crate) use trace::{Body, Purpose, trace};
pub(crate) use vmap::{vmap, vmap_in_chunks};

use crate::tensor::Tensor;

/// A function over flat leaves.
pub(crate) type Flat<'a> = &'a mut dyn FnMut(Vec<Tensor>) -> Vec<Tensor>;
