//! Distributions of whole numbers.

use super::counts::{binomial_draws, poisson_draws};
use super::parameters::{broadcasting, draws_shape, family, nan_unless, restricted, value_as, value_like, widened};
use crate::error::{OrRaise, require};
use crate::ir::{DType, Shape, Size, element_count};
use crate::numerics::special::gamma::{log_binomial, log_poisson};
use crate::ops::{Argument, Keep, Operand};
use crate::random::Key;
use crate::tensor::Tensor;
use crate::tree::Tree;

/// Whether it is a number, but none of 0, 1, 2...
fn is_no_count(x: &Tensor) -> Tensor {
    x.lt(0.0) | x.floor().lt(x) | x.isinf()
}

/// The distribution of 0 and 1. Draws are floats, and a value may have any dtype.
///
/// ```
/// # use gradstack::{distributions::*, prelude::*};
/// let coin = Bernoulli::from_logits(Tensor::scalar(0.25).logit());
/// assert_eq!(format!("{:.5}", coin.log_prob(&tensor![0, 1]).exp()), "[0.75000, 0.25000]");
/// ```
#[derive(Clone, Debug, PartialEq, Tree)]
pub struct Bernoulli {
    /// The chance of 1 is their sigmoid.
    pub logits: Tensor,
}

impl Bernoulli {
    /// For a chance `p`, pass `p.logit()`.
    #[track_caller]
    pub fn from_logits(logits: impl Operand) -> Self {
        let [logits] = Argument::floats("Bernoulli::from_logits", [Argument::of(logits)]);
        Self { logits }
    }

    pub(super) fn log_density(&self, value: &Tensor) -> Tensor {
        let x = value_like(value, &self.logits).detach();
        let is_outside = is_no_count(&x) | x.gt(1.0);
        let sign = is_outside.if_else(1.0, 2.0 * x - 1.0);
        restricted((sign * &self.logits).logsigmoid(), &is_outside, &!self.logits.isnan())
    }

    pub(super) fn draw(&self, key: &Key, shape: &[Size]) -> Tensor {
        let chance = widened(&self.logits.detach()).sigmoid();
        let draws = key.bernoulli(&draws_shape(shape, &[&chance])[..], &chance);
        nan_unless(&!chance.isnan(), draws.to_dtype(self.logits.dtype()))
    }
}

/// The distribution of one class among several. Values and draws are `i64`, which has no NaN: a draw is -1 if a
/// logit is NaN or all are -∞.
///
/// ```
/// # use gradstack::{distributions::*, prelude::*};
/// let die = Categorical::from_logits(&tensor![1.0, 3.0, 0.0].log());
/// assert_eq!(format!("{:.5}", die.log_prob(&tensor![1, 2, 7]).exp()), "[0.75000, 0.00000, 0.00000]");
/// ```
#[derive(Clone, Debug, PartialEq, Tree)]
pub struct Categorical {
    /// The chances are their softmax along the last dimension. The other dimensions are the batch.
    pub logits: Tensor,
}

impl Categorical {
    /// For chances or weights `p`, pass `p.log()`.
    ///
    /// # Panics
    /// If there is no dimension of classes, or it is empty.
    #[track_caller]
    pub fn from_logits(logits: &Tensor) -> Self {
        let [logits] = Argument::floats("Categorical::from_logits", [Argument::of(logits)]);
        let has_classes = logits.sizes().last().is_some_and(|&classes| classes != 0);
        require!(has_classes, Shape, "Categorical::from_logits: {} has no classes in a last dimension", logits.ty());
        Self { logits }
    }

    fn batch(&self) -> &[Size] {
        self.logits.sizes().split_last().map_or(&[], |(_, batch)| batch)
    }

    pub(super) fn log_density(&self, value: &Tensor) -> Tensor {
        require!(value.dtype() == DType::I64, DType, "the values must be i64 classes");
        let (log_chances, classes) = (self.logits.log_softmax(-1), self.logits.size(-1));
        let is_outside = value.lt(0) | value.ge(classes);
        // Indexing the flat logits spares a copy of them for each value.
        let rows = Tensor::iota(element_count(self.batch()).or_raise()).reshape(self.batch());
        let places = rows * classes + is_outside.if_else(0, value);
        let chosen = flat(&log_chances).index_select(0, &flat(&places)).reshape(places.sizes());
        restricted(chosen, &is_outside, &!log_chances.isnan().any_dim(-1))
    }

    /// Searches the running sums of the chances for a uniform number.
    pub(super) fn draw(&self, key: &Key, shape: &[Size]) -> Tensor {
        let sums = widened(&self.logits.detach()).softmax(-1).cumsum(-1);
        let total = sums.amax_dim(Keep(-1));
        let by_row: Shape = self.batch().iter().copied().chain([element_count(shape).or_raise()]).collect();
        let classes = sums.searchsorted(&(key.uniform(&by_row[..], DType::F64) * &total), true);
        total.isnan().if_else(-1, classes).movedim(-1, 0).reshape(&[shape, self.batch()].concat()[..])
    }
}

fn flat(x: &Tensor) -> Tensor {
    x.reshape([element_count(x.sizes()).or_raise()])
}

/// The number of successes in independent trials. Draws are floats of the dtype of `probs`, and a value may
/// also be `i64`.
///
/// ```
/// # use gradstack::{distributions::*, prelude::*};
/// assert_eq!(format!("{:.5}", Binomial::new(4, 0.5).log_prob(&tensor![2, 5]).exp()), "[0.37500, 0.00000]");
/// ```
#[derive(Clone, Debug, PartialEq, Tree)]
pub struct Binomial {
    /// The number of trials, which is whole and not negative. It is kept in f64, and is frozen.
    #[tree(frozen)]
    pub total_count: Tensor,
    /// The chance of success, from 0 to 1.
    pub probs: Tensor,
}

impl Binomial {
    /// Each parameter is a tensor or a number.
    ///
    /// # Panics
    /// If the shapes do not broadcast.
    #[track_caller]
    pub fn new(total_count: impl Operand, probs: impl Operand) -> Self {
        const NAME: &str = "Binomial::new";
        let [total_count] = Argument::floats(NAME, [Argument::of(total_count)]);
        let [probs] = Argument::floats(NAME, [Argument::of(probs)]);
        let [total_count, _] = broadcasting(NAME, [&total_count, &probs].map(|x| Argument::of(widened(x))));
        Self { total_count, probs }
    }

    /// The parameters in f64, and whether they are valid.
    fn checked(&self) -> (Tensor, Tensor, Tensor) {
        let (total, p) = (widened(&self.total_count.detach()), widened(&self.probs));
        let is_valid = !(is_no_count(&total) | total.isnan()) & p.ge(0.0) & p.le(1.0);
        (total, p, is_valid)
    }

    pub(super) fn log_density(&self, value: &Tensor) -> Tensor {
        let (k, (total, p, is_valid)) = (value_as(value, &self.probs, DType::F64).detach(), self.checked());
        let is_outside = is_no_count(&k) | k.gt(&total);
        let k = is_outside.if_else(0.0, k);
        let log_mass = log_binomial([&k, &(total - &k)], [&p, &(1.0 - &p)]);
        restricted(log_mass, &is_outside, &is_valid).to_dtype(self.probs.dtype())
    }

    pub(super) fn draw(&self, key: &Key, shape: &[Size]) -> Tensor {
        let (total, p, is_valid) = self.checked();
        let [total, p] = [total, p.detach()].map(|parameter| is_valid.if_else(parameter, 0.0));
        let draws = binomial_draws(key, &total, &p, &draws_shape(shape, &[&total, &p]));
        nan_unless(&is_valid, draws).to_dtype(self.probs.dtype())
    }
}

family! {
    /// The Poisson distribution. Draws are floats, and a value may also be `i64`.
    ///
    /// ```
    /// # use gradstack::{distributions::*, prelude::*};
    /// assert_eq!(format!("{:.5}", Poisson::new(2.0).log_prob(&tensor![0, -1])), "[-2.00000, -inf]");
    /// ```
    Poisson {
        /// The mean, which is 0 or more.
        rate,
    }
}

impl Poisson {
    fn is_valid(&self) -> Tensor {
        self.rate.ge(0.0) & self.rate.isfinite()
    }

    pub(super) fn log_density(&self, value: &Tensor) -> Tensor {
        let (k, rate) = (value_as(value, &self.rate, DType::F64).detach(), widened(&self.rate));
        let is_outside = is_no_count(&k);
        let k = is_outside.if_else(0.0, k);
        restricted(log_poisson(&k, &rate, &(&rate - &k)), &is_outside, &self.is_valid()).to_dtype(self.rate.dtype())
    }

    pub(super) fn draw(&self, key: &Key, shape: &[Size]) -> Tensor {
        let is_valid = self.is_valid();
        let rate = is_valid.if_else(widened(&self.rate.detach()), 0.0);
        nan_unless(&is_valid, poisson_draws(key, &rate, &draws_shape(shape, &[&rate]))).to_dtype(self.rate.dtype())
    }
}
