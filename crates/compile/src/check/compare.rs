//! Whether two evaluations agree, up to rounding.

use super::evaluate::Value;
use crate::ir::{Element, Precision, Scalar};
use crate::program::Program;

#[derive(Clone, Copy)]
pub struct Tolerance {
    relative: f64,
    /// Rounding errors are taken relative to this, or to the largest expected element if that is larger.
    scale: f64,
    /// Whether a NaN on either side passes, as it does where derivatives are unmasked.
    pub excuses_nan: bool,
}

/// The largest magnitude that is finite.
pub fn largest(value: &[Scalar]) -> f64 {
    value.iter().map(|&x| f64::from_scalar(x).abs()).filter(|x| x.is_finite()).fold(0.0, f64::max)
}

impl Tolerance {
    /// For the least precise dtype that the program computes in.
    pub fn of(program: &Program) -> Self {
        let relative = match program.coarsest_precision() {
            Precision::Single => 1e-3,
            Precision::Double => 1e-8,
        };
        Self { relative, scale: 1.0, excuses_nan: false }
    }

    /// For results of terms that are this large, and may cancel.
    pub fn for_terms_of(self, magnitude: f64) -> Self {
        Self { scale: self.scale.max(magnitude), ..self }
    }

    /// Describes the first element that differs, if one does.
    pub fn difference(self, found: &[Value], expected: &[Value]) -> Option<String> {
        let counts = |values: &[Value]| values.iter().map(Vec::len).collect::<Vec<_>>();
        if counts(found) != counts(expected) {
            return Some(format!("the results have {:?} elements, and not {:?}", counts(found), counts(expected)));
        }
        found.iter().zip(expected).enumerate().find_map(|(result, (found, expected))| {
            let tolerance = self.for_terms_of(largest(expected));
            let at = found.iter().zip(expected).position(|(&a, &b)| !tolerance.allows(a, b))?;
            Some(format!("element {at} of result {result} is {:?}, and not {:?}", found[at], expected[at]))
        })
    }

    fn allows(self, found: Scalar, expected: Scalar) -> bool {
        if !found.dtype().is_float() || found.dtype() != expected.dtype() {
            return found == expected;
        }
        let [a, b] = [found, expected].map(f64::from_scalar);
        match (a.is_nan(), b.is_nan()) {
            (true, true) => true,
            (true, false) | (false, true) => self.excuses_nan,
            (false, false) => a == b || (a - b).abs() <= self.relative * self.scale,
        }
    }
}
