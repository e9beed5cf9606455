//! Trading time for memory in reverse mode.

use super::{Func, transform};
use crate::control;
use crate::tree::Tree;

transform! {
    /// What [`checkpoint`] returns.
    Checkpoint<F, Args> {}
}

/// The same function, of which reverse mode keeps only the inputs, and runs it again in the backward pass.
///
/// The second run draws the same random numbers. `f` is traced, so it cannot read data.
///
/// ```
/// # use gradstack::prelude::*;
/// let block = |x: &Tensor| (0..100).fold(x.clone(), |x, _| x.sin());
/// let x = Tensor::scalar(1.0);
/// assert_eq!(grad(checkpoint(block)).call(&x), grad(block).call(&x));
/// ```
pub fn checkpoint<F: Func<Args, Output: Tree>, Args: Tree>(f: F) -> Checkpoint<F, Args> {
    Checkpoint::new(f)
}

impl<F: Func<Args, Output: Tree>, Args> Func<Args> for Checkpoint<F, Args> {
    type Output = F::Output;

    fn invoke(&self, args: &Args) -> F::Output {
        control::checkpointed(&|| self.f.invoke(args))
    }
}
