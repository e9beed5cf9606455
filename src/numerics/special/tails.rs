//! Three ways to a tail of the gamma or the beta distribution, in f64.
//!
//! Derivatives go through the steps, so a loop runs until those have converged too, up to [`MAX_ORDER`].

use super::lanes::{iterate, joint_shape, polynomial};
use crate::tensor::Tensor;

const NEGLIGIBLE: f64 = 1e-18;

/// A loop cannot tell how often it will be differentiated. It takes enough steps for this order.
const MAX_ORDER: f64 = 8.0;

/// The mass on one side of a point. It is never so near 1 that the other side would lose digits.
pub(crate) struct Tail {
    pub mass: Tensor,
    pub is_upper: Tensor,
}

impl Tail {
    pub fn lower(&self) -> Tensor {
        self.is_upper.if_else(1.0 - &self.mass, &self.mass)
    }

    pub fn upper(&self) -> Tensor {
        self.is_upper.if_else(&self.mass, 1.0 - &self.mass)
    }

    /// This tail, with NaN for the derivatives by `arguments` that would be wrong: those past [`MAX_ORDER`], and
    /// fewer if the smallest `shape` is large, since near the mean the derivatives of a fraction then cancel.
    pub fn with_limited_order(self, shape: &Tensor, arguments: &[&Tensor]) -> Self {
        let order = shape.gt(300.0).if_else(5.0, MAX_ORDER);
        let motion: Tensor = arguments.iter().map(|&x| x.isfinite().if_else(x - x.detach(), 0.0)).sum();
        // At 0, the derivatives of a power are 0 below its exponent and infinite above.
        Self { mass: self.mass + 0.0 * motion.pow(order + 0.5), ..self }
    }

    /// This tail, but `other` where `mask` is true. Eager code skips it if that is nowhere.
    pub fn except(self, mask: &Tensor, other: impl FnOnce() -> Self) -> Self {
        if mask.is_known_false() {
            return self;
        }
        let other = other();
        Self { mass: mask.if_else(other.mass, self.mass), is_upper: mask.if_else(other.is_upper, self.is_upper) }
    }
}

/// The tail near 0, where the lower one is baseᵃ exp(`log_factor`) (1 + a Σ tₙ / (a + n)), with t₀ = 1 and
/// tₙ = tₙ₋₁ (`limit` - `decay` / n).
pub(super) fn by_series(a: &Tensor, base: &Tensor, log_factor: &Tensor, limit: &Tensor, decay: &Tensor) -> Tail {
    // At 0 each term is 0, but the n-th gives a derivative of order n + a.
    const MIN_TERMS: f64 = 12.0;
    const NEGLIGIBLE_IN_DERIVATIVE: f64 = 1e-10;
    let [zero, one] = [0.0, 1.0].map(Tensor::scalar);
    // A term may vanish where its derivatives do not, so a bound on the highest of them decides when to stop.
    // The term itself is then far below rounding.
    let [_, _, sum, _] = iterate(
        &joint_shape(&[a, limit, decay]),
        [one.clone(), one.clone(), zero, one],
        &|[n, _, _, bound]| n.le(MIN_TERMS) | bound.gt(NEGLIGIBLE_IN_DERIVATIVE),
        &|[n, term, sum, bound]| {
            let ratio = limit - decay / n;
            let size = ratio.detach().abs().maximum(limit.detach() / n);
            let bound = bound * n.gt(MAX_ORDER).if_else(size * (n / (n - MAX_ORDER)), 1.0);
            let term = term * ratio;
            let sum = sum + &term / (a + n);
            [n + 1.0, term, sum, bound]
        },
    );
    let leading = base.pow(a) * log_factor.exp();
    let rest = &leading * a * sum;
    let lower = leading + &rest;
    let is_upper = lower.gt(0.5);
    let upper = -(a * is_upper.if_else(base, 1.0).log() + log_factor).expm1() - rest;
    Tail { mass: is_upper.if_else(upper, lower), is_upper }
}

/// The m-th level of a continued fraction, whose numerator is `factor` times `gap`. Only the gap can be 0.
pub(super) struct Level {
    pub factor: Tensor,
    pub gap: Tensor,
    pub denominator: Tensor,
}

/// b₀ + a₁ / (b₁ + a₂ / (b₂ + ...)) by Steed's method, where `is_wanted`. `first` is b₀, and has the whole shape.
pub(super) fn continued_fraction(is_wanted: &Tensor, first: &Tensor, level: &dyn Fn(&Tensor) -> Level) -> Tensor {
    // A gap of 0 ends the fraction but not its derivative, so the bound on each change passes over it.
    let least_size = |gap: &Tensor| gap.detach().abs().maximum(1.0);
    let Level { factor, gap, denominator } = level(&Tensor::scalar(1.0));
    let reciprocal = denominator.reciprocal();
    let scale = factor * &reciprocal;
    let (change, bound) = (&scale * &gap, is_wanted.if_else(scale.detach().abs() * least_size(&gap), 0.0));
    let [_, _, _, value, _] = iterate(
        &joint_shape(&[first]),
        [Tensor::scalar(2.0), reciprocal, change.clone(), first + change, bound],
        &|[_, _, _, value, bound]| bound.gt(value.detach().abs() * NEGLIGIBLE),
        &|[m, reciprocal, change, value, bound]| {
            let Level { factor, gap, denominator } = level(m);
            let carried = factor * reciprocal;
            let reciprocal = (denominator + &carried * &gap).reciprocal();
            let scale = carried * &reciprocal;
            let (change, bound) = (-(change * &scale * &gap), bound * scale.detach().abs() * least_size(&gap));
            [m + 1.0, reciprocal, change.clone(), value + change, bound]
        },
    );
    value
}

/// From this shape on, [`nearly_normal`] is as accurate as a continued fraction, which would take thousands of steps.
pub(crate) const NEARLY_NORMAL_FROM: f64 = 1e7;

/// Barndorff-Nielsen's Φ(w + ln(u / w) / w), where u counts standard deviations from the mean, and w² / 2 is the
/// deviance. Its error falls as the shape to the power -3/2.
///
/// Each shape parameter gives its share of the variance, and the relative excess over it for each unit of u.
pub(super) fn nearly_normal(u: &Tensor, shapes: &[(Tensor, Tensor)]) -> Tail {
    // (2 (μ - ln(1 + μ)) / μ² - 1) / μ
    const BEND: [f64; 7] = [-2.0 / 3.0, 2.0 / 4.0, -2.0 / 5.0, 2.0 / 6.0, -2.0 / 7.0, 2.0 / 8.0, -2.0 / 9.0];
    // Beyond this the tail is 0.
    let u = u.clamp(-41.0, 41.0);
    let skew: Tensor = shapes.iter().map(|(share, rate)| share * rate * polynomial(&BEND, &(rate * &u))).sum();
    // w² / u² = 1 + stretch.
    let stretch = &skew * &u;
    let ratio = (&stretch + 1.0).sqrt();
    let z = u * &ratio - skew * polynomial(&[1.0 / 2.0, -1.0 / 4.0, 1.0 / 6.0, -1.0 / 8.0], &stretch) / ratio;
    let is_upper = z.gt(0.0);
    Tail { mass: 0.5 * (is_upper.if_else(&z, -&z) * std::f64::consts::FRAC_1_SQRT_2).erfc(), is_upper }
}
