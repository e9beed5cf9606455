//! Taylor mode: all derivatives along a curve, up to some order, in one pass.

use super::Func;
use super::linear::{directions, variables};
use super::wrt::Variables;
use crate::error::{Caller, require};
use crate::interpreters::Template;
use crate::tensor::{LIBRARY, Tensor};
use crate::tree::{self, Tree};

/// A little beyond this, the binomial coefficients of Leibniz's rule overflow.
const MAX_ORDER: usize = 1000;

/// `f(x)`, and its derivatives along a curve through `x`, to the order that the curve is given to.
///
/// `series[k]` is the curve's derivative of order k + 1, and so is entry k of the result. They are not divided by
/// factorials. An operation costs O(order²), where nested [`jvp`](crate::jvp)s cost O(2^order).
/// A [symbolic zero](Tensor::symbolic_zero) in `series` saves the work that it would take part in.
///
/// ```
/// use gradstack::{prelude::*, taylor};
///
/// // The line 2 + t.
/// let line = [1.0, 0.0, 0.0, 0.0].map(Tensor::scalar);
/// let (y, derivatives) = taylor(|x: &Tensor| x.pow(3), &Tensor::scalar(2.0), &line);
/// assert_eq!(y.item::<f64>(), 8.0);
/// assert_eq!(Tensor::stack(&derivatives, 0), tensor![12.0, 12.0, 6.0, 0.0]);
/// ```
///
/// # Panics
/// If an entry of `series` differs from `x` in structure, shape or dtype, or a leaf is neither a float nor frozen;
/// if the order is above 1,000.
#[track_caller]
pub fn taylor<X: Tree, Y: Tree>(f: impl Func<(X,), Output = Y>, x: &X, series: &[X]) -> (Y, Vec<Y>) {
    let _caller = Caller::enter(LIBRARY);
    let order = series.len();
    require!(order <= MAX_ORDER, Value, "taylor: the order is {order}, past the limit of {MAX_ORDER}");
    let Variables { primals, tracked } = variables("taylor", x);
    let mut by_order = vec![];
    for (at, derivative) in series.iter().enumerate() {
        by_order.push(directions(&format!("derivative of order {} in the series", at + 1), x, derivative));
    }
    let by_leaf = |leaf: usize| tracked[leaf].then(|| by_order.iter().map(|leaves| leaves[leaf].clone()).collect());
    let (output, given) = (Template::new(), (0..tracked.len()).map(by_leaf).collect());
    let (values, found) = crate::taylor::taylor(order, primals, given, &mut |leaves| {
        output.flatten(&f.invoke(&(tree::with_leaves(x, leaves),)))
    });
    let derivatives = (0..order).map(|at| {
        let of_leaves = found.iter().map(|series| series.as_ref()?[at].clone());
        output.fill(values.iter().zip(of_leaves).map(|(y, dy)| dy.map_or_else(|| y.zeros_like(), Tensor::into_value)))
    });
    let derivatives = derivatives.collect();
    (output.fill(values), derivatives)
}
