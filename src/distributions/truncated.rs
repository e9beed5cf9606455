//! The normal distribution between two bounds, computed in f64.

use std::f64::consts::FRAC_1_SQRT_2;

use super::parameters::{LOG_SQRT_TAU, draws_shape, family, is_positive, nan_unless, restricted, value_as, widened};
use crate::control::cond;
use crate::ir::{DType, Size};
use crate::random::Key;
use crate::tensor::Tensor;

family! {
    /// A normal distribution, kept to `low` ≤ x ≤ `high`. The bounds may be so far out that the mass between
    /// them underflows.
    ///
    /// ```
    /// # use gradstack::{distributions::*, prelude::*};
    /// let half = TruncatedNormal::new(0.0, 1.0, 0.0, f64::INFINITY);
    /// assert_eq!(format!("{:.5}", half.log_prob(&tensor![0.0, -1.0])), "[-0.22579, -inf]");
    /// ```
    TruncatedNormal {
        /// The mean before truncation.
        loc,
        /// The standard deviation before truncation, above 0.
        scale,
        /// In the units of x, and below `high`. It may be -∞, and then has slope 0.
        low,
        /// Likewise; it may be ∞.
        high,
    }
}

/// The bounds in standard deviations, mirrored if need be so that they are mostly below 0, where Φ has its digits.
struct Bounds {
    low: Tensor,
    high: Tensor,
    is_mirrored: Tensor,
}

/// Where the upper bound is below this, Φ is too near to underflowing.
const FAR: f64 = -30.0;

impl TruncatedNormal {
    fn is_valid(&self) -> Tensor {
        self.loc.isfinite() & is_positive(&self.scale) & self.low.lt(&self.high)
    }

    fn standardised(&self, x: &Tensor) -> Tensor {
        // It is as good as infinite, and no derivative meets 0 · ∞.
        const BEYOND: f64 = 1e30;
        let (x, is_infinite) = (widened(x), x.isinf());
        let z = (is_infinite.if_else(0.0, &x) - widened(&self.loc)) / widened(&self.scale);
        is_infinite.if_else(x.sign() * BEYOND, z)
    }

    fn bounds(&self) -> Bounds {
        let (low, high) = (self.standardised(&self.low), self.standardised(&self.high));
        let is_mirrored = (&low + &high).gt(0.0);
        Bounds { low: is_mirrored.if_else(-&high, &low), high: is_mirrored.if_else(-low, high), is_mirrored }
    }

    pub(super) fn log_density(&self, value: &Tensor) -> Tensor {
        let (x, bounds) = (value_as(value, &self.loc, DType::F64), self.bounds());
        let is_outside = x.lt(widened(&self.low)) | x.gt(widened(&self.high)) | x.isinf();
        let below_high = bounds.high.log_ndtr();
        let log_mass = (-(bounds.low.log_ndtr() - &below_high).expm1()).log() + below_high;
        let z = self.standardised(&x);
        let log_density = -0.5 * z.square() - (log_mass + widened(&self.scale).log() + LOG_SQRT_TAU);
        restricted(log_density, &is_outside, &self.is_valid()).to_dtype(self.loc.dtype())
    }

    /// The quantile of a uniform number, so its derivatives are those at a fixed quantile.
    pub(super) fn draw(&self, key: &Key, shape: &[Size]) -> Tensor {
        let (shape, bounds) = (draws_shape(shape, &[&self.loc, &self.scale, &self.low, &self.high]), self.bounds());
        let uniform = key.inside_unit(&shape, DType::F64);
        let z = bounds.quantile(&bounds.is_mirrored.if_else(1.0 - &uniform, &uniform));
        let x = widened(&self.loc) + widened(&self.scale) * bounds.is_mirrored.if_else(-&z, &z);
        // Rounding may take it past a bound.
        let (low, high) = (widened(&self.low), widened(&self.high));
        let inside = x.lt(&low).if_else(low, x.gt(&high).if_else(high, &x));
        nan_unless(&self.is_valid(), inside).to_dtype(self.loc.dtype())
    }
}

impl Bounds {
    fn quantile(&self, u: &Tensor) -> Tensor {
        let is_far = self.high.lt(FAR);
        let [below_low, below_high] =
            [is_far.if_else(-1.0, &self.low), is_far.if_else(0.0, &self.high)].map(|z| z.ndtr());
        let near = (&below_low + u * (below_high - &below_low)).ndtri();
        if is_far.is_known_false() {
            return near;
        }
        let with_far = || {
            let (low, high) = (is_far.if_else(&self.low, 2.0 * FAR), is_far.if_else(&self.high, FAR));
            is_far.if_else(far_quantile(&low, &high, u), &near)
        };
        cond(&is_far.any(), with_far, || near.clone())
    }
}

/// Φ(z) is exp(-z² / 2) times a factor that changes slowly. Each step solves for z with the last step's factor,
/// and divides the error by z².
fn far_quantile(low: &Tensor, high: &Tensor, u: &Tensor) -> Tensor {
    let factor = |z: &Tensor| (z * -FRAC_1_SQRT_2).erfcx();
    let at_high = factor(high);
    let share_below_low = (0.5 * (high - low) * (high + low)).exp() * factor(low) / &at_high;
    let square = high.square() - 2.0 * (u + (1.0 - u) * share_below_low).log();
    (0..4).fold(-square.sqrt(), |z, _| -(&square + 2.0 * (factor(&z) / &at_high).log()).sqrt())
}
