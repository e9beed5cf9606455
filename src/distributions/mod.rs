//! Probability distributions, with densities that are right in the far tails and draws that can be differentiated.
//!
//! Each is a [tree](trait@crate::Tree) of its parameters, so it can be mapped, differentiated by, or kept in a model.
//!
//! ```
//! use gradstack::distributions::{Distribution, Gamma};
//! use gradstack::{prelude::*, random::Key};
//!
//! // The mean is concentration / rate.
//! let mean = |gamma: &Gamma| gamma.sample(&Key::new(0), [20_000]).mean();
//! let slopes = grad(mean).call(&Gamma::new(3.0, 2.0));
//! assert!((slopes.concentration.item::<f64>() - 0.5).abs() < 0.01);
//! assert!((slopes.rate.item::<f64>() + 0.75).abs() < 0.02);
//! ```
//!
//! Parameters are tensors or numbers, and broadcast together to the shape of the *batch*. They take the dtype of
//! the float tensors among them, or else f64. A constructor panics if they do not broadcast, or if f32 meets f64.
//!
//! A parameter outside its domain is no error, since compiled code could not reject one example of a batch. It
//! makes that example's densities and draws NaN. Only logits and the bounds of a [`TruncatedNormal`] may be infinite.

mod counts;
mod discrete;
mod gamma;
mod location_scale;
mod log_gamma;
mod multivariate;
mod parameters;
mod rejection;
mod truncated;

pub use discrete::{Bernoulli, Binomial, Categorical, Poisson};
pub use gamma::{Beta, Exponential, Gamma};
pub use location_scale::{Cauchy, Laplace, LogNormal, Normal, StudentT};
pub use multivariate::{Dirichlet, MultivariateNormal};
pub use truncated::TruncatedNormal;

use crate::error::OrRaise;
use crate::ir::Shape;
use crate::ops::{IntoShape, operation, resolve_shape};
use crate::random::Key;
use crate::tensor::{Cost, Tensor, composite_of_list, listed};
use crate::tree::Tree;

/// A batch of probability distributions.
///
/// ```
/// use gradstack::distributions::{Distribution, Normal};
/// use gradstack::{prelude::*, random::Key};
///
/// let pair = Normal::new(tensor![0.0, 10.0], 2.0);
/// let draws = pair.sample(&Key::new(0), [5]);
/// assert_eq!(draws.shape(), [5, 2]);
/// assert_eq!(pair.log_prob(&draws).shape(), [5, 2]);
/// ```
pub trait Distribution: Tree {
    /// The logarithm of the density or the mass at `value`, which broadcasts with the batch. It is -∞ outside
    /// the support, and has slope 0 there.
    ///
    /// # Panics
    /// If the shapes do not broadcast, or f32 meets f64.
    #[track_caller]
    fn log_prob(&self, value: &Tensor) -> Tensor;

    /// Independent draws. Their shape is `shape`, then that of the batch, and then that of one value.
    /// Continuous draws are differentiable by the parameters, and discrete ones are constants.
    ///
    /// # Panics
    /// If `key` is a batch of keys.
    #[track_caller]
    fn sample(&self, key: &Key, shape: impl IntoShape) -> Tensor;
}

/// Implements the trait by a family's own `log_density` and `draw`, so that errors name the user's call.
/// Each family has its parameters, and the cost of a draw.
macro_rules! distributions {
    ($($Family:ident { $($parameter:ident),* } $cost:ident;)*) => {$(
        impl $Family {
            /// The distribution whose parameters follow the first operand.
            fn among(operands: &[&Tensor]) -> Self {
                let &[_, $($parameter),*] = operands else { unreachable!("each parameter is an operand") };
                Self { $($parameter: $parameter.clone()),* }
            }
        }

        impl Distribution for $Family {
            fn log_prob(&self, value: &Tensor) -> Tensor {
                operation(concat!(stringify!($Family), "::log_prob"), &[value], || {
                    let steps = |all: &[&Tensor], (): &()| listed([Self::among(all).log_density(all[0])]);
                    composite_of_list(Cost::PASSES, &[value, $(&self.$parameter),*], (), steps).remove(0)
                })
            }

            fn sample(&self, key: &Key, shape: impl IntoShape) -> Tensor {
                operation(concat!(stringify!($Family), "::sample"), &[], || {
                    let shape = resolve_shape(shape).or_raise();
                    let steps = |all: &[&Tensor], shape: &Shape| listed([Self::among(all).draw(&Key(all[0].clone()), shape)]);
                    composite_of_list(Cost::$cost.making(&shape), &[&key.0, $(&self.$parameter),*], shape, steps).remove(0)
                })
            }
        }
    )*};
}

distributions! {
    Normal { loc, scale } PASSES;
    LogNormal { loc, scale } PASSES;
    Cauchy { loc, scale } PASSES;
    Laplace { loc, scale } PASSES;
    StudentT { df, loc, scale } LOOPS;
    TruncatedNormal { loc, scale, low, high } PASSES;
    Exponential { rate } PASSES;
    Gamma { concentration, rate } LOOPS;
    Beta { a, b } LOOPS;
    Dirichlet { concentration } LOOPS;
    MultivariateNormal { loc, scale_tril } PASSES;
    Bernoulli { logits } PASSES;
    Categorical { logits } PASSES;
    Binomial { total_count, probs } LOOPS;
    Poisson { rate } LOOPS;
}
