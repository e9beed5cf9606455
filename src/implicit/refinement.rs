//! Iterative refinement, until each equation holds at its own scale.
//!
//! The norm of a residual sees only the largest equations. So each round solves for what the rounds before have left,
//! without the equations that hold as well as rounding lets them.

use super::iteration::{Aim, Runner, normalized};
use super::map::LinearMap;
use crate::control::while_loop;
use crate::tensor::Tensor;
use crate::tree::Tree;

/// An answer, which stands if its relative residual `error` is within `bound`.
#[derive(Clone, Tree)]
pub(super) struct Outcome {
    pub x: Tensor,
    pub error: Tensor,
    pub bound: Tensor,
    pub steps: Tensor,
}

impl Outcome {
    pub fn has_failed(&self) -> Tensor {
        !self.error.le(&self.bound)
    }
}

#[derive(Tree)]
struct Round {
    so_far: Outcome,
    /// The right-hand side of this round.
    rest: Tensor,
    aim: Aim,
    is_first: Tensor,
    is_needed: Tensor,
}

/// `map`(x) = `rhs`.
struct Equations<'a> {
    map: LinearMap<'a>,
    rhs: Tensor,
    row_sizes: Tensor,
}

impl Runner<'_> {
    /// The x with `map`(x) = `rhs`. For `is_tentative`, see [`Aim`].
    pub fn refined(&self, map: LinearMap, rhs: &Tensor, is_tentative: bool) -> Outcome {
        // A right-hand side that is not finite is no failure of the method: it gives NaN, without a step.
        let (rhs, length) = normalized(rhs);
        let tolerance = self.scalar(self.tolerance);
        let first = Round {
            so_far: Outcome {
                x: rhs.zeros_like(),
                error: self.scalar(0.0),
                bound: tolerance.clone(),
                steps: Tensor::scalar(0_i64),
            },
            rest: rhs.clone(),
            aim: Aim { tolerance, max_steps: self.max_steps.clone(), is_tentative: Tensor::scalar(is_tentative) },
            is_first: Tensor::scalar(true),
            // Nothing is asked of the matrix for a zero, so a masked example may have any.
            is_needed: rhs.not_equal(0.0).any(),
        };
        let equations = Equations { map, row_sizes: map.row_sizes(&rhs), rhs };
        let end = while_loop(&first, |round| round.is_needed.clone(), |round| self.after(round, &equations)).so_far;
        Outcome { x: end.x * length, ..end }
    }

    /// A tolerance for what is only estimated, or held to a scale that may be far below that of the other equations.
    pub fn fair_tolerance(&self) -> f64 {
        (1e3 * self.tolerance).min(self.tolerance.sqrt())
    }

    /// Runs a round, and gives the next. One that does not converge changes nothing, and is the last.
    fn after(&self, round: &Round, Equations { map, rhs, row_sizes }: &Equations) -> Round {
        let (tolerance, fair) = (self.tolerance, self.fair_tolerance());
        let end = self.run(*map, &round.rest, &round.aim);
        let has_converged = end.remainder().le(&round.aim.tolerance);
        let x = has_converged.if_else(&round.so_far.x + &end.x, &round.so_far.x);
        let (residual, steps) = (rhs - map.apply(&x), &round.so_far.steps + &end.steps);

        // An equation's own terms, and what they would be if every unknown were as large as the largest. A solution
        // may decay through hundreds of powers of ten, so the first count only down to a share of the second.
        let (own, coarse) = (map.reach(&x) + rhs.abs(), row_sizes * x.largest() + rhs.abs());
        let allowed = (&own * fair + &coarse * tolerance.powi(2)).minimum(&coarse * tolerance);
        let error = (&residual / coarse.gt(0.0).if_else(&coarse, 1.0)).largest();

        let rounding = (8.0 * self.dtype.epsilon()).max(1e-3 * tolerance);
        let rest = residual.abs().gt(own * rounding).if_else(&residual, 0.0);
        let (length, is_unmet) = (rest.norm(), rest.abs().gt(&allowed).any());
        let is_needed = &has_converged & is_unmet & length.lt(round.rest.norm() * 0.5);
        let shortfall = (length / allowed.gt(0.0).if_else(&allowed, f64::INFINITY)).largest();
        let aim = Aim {
            tolerance: (1.0 / shortfall).clamp(tolerance, tolerance.max(0.1)),
            max_steps: &self.max_steps - &steps,
            is_tentative: &round.aim.is_tentative | error.le(tolerance),
        };

        let has_nothing = &round.is_first & !&has_converged;
        let bound = has_converged.if_else(self.scalar(self.loosest.max(fair)), fair);
        let so_far = Outcome {
            x,
            error: has_nothing.if_else(end.remainder(), error),
            bound: has_nothing.if_else(tolerance, bound),
            steps,
        };
        Round { so_far, rest, aim, is_first: Tensor::scalar(false), is_needed }
    }
}
