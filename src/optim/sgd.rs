//! Gradient descent, with momentum.

use super::optimizer::{Optimizer, pairs, setting, with_trainable, zeros_for};
use crate::ops::Operand;
use crate::tensor::{Tensor, composite};
use crate::tree::Tree;

/// Gradient descent: v ← momentum · v + gradient, and then p ← p - rate · v.
///
/// ```
/// use gradstack::optim::{Optimizer, Sgd};
/// use gradstack::prelude::*;
///
/// let (sgd, x, slope) = (Sgd::new(0.5).momentum(0.5), tensor![0.0], tensor![2.0]);
/// let (x, state) = sgd.step(&x, &slope, &sgd.init(&x));
/// assert_eq!(sgd.step(&x, &slope, &state).0, tensor![-2.5]);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Sgd {
    rate: Tensor,
    momentum: Option<Tensor>,
}

/// The state of [`Sgd`].
#[derive(Clone, Debug, PartialEq, Tree)]
#[non_exhaustive]
pub struct SgdState {
    /// How many steps were taken, as a scalar `i64`.
    pub steps: Tensor,
    /// For each trainable leaf, its velocity. There are none without momentum.
    pub velocities: Vec<Tensor>,
}

impl Sgd {
    /// Descent at `rate`, without momentum. It panics unless that is a number or a scalar, which may be traced, mapped
    /// or differentiated.
    #[track_caller]
    pub fn new(rate: impl Operand) -> Self {
        Self { rate: setting("rate", rate), momentum: None }
    }

    /// The share of its velocity that a step keeps: a number or a scalar.
    #[track_caller]
    pub fn momentum(self, momentum: impl Operand) -> Self {
        Self { momentum: Some(setting("momentum", momentum)), ..self }
    }

    fn descend(&self, pairs: Vec<(Tensor, Tensor)>, state: &SgdState) -> (Vec<Tensor>, SgdState) {
        let (leaves, mut velocities): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        let plus_multiple = |x: &Tensor, y: &Tensor, factor: &Tensor| {
            composite([x, y, factor], (), |[x, y, factor], ()| x + y * factor.to_dtype(y.dtype()))
        };
        if let Some(momentum) = &self.momentum {
            velocities = velocities.zip_leaves(&state.velocities, |slope, old| plus_multiple(slope, old, momentum));
        }
        let descent = -&self.rate;
        let moved = leaves.zip_leaves(&velocities, |leaf, velocity| plus_multiple(leaf, velocity, &descent));
        let velocities = if self.momentum.is_some() { velocities } else { vec![] };
        (moved, SgdState { steps: &state.steps + 1, velocities })
    }
}

impl Optimizer for Sgd {
    type State = SgdState;

    fn init<P: Tree>(&self, parameters: &P) -> SgdState {
        let velocities = if self.momentum.is_some() { zeros_for(parameters) } else { vec![] };
        SgdState { steps: Tensor::scalar(0_i64), velocities }
    }

    fn step<P: Tree>(&self, parameters: &P, gradient: &P, state: &SgdState) -> (P, SgdState) {
        let memory = self.momentum.is_some().then_some(&state.velocities);
        let (moved, state) = self.descend(pairs(parameters, gradient, memory.as_slice()), state);
        (with_trainable(parameters, moved), state)
    }
}
