//! Layers of networks: normalisation and attention.

use crate::error::{OrRaise, raise, require};
use crate::ir::{Contraction, DType, Dims, Element, Primitive, Scalar, Size, broadcast, element_count};
use crate::ops::args::resolve_shape;
use crate::ops::norms::is_moderate;
use crate::ops::products::labels;
use crate::ops::{IntoShape, Keep, operation};
use crate::tensor::{Cost, Tensor, bind, composite, composite_of_list, listed};

/// The options of [`Tensor::scaled_dot_product_attention`]. By default each query sees every key.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Attention {
    mask: Option<Tensor>,
    is_causal: bool,
    scale: Option<f64>,
}

impl Attention {
    /// Which keys each query sees, as a mask that broadcasts to `[.., queries, keys]`. One of floats is added to the
    /// scores, where -∞ hides a key.
    pub fn mask(self, mask: &Tensor) -> Self {
        Self { mask: Some(mask.clone()), ..self }
    }

    /// Lets query i see only the keys 0 to i.
    pub fn causal(self) -> Self {
        Self { is_causal: true, ..self }
    }

    /// The factor of the scores. The default is 1 / √features.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    fn attend(&self, query: &Tensor, key: &Tensor, value: &Tensor) -> Tensor {
        let scale = self.scale.map_or_else(|| Tensor::of_operand(query.size(-1)).rsqrt(), Tensor::scalar);
        let (scores, is_seen) = self.applied((query * scale.cast_like(query)).matmul(&key.t()));
        let Some(is_seen) = is_seen else { return scores.softmax(-1).matmul(value) };
        let sees_any = is_seen.any_dim(Keep(-1));
        let hidden = sees_any.if_else(f64::NEG_INFINITY, query.new_zeros([]));
        let weights = is_seen.if_else(scores, hidden).softmax(-1);
        sees_any.if_else(sum_of_seen(weights, &is_seen, value), 0.0)
    }

    /// The scores with a mask of floats added, and the mask of what is seen, unless that is all.
    fn applied(&self, scores: Tensor) -> (Tensor, Option<Tensor>) {
        let earlier = self.is_causal.then(|| Tensor::ones([scores.size(-2), scores.size(-1)], DType::Bool).tril(0));
        let Some(mask) = &self.mask else { return (scores, earlier) };
        let mask = mask.expand(scores.sizes());
        let (scores, is_seen) = match mask.dtype() {
            DType::Bool => (scores, mask),
            DType::I64 => raise!(DType, "the mask must be bool, or floats to add; make one by comparing"),
            _ => (scores + &mask, mask.not_equal(f64::NEG_INFINITY)),
        };
        (scores, Some(earlier.into_iter().fold(is_seen, |a, b| a & b)))
    }
}

/// `weights.matmul(values)` without the terms that are hidden, where a weight of 0 would pass on a NaN. The product
/// that skips the absent entries of a derivative does that at no cost for finite values.
fn sum_of_seen(weights: Tensor, is_seen: &Tensor, values: &Tensor) -> Tensor {
    let operands = [weights.only_where(is_seen), values.clone()];
    let [of_weights, of_values] = operands.each_ref().map(|x| &x.sizes()[..x.ndim() - 2]);
    let batch = broadcast(of_weights, of_values).or_raise();
    let with_batch = |last: [usize; 2]| labels((0..batch.len()).chain(last.map(|label| batch.len() + label)));
    let product = Contraction { lhs: with_batch([0, 1]), rhs: with_batch([1, 2]), out: with_batch([0, 2]) };
    let whole = operands.map(|x| x.expand(&[&batch[..], &x.sizes()[x.ndim() - 2..]].concat()[..]));
    bind(Primitive::StrongContract(product, [true, false]), whole).into_value()
}

impl Tensor {
    /// softmax(q kᵀ · scale) v, for these queries `[.., L, E]`, keys `[.., S, E]` and values `[.., S, F]`. Batches
    /// broadcast. A query that sees no key gives zeros, with slope 0. A key or value that is hidden from a query has no
    /// part in its result, even if it is NaN.
    ///
    /// # Panics
    /// Unless all are floats of one dtype and of those shapes, and the mask broadcasts to the scores.
    ///
    /// ```
    /// # use gradstack::{Attention, prelude::*};
    /// let (x, values) = (Tensor::zeros([2, 4], DType::F64), tensor![[2.0], [4.0]]);
    /// assert_eq!(x.scaled_dot_product_attention(&x, &values, Attention::default().causal()), tensor![[2.0], [3.0]]);
    /// ```
    #[track_caller]
    pub fn scaled_dot_product_attention(&self, key: &Self, value: &Self, options: Attention) -> Self {
        operation("scaled_dot_product_attention", &[self, key, value], || {
            self.require_float();
            require!([self, key, value].iter().all(|x| x.ndim() >= 2), Shape, "it takes matrices or batches of them");
            require!(self.size(-1) == key.size(-1), Shape, "the queries and the keys differ in their features");
            require!(key.size(-2) == value.size(-2), Shape, "there must be one value for each key");
            let Attention { mask, is_causal, scale } = options;
            let operands: Vec<&Self> = [self, key, value].into_iter().chain(&mask).collect();
            // Each feature of a query meets every key.
            let steps = |all: &[&Self], &(is_causal, scale): &(bool, Option<Scalar>)| {
                let (mask, scale) = (all.get(3).copied().cloned(), scale.map(f64::from_scalar));
                listed([Attention { mask, is_causal, scale }.attend(all[0], all[1], all[2])])
            };
            composite_of_list(Cost::LOOPS, &operands, (is_causal, scale.map(Scalar::F64)), steps).remove(0)
        })
    }

    /// [`layer_norm`](Self::layer_norm) within each of `num_groups` runs of channels of `[batch, channels, ..]`, with a
    /// weight and a bias for each channel.
    ///
    /// # Panics
    /// Unless the dtype is a float, the channels split into the groups, and the weight and bias have that dtype and an
    /// entry for each channel.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[1.0, 3.0, 20.0, 10.0]].group_norm(2, None, None, 0.0), tensor![[-1.0, 1.0, 1.0, -1.0]]);
    /// ```
    #[track_caller]
    pub fn group_norm(&self, num_groups: usize, weight: Option<&Self>, bias: Option<&Self>, eps: f64) -> Self {
        operation("group_norm", &[self], || {
            let &[batch, channels, ref places @ ..] = self.sizes() else {
                raise!(Shape, "the input must have a batch and channels");
            };
            require!(num_groups > 0, Value, "there must be at least one group");
            let Ok(in_group) = channels.exact_div(num_groups.into()) else {
                raise!(Shape, "{channels} channels do not split into {num_groups} groups");
            };
            let groups = [batch, num_groups.into(), in_group, element_count(places).or_raise()];
            self.require_float();
            let by_channel =
                |factor| self.factor_of_shape(factor, &[channels]).reshape([groups[1], in_group, Size::ONE]);
            let [weight, bias] = self.affine(weight.map(by_channel).as_ref(), bias.map(by_channel).as_ref());
            composite([self, &weight, &bias], (groups, Scalar::F64(eps)), |[x, weight, bias], &(groups, eps)| {
                (x.reshape(groups).standardized(2, eps) * weight + bias).reshape(x.sizes())
            })
        })
    }

    /// x / √(mean(x²) + `eps`) · `weight`, over the trailing dimensions, which have the shape `normalized_shape`, even
    /// where the squares overflow or underflow.
    ///
    /// # Panics
    /// Unless the dtype is a float, the shape ends as said, and the weight has that dtype and those sizes.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[1.0, 7.0]].rms_norm([2], None, 0.0), tensor![[0.2, 1.4]]);
    /// ```
    #[track_caller]
    pub fn rms_norm(&self, normalized_shape: impl IntoShape, weight: Option<&Self>, eps: f64) -> Self {
        operation("rms_norm", &[self], || {
            let shape = resolve_shape(normalized_shape).or_raise();
            self.require_float();
            require!(self.sizes().ends_with(&shape), Shape, "the shape does not end in {shape:?}");
            let [weight, _] = self.affine(weight.map(|weight| self.factor_of_shape(weight, &shape)), None);
            let dims: Dims = (self.ndim() - shape.len()..self.ndim()).collect();
            composite([self, &weight], (dims, Scalar::F64(eps)), |[x, weight], (dims, eps)| {
                x.over_root_mean_square(dims, f64::from_scalar(*eps)) * weight
            })
        })
    }

    fn over_root_mean_square(&self, dims: &[usize], eps: f64) -> Self {
        if let Some(square) = self.shortcut(|| self.square().averaged(dims) + eps, is_moderate(self.dtype())) {
            return self / square.sqrt();
        }
        let scale = self.peak(dims).maximum(eps.abs().sqrt()).nearby_power_of_two();
        let scaled = self / &scale;
        &scaled / (scaled.square().averaged(dims) + eps / &scale / &scale).sqrt()
    }

    /// `factor`, which must have this tensor's dtype, and `shape`.
    pub(in crate::ops) fn factor_of_shape<'a>(&self, factor: &'a Self, shape: &[Size]) -> &'a Self {
        self.require_dtype_of(factor);
        require!(factor.sizes() == shape, Shape, "the weight or bias is {}, not of shape {shape:?}", factor.ty());
        factor
    }
}
