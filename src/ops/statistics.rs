//! Statistics: means, spreads, quantiles and the like.

use super::args::{AxisList, resolve_shape};
use super::norms::is_moderate;
use super::operand::Value;
use super::reductions::reductions;
use super::viewing::Viewable;
use super::{Axes, Dim, IntoShape, Keep, Operand, operation};
use crate::error::{OrRaise, require};
use crate::ir::Reduction::Sum;
use crate::ir::{DType, Dims, Element, Scalar, Shape, Size, element_count};
use crate::tensor::{Tensor, composite};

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
            let [weight, bias] = self.affine(weight, bias);
            composite([self, &weight, &bias], (shape.len(), Scalar::F64(eps)), |[x, weight, bias], &(rank, eps)| {
                x.standardized(rank, eps) * weight + bias
            })
        })
    }

    /// A weight and a bias, or the scalars that change nothing in their place.
    pub(super) fn affine(&self, weight: Option<&Self>, bias: Option<&Self>) -> [Self; 2] {
        let neutral = |number: f64| Value::of(number).into_tensor_beside(self, "norm");
        [(weight, 1.0), (bias, -0.0)].map(|(given, number)| given.cloned().unwrap_or_else(|| neutral(number)))
    }

    /// Over so many trailing dimensions.
    pub(super) fn standardized(&self, rank: usize, eps: Scalar) -> Self {
        let (dims, eps) = (&(self.ndim() - rank..self.ndim()).collect::<Dims>(), f64::from_scalar(eps));
        // Halved, so that the deviations fit.
        let (deviations, eps) = ((self * 0.5).centered(dims), eps / 4.0);
        let spread = || deviations.square().averaged(dims) + eps;
        if let Some(spread) = self.shortcut(spread, is_moderate(self.dtype())) {
            return deviations / spread.sqrt();
        }
        let scale = deviations.peak(dims).maximum(eps.abs().sqrt()).nearby_power_of_two();
        let scaled = deviations * (1.0 / &scale);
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
        composite([self], (Dims::from(dims), correction), |[x], (dims, correction)| x.mean_square(dims, *correction))
    }

    /// Of the deviations of real numbers.
    fn mean_square(&self, dims: &[usize], correction: usize) -> Self {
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
        if let Some(variance) = self.shortcut(|| self.variance(dims, correction), is_moderate(self.dtype())) {
            return variance.sqrt();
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

reductions! {
    /// The [`quantile`](Self::quantile) at ½, so the mean of the middle two of an even count. No elements is an error.
    median, median_dim: [[1.0, 2.0], [4.0, 8.0]] => "3.00000", "[1.50000, 6.00000]",
        |x, dims| x.quantiles(&Tensor::scalar(0.5), dims);
}

impl Tensor {
    /// The value at position `q` · (n - 1) of the n sorted elements, by linear interpolation, or NaN if there is one.
    ///
    /// `q` is a number, or a tensor whose dimensions lead those of the result. Such a tensor is differentiable, and its
    /// entries outside 0 to 1 give NaN. Integers give f64.
    ///
    /// # Panics
    /// If there are no elements, or `q` is a number outside 0 to 1.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![4.0, 0.0, 2.0].quantile(tensor![0.25, 1.0]), tensor![1.0, 4.0]);
    /// ```
    #[track_caller]
    pub fn quantile(&self, q: impl Operand) -> Self {
        operation("quantile", &[self], || self.quantile_over(Value::of(q), &AxisList { dims: None, keep: false }))
    }

    /// [`quantile`](Self::quantile) over `dims` only. A dimension that is out of range or repeated is an error too.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[0.0, 4.0], [8.0, 0.0]].quantile_dim(0.25, 1), tensor![1.0, 2.0]);
    /// ```
    #[track_caller]
    pub fn quantile_dim(&self, q: impl Operand, dims: impl Axes) -> Self {
        operation("quantile_dim", &[self], || self.quantile_over(Value::of(q), &dims.list()))
    }

    fn quantile_over(&self, q: Value, axes: &AxisList) -> Self {
        if let Value::Number(number) = q {
            let number: f64 = Self::from_scalar(number.cast(DType::F64)).item();
            require!((0.0..=1.0).contains(&number), Value, "q is {number}, which is not between 0 and 1");
        }
        let (q, dims) = (q.into_tensor(DType::F64), axes.positions(self.ndim()));
        let kept = self.quantiles(&q, &dims);
        if axes.keep { kept } else { kept.squeezed(&dims.iter().map(|dim| dim + q.ndim()).collect::<Dims>()) }
    }

    /// The dimensions of `q`, and then this tensor's, with size 1 in `dims`.
    fn quantiles(&self, q: &Self, dims: &[usize]) -> Self {
        composite([self, q], Dims::from(dims), |[x, q], dims| x.between_ranks(q, dims))
    }

    fn between_ranks(&self, q: &Self, dims: &[usize]) -> Self {
        let (count, mut kept) = (self.count_along(dims), Shape::from_slice(self.sizes()));
        require!(count != 0, Shape, "there are no elements, so there is no quantile");
        for &dim in dims {
            kept[dim] = Size::ONE;
        }
        let rows = self.to_float().with_last(dims).reshape([&kept[..], &[count]].concat());

        let last = Self::of_operand(count) - 1;
        let position = (q.ge(0.0) & q.le(1.0)).if_else(q * &last, q * f64::NAN);
        let below = position.detach().to_dtype(DType::I64).minimum(&last - 1).relu();
        let weight = (position - &below).cast_like(&rows).with_trailing(self.ndim());
        let (below, asked) = (below.as_vector(), element_count(q.sizes()).or_raise());
        // NaN sorts last.
        let ranks = Self::cat(&[below.clone(), (below + 1).minimum(&last), last.reshape([1])], 0);
        let chosen = rows.of_ranks(kept.len(), &ranks, false).0.movedim(-1, 0);
        let [low, high] =
            [Size::ZERO, asked].map(|at| chosen.narrow(0, at, asked).reshape([q.sizes(), &kept].concat()));
        let largest = chosen.select(0, -1);
        largest.isnan().if_else(largest, interpolated(&low, &high, &weight))
    }

    /// The covariances of the rows, each of which holds one variable's n observations: the sums of products of
    /// deviations, over n - `correction`. A vector is one variable, and gives a scalar.
    ///
    /// # Panics
    /// Unless this is a vector or a matrix of floats.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[0.0, 1.0, 2.0], [4.0, 2.0, 0.0]].cov(1), tensor![[1.0, -2.0], [-2.0, 4.0]]);
    /// ```
    #[track_caller]
    pub fn cov(&self, correction: usize) -> Self {
        operation("cov", &[self], || {
            require!(matches!(self.ndim(), 1 | 2), Shape, "it takes a vector or a matrix; for a batch, use `vmap`");
            if self.ndim() == 1 {
                return self.var(correction);
            }
            // The second pass removes the rounding error of the first.
            let rough = self - self.detach().mean_dim(Keep(1));
            let deviations = &rough - rough.mean_dim(Keep(1));
            deviations.matmul(&deviations.adjoint())
                / (Self::of_operand(self.size(1)) - correction)
                    .relu()
                    .to_dtype(self.dtype().to_real())
                    .weak_if(self.is_weak())
        })
    }

    /// The integral along `dim` by the trapezoid rule, for points that are `spacing` apart.
    ///
    /// # Panics
    /// If there is no such dimension, or the spacing does not broadcast with the result.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![0.0, 2.0, 2.0].trapezoid(0.5, 0).item::<f64>(), 1.5);
    /// ```
    #[track_caller]
    pub fn trapezoid(&self, spacing: impl Operand, dim: impl Dim) -> Self {
        operation("trapezoid", &[self], || {
            composite([self], self.position(dim.signed()), |[y], &dim| y.midpoints(dim).sum_dim(dim)) * spacing
        })
    }

    /// As [`trapezoid`](Self::trapezoid), for values at the `points`: a vector along `dim`, or a tensor of this rank
    /// that broadcasts in the other dimensions.
    ///
    /// # Panics
    /// If there is no such dimension, or there is not one point for each value.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![0.0, 2.0, 2.0].trapezoid_at(&tensor![0.0, 1.0, 4.0], 0).item::<f64>(), 7.0);
    /// ```
    #[track_caller]
    pub fn trapezoid_at(&self, points: &Self, dim: impl Dim) -> Self {
        operation("trapezoid_at", &[self, points], || {
            let dim = self.position(dim.signed());
            let mut shape = Shape::from_slice(points.sizes());
            if let [length] = shape[..] {
                shape = (0..self.ndim()).map(|at| if at == dim { length } else { Size::ONE }).collect();
            }
            let fits = shape.len() == self.ndim() && shape[dim] == self.sizes()[dim];
            require!(fits, Shape, "there must be one point for each value along dimension {dim}");
            composite([self, &points.reshape(shape)], dim, |[y, x], &dim| (y.midpoints(dim) * x.diff(dim)).sum_dim(dim))
        })
    }

    /// The mean of each two neighbours.
    fn midpoints(&self, dim: usize) -> Self {
        match self.sizes()[dim] {
            Size::ZERO => self * 0.5,
            size => self.narrow(dim, 0, size - 1) * 0.5 + self.narrow(dim, 1, size - 1) * 0.5,
        }
    }
}

/// Exact at both ends, and where the two are equal. An infinite end without weight has no part in the value.
pub(super) fn interpolated(low: &Tensor, high: &Tensor, weight: &Tensor) -> Tensor {
    let is_low = weight.lt(0.5);
    let (near, far, share) =
        (is_low.if_else(low, high), is_low.if_else(high, low), is_low.if_else(weight, 1.0 - weight));
    let gap = &far - &near;
    let (ordinary, is_extreme) = (&near + &share * &gap, !gap.isfinite());
    if is_extreme.is_known_false() {
        return ordinary;
    }
    // The line leaves the near end infinitely steeply, as a root leaves 0.
    let is_steep = share.equal(0.0) & !far.isfinite();
    let of_far = is_steep.if_else(is_steep.if_else(&share, 1.0).sqrt() * far.detach().sgn(), &share * far);
    is_extreme.if_else((1.0 - share) * near + of_far, ordinary)
}
