//! Optimisers, as pure functions of a model, its gradient and a state.
//!
//! The state is a tree, so a whole training loop can be compiled, mapped over settings, and differentiated. Only
//! [trainable](Tree::trainable_leaves) leaves move.
//!
//! ```
//! use gradstack::optim::{Adam, Optimizer};
//! use gradstack::prelude::*;
//!
//! let (loss, adam) = (|x: &Tensor| (x - 3.0).square().sum(), Adam::new(0.1));
//! let start = tensor![0.0];
//! let (x, _) = for_loop(500, &(start.clone(), adam.init(&start)), |_, (x, state)| {
//!     adam.step(x, &grad(loss).call(x), state)
//! });
//! assert_eq!(format!("{x:.4}"), "[3.0000]");
//! ```

mod adam;
mod optimizer;
mod sgd;

pub use adam::{Adam, AdamState};
pub use optimizer::Optimizer;
pub use sgd::{Sgd, SgdState};

use crate::ops::Operand;
use crate::tensor::Tensor;
use crate::tree::Tree;

/// `gradient`, scaled down as a whole if its [norm](Tree::norm) is more than `max_norm`, a number or a scalar.
/// If the norm is NaN, so is every trainable element.
///
/// ```
/// use gradstack::{optim::clip_by_global_norm, prelude::*};
///
/// assert_eq!(clip_by_global_norm(&(tensor![6.0], tensor![8.0]), 5.0), (tensor![3.0], tensor![4.0]));
/// ```
///
/// # Panics
/// If `max_norm` is not a scalar.
#[track_caller]
pub fn clip_by_global_norm<P: Tree>(gradient: &P, max_norm: impl Operand) -> P {
    let norm = gradient.norm();
    let limit = optimizer::setting("max_norm", max_norm).to_dtype(norm.dtype());
    let factor = norm.le(&limit).if_else(1.0, limit / norm);
    gradient.map_trainable(|leaf: &Tensor| leaf * factor.to_dtype(leaf.dtype()))
}
