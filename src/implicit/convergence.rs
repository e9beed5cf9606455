//! Whether a solver has solved its equation. The residual is measured against the equation's own slopes, so the
//! answer does not depend on how the equation is scaled.

use crate::error::require;
use crate::ir::DType;
use crate::tensor::Tensor;

/// How far the unknowns may be from the solution, relative to 1 + |x|. `None` is the dtype's default.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tolerance(Option<f64>);

impl Tolerance {
    pub const UNCHECKED: Self = Self(Some(f64::INFINITY));

    #[track_caller]
    pub fn new(tolerance: f64) -> Self {
        require!(tolerance >= 0.0, Value, "residual_tolerance: {tolerance} is not 0 or more; ∞ turns the check off");
        Self(Some(tolerance))
    }

    /// The number, or `None` if there is no check.
    pub fn for_dtype(self, dtype: DType) -> Option<f64> {
        let tolerance = self.0.unwrap_or(if dtype == DType::F32 { 1e-3 } else { 1e-5 });
        tolerance.is_finite().then_some(tolerance)
    }

    /// Whether `residual` is within the tolerance, or `None` if there is no check. `reach` takes a move of the
    /// unknowns to the most that the residual can change by.
    pub fn admits(self, x: &Tensor, residual: &Tensor, reach: impl FnOnce(Tensor) -> Tensor) -> Option<Tensor> {
        let tolerance = self.for_dtype(x.dtype())?;
        Some(residual.detach().abs().le(reach((1.0 + x.detach().abs()) * tolerance)).all())
    }
}

/// `x`, or NaN in every derivative too unless `is_solved`.
pub(super) fn nan_unless(is_solved: &Tensor, x: Tensor) -> Tensor {
    is_solved.if_else(Tensor::ones([], x.dtype()), f64::NAN) * x
}
