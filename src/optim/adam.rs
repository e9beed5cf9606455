//! Adam, with decoupled weight decay.

use super::optimizer::{Optimizer, pairs, setting, with_trainable, zeros_for};
use crate::error::require;
use crate::ir::{Element, Scalar};
use crate::ops::Operand;
use crate::tensor::{Cost, Tensor, Tensors, composite_of_list, listed};
use crate::tree::Tree;

/// Adam: p ← p - rate · (m / (√v + ε) + decay · p), where m and v are running means of the gradient and of its square,
/// corrected for their start at 0. With a decay it is PyTorch's `AdamW`.
///
/// A step can be differentiated, also where a gradient has been 0 throughout. Where v overflows, the parameter
/// becomes NaN.
///
/// ```
/// use gradstack::optim::{Adam, Optimizer};
/// use gradstack::prelude::*;
///
/// let x = tensor![1.0, 1.0];
/// let state = Adam::new(0.1).init(&x);
/// // A schedule is a rate that is computed from the state.
/// let (x, _) = Adam::new(0.1 / (&state.steps + 1)).step(&x, &tensor![100.0, -0.01], &state);
/// assert_eq!(format!("{x:.3}"), "[0.900, 1.100]");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Adam {
    rate: Tensor,
    weight_decay: Option<Tensor>,
    betas: [f64; 2],
    epsilon: f64,
}

/// The state of [`Adam`].
#[derive(Clone, Debug, PartialEq, Tree)]
#[non_exhaustive]
pub struct AdamState {
    /// How many steps were taken, as a scalar `i64`.
    pub steps: Tensor,
    /// For each trainable leaf, the running mean of its gradient.
    pub means: Vec<Tensor>,
    /// For each trainable leaf, the running mean of its gradient's square.
    pub squares: Vec<Tensor>,
}

impl Adam {
    /// Adam at `rate`, without decay. It panics unless that is a number or a scalar, which may be traced, mapped or
    /// differentiated.
    #[track_caller]
    pub fn new(rate: impl Operand) -> Self {
        Self { rate: setting("rate", rate), weight_decay: None, betas: [0.9, 0.999], epsilon: 1e-8 }
    }

    /// Also shrinks each parameter by rate · `decay` of itself in each step. It is a number or a scalar.
    #[track_caller]
    pub fn weight_decay(self, decay: impl Operand) -> Self {
        Self { weight_decay: Some(setting("weight_decay", decay)), ..self }
    }

    /// The shares that the two running means keep in each step, by default 0.9 and 0.999. It panics unless both are at
    /// least 0 and less than 1.
    #[track_caller]
    pub fn betas(self, of_mean: f64, of_square: f64) -> Self {
        let betas = [of_mean, of_square];
        require!(betas.iter().all(|beta| (0.0..1.0).contains(beta)), Value, "betas: {betas:?} are not both in 0..1");
        Self { betas, ..self }
    }

    /// The ε that is added to the root, by default 1e-8. It panics if that is negative.
    #[track_caller]
    pub fn epsilon(self, epsilon: f64) -> Self {
        require!(epsilon >= 0.0, Value, "epsilon: {epsilon} is not 0 or more");
        Self { epsilon, ..self }
    }

    fn descend(&self, pairs: Vec<(Tensor, Tensor)>, old: &AdamState) -> (Vec<Tensor>, AdamState) {
        let mut new = AdamState { steps: &old.steps + 1, means: vec![], squares: vec![] };
        let [mean_weight, square_weight] = self.betas.map(|beta| 1.0 - Tensor::scalar(beta).pow(&new.steps));
        let mut moved = Vec::new();
        let numbers = [self.betas[0], self.betas[1], self.epsilon].map(Scalar::F64);
        let advance = |[leaf, slope, mean, square]: [Tensor; 4]| {
            let always = [&leaf, &slope, &mean, &square, &mean_weight, &square_weight, &self.rate];
            let operands: Vec<&Tensor> = always.into_iter().chain(&self.weight_decay).collect();
            let advanced = composite_of_list(Cost::PASSES, &operands, numbers, advanced);
            [0, 1, 2].map(|at| advanced[at].clone())
        };
        for (at, (leaf, slope)) in pairs.into_iter().enumerate() {
            let whole = [leaf, slope, old.means[at].clone(), old.squares[at].clone()];
            // Each part of a complex number is a parameter of its own.
            let [leaf, mean, square] = if whole[0].dtype().is_complex() {
                let [re, im] = [Tensor::real, Tensor::imag].map(|part| advance(whole.each_ref().map(part)));
                [0, 1, 2].map(|at| Tensor::complex(&re[at], &im[at]))
            } else {
                advance(whole)
            };
            moved.push(leaf);
            new.means.push(mean);
            new.squares.push(square);
        }
        (moved, new)
    }
}

/// One real leaf after a step, with its mean and its mean square. The weight decay is the last operand, if there is one.
fn advanced(operands: &[&Tensor], numbers: &[Scalar; 3]) -> Tensors {
    let &[leaf, slope, mean, square, mean_weight, square_weight, rate, ref decay @ ..] = operands else {
        unreachable!("a step has these operands")
    };
    let [of_mean, of_square, epsilon] = numbers.map(f64::from_scalar);
    let like_leaf = |scalar: &Tensor| scalar.to_dtype(leaf.dtype());
    // In this order no step overflows unless the state does.
    let square = of_square * square + (1.0 - of_square) * slope * slope;
    let mean = of_mean * mean + (1.0 - of_mean) * slope;
    // The root's infinite slope at 0 would meet a mean of 0.
    let spread = square.equal(0.0).if_else(0.0, square.sqrt() / like_leaf(square_weight).sqrt());
    // A state that has overflowed would stop its parameter for good, and in silence.
    let spread = square.equal(f64::INFINITY).if_else(f64::NAN, spread);
    let direction = &mean / like_leaf(mean_weight) / (spread + epsilon);
    let direction = decay.iter().fold(direction, |direction, decay| direction + like_leaf(decay) * leaf);
    listed([leaf - like_leaf(rate) * direction, mean, square])
}

impl Optimizer for Adam {
    type State = AdamState;

    fn init<P: Tree>(&self, parameters: &P) -> AdamState {
        AdamState { steps: Tensor::scalar(0_i64), means: zeros_for(parameters), squares: zeros_for(parameters) }
    }

    fn step<P: Tree>(&self, parameters: &P, gradient: &P, state: &AdamState) -> (P, AdamState) {
        let (moved, state) = self.descend(pairs(parameters, gradient, &[&state.means, &state.squares]), state);
        (with_trainable(parameters, moved), state)
    }
}
