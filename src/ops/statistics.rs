//! Means and spreads. No step overflows where the result fits.

use super::args::resolve_shape;
use super::norms::is_moderate;
use super::operand::Value;
use super::reductions::reductions;
use super::{Axes, IntoShape, operation};
use crate::error::{OrRaise, require};
use crate::ir::Dims;
use crate::ir::Reduction::Sum;
use crate::tensor::Tensor;

reductions! {
    /// The mean of all elements, which is NaN for none. It is finite even where their sum overflows.
    /// Integers and masks give f64.
    mean, mean_dim: [[1.0, 2.0], [3.0, 4.0]] => "2.50000", "[1.50000, 3.50000]", |x, dims| x.to_float().averaged(dims);
}

impl Tensor {
    /// The variance of all elements: the sum of squared deviations over n - `correction`. A correction of
    /// 1 gives the sample variance, and 0 the population's. With too few elements it is NaN or ∞.
    ///
    /// # Panics
    /// Unless the dtype is a float or complex. The result is real.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1.0, 3.0].var(1).item::<f64>(), 2.0);
    /// ```
    #[track_caller]
    pub fn var(&self, correction: usize) -> Self {
        self.reduction("var", .., |x, dims| x.variance(dims, correction))
    }

    /// [`var`](Self::var) over `dims` only. A dimension that is out of range or repeated is an error too.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[1.0, 3.0], [0.0, 4.0]].var_dim(1, 0), tensor![1.0, 4.0]);
    /// ```
    #[track_caller]
    pub fn var_dim(&self, dims: impl Axes, correction: usize) -> Self {
        self.reduction("var_dim", dims, |x, dims| x.variance(dims, correction))
    }

    /// The root of [`var`](Self::var), even where that overflows or underflows. The slope is 0 where all
    /// elements are equal.
    ///
    /// # Panics
    /// Unless the dtype is a float or complex.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(format!("{:.3}", tensor![-3e200, 3e200].std(0) / 1e200), "3.000");
    /// ```
    #[track_caller]
    pub fn std(&self, correction: usize) -> Self {
        self.reduction("std", .., |x, dims| x.deviation(dims, correction))
    }

    /// [`std`](Self::std) over `dims` only. A dimension that is out of range or repeated is an error too.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[1.0, 3.0], [0.0, 4.0]].std_dim(1, 0), tensor![1.0, 2.0]);
    /// ```
    #[track_caller]
    pub fn std_dim(&self, dims: impl Axes, correction: usize) -> Self {
        self.reduction("std_dim", dims, |x, dims| x.deviation(dims, correction))
    }

    /// (x - mean) / √(variance + `eps`) · `weight` + `bias`, with the mean and the population variance of
    /// the trailing dimensions, which have the shape `normalized_shape`.
    ///
    /// # Panics
    /// Unless the dtype is a float, the shape ends as said, and the weight and bias have that dtype and
    /// those sizes.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let y = tensor![[1.0, 3.0]].layer_norm([2], None, Some(&tensor![10.0, 10.0]), 0.0);
    /// assert_eq!(y, tensor![[9.0, 11.0]]);
    /// ```
    #[track_caller]
    pub fn layer_norm(
        &self,
        normalized_shape: impl IntoShape,
        weight: Option<&Self>,
        bias: Option<&Self>,
        eps: f64,
    ) -> Self {
        operation("layer_norm", &[self], || {
            let shape = resolve_shape(normalized_shape).or_raise();
            self.require_float();
            require!(self.sizes().ends_with(&shape), Shape, "the shape does not end in {shape:?}");
            for factor in weight.iter().chain(&bias) {
                self.require_dtype_of(factor);
                require!(
                    *factor.sizes() == *shape,
                    Shape,
                    "the weight or bias is {}, not of shape {shape:?}",
                    factor.ty()
                );
            }
            let standard = self.standardized(&(self.ndim() - shape.len()..self.ndim()).collect::<Dims>(), eps);
            let weighted = weight.into_iter().fold(standard, |x, weight| x * weight);
            bias.into_iter().fold(weighted, |x, bias| x + bias)
        })
    }

    fn standardized(&self, dims: &[usize], eps: f64) -> Self {
        // Halved, so that the deviations fit.
        let (deviations, eps) = ((self * 0.5).centered(dims), eps / 4.0);
        let spread = || deviations.square().averaged(dims) + eps;
        if let Some(spread) = self.shortcut(spread, is_moderate(self.dtype())) {
            return deviations / spread.sqrt();
        }
        let scale = deviations.peak(dims).maximum(eps.abs().sqrt()).nearby_power_of_two();
        let scaled = deviations / &scale;
        &scaled / (scaled.square().averaged(dims) + eps / &scale / &scale).sqrt()
    }

    /// The deviations from the mean. The second pass removes the rounding error of the first, so that
    /// equal elements give exactly 0.
    fn centered(&self, dims: &[usize]) -> Self {
        let rough = self - self.detach().averaged(dims);
        &rough - rough.averaged(dims)
    }

    /// n - `correction`, but at least 0.
    fn degrees_of_freedom(&self, dims: &[usize], correction: usize) -> Self {
        (Value::of(self.count_along(dims)).into_tensor(self.dtype().to_real()) - correction).relu()
    }

    fn variance(&self, dims: &[usize], correction: usize) -> Self {
        if self.dtype().is_complex() {
            return self.real().variance(dims, correction) + self.imag().variance(dims, correction);
        }
        let count = self.count_along(dims);
        if count == 0 {
            return self.averaged(dims);
        }
        let deviations = self.centered(dims);
        let variance = (&deviations / self.degrees_of_freedom(dims, correction) * deviations).reduced(Sum, dims);
        if count.get().is_some() {
            return variance;
        }
        // For no elements this is 0 / 0 in each derivative too, as the mean is.
        variance / Self::of_operand(count).gt(0)
    }

    fn deviation(&self, dims: &[usize], correction: usize) -> Self {
        self.require_differentiable();
        if self.count_along(dims) == 0 {
            return self.real().averaged(dims);
        }
        let count = self.degrees_of_freedom(dims, correction);
        if self.dtype().is_complex() {
            return (self * 0.5).centered(dims).length(dims) / count.sqrt() * 2.0;
        }
        // Halved, so that the deviations fit.
        (self * 0.5).centered(dims).root_of(dims, |x| x.square().reduced(Sum, dims) / &count) * 2.0
    }

    pub(super) fn averaged(&self, dims: &[usize]) -> Self {
        if self.dtype().is_complex() {
            return self.map_parts(|part| part.averaged(dims));
        }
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
