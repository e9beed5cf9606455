//! Whether the point that a solver found is near enough to a root to have that root's derivatives.
//!
//! A small residual does not tell. On a fine mesh every smooth function has one, and so has every point of an equation
//! whose unknowns are all small. So a step of Newton's method estimates the error, and that is judged.

use super::convergence::revised_if;
use super::map::Operator;
use crate::error::catch;
use crate::interpreters::Body;
use crate::tensor::Tensor;
use crate::transforms::{Call1, Linear, linearize, vjp};

/// How many times the tolerance of the residual the error may be. Solvers stop on the residual, which is smaller.
const ERROR_PER_RESIDUAL: f64 = 30.0;

/// A point `x` at which the `equation` F is `residual`. Nothing here has a derivative.
pub(super) struct Candidate<'a> {
    pub x: Tensor,
    pub residual: Tensor,
    pub equation: Operator<'a>,
    pub has_user_rules: bool,
    /// At any point, the product of ∂F/∂θ or of its transpose with one irregular direction.
    pub drift: &'a dyn Fn(&Tensor) -> Vec<Tensor>,
}

/// What a linear solver knows of J = ∂F/∂x at the candidate.
#[derive(Clone, Copy)]
pub(super) struct Jacobian<'a> {
    /// |J| v: the most that each equation changes by, if the unknowns move by v.
    pub reach: Operator<'a>,
    /// J⁻¹ v, or NaN if that cannot be found.
    pub inverse: Operator<'a>,
}

type Slope = Linear<Tensor, Tensor>;

impl Candidate<'_> {
    /// Whether moving each unknown by `tolerance` · (1 + |x|) could account for the residual.
    pub fn is_near(&self, tolerance: f64, reach: Operator) -> Tensor {
        self.residual.abs().le(reach(&((1.0 + self.x.abs()) * tolerance))).all()
    }

    /// Whether it `is_near`, and Newton's method would leave its derivatives as they are.
    pub fn is_root(&self, tolerance: f64, is_near: Tensor, jacobian: Jacobian) -> Tensor {
        // A residual that is all rounding needs no step, unless the condition number can make it matter. That of a
        // mesh is at most the square of its size.
        let rounding = 4.0 * self.x.dtype().epsilon();
        let is_harmless = |size: usize| rounding * (size as f64).powi(2) <= ERROR_PER_RESIDUAL * tolerance;
        let floor = match self.x.size(0).get().is_some_and(is_harmless) {
            true => (jacobian.reach)(&self.x.abs()) * rounding,
            false => self.x.zeros_like(),
        };
        let is_in_doubt = &is_near & self.residual.abs().gt(floor).any();
        revised_if(&is_in_doubt, is_near, || self.withstands_a_step(tolerance, jacobian))
    }

    /// An unknown whose step is small beside itself is settled. Another may be unconverged, or only happen to lie near
    /// 0. It passes if its step changes neither of the slopes that the derivative is made of.
    fn withstands_a_step(&self, tolerance: f64, Jacobian { reach, inverse }: Jacobian) -> Tensor {
        let (x, step, margin) = (&self.x, inverse(&self.residual), ERROR_PER_RESIDUAL * tolerance);
        let holds = |residual: &Tensor, x: &Tensor| residual.abs().le(reach(&x.abs()) * tolerance).all();
        let is_short = step.largest().le((1.0 + x.largest()) * margin);
        let unsettled = step.abs().gt(x.abs() * margin).if_else(&step, 0.0);

        let by_steps = revised_if(&unsettled.not_equal(0.0).any(), is_short.clone(), || {
            // Where the root is exactly 0, so may a slope by θ be, and no error is small beside that.
            let vanishes = (x - &step).abs().lt(step.abs() * 0.1);
            let snapped = vanishes.if_else(0.0, x - &step);
            let is_zero = vanishes & holds(&(self.equation)(&snapped), &snapped);
            let keeps_drift = self.keeps_drift(&is_zero.if_else(0.0, &unsettled), margin);
            &is_short & keeps_drift & self.keeps_slope(&unsettled, margin, reach)
        });
        step.isnan().any().if_else(holds(&self.residual, x), by_steps)
    }

    /// Whether each equation's slope along the step is the same at both of its ends.
    fn keeps_slope(&self, step: &Tensor, margin: f64, reach: Operator) -> Tensor {
        let (Some(before), Some(after)) = (self.slope_at(&self.x), self.slope_at(&(&self.x - step))) else {
            return Tensor::scalar(true);
        };
        let allowed = reach(&step.abs().maximum(self.x.abs() * margin)) * margin;
        (after.call(step) - before.call(step)).abs().le(allowed).all()
    }

    /// Whether ∂F/∂θ is the same at both ends of the step, beside its largest entries.
    fn keeps_drift(&self, step: &Tensor, margin: f64) -> Tensor {
        let largest = |leaves: &[Tensor]| {
            let each = leaves.iter().map(|leaf| leaf.largest().to_dtype(step.dtype()));
            each.fold(Tensor::zeros([], step.dtype()), |most, own| most.maximum(own))
        };
        let (before, after) = ((self.drift)(&self.x), (self.drift)(&(&self.x - step)));
        let changes: Vec<_> = after.iter().zip(&before).map(|(after, before)| after - before).collect();
        !largest(&changes).gt(largest(&before) * margin)
    }

    /// ∂F/∂x at a point, by either mode. `None` if a user's rules give only its transpose.
    pub fn slope_at(&self, point: &Tensor) -> Option<Slope> {
        let forward = || linearize(self.equation, point).1;
        if !self.has_user_rules {
            return Some(forward());
        }
        let reverse_twice = || {
            let pull = vjp(self.equation, point).1;
            vjp(|cotangent: &Tensor| pull.call(cotangent), point).1
        };
        let has_rules =
            |way: &&dyn Fn() -> Slope| catch(|| Body::trace(vec![], &mut |_| vec![way().call(point)])).is_ok();
        [&forward as &dyn Fn() -> Slope, &reverse_twice].into_iter().find(has_rules).map(|way| way())
    }
}
