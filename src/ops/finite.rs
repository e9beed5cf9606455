//! Replacing what is not finite, and comparing within a tolerance.

use super::operand::Value;
use super::{Operand, operation};
use crate::error::require;
use crate::ir::Scalar;
use crate::tensor::{Tensor, composite};

impl Tensor {
    /// This tensor with numbers in place of NaN, ∞ and -∞. `None` is the dtype's largest or lowest finite number.
    /// What is replaced has no part in a derivative. Integers and masks stay as they are.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let x = tensor![1.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
    /// assert_eq!(x.nan_to_num(0.0, Some(9.0), None), tensor![1.0, 0.0, 9.0, f64::MIN]);
    /// ```
    #[track_caller]
    pub fn nan_to_num(&self, nan: f64, posinf: Option<f64>, neginf: Option<f64>) -> Self {
        operation("nan_to_num", &[self], || {
            if self.dtype().is_complex() {
                return self.map_parts(|part| part.nan_to_num(nan, posinf, neginf));
            }
            if !self.dtype().is_float() {
                return self.clone();
            }
            let largest = self.dtype().max_finite();
            let fills = [nan, posinf.unwrap_or(largest), neginf.unwrap_or(-largest)].map(Scalar::F64);
            composite([self], fills, |[x], fills| {
                let [nan, posinf, neginf] = fills.map(Value::Number);
                x.masked_fill(&x.isnan(), nan)
                    .masked_fill(&x.equal(f64::INFINITY), posinf)
                    .masked_fill(&x.equal(f64::NEG_INFINITY), neginf)
            })
        })
    }

    /// The mask of |a - b| ≤ `atol` + `rtol` · |b|, where b is `other`. An infinity is close only to itself, and NaN
    /// to itself only with `equal_nan`.
    ///
    /// # Panics
    /// If the shapes do not broadcast, f32 meets f64, or a tolerance is negative.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1.0, 1.1].isclose(1.001, 1e-2, 0.0, false), tensor![true, false]);
    /// ```
    #[track_caller]
    pub fn isclose(&self, other: impl Operand, rtol: f64, atol: f64, equal_nan: bool) -> Self {
        operation("isclose", &[self], || {
            require!(rtol >= 0.0 && atol >= 0.0, Value, "the tolerances {rtol} and {atol} must be 0 or more");
            let other = Value::of(other).into_tensor_beside(self, "isclose");
            composite([self, &other], ([rtol, atol].map(Scalar::F64), equal_nan), |[a, b], &(tolerances, equal_nan)| {
                let [rtol, atol] = tolerances.map(Value::Number);
                // Multiplying by 1 gives an integer the dtype that it has beside this tensor.
                let (a, b) = (a.detach().to_float(), (Self::ones([], a.dtype()).to_float() * b).detach());
                let is_near = (&a - &b).abs().le(b.abs() * rtol + atol) & a.isfinite() & b.isfinite();
                is_near | a.equal(&b) | (a.isnan() & b.isnan() & equal_nan)
            })
        })
    }
}
