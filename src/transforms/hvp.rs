//! Hessian-vector products: forward mode over reverse mode.

use super::Func;
use super::grad::grad;
use super::linear::jvp;
use crate::tensor::Tensor;
use crate::tree::Tree;

/// The Hessian of `f` at `x`, times `v`, without forming the Hessian.
///
/// ```
/// # use gradstack::prelude::*;
/// let f = |x: &Tensor| x.pow(3).sum();
/// assert_eq!(hvp(f, &tensor![1.0, 2.0], &tensor![1.0, 1.0]), tensor![6.0, 12.0]);
/// ```
///
/// # Panics
/// As [`grad`] and [`jvp`] do.
#[track_caller]
pub fn hvp<X: Tree>(f: impl Func<(X,), Output = Tensor>, x: &X, v: &X) -> X {
    jvp(grad(f), x, v).1
}
