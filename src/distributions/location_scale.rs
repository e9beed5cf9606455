//! Families that shift and stretch one standard distribution.

use std::f64::consts::{FRAC_PI_2, LN_2, PI};

use super::log_gamma::log_gamma_draws;
use super::parameters::{LOG_SQRT_TAU, draws_shape, family, is_positive, nan_unless, restricted, value_like, widened};
use crate::ir::Size;
use crate::numerics::special::gamma::lgamma_rise;
use crate::random::Key;
use crate::tensor::Tensor;

/// The map from a standard distribution to one of its family.
struct Affine<'a> {
    loc: &'a Tensor,
    scale: &'a Tensor,
}

impl Affine<'_> {
    fn is_valid(&self) -> Tensor {
        self.loc.isfinite() & is_positive(self.scale)
    }

    /// `standard` is the log density of the standard distribution.
    fn log_density(&self, value: &Tensor, standard: &dyn Fn(&Tensor) -> Tensor) -> Tensor {
        let x = value_like(value, self.loc);
        let is_outside = x.isinf();
        let z = (is_outside.if_else(0.0, x) - self.loc) / self.scale;
        restricted(standard(&z) - self.scale.log(), &is_outside, &self.is_valid())
    }

    fn moved(&self, standard: Tensor) -> Tensor {
        nan_unless(&self.is_valid(), self.loc + self.scale * standard)
    }

    fn shape(&self, leading: &[Size]) -> Vec<Size> {
        draws_shape(leading, &[self.loc, self.scale]).to_vec()
    }

    fn normal_log_density(&self, value: &Tensor) -> Tensor {
        self.log_density(value, &|z| -0.5 * z * z - LOG_SQRT_TAU)
    }

    fn normal_draws(&self, key: &Key, shape: &[Size]) -> Tensor {
        self.moved(key.normal(&self.shape(shape)[..], self.loc.dtype()))
    }
}

macro_rules! affine {
    ($family:ident) => {
        Affine { loc: &$family.loc, scale: &$family.scale }
    };
}

/// ln(1 + z²), also where z² would overflow.
fn log1p_square(z: &Tensor) -> Tensor {
    let is_far = z.detach().abs().gt(1e9);
    is_far.if_else(2.0 * is_far.if_else(z, 1.0).abs().log(), is_far.if_else(0.0, z).square().log1p())
}

family! {
    /// The normal distribution.
    ///
    /// ```
    /// # use gradstack::{distributions::*, prelude::*};
    /// assert_eq!(format!("{:.5}", Normal::new(0.0, 1.0).log_prob(&tensor![0.0, 2.0])), "[-0.91894, -2.91894]");
    /// ```
    Normal {
        /// The mean.
        loc,
        /// The standard deviation, above 0.
        scale,
    }
}

impl Normal {
    pub(super) fn log_density(&self, value: &Tensor) -> Tensor {
        affine!(self).normal_log_density(value)
    }

    pub(super) fn draw(&self, key: &Key, shape: &[Size]) -> Tensor {
        affine!(self).normal_draws(key, shape)
    }
}

family! {
    /// The distribution of x > 0 whose logarithm is normal.
    ///
    /// ```
    /// # use gradstack::{distributions::*, prelude::*};
    /// assert_eq!(format!("{:.5}", LogNormal::new(0.0, 1.0).log_prob(&tensor![1.0, 0.0])), "[-0.91894, -inf]");
    /// ```
    LogNormal {
        /// The mean of log x.
        loc,
        /// The standard deviation of log x, above 0.
        scale,
    }
}

impl LogNormal {
    pub(super) fn log_density(&self, value: &Tensor) -> Tensor {
        let (x, affine) = (value_like(value, &self.loc), affine!(self));
        let is_outside = x.le(0.0) | x.isinf();
        let log_x = is_outside.if_else(1.0, x).log();
        restricted(affine.normal_log_density(&log_x) - log_x, &is_outside, &affine.is_valid())
    }

    pub(super) fn draw(&self, key: &Key, shape: &[Size]) -> Tensor {
        affine!(self).normal_draws(key, shape).exp()
    }
}

family! {
    /// The Cauchy distribution.
    ///
    /// ```
    /// # use gradstack::{distributions::*, prelude::*};
    /// assert_eq!(format!("{:.5}", Cauchy::new(0.0, 1.0).log_prob(&tensor![0.0, 1.0])), "[-1.14473, -1.83788]");
    /// ```
    Cauchy {
        /// The median.
        loc,
        /// The half width at half the height, above 0.
        scale,
    }
}

impl Cauchy {
    pub(super) fn log_density(&self, value: &Tensor) -> Tensor {
        affine!(self).log_density(value, &|z| -PI.ln() - log1p_square(z))
    }

    pub(super) fn draw(&self, key: &Key, shape: &[Size]) -> Tensor {
        let affine = affine!(self);
        affine.moved((key.centred(&affine.shape(shape), self.loc.dtype()) * FRAC_PI_2).tan())
    }
}

family! {
    /// The Laplace distribution, whose density is exp(-|x - loc| / scale) / (2 scale).
    ///
    /// ```
    /// # use gradstack::{distributions::*, prelude::*};
    /// assert_eq!(format!("{:.5}", Laplace::new(0.0, 0.5).log_prob(&tensor![-1.0, 2.0])), "[-2.00000, -4.00000]");
    /// ```
    Laplace {
        /// The mean.
        loc,
        /// The mean distance from it, above 0.
        scale,
    }
}

impl Laplace {
    pub(super) fn log_density(&self, value: &Tensor) -> Tensor {
        // Unlike `abs`, this has the curvature 0 at the peak, where a fitted `loc` often is.
        affine!(self).log_density(value, &|z| -LN_2 - z * z.sign())
    }

    pub(super) fn draw(&self, key: &Key, shape: &[Size]) -> Tensor {
        let affine = affine!(self);
        let centred = key.centred(&affine.shape(shape), self.loc.dtype());
        affine.moved(-centred.sign() * (1.0 - centred.abs()).log())
    }
}

family! {
    /// Student's t distribution, shifted and stretched.
    ///
    /// ```
    /// # use gradstack::{distributions::*, prelude::*};
    /// let t = StudentT::new(tensor![1.0, 1e15], 0.0, 1.0);
    /// assert_eq!(format!("{:.5}", t.log_prob(&Tensor::scalar(0.0))), "[-1.14473, -0.91894]");
    /// ```
    StudentT {
        /// The degrees of freedom, above 0.
        df,
        /// The median.
        loc,
        /// Above 0.
        scale,
    }
}

impl StudentT {
    pub(super) fn log_density(&self, value: &Tensor) -> Tensor {
        let half = 0.5 * &self.df;
        let log_peak =
            lgamma_rise(&half, &Tensor::scalar(0.5).to_dtype(half.dtype())) - 0.5 * half.log() - LOG_SQRT_TAU;
        let standard = |z: &Tensor| &log_peak - (&half + 0.5) * log1p_square(&(z / self.df.sqrt()));
        nan_unless(&is_positive(&self.df), affine!(self).log_density(value, &standard))
    }

    /// A normal draw over the root of a gamma draw of mean 1.
    pub(super) fn draw(&self, key: &Key, shape: &[Size]) -> Tensor {
        let (shape, dtype) = (draws_shape(shape, &[&self.df, &self.loc, &self.scale]), self.loc.dtype());
        let ([for_normal, for_gamma], half) = (key.fork(), 0.5 * widened(&self.df));
        let stretch = (0.5 * (half.log() - log_gamma_draws(&for_gamma, &half, &shape))).exp();
        affine!(self).moved(for_normal.normal(&shape[..], dtype) * stretch.to_dtype(dtype))
    }
}
