//! The error function and its kin, and the logarithm of the gamma function.

use super::coefficients::{ERF, ERFC, ERFINV_MIDDLE, ERFINV_TAIL, LGAMMA, STIRLING};
use super::exponential::{log, moderate_expm1, wide_exp, wide_log};
use super::families::sinc;
use super::real::Real;
use super::wide::Wide;

/// With erfc x = exp(-y), y is a smooth function of x, and erf x = -expm1(-y).
#[inline(always)]
pub fn erf<R: Real>(x: R) -> R {
    let size = x.magnitude().at_most(x.lit(x.by_width(4.0, 6.0)));
    let minus_y = size.mul_add(ERF.at(size), size).or(x.lit(-0.0));
    moderate_expm1(minus_y).magnitude().or(x.sign_bit())
}

/// erfinv(y) / y is a smooth function of w = -ln(1 - y²), which is Giles's change of variable.
#[inline(always)]
pub fn erfinv<R: Real>(y: R) -> R {
    let w = y.lit(0.0) - log(y.mul_add(y.negated(), y.lit(1.0)));
    let root = w.sqrt();
    // The bound is the end of the fit, which only |y| = 1 passes.
    let tail = root * ERFINV_TAIL.at((y.lit(0.34375) - y.lit(1.0) / root).at_most(y.lit(y.by_width(0.094, 0.178))));
    y * R::select(w.is_below(y.lit(4.0)), ERFINV_MIDDLE.at(w - y.lit(2.0)), tail)
}

/// For x ≥ 0 it is exp(-x²) (1 + p) / (1 + 2x), where p is small, and smooth in x / (x + 3).
#[inline(always)]
pub fn erfc<R: Real>(x: R) -> R {
    let (size, one) = (x.magnitude().at_most(x.lit(x.by_width(10.1, 27.3))), x.lit(1.0));
    let (shifted, divisor) = (size + x.lit(3.0), Wide::ordered_sum(one, size + size));
    // One division serves both quotients.
    let both = one / (shifted * divisor.high);
    let (u, reciprocal) = (size * divisor.high * both, shifted * both);
    let p = u * ERFC.at(u - x.lit(0.5));
    let ratio = p.mul_add(reciprocal, reciprocal);
    let ratio_low = (divisor.remainder(one, ratio) + p) * reciprocal;

    let (decay, (first, second)) = wide_exp(Wide::product(size, size.negated()));
    let near_one = decay.high.mul_add(ratio, decay.low.mul_add(ratio, decay.rounded() * ratio_low));
    let tail = near_one * first * second;
    R::select(x.has_sign_bit(), x.lit(2.0) - tail, tail)
}

/// ln Γ(x), right where x is not below 0. There, callers use [`reflected_lgamma`] or `libm`.
#[inline(always)]
pub fn lgamma<R: Real>(x: R) -> R {
    let (size, zero, one) = (x.magnitude(), x.lit(0.0), x.lit(1.0));
    let log = wide_log(size);

    // Γ(x) = Γ(x + 1) / x brings x to between 1 and 3, where the two roots are factored out.
    let is_small = size.is_below(one);
    let (from_one, from_two) = (R::select(is_small, size, size - one), size - R::select(is_small, one, x.lit(2.0)));
    let (factor, roots) = (LGAMMA.at(from_two), Wide::product(from_one, from_two));
    let [high, low] = [R::select(is_small, zero - log.high, zero), R::select(is_small, zero - log.low, zero)];
    let near = roots.high.mul_add(factor, high) + roots.low.mul_add(factor, low);

    // Stirling's series, as (x - ½)(ln x - 1) + (ln 2π - 1) / 2 + S(1 / x²) / x.
    let (reciprocal, weight) = (one / size, size - x.lit(0.5));
    let rest = reciprocal.mul_add(STIRLING.at(reciprocal * reciprocal), x.lit(0.4189385332046727));
    let far = weight.mul_add(log.high - one, weight.mul_add(log.low, rest));

    let finite = R::select(size.is_below(x.lit(3.0)), near, far);
    R::select(size.equals(zero), x.lit(f64::INFINITY), R::select(size.is_below_infinity(), finite, size))
}

/// ln |Γ(x)| for a finite x below 0, from Γ(x) Γ(-x) = -1 / (x² sinc x). Near a root the two logarithms cancel, but
/// by fewer digits than an `f64` has to spare.
#[inline(always)]
pub fn reflected_lgamma(x: f32) -> f32 {
    let x = f64::from(x);
    -(log((x * x * sinc(x)).magnitude()) + lgamma(-x)) as f32
}
