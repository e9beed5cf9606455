//! The Laplacian, in one forward pass.

use super::wrt::{Chosen, Variables};
use super::{Func, Wrt, transform};
use crate::error::require;
use crate::expansions;
use crate::interpreters::Template;
use crate::tensor::Tensor;
use crate::tree::{Nest, Tree};

transform! {
    /// What [`laplacian`] returns.
    Laplacian<F, Args, W> {}
}

/// The sum of the second derivatives by each entry of the first argument, unless [`wrt`](Laplacian::wrt) says
/// otherwise: the trace of the Hessian, which is never formed.
///
/// It has the type of the function's result, with the Laplacian of each entry in its place. What is inside an
/// [`Aux`](crate::Aux) keeps its value. For n inputs it costs about n + 2 times the function, and less while each
/// value depends on few of them.
///
/// ```
/// use gradstack::{laplacian, prelude::*};
///
/// let f = |x: &Tensor| x.pow(3).sum() + x.at(0) * x.at(1);
/// assert_eq!(laplacian(f).call(&tensor![1.0, 2.0]).item::<f64>(), 18.0);
/// ```
///
/// A call panics if a chosen leaf is neither a real float nor frozen.
pub fn laplacian<F: Func<Args, Output: Tree>, Args: Tree>(f: F) -> Laplacian<F, Args> {
    Laplacian::new(f)
}

impl<F: Func<Args, Output: Tree>, Args: Tree, W: Wrt<Args>> Func<Args> for Laplacian<F, Args, W> {
    type Output = F::Output;

    fn invoke(&self, args: &Args) -> F::Output {
        let (chosen, Variables { primals, tracked }) = Chosen::<Args, W>::new("laplacian", args);
        let has_complex = primals.iter().zip(&tracked).any(|(x, &is_tracked)| is_tracked && x.dtype().is_complex());
        require!(!has_complex, DType, "laplacian: it takes real variables; pass `real` and `imag` as two");
        let (output, mut is_differentiated) = (Template::new(), vec![]);
        let (values, laplacians) =
            expansions::laplacian(primals, &tracked, &mut |x| output.flatten(&self.f.invoke(&chosen.args_with(x))));
        output.get().nested_leaves(&mut is_differentiated);
        let leaves = values.into_iter().zip(laplacians).zip(is_differentiated);
        output.fill(leaves.map(|((value, laplacian), is_differentiated)| match is_differentiated {
            true => laplacian.map_or_else(|| value.zeros_like(), Tensor::into_value),
            false => value,
        }))
    }
}
