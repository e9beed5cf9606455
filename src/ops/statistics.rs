//! Means and spreads. No step overflows where the result fits.

use super::operand::Value;
use super::reductions::reductions;
use crate::ir::Reduction::Sum;
use crate::tensor::Tensor;

reductions! {
    /// The mean of all elements, which is NaN for none. It is finite even where their sum overflows.
    /// Any dtype but a float is an error.
    mean, mean_dim: [[1.0, 2.0], [3.0, 4.0]] => "2.50000", "[1.50000, 3.50000]", Tensor::averaged;
}

impl Tensor {
    pub(super) fn averaged(&self, dims: &[usize]) -> Self {
        self.require_float();
        let count = self.count_along(dims);
        self.shortcut(|| self.reduced(Sum, dims) / count, f64::is_finite).unwrap_or_else(|| {
            // A power of two, at least the count: dividing by it rounds nothing, and the sum then fits.
            if let Some(count) = count.get() {
                let shrink = 1.0 / count.next_power_of_two() as f64;
                return (self * shrink).reduced(Sum, dims) / (count as f64 * shrink);
            }
            let count = Value::of(count).into_tensor(self.dtype());
            let shrink = (-count.log2().ceil()).exp2();
            (self * &shrink).reduced(Sum, dims) / (count * shrink)
        })
    }
}
