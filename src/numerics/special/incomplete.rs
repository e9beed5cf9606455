//! The incomplete gamma and beta functions in f64: which way to a tail suits which arguments.

use super::gamma::{lgamma_rise, log_binomial, log_poisson};
use super::tails::{Level, NEARLY_NORMAL_FROM, Tail, by_series, continued_fraction, nearly_normal};
use crate::tensor::Tensor;

/// The series serves smaller shapes than this. With a larger one, the tail is flat at 0 to this order.
const SERIES_BELOW: f64 = 20.0;

/// The tail at an end of the support. Outside the domain it is NaN, as are its slopes by all that is in `arguments`.
fn zero_or_nan(is_valid: &Tensor, arguments: &Tensor) -> Tensor {
    is_valid.if_else(0.0, arguments) * is_valid.if_else(0.0, f64::NAN)
}

/// A tail of the gamma distribution of shape `a` at `x`.
pub(crate) fn gamma_tail(a: &Tensor, x: &Tensor) -> Tail {
    let is_valid = a.ge(0.0) & x.ge(0.0) & (a.gt(0.0) | x.gt(0.0)) & (a.isfinite() | x.isfinite());
    let is_near_zero = &is_valid & a.lt(SERIES_BELOW) & x.le(2.0);
    let is_inside = &is_valid & !&is_near_zero & a.isfinite() & x.isfinite() & x.gt(0.0);
    let is_large = &is_inside & a.ge(NEARLY_NORMAL_FROM);
    let is_ordinary = is_inside & !&is_large;

    Tail { mass: zero_or_nan(&is_valid, &(a + x)), is_upper: x.gt(a) }
        .except(&is_near_zero, || {
            let (a, x) = (is_near_zero.if_else(a, 1.0), is_near_zero.if_else(x, 0.25));
            by_series(&a, &x, &-lgamma_rise(&Tensor::scalar(1.0), &a), &Tensor::scalar(0.0), &x)
        })
        .except(&is_ordinary, || {
            gamma_fraction(&is_ordinary, &is_ordinary.if_else(a, 1.0), &is_ordinary.if_else(x, 3.0))
        })
        .except(&is_large, || {
            let (a, x) = (is_large.if_else(a, NEARLY_NORMAL_FROM), is_large.if_else(x, NEARLY_NORMAL_FROM));
            let rate = a.rsqrt();
            nearly_normal(&((x - a) * &rate), &[(Tensor::scalar(1.0), rate)])
        })
        .with_limited_order(a, &[a, x])
}

/// Legendre's fraction for the upper tail, and for the lower one the limit of [`beta_fraction`] as b grows.
fn gamma_fraction(is_wanted: &Tensor, a: &Tensor, x: &Tensor) -> Tail {
    let (is_upper, excess) = (x.ge(a), x - a);
    let distance = is_upper.if_else(&excess, -&excess) + 1.0;
    let first = is_upper.if_else(&distance, &distance * a / (a + 1.0));
    let fraction = continued_fraction(is_wanted, &first, &|m| {
        let (shifted, upper_denominator) = (a + 2.0 * m, &distance + 2.0 * m);
        let ratio = is_upper.if_else(0.0, x) / (&shifted - 1.0);
        let lower_denominator = m * (&ratio + 1.0) + (a + m) / (shifted + 1.0) * &upper_denominator;
        Level {
            factor: is_upper.if_else(m, m * ratio.square()),
            gap: is_upper.if_else(a - m, a + m - 1.0),
            denominator: is_upper.if_else(upper_denominator, lower_denominator),
        }
    });
    Tail { mass: a * log_poisson(a, x, &excess).exp() / fraction, is_upper }
}

/// A tail of the beta distribution of shapes `a` and `b` at `x`.
pub(crate) fn beta_tail(a: &Tensor, b: &Tensor, x: &Tensor) -> Tail {
    let is_valid = a.gt(0.0) & b.gt(0.0) & (a + b).isfinite() & x.ge(0.0) & x.le(1.0);
    // Seen from the nearer end, x is at most about the mean.
    let y = 1.0 - x;
    let is_flipped = (x * (b + 1.0)).gt(&y * (a + 1.0));
    let ordered = |first, second| [is_flipped.if_else(second, first), is_flipped.if_else(first, second)];
    let ([a, b], [x, y]) = (ordered(a, b), ordered(x, &y));

    let is_near_zero = &is_valid & a.lt(SERIES_BELOW) & x.le(0.7) & (&b * &x).le(2.0);
    let is_inside = &is_valid & !&is_near_zero & x.gt(0.0);
    let is_large = &is_inside & a.ge(NEARLY_NORMAL_FROM) & b.ge(NEARLY_NORMAL_FROM);
    let is_ordinary = is_inside & !&is_large;
    let only = |mask: &Tensor, shape: f64, point: f64| {
        [mask.if_else(&a, shape), mask.if_else(&b, shape), mask.if_else(&x, point), mask.if_else(&y, 1.0 - point)]
    };

    let tail = Tail { mass: zero_or_nan(&is_valid, &(&a + &b + &x)), is_upper: Tensor::scalar(false) }
        .except(&is_near_zero, || {
            let [a, b, x, _] = only(&is_near_zero, 1.0, 0.03125);
            // Without it xᵃ could underflow where the tail does not.
            let scale = b.detach().maximum(1.0);
            let log_factor = lgamma_rise(&b, &a) - &a * scale.log() - lgamma_rise(&Tensor::scalar(1.0), &a);
            by_series(&a, &(&x * scale), &log_factor, &x, &(b * &x))
        })
        .except(&is_ordinary, || beta_fraction(&is_ordinary, &only(&is_ordinary, 2.0, 0.25)))
        .except(&is_large, || {
            let [a, b, x, y] = only(&is_large, NEARLY_NORMAL_FROM, 0.5);
            let (spread, total) = ((a.reciprocal() + b.reciprocal()).sqrt(), &a + &b);
            let (share_of_a, share_of_b) = (&b / &total, &a / total);
            let rates = (&share_of_a * &spread, -(&share_of_b * &spread));
            nearly_normal(&((b * x - a * y) * spread), &[(share_of_a, rates.0), (share_of_b, rates.1)])
        });
    let tail = tail.with_limited_order(&a.detach().minimum(b.detach()), &[&a, &b, &x]);
    Tail { mass: tail.mass, is_upper: tail.is_upper ^ is_flipped }
}

/// The fraction of DiDonato and Morris, in which the distance from the mean is computed once, and does not cancel.
fn beta_fraction(is_wanted: &Tensor, [a, b, x, y]: &[Tensor; 4]) -> Tail {
    let (total, distance) = (a + b, a * y - b * x + 1.0);
    let fraction = continued_fraction(is_wanted, &(a / (a + 1.0) * &distance), &|m| {
        let (below, gap) = (m - 1.0, b - m);
        let width = a + (m + &below);
        let ratio = x / &width;
        let inner = (a + m) / (&width + 2.0) * (&distance + m * (y + 1.0));
        Level {
            factor: (a + &below) * &ratio * ((&total + below) * &ratio) * m,
            denominator: m * (&gap * ratio + 1.0) + inner,
            gap,
        }
    });
    let mass = log_binomial([a, b], [x, y]).exp() * (a * (b / total)) / fraction;
    Tail { mass, is_upper: Tensor::scalar(false) }
}
