//! Sums and ratios of exponentials, taken relative to the largest so that none overflows.

use super::reductions::reductions;
use super::viewing::Viewable;
use super::{Dim, operation};
use crate::error::require;
use crate::ir::Reduction::{Max, Min, Sum};
use crate::ir::{DType, Dims, Primitive, Shape, Unary};
use crate::tensor::{Tensor, bind, composite};

reductions! {
    /// log Σ eˣ over all elements, without overflow. It is -∞ with slope 0 if all are -∞ or there are none.
    /// Elements that are ∞ share the slope equally.
    logsumexp, logsumexp_dim: [[0.0, 0.0], [1000.0, 0.0]] => "1000.00000", "[0.69315, 1000.00000]",
        |x, dims| composite([x], Dims::from(dims), |[x], dims| x.to_float().log_total(dims));
}

impl Tensor {
    fn log_total(&self, dims: &[usize]) -> Self {
        let total_below = |peak: &Self| (self - peak).exp().reduced(Sum, dims);
        if self.count_along(dims) != 0
            && let Some(peak) = self.finite_peak(dims)
        {
            return total_below(&peak).log() + peak;
        }
        let top = self.extreme_or(Max, dims, f64::NEG_INFINITY);
        let (peak, is_infinite) = (top.detach(), top.isinf());
        let total = is_infinite.if_else(1.0, total_below(&is_infinite.if_else(0.0, &peak)));
        // Where the peak is ∞ it is the whole result, and brings its own derivative.
        total.log() + peak.equal(f64::INFINITY).if_else(top, &peak)
    }

    /// The largest elements along `dims`, as constants, if they are known to be finite.
    fn finite_peak(&self, dims: &[usize]) -> Option<Self> {
        self.shortcut(|| self.detach().reduced(Max, dims), f64::is_finite)
    }

    /// Each element minus the largest along `dim`, where ∞ - ∞ is 0.
    fn below_peak(&self, dim: usize) -> Self {
        self.require_float();
        if self.sizes()[dim] == 0 {
            return self.clone();
        }
        match self.finite_peak(&[dim]) {
            Some(peak) => self - peak,
            None => {
                let peak = self.detach().extreme_or(Max, &[dim], f64::NEG_INFINITY);
                self.equal(f64::INFINITY).if_else(0.0, self - peak)
            }
        }
    }

    /// eˣ / Σ eˣ along `dim`, without overflow. An element that is -∞ gets weight and slope 0, and those
    /// that are ∞ share all the weight. If all are -∞, the result is NaN.
    ///
    /// # Panics
    /// If there is no such dimension, or the dtype is not a float.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1000.0, 1000.0, f64::NEG_INFINITY].softmax(0), tensor![0.5, 0.5, 0.0]);
    /// ```
    #[track_caller]
    pub fn softmax(&self, dim: impl Dim) -> Self {
        operation("softmax", &[self], || composite([self], self.position(dim.signed()), |[x], &dim| x.weights(dim)))
    }

    fn weights(&self, dim: usize) -> Self {
        let gaps = self.below_peak(dim);
        let normalized = |weights: Self| {
            let total = weights.reduced(Sum, &[dim]);
            weights / total
        };
        let widest = || gaps.detach().reduced(Min, &[dim]);
        if self.sizes()[dim] == 0 || self.shortcut(widest, f64::is_finite).is_some() {
            return normalized(gaps.exp());
        }
        // What is ruled out has a constant weight, however steeply a function of it rises from 0.
        let nothing = bind(Primitive::Unary(Unary::Vanish), [gaps.clone()]);
        gaps.equal(f64::NEG_INFINITY).if_else(nothing, normalized(gaps.exp()))
    }

    /// The logarithm of [`softmax`](Self::softmax), which stays finite where that underflows.
    ///
    /// # Panics
    /// If there is no such dimension, or the dtype is not a float.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![0.0, 1000.0].log_softmax(0), tensor![-1000.0, 0.0]);
    /// ```
    #[track_caller]
    pub fn log_softmax(&self, dim: impl Dim) -> Self {
        operation("log_softmax", &[self], || {
            composite([self], self.position(dim.signed()), |[x], &dim| {
                let gaps = x.below_peak(dim);
                let total = gaps.exp().reduced(Sum, &[dim]);
                gaps - total.log()
            })
        })
    }

    /// The mean over all targets of minus the [`log_softmax`](Self::log_softmax) of these logits at the target.
    ///
    /// Classes lie along dimension 1, which `target` lacks. A vector of logits is one example, with a
    /// scalar target. A logit of -∞ rules its class out.
    ///
    /// # Panics
    /// Unless the logits are floats and the targets are i64 classes in range, of the shape described.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let loss = tensor![[0.0, 1000.0], [0.0, 1000.0]].cross_entropy(&tensor![0, 1]);
    /// assert_eq!(loss.item::<f64>(), 500.0);
    /// ```
    #[track_caller]
    pub fn cross_entropy(&self, target: &Self) -> Self {
        operation("cross_entropy", &[self, target], || {
            require!(self.ndim() > 0, Shape, "the logits need a dimension of classes");
            require!(target.dtype() == DType::I64, DType, "the targets must be i64 classes");
            let (classes, mut examples) = (usize::from(self.ndim() > 1), Shape::from_slice(self.sizes()));
            examples.remove(classes);
            require!(*target.sizes() == *examples, Shape, "the targets must have the shape {examples:?}");
            composite([self, target], classes, |[logits, target], &classes| {
                -logits.log_softmax(classes).gather(classes, &target.unsqueeze(classes)).mean()
            })
        })
    }
}
