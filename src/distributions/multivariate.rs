//! Distributions of vectors, which lie along the last dimension.

use super::gamma::log_gamma_density;
use super::log_gamma::log_gamma_draws;
use super::parameters::{
    LOG_SQRT_TAU, draws_shape, is_positive, nan_unless, off_zero, restricted, value_as, value_like, widened,
};
use crate::control::cond;
use crate::error::require;
use crate::ir::{DType, Precision, Size};
use crate::numerics::special::lanes::joint_shape;
use crate::ops::{Argument, Keep, Triangular, operation};
use crate::random::Key;
use crate::tensor::Tensor;
use crate::tree::Tree;

/// A last dimension of 1 must not broadcast to a longer vector.
fn require_vectors_like(value: &Tensor, parameter: &Tensor) {
    let length = parameter.size(-1);
    require!(value.sizes().last() == Some(&length), Shape, "the last dimension of the value must have size {length}");
}

/// The Dirichlet distribution, of vectors that have no negative entry and sum to 1: to within 10⁻⁶, or 10⁻⁴ in f32.
/// The derivative of its density takes every entry to be free. No entry of a draw is 0.
///
/// ```
/// # use gradstack::{distributions::*, prelude::*};
/// let even = Dirichlet::new(&tensor![1.0, 1.0, 1.0]);
/// let values = tensor![[0.2, 0.3, 0.5], [0.5, 0.5, 0.5]];
/// assert_eq!(format!("{:.5}", even.log_prob(&values)), "[0.69315, -inf]");
/// ```
#[derive(Clone, Debug, PartialEq, Tree)]
pub struct Dirichlet {
    /// Vectors of entries above 0.
    pub concentration: Tensor,
}

impl Dirichlet {
    /// The dimensions before the last are the batch.
    ///
    /// # Panics
    /// If `concentration` is a scalar.
    #[track_caller]
    pub fn new(concentration: &Tensor) -> Self {
        let [concentration] = Argument::floats("Dirichlet::new", [Argument::of(concentration)]);
        require!(concentration.ndim() > 0, Shape, "Dirichlet::new: the concentration must be a vector, not a scalar");
        Self { concentration }
    }

    pub(super) fn log_density(&self, value: &Tensor) -> Tensor {
        require_vectors_like(value, &self.concentration);
        let (x, a) = (value_as(value, &self.concentration, DType::F64), widened(&self.concentration));
        let dtype = self.concentration.dtype();
        let slack = match dtype.precision() {
            Precision::Single => 1e-4,
            Precision::Double => 1e-6,
        };
        let is_outside = x.lt(0.0).any_dim(-1) | (x.detach().sum_dim(-1) - 1.0).abs().gt(slack);
        let (x, total) = (is_outside.unsqueeze(-1).if_else(1.0, x), a.sum_dim(-1));
        let plain = || (&a - 1.0).xlogy(&x).sum_dim(-1) + (total.lgamma() - a.lgamma().sum_dim(-1));
        let log_density = cond(&total.gt(CANCELS_FROM).any(), || by_gamma_densities(&a, &total, &x), plain);
        restricted(log_density, &is_outside, &is_positive(&a).all_dim(-1)).to_dtype(dtype)
    }

    /// The shares of gamma draws in their sum.
    pub(super) fn draw(&self, key: &Key, shape: &[Size]) -> Tensor {
        let a = widened(&self.concentration);
        let shares = log_gamma_draws(key, &a, &draws_shape(shape, &[&a])).softmax(-1);
        off_zero(&shares.to_dtype(self.concentration.dtype()))
    }
}

/// From this total concentration on, the terms of the plain formula are so large that it loses four digits or more.
const CANCELS_FROM: f64 = 1e3;

/// The density of independent gamma variables, given that their sum is 1. Their rate is the `total` concentration, so
/// that each is near its peak, where its logarithm is small.
fn by_gamma_densities(a: &Tensor, total: &Tensor, x: &Tensor) -> Tensor {
    // The total multiplies the error of Σ x - 1. Multiples of 2⁻⁴⁰ add up exactly, and what they leave is small.
    const GRID: f64 = (1_u64 << 40) as f64;
    let coarse = (x * GRID).round() / GRID;
    let surplus = (coarse.sum_dim(-1) - 1.0) + (x - coarse).sum_dim(-1);
    let of_entries = log_gamma_density(a, &total.unsqueeze(-1), x).sum_dim(-1);
    of_entries - log_gamma_density(total, total, &Tensor::scalar(1.0)) + total * surplus
}

/// The normal distribution of vectors, whose covariance is L Lᵀ.
///
/// ```
/// # use gradstack::{distributions::*, prelude::*};
/// let covariance = tensor![[1.0, 0.5], [0.5, 1.25]];
/// let normal = MultivariateNormal::new(&tensor![1.0, 2.0], &covariance.cholesky());
/// assert_eq!(format!("{:.5}", normal.log_prob(&tensor![1.0, 2.0])), "-1.83788");
/// ```
#[derive(Clone, Debug, PartialEq, Tree)]
pub struct MultivariateNormal {
    /// The mean, `[.., n]`.
    pub loc: Tensor,
    /// L, `[.., n, n]`, with a diagonal above 0. What is above the diagonal is not read.
    pub scale_tril: Tensor,
}

impl MultivariateNormal {
    /// The leading dimensions of the two broadcast, and are the batch.
    ///
    /// # Panics
    /// Unless they are vectors and square matrices of one size whose batches broadcast; if f32 meets f64.
    #[track_caller]
    pub fn new(loc: &Tensor, scale_tril: &Tensor) -> Self {
        const NAME: &str = "MultivariateNormal::new";
        let [loc, scale_tril] = Argument::floats(NAME, [Argument::of(loc), Argument::of(scale_tril)]);
        operation(NAME, &[&loc, &scale_tril], || {
            let fits = matches!((loc.sizes(), scale_tril.sizes()), ([.., n], [.., rows, columns]) if n == rows && n == columns);
            require!(fits, Shape, "it takes a mean of shape [.., n] and a factor of shape [.., n, n]");
            joint_shape(&[&loc, &scale_tril.diagonal()]);
        });
        Self { loc, scale_tril }
    }

    fn is_valid(&self) -> Tensor {
        let is_finite = self.scale_tril.tril(0).isfinite().all_dim(-1) & self.loc.isfinite();
        (is_finite & self.scale_tril.diagonal().gt(0.0)).all_dim(Keep(-1))
    }

    pub(super) fn log_density(&self, value: &Tensor) -> Tensor {
        require_vectors_like(value, &self.loc);
        let x = value_like(value, &self.loc);
        let is_infinite = x.isinf();
        let gap = (is_infinite.if_else(0.0, x) - &self.loc).unsqueeze(-1);
        let z = self.scale_tril.solve_triangular(&gap, Triangular::lower()).squeeze(-1);
        let log_scale = (self.scale_tril.diagonal().log() + LOG_SQRT_TAU).sum_dim(-1);
        restricted(-0.5 * z.square().sum_dim(-1) - log_scale, &is_infinite.any_dim(-1), &self.is_valid().squeeze(-1))
    }

    pub(super) fn draw(&self, key: &Key, shape: &[Size]) -> Tensor {
        let z = key.normal(&draws_shape(shape, &[&self.loc, &self.scale_tril.diagonal()])[..], self.loc.dtype());
        let spread = z.unsqueeze(-2).matmul(&self.scale_tril.tril(0).t()).squeeze(-2);
        nan_unless(&self.is_valid(), &self.loc + spread)
    }
}
