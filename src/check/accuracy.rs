//! When two numbers count as the same.

/// The accuracy that the leaves' dtypes allow.
pub(super) struct Accuracy {
    pub tolerance: f64,
    pub step: f64,
    pub epsilon: f64,
}

impl Accuracy {
    /// Whether `a` and `b` agree, where `noise` is the rounding error known to be in one of them.
    pub fn agree(&self, a: f64, b: f64, noise: f64) -> bool {
        let error = (a - b).abs();
        error.is_finite() && error <= self.tolerance * a.abs().max(b.abs()).max(1.0) + noise
    }
}
