//! Removing writes from a function.

use super::{Func, transform};
use crate::interpreters;
use crate::tensor::Tensor;
use crate::tree::Tree;

transform! {
    /// What [`functionalize`] returns.
    Functionalize<F, Args> { remove_views: bool }
}

/// The same function, made of pure operations only: each write becomes one that gives a new tensor.
///
/// The values are the same. The difference shows in a [`trace`](super::trace) and to a mode.
///
/// ```
/// use gradstack::prelude::*;
///
/// let f = |x: &Tensor| {
///     let mut y = x.clone();
///     y.slice_mut(s![0]).assign(9.0);
///     y
/// };
/// let graph = trace(functionalize(f)).call(&tensor![1.0, 2.0]);
/// assert!(!graph.ops().any(|op| op.is_mutation()));
/// ```
pub fn functionalize<F: Func<Args, Output: Tree>, Args: Tree>(f: F) -> Functionalize<F, Args> {
    Functionalize::new(f, false)
}

impl<F, Args> Functionalize<F, Args> {
    /// Also replaces views by copies.
    pub fn remove_views(self) -> Self {
        Self { remove_views: true, ..self }
    }
}

impl<F: Func<Args, Output: Tree>, Args> Func<Args> for Functionalize<F, Args> {
    type Output = F::Output;

    fn invoke(&self, args: &Args) -> F::Output {
        interpreters::functionalize(self.remove_views, || self.f.invoke(args))
    }
}

/// Turns a function that changes its first argument into a pure one that returns it, changed.
///
/// ```
/// # use gradstack::prelude::*;
/// let double = functionalize_mut(|x: &mut Tensor| *x *= 2.0);
/// assert_eq!(double.call(&tensor![1.0, 2.0]).0, tensor![2.0, 4.0]);
/// ```
pub fn functionalize_mut<X: Tree, R: Tree>(f: impl Fn(&mut X) -> R) -> impl Func<(X,), Output = (X, R)> {
    functionalize(move |x: &X| {
        let mut x = x.rebuild(&mut Tensor::clone);
        let result = f(&mut x);
        (x, result)
    })
}
