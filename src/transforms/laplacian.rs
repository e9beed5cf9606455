//! The Laplacian, in one forward pass.

use super::jacobian::{blocks_of_row, nest, nested_leaves};
use super::wrt::{Chosen, Variables};
use super::{Func, Wrt, transform};
use crate::error::require;
use crate::graph;
use crate::interpreters::Template;
use crate::taylor::{self, Expanded};
use crate::tensor::types_of;
use crate::tree::{Nest, Tree};

transform! {
    /// What [`laplacian`] returns.
    Laplacian<F, Args, W> {}
}

transform! {
    /// What [`Laplacian::with_value_and_gradient`] returns.
    ValueGradientLaplacian<F, Args, W> {}
}

/// The sum of the second derivatives by each entry of the first argument, unless [`wrt`](Laplacian::wrt) says
/// otherwise: the trace of the Hessian, which is never formed.
///
/// It has the type of the function's result, with the Laplacian of each entry in its place. What is inside an
/// [`Aux`](crate::Aux) keeps its value. For n inputs it costs about n + 2 times the function, and less while each
/// value depends on few of them.
///
/// ```
/// use gradstack::prelude::*;
///
/// let f = |x: &Tensor| x.pow(3).sum() + x.at(0) * x.at(1);
/// assert_eq!(laplacian(f).call(&tensor![1.0, 2.0]).item::<f64>(), 18.0);
/// ```
///
/// A call panics if a chosen leaf is neither a real float nor frozen.
pub fn laplacian<F: Func<Args, Output: Tree>, Args: Tree>(f: F) -> Laplacian<F, Args> {
    Laplacian::new(f)
}

impl<F, Args, W> Laplacian<F, Args, W> {
    /// Gives `(value, gradient, laplacian)` from the same pass. The gradient of a result that is no scalar is its
    /// Jacobian, laid out as [`jacfwd`](crate::jacfwd)'s.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let all = laplacian(|x: &Tensor| x.pow(3).sum()).with_value_and_gradient();
    /// assert_eq!(all.call(&tensor![1.0, 2.0]), (Tensor::scalar(9.0), tensor![3.0, 12.0], Tensor::scalar(18.0)));
    /// ```
    pub fn with_value_and_gradient(self) -> ValueGradientLaplacian<F, Args, W> {
        ValueGradientLaplacian::new(self.f)
    }
}

/// The structure of the result, and each of its leaves with its derivatives.
#[track_caller]
fn expand<F: Func<Args, Output: Tree>, Args: Tree, W: Wrt<Args>>(
    f: &F,
    chosen: &Chosen<Args, W>,
    Variables { primals, tracked }: Variables,
) -> (Template<F::Output>, Vec<Expanded>) {
    let has_complex = primals.iter().zip(&tracked).any(|(x, &is_tracked)| is_tracked && x.dtype().is_complex());
    require!(!has_complex, DType, "laplacian: it takes real variables; pass `real` and `imag` as two");
    let output = Template::new();
    let leaves = taylor::laplacian(primals, &tracked, &mut |x| output.flatten(&f.invoke(&chosen.args_with(x))));
    (output, leaves)
}

/// The result with the Laplacian of each leaf in its place, but for those inside an `Aux`.
fn laplacians<T: Tree>(output: &Template<T>, leaves: &[Expanded]) -> T {
    let leaves = leaves.iter().zip(nested_leaves(output.get()));
    output.fill(
        leaves.map(|(leaf, is_differentiated)| if is_differentiated { leaf.laplacian() } else { leaf.value.clone() }),
    )
}

impl<F: Func<Args, Output: Tree>, Args: Tree, W: Wrt<Args>> Func<Args> for Laplacian<F, Args, W> {
    type Output = F::Output;

    fn invoke(&self, args: &Args) -> F::Output {
        let (chosen, variables) = Chosen::<Args, W>::new("laplacian", args);
        let (output, leaves) = expand(&self.f, &chosen, variables);
        laplacians(&output, &leaves)
    }
}

impl<F: Func<Args, Output: Tree>, Args: Tree, W: Wrt<Args>> Func<Args> for ValueGradientLaplacian<F, Args, W> {
    type Output = (F::Output, <F::Output as Nest>::Of<W::Part>, F::Output);

    fn invoke(&self, args: &Args) -> Self::Output {
        let (chosen, variables) = Chosen::<Args, W>::new("laplacian", args);
        let (inputs, tracked) = (types_of(&variables.primals), variables.tracked.clone());
        let (output, leaves) = expand(&self.f, &chosen, variables);
        let value = output.fill(leaves.iter().map(|leaf| leaf.value.clone()));
        let is_differentiated = nested_leaves(&value);
        let differentiated = graph::chosen(&leaves, &is_differentiated);
        let rows = differentiated.map(|leaf| blocks_of_row(&inputs, &tracked, &leaf.jacobian())).collect();
        let gradient = nest(&value, rows, &chosen);
        (value, gradient, laplacians(&output, &leaves))
    }
}
