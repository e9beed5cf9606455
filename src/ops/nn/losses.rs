//! Losses of classifiers, with their options.

use crate::error::require;
use crate::ir::{DType, Element, Scalar, Shape};
use crate::ops::operation;
use crate::tensor::{Tensor, composite};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Total {
    #[default]
    Mean,
    Sum,
    None,
}

/// The options of [`Tensor::cross_entropy_with`]. The default is the plain mean over all targets.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CrossEntropy {
    weight: Option<Tensor>,
    ignore_index: Option<i64>,
    label_smoothing: f64,
    total: Total,
}

impl CrossEntropy {
    /// A weight for each class. The mean then divides by the sum of the targets' weights.
    pub fn weight(self, weight: &Tensor) -> Self {
        Self { weight: Some(weight.clone()), ..self }
    }

    /// A target that has no loss, and does not count in the mean, such as that of padding.
    pub fn ignore_index(self, index: i64) -> Self {
        Self { ignore_index: Some(index), ..self }
    }

    /// The share of each target, from 0 to 1, that is spread evenly over all classes.
    pub fn label_smoothing(self, share: f64) -> Self {
        Self { label_smoothing: share, ..self }
    }
}

/// The options of [`Tensor::binary_cross_entropy_with_logits`]. The default is the plain mean over all elements.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct BinaryCrossEntropy {
    weight: Option<Tensor>,
    pos_weight: Option<Tensor>,
    total: Total,
}

impl BinaryCrossEntropy {
    /// A factor of each loss, which broadcasts to the logits. The mean still divides by their number.
    pub fn weight(self, weight: &Tensor) -> Self {
        Self { weight: Some(weight.clone()), ..self }
    }

    /// A factor of the positive term of each loss, which broadcasts to the logits.
    pub fn pos_weight(self, weight: &Tensor) -> Self {
        Self { pos_weight: Some(weight.clone()), ..self }
    }
}

macro_rules! totals {
    ($($Options:ident)*) => {$(
        impl $Options {
            /// Gives the sum of the losses, and not their mean.
            pub fn sum(self) -> Self {
                Self { total: Total::Sum, ..self }
            }

            /// Gives each loss, in the shape of the targets.
            pub fn unreduced(self) -> Self {
                Self { total: Total::None, ..self }
            }
        }
    )*};
}
totals!(CrossEntropy BinaryCrossEntropy);

/// Their product, where an impossible outcome without weight counts for nothing.
fn weighted(weight: Tensor, log_chance: Tensor) -> Tensor {
    (weight.equal(0.0) & log_chance.equal(f64::NEG_INFINITY)).if_else(0.0, weight * log_chance)
}

impl Tensor {
    /// [`cross_entropy`](Self::cross_entropy) with class weights, ignored targets, label smoothing, or another total.
    /// The mean of no targets is NaN.
    ///
    /// # Panics
    /// As `cross_entropy` does; unless the weight has this dtype and an entry for each class; if the smoothing is not
    /// between 0 and 1.
    ///
    /// ```
    /// # use gradstack::{CrossEntropy, prelude::*};
    /// let (logits, options) = (tensor![[0.0, 1000.0], [0.0, 1000.0]], CrossEntropy::default().ignore_index(-100));
    /// assert_eq!(logits.cross_entropy_with(&tensor![0, -100], options).item::<f64>(), 1000.0);
    /// ```
    #[track_caller]
    pub fn cross_entropy_with(&self, target: &Self, options: CrossEntropy) -> Self {
        operation("cross_entropy_with", &[self, target], || {
            let CrossEntropy { weight, ignore_index, label_smoothing: smoothing, total } = options;
            require!(self.ndim() > 0, Shape, "the logits need a dimension of classes");
            require!(target.dtype() == DType::I64, DType, "the targets must be i64 classes");
            require!((0.0..=1.0).contains(&smoothing), Value, "the smoothing {smoothing} is not between 0 and 1");
            let (dim, mut examples) = (usize::from(self.ndim() > 1), Shape::from_slice(self.sizes()));
            let classes = examples.remove(dim);
            require!(*target.sizes() == *examples, Shape, "the targets must have the shape {examples:?}");
            let weight = weight.as_ref().map(|weight| self.factor_of_shape(weight, &[classes]));
            let [weight, _] = self.affine(weight, None);
            let settings = (ignore_index, Scalar::F64(smoothing), total);
            composite([self, target, &weight], settings, |[logits, target, weight], &(ignored, smoothing, total)| {
                logits.smoothed_cross_entropy(target, weight, ignored, f64::from_scalar(smoothing), total)
            })
        })
    }

    fn smoothed_cross_entropy(
        &self,
        target: &Self,
        weight: &Self,
        ignore_index: Option<i64>,
        smoothing: f64,
        total: Total,
    ) -> Self {
        let dim = usize::from(self.ndim() > 1);
        let classes = self.sizes()[dim];
        let weight = weight.expand([classes]);
        let counts = ignore_index.map_or_else(|| Self::scalar(true), |ignored| target.not_equal(ignored));
        let (class, log_chances) = (counts.if_else(target, 0), self.log_softmax(dim));
        let of_target = log_chances.gather(dim, &class.unsqueeze(dim)).squeeze(dim);
        let own_weight = weight.at(class);
        let mut gains = weighted(&own_weight * (1.0 - smoothing), of_target);
        if smoothing > 0.0 {
            let shares = weight.with_trailing(self.ndim() - dim - 1) * smoothing / classes;
            gains += weighted(shares, log_chances).sum_dim(dim);
        }
        let losses = counts.if_else(-gains, 0.0);
        match total {
            Total::Mean => losses.sum() / counts.if_else(own_weight, 0.0).sum(),
            Total::Sum => losses.sum(),
            Total::None => losses,
        }
    }

    /// The mean of -t log σ(x) - (1 - t) log σ(-x), for these logits x and targets t between 0 and 1. It is finite for
    /// any finite logit, and smooth at 0.
    ///
    /// # Panics
    /// Unless the logits are floats, the targets have their shape, and the weights broadcast to it; if f32 meets f64.
    ///
    /// ```
    /// # use gradstack::{BinaryCrossEntropy, prelude::*};
    /// let each = BinaryCrossEntropy::default().unreduced();
    /// let losses = tensor![1000.0, 1000.0].binary_cross_entropy_with_logits(&tensor![1.0, 0.0], each);
    /// assert_eq!(losses, tensor![0.0, 1000.0]);
    /// ```
    #[track_caller]
    pub fn binary_cross_entropy_with_logits(&self, target: &Self, options: BinaryCrossEntropy) -> Self {
        operation("binary_cross_entropy_with_logits", &[self, target], || {
            let BinaryCrossEntropy { weight, pos_weight, total } = options;
            self.require_float();
            require!(target.sizes() == self.sizes(), Shape, "the targets must have the shape of the logits");
            let [weight, pos_weight] = [weight, pos_weight].map(|weight| self.affine(weight.as_ref(), None)[0].clone());
            composite([self, target, &weight, &pos_weight], total, |[logits, target, weight, pos_weight], total| {
                let [weight, pos_weight] = [weight, pos_weight].map(|weight| weight.expand(logits.sizes()));
                let target = if target.dtype().is_float() { target.clone() } else { target.cast_like(logits) };
                let negative = weighted(1.0 - &target, (-logits).logsigmoid());
                let losses = -(weighted(target * pos_weight, logits.logsigmoid()) + negative) * weight;
                match total {
                    Total::Mean => losses.mean(),
                    Total::Sum => losses.sum(),
                    Total::None => losses,
                }
            })
        })
    }
}
