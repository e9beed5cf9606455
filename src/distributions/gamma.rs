//! The gamma distribution and its kin.

use super::log_gamma::log_gamma_draws;
use super::parameters::{draws_shape, family, is_positive, nan_unless, off_zero, restricted, value_like, widened};
use crate::ir::Size;
use crate::numerics::special::gamma::{STIRLING_FROM, betaln, large_log_binomial, large_log_poisson};
use crate::numerics::special::lanes::piecewise;
use crate::random::Key;
use crate::tensor::Tensor;

family! {
    /// The exponential distribution, on x ≥ 0.
    ///
    /// ```
    /// # use gradstack::{distributions::*, prelude::*};
    /// assert_eq!(Exponential::new(1.0).log_prob(&tensor![2.0, -1.0]), tensor![-2.0, f64::NEG_INFINITY]);
    /// ```
    Exponential {
        /// One over the mean, above 0.
        rate,
    }
}

impl Exponential {
    pub(super) fn log_density(&self, value: &Tensor) -> Tensor {
        let x = value_like(value, &self.rate);
        let is_outside = x.lt(0.0) | x.isinf();
        restricted(self.rate.log() - &self.rate * is_outside.if_else(0.0, x), &is_outside, &is_positive(&self.rate))
    }

    pub(super) fn draw(&self, key: &Key, shape: &[Size]) -> Tensor {
        let uniform = key.inside_unit(&draws_shape(shape, &[&self.rate]), self.rate.dtype());
        nan_unless(&is_positive(&self.rate), -uniform.log() / &self.rate)
    }
}

family! {
    /// The gamma distribution, on x ≥ 0. A draw is never below the least normal number of its dtype.
    ///
    /// ```
    /// # use gradstack::{distributions::*, prelude::*};
    /// assert_eq!(format!("{:.5}", Gamma::new(2.0, 1.0).log_prob(&tensor![1.0, 0.0])), "[-1.00000, -inf]");
    /// ```
    Gamma {
        /// The shape, above 0.
        concentration,
        /// One over the scale, above 0.
        rate,
    }
}

/// The log density at a point of the support.
pub(super) fn log_gamma_density(a: &Tensor, rate: &Tensor, x: &Tensor) -> Tensor {
    let (power, scaled) = (a - 1.0, x * rate);
    let is_large = power.ge(STIRLING_FROM);
    let by_stirling = || {
        let power = is_large.if_else(&power, STIRLING_FROM);
        large_log_poisson(&power, &scaled, &(&scaled - &power)) + rate.log()
    };
    piecewise(&is_large, by_stirling, || a * rate.log() - a.lgamma() + power.xlogy(x) - &scaled)
}

impl Gamma {
    pub(super) fn log_density(&self, value: &Tensor) -> Tensor {
        let (x, a, rate) = (value_like(value, &self.rate), &self.concentration, &self.rate);
        let is_outside = x.lt(0.0) | (&x * rate).isinf();
        let log_density = log_gamma_density(a, rate, &is_outside.if_else(1.0, x));
        restricted(log_density, &is_outside, &(is_positive(a) & is_positive(rate)))
    }

    pub(super) fn draw(&self, key: &Key, shape: &[Size]) -> Tensor {
        let shape = draws_shape(shape, &[&self.concentration, &self.rate]);
        let log_draws = log_gamma_draws(key, &widened(&self.concentration), &shape) - widened(&self.rate).log();
        nan_unless(&is_positive(&self.rate), off_zero(&log_draws.exp().to_dtype(self.rate.dtype())))
    }
}

family! {
    /// The beta distribution, whose density is proportional to xᵃ⁻¹ (1 - x)ᵇ⁻¹ from 0 to 1. A draw is never at an end.
    ///
    /// ```
    /// # use gradstack::{distributions::*, prelude::*};
    /// assert_eq!(format!("{:.5}", Beta::new(2.0, 1.0).log_prob(&tensor![1.0, 1.5])), "[0.69315, -inf]");
    /// ```
    Beta {
        /// Above 0. PyTorch calls it `concentration1`.
        a,
        /// Above 0. PyTorch calls it `concentration0`.
        b,
    }
}

impl Beta {
    pub(super) fn log_density(&self, value: &Tensor) -> Tensor {
        let x = value_like(value, &self.a);
        let is_outside = x.lt(0.0) | x.gt(1.0);
        let (x, i, j) = (is_outside.if_else(0.5, x), &self.a - 1.0, &self.b - 1.0);
        let is_large = i.ge(STIRLING_FROM) & j.ge(STIRLING_FROM);
        let by_stirling = || {
            let [i, j] = [&i, &j].map(|power| is_large.if_else(power, STIRLING_FROM));
            large_log_binomial([&i, &j], [&x, &(1.0 - &x)]) + (i + j).log1p()
        };
        let log_density = piecewise(&is_large, by_stirling, || i.xlogy(&x) + j.xlog1py(-&x) - betaln(&self.a, &self.b));
        restricted(log_density, &is_outside, &(is_positive(&self.a) & is_positive(&self.b)))
    }

    /// The share of one gamma draw in the sum of two.
    pub(super) fn draw(&self, key: &Key, shape: &[Size]) -> Tensor {
        let (shape, dtype, [for_a, for_b]) = (draws_shape(shape, &[&self.a, &self.b]), self.a.dtype(), key.fork());
        let log_odds =
            log_gamma_draws(&for_a, &widened(&self.a), &shape) - log_gamma_draws(&for_b, &widened(&self.b), &shape);
        let draws = off_zero(&log_odds.sigmoid().to_dtype(dtype));
        let below_one = 1.0 - 0.5 * dtype.epsilon();
        draws.gt(below_one).if_else(below_one, draws)
    }
}
