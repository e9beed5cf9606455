//! The normal distribution between two bounds, computed in f64.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

use super::parameters::{LOG_SQRT_TAU, draws_shape, family, is_positive, nan_unless, restricted, value_as, widened};
use crate::control::cond;
use crate::ir::{DType, Size};
use crate::numerics::special::lanes::piecewise;
use crate::random::Key;
use crate::tensor::Tensor;
use crate::tree::Tree;

family! {
    /// A normal distribution, kept to `low` ≤ x ≤ `high`. The bounds may be so far out that the mass between
    /// them underflows, or so close that the density is level.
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

/// The distribution in standard deviations, mirrored if need be so that it is mostly below 0, where Φ has its digits.
///
/// The standardised bounds may be too large or too close to tell their distance, so `width` comes from those given.
struct Standard {
    loc: Tensor,
    /// The scale, with a minus sign if it is mirrored.
    unit: Tensor,
    /// The bound that becomes the upper one, in the units of x.
    edge: Tensor,
    low: Tensor,
    high: Tensor,
    width: Tensor,
}

/// The distribution on an interval so narrow that a polynomial gives its density. With t from -1 to 1 across it, that
/// is proportional to exp(-`tilt` t - `bend` t² / 2).
struct Narrow {
    middle: Tensor,
    /// Half of the width, in the units of x.
    radius: Tensor,
    tilt: Tensor,
    bend: Tensor,
}

/// A log density as `at_origin` - `slope` t - `curvature` t² / 2, where t = (x - `origin`) / `unit`. With the origin
/// between the bounds, no large terms cancel.
#[derive(Tree)]
struct Parabola {
    origin: Tensor,
    unit: Tensor,
    slope: Tensor,
    curvature: Tensor,
    at_origin: Tensor,
}

/// It is as good as infinite, and no derivative meets 0 · ∞.
const BEYOND: f64 = 1e30;
/// Where the upper bound is below this, Φ is too near to underflowing.
const FAR: f64 = -30.0;

/// `gap` over `unit`, where `gap` is infinite if a bound is.
fn in_units(gap: &Tensor, unit: &Tensor) -> Tensor {
    let is_infinite = gap.isinf();
    is_infinite.if_else(gap.sign() * unit.sign() * BEYOND, is_infinite.if_else(0.0, gap) / unit)
}

impl TruncatedNormal {
    fn is_valid(&self) -> Tensor {
        self.loc.isfinite() & is_positive(&self.scale) & self.low.lt(&self.high)
    }

    fn standard(&self) -> Standard {
        let [loc, scale, low, high] = [&self.loc, &self.scale, &self.low, &self.high].map(widened);
        let (width, is_mirrored) = (in_units(&(&high - &low), &scale), ((&low - &loc) + (&high - &loc)).gt(0.0));
        let (unit, edge) = (is_mirrored.if_else(-&scale, scale), is_mirrored.if_else(&low, &high));
        let [low, high] = [&is_mirrored.if_else(high, low), &edge].map(|bound| in_units(&(bound - &loc), &unit));
        Standard { loc, unit, edge, low, high, width }
    }

    /// It is level where the interval is not narrow.
    fn narrow(&self, is_narrow: &Tensor) -> Narrow {
        let (low, high) = (is_narrow.if_else(widened(&self.low), -1.0), is_narrow.if_else(widened(&self.high), 1.0));
        let (scale, radius) = (widened(&self.scale), 0.5 * high - 0.5 * &low);
        let reach = is_narrow.if_else(&radius / &scale, 0.0);
        let centre = (&low - widened(&self.loc) + &radius) / scale;
        Narrow { middle: low + &radius, radius, tilt: centre * &reach, bend: reach.square() }
    }

    pub(super) fn log_density(&self, value: &Tensor) -> Tensor {
        let (x, standard) = (value_as(value, &self.loc, DType::F64), self.standard());
        let is_outside = x.lt(widened(&self.low)) | x.gt(widened(&self.high)) | x.isinf();
        let (x, is_narrow) = (x.isinf().if_else(0.0, x), standard.is_narrow());
        let mut parabola = standard.parabola(&is_narrow);
        if !is_narrow.is_known_false() {
            let narrow = self.narrow(&is_narrow).parabola();
            parabola = narrow.zip_leaves(&parabola, |narrow, wide| is_narrow.if_else(narrow, wide));
        }
        let t = (x - parabola.origin) / parabola.unit;
        let log_density = parabola.at_origin - (parabola.slope + 0.5 * parabola.curvature * &t) * t;
        restricted(log_density, &is_outside, &self.is_valid()).to_dtype(self.loc.dtype())
    }

    /// The quantile of a uniform number, so its derivatives are those at a fixed quantile.
    pub(super) fn draw(&self, key: &Key, shape: &[Size]) -> Tensor {
        let (shape, standard) = (draws_shape(shape, &[&self.loc, &self.scale, &self.low, &self.high]), self.standard());
        let uniform = key.inside_unit(&shape, DType::F64);
        let (is_narrow, from_far_end) = (standard.is_narrow(), standard.unit.lt(0.0).if_else(1.0 - &uniform, &uniform));
        let is_far = standard.high.lt(FAR) & !&is_narrow;
        let x = standard.quantile(&from_far_end, &(&is_far | &is_narrow));
        let x = except_rarely(x, &is_far, || standard.far_quantile(&from_far_end, &is_far));
        let x = except_rarely(x, &is_narrow, || self.narrow(&is_narrow).quantile(&uniform));
        // Rounding may take it past a bound.
        let (low, high) = (widened(&self.low), widened(&self.high));
        let inside = x.lt(&low).if_else(low, x.gt(&high).if_else(high, &x));
        nan_unless(&self.is_valid(), inside).to_dtype(self.loc.dtype())
    }
}

/// `usual`, but `other` where `mask` is true. Compiled code too skips it if that is nowhere.
fn except_rarely(usual: Tensor, mask: &Tensor, other: impl Fn() -> Tensor) -> Tensor {
    if mask.is_known_false() {
        return usual;
    }
    cond(&mask.any(), || mask.if_else(other(), &usual), || usual.clone())
}

/// Φ(z) over exp(-z² / 2). Below 0 it changes slowly.
fn slow_factor(z: &Tensor) -> Tensor {
    0.5 * (z * -FRAC_1_SQRT_2).erfcx()
}

/// Φ(high - width) / Φ(high), for a `high` below 0.
fn share_below(high: &Tensor, width: &Tensor) -> Tensor {
    (width * (high - 0.5 * width)).exp() * slow_factor(&(high - width)) / slow_factor(high)
}

impl Standard {
    /// Whether the logarithm of the density changes by less than about 1/16 between the bounds.
    fn is_narrow(&self) -> Tensor {
        (self.width.detach() * self.high.detach().abs().maximum(1.0)).lt(1.0 / 16.0)
    }

    /// It starts from the peak, which in the tail is the upper bound.
    fn parabola(&self, is_narrow: &Tensor) -> Parabola {
        let (is_tail, width) = (self.high.lt(0.0), is_narrow.if_else(1.0, &self.width));
        let in_tail = || {
            let high = is_tail.if_else(&self.high, 0.0);
            slow_factor(&high) * (1.0 - share_below(&high, &width))
        };
        let around_mean = || {
            let [low, high] = [&self.low, &self.high].map(|z| (z * FRAC_1_SQRT_2).erf());
            (&is_tail | is_narrow).if_else(1.0, 0.5 * (high - low))
        };
        let area = piecewise(&is_tail, in_tail, around_mean);
        Parabola {
            origin: is_tail.if_else(&self.edge, &self.loc),
            unit: self.unit.clone(),
            slope: is_tail.if_else(&self.high, 0.0),
            curvature: Tensor::scalar(1.0),
            at_origin: -(area.log() + self.unit.abs().log() + LOG_SQRT_TAU),
        }
    }

    fn quantile(&self, u: &Tensor, is_unwanted: &Tensor) -> Tensor {
        let [below_low, below_high] =
            [is_unwanted.if_else(-1.0, &self.low), is_unwanted.if_else(0.0, &self.high)].map(|z| z.ndtr());
        &self.loc + &self.unit * (&below_low + u * (below_high - &below_low)).ndtri()
    }

    /// At a depth d below the upper bound, Φ has fallen by exp(high d - d² / 2), and by the change of its slow
    /// factor. Each step solves for d with the last step's factor, and divides the error by high².
    fn far_quantile(&self, u: &Tensor, is_wanted: &Tensor) -> Tensor {
        let (high, width) = (is_wanted.if_else(&self.high, FAR), is_wanted.if_else(&self.width, 1.0));
        let (fall, at_high) = (-(u + (1.0 - u) * share_below(&high, &width)).log(), slow_factor(&high));
        let depth_after = |fall: &Tensor| {
            let linear = fall / -&high;
            2.0 * &linear / (1.0 + (1.0 - 2.0 * &linear / &high).sqrt())
        };
        let refined = |depth: Tensor, _| depth_after(&(&fall + (slow_factor(&(&high - depth)) / &at_high).log()));
        &self.edge - &self.unit * (0..4).fold(depth_after(&fall), refined)
    }
}

impl Narrow {
    fn log_height(&self, t: &Tensor) -> Tensor {
        -(&self.tilt + 0.5 * &self.bend * t) * t
    }

    /// The integral of the height from 0 to t is t times the polynomial with these coefficients, lowest power first.
    /// Those of the height itself follow the recurrence of Hermite's polynomials.
    fn coefficients(&self) -> Vec<Tensor> {
        const DEGREE: usize = 8;
        let mut of_height = vec![self.tilt.ones_like(), -&self.tilt];
        for n in 1..DEGREE {
            of_height.push(-(&self.tilt * &of_height[n] + &self.bend * &of_height[n - 1]) / (n + 1));
        }
        of_height.iter().enumerate().map(|(power, coefficient)| coefficient / (power + 1)).collect()
    }

    fn parabola(self) -> Parabola {
        // The odd powers add nothing to the mean height, and the first is 1.
        let above_one: Tensor = self.coefficients().into_iter().skip(2).step_by(2).sum();
        let at_origin = -(above_one.log1p() + self.radius.log() + LN_2);
        Parabola { origin: self.middle, unit: self.radius, slope: self.tilt, curvature: self.bend, at_origin }
    }

    /// By Newton's method, from the quantile of a level density.
    fn quantile(&self, u: &Tensor) -> Tensor {
        let coefficients = self.coefficients();
        let integral = |t: &Tensor| coefficients.iter().rfold(Tensor::scalar(0.0), |sum, next| (sum + next) * t);
        let [at_low, at_high] = [-1.0, 1.0].map(|end| integral(&Tensor::scalar(end)));
        let wanted = &at_low + u * (at_high - &at_low);
        let refined = |t: Tensor, _| &t - (integral(&t) - &wanted) / self.log_height(&t).exp();
        &self.middle + &self.radius * (0..3).fold(2.0 * u - 1.0, refined)
    }
}
