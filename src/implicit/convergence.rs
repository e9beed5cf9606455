//! How nearly an answer must solve its equation, and what becomes of one that does not.

use super::map::LinearMap;
use super::traced::without_derivatives;
use crate::control::cond;
use crate::error::require;
use crate::ir::{DType, Precision};
use crate::ops::operation;
use crate::tensor::Tensor;
use crate::tree::Tree;

/// How nearly an equation must hold, relative to its own terms. `None` is the dtype's default.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tolerance(Option<f64>);

impl Tolerance {
    pub const UNCHECKED: Self = Self(Some(f64::INFINITY));

    #[track_caller]
    pub fn new(tolerance: f64) -> Self {
        require!(tolerance >= 0.0, Value, "residual_tolerance: {tolerance} is not 0 or more; ∞ turns the check off");
        Self(Some(tolerance))
    }

    fn or_default(self, dtype: DType) -> f64 {
        self.0.unwrap_or(match dtype.precision() {
            Precision::Single => 1e-3,
            Precision::Double => 1e-5,
        })
    }

    /// The number, or `None` if there is no check.
    pub fn for_dtype(self, dtype: DType) -> Option<f64> {
        Some(self.or_default(dtype)).filter(|tolerance| tolerance.is_finite())
    }

    /// `x`, or NaN unless it solves `map`(x) = `rhs`.
    pub fn checked(self, map: LinearMap, rhs: &Tensor, x: Tensor) -> Tensor {
        let Some(tolerance) = self.for_dtype(x.dtype()) else { return x };
        // The residual may exceed the right-hand side's share of the terms by the condition number.
        let is_solved = || is_negligible(&(map.apply(&x) - rhs), map, &x, rhs, [tolerance, tolerance.sqrt()]);
        nan_unless(&without_derivatives(&mut || vec![is_solved()])[0], x)
    }
}

/// Whether `error` is small beside each equation of `map`(x) = `rhs`, and also beside `rhs` unless it is all rounding.
/// On a fine mesh, only the second is a test of a smooth x.
fn is_negligible(error: &Tensor, map: LinearMap, x: &Tensor, rhs: &Tensor, [of_terms, of_rhs]: [f64; 2]) -> Tensor {
    let terms = map.row_sizes(x) * x.largest() + rhs.abs();
    let overall = (rhs.largest() * of_rhs).maximum(terms.largest() * (100.0 * x.dtype().epsilon()));
    error.abs().le((terms * of_terms).minimum(overall)).all()
}

/// Whether `map` is linear along `x`, as far as it matters to `map`(x) = `rhs`. Scaling by -1/2 rounds nothing, so a
/// linear function mostly leaves no defect at all, and a constant, an even and an odd term each leave one.
pub(super) fn is_linear(map: LinearMap, x: &Tensor, rhs: &Tensor) -> Tensor {
    let defect = map.apply(x) + 2.0 * map.apply(&(x * -0.5));
    let tolerance = Tolerance::default().or_default(x.dtype());
    let has_defect = defect.abs().gt(0.0).any() & defect.isfinite().all();
    revised_if(&has_defect, Tensor::scalar(true), || is_negligible(&defect, map, x, rhs, [tolerance; 2]))
}

/// `x`, or NaN in every derivative too unless `is_solved`.
pub(super) fn nan_unless(is_solved: &Tensor, x: Tensor) -> Tensor {
    // The NaN is made as 0 / 0, and not selected, so that `NanCheck` sees where it is born.
    let flag = is_solved.to_dtype(x.dtype());
    let (numerator, denominator) = (&flag, &flag);
    operation("the check of a solver's answer", &[], || numerator / denominator) * x
}

/// `usual`, or what `revise` gives where it `is_needed`. That is not even traced if it is known not to be.
pub(super) fn revised_if<T: Tree + Clone>(is_needed: &Tensor, usual: T, revise: impl Fn() -> T) -> T {
    if is_needed.is_known_false() { usual } else { cond(is_needed, revise, || usual.clone()) }
}
