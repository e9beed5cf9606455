//! The implicit function theorem as a custom function.

use super::candidate::Candidate;
use super::convergence::revised_if;
use super::iteration::normalized;
use super::least_squares::deflated;
use super::map::{LinearMap, irregular};
use super::traced::{Traced, without_derivatives};
use crate::error::Result;
use crate::function::{Context, Function, Setup};
use crate::ir::DType;
use crate::ops::operation;
use crate::tensor::Tensor;
use crate::transforms::{Call1, jvp, linearize, vjp};

/// What a linear system is solved for, which decides what happens if its matrix is singular.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// The user's own system. It is an error.
    Solution,
    /// It gives NaN, since the tangent may yet be masked out.
    Tangent,
    /// It is an error, unless the cotangent is 0, as it is for a root that was masked out.
    Cotangent,
    /// A step of Newton's method, of which a few digits suffice. Any failure gives NaN.
    Estimate,
}

impl Purpose {
    /// For ∂F/∂x or its transpose, as a rule gives it.
    pub fn of_derivative(map: LinearMap) -> Self {
        if map.is_transposed { Self::Cotangent } else { Self::Tangent }
    }

    /// The solution `x` for a derivative `rhs`, or the error that is due if the matrix `is_singular`.
    pub fn unless_singular(self, is_singular: &Tensor, rhs: &Tensor, x: Tensor) -> Tensor {
        if self != Self::Cotangent || is_singular.is_known_false() {
            return x;
        }
        // A 1 × 1 system raises it. The real matrix cannot: a batch of cotangents shares its factors.
        let pivot = (!(is_singular & rhs.abs().gt(0.0).any())).to_dtype(x.dtype());
        operation("implicit derivative", &[], || pivot.reshape([1, 1]).solve(&Tensor::ones([1], x.dtype()))) * x
    }
}

/// Its solutions can be differentiated. `aids` are the tensors that its own closures captured.
pub(super) trait LinearSolver: Send + Sync + 'static {
    fn solve(&self, map: LinearMap, rhs: &Tensor, aids: &[Tensor]) -> Tensor;

    /// For ∂F/∂x or its transpose at the candidate. It is NaN if that is no root. Then nothing is solved, so that an
    /// example which is masked out later cannot raise an error.
    fn solve_at_root(&self, map: LinearMap, candidate: &Candidate, rhs: &Tensor, aids: &[Tensor]) -> Tensor;

    /// If it solves by a pseudo-inverse: the relative residual beyond which the matrix must have been singular.
    fn least_squares_beyond(&self, _: DType) -> Option<f64> {
        None
    }
}

/// `(θ, aids, x) -> x`, where `residual(θ.., x) = 0`.
///
/// Its rules are evaluated at its output, not at the input of equal value. The output has these very rules
/// under any outer transform, which gives the higher orders.
pub(super) struct ImplicitRoot {
    pub residual: Traced,
    pub linear: Box<dyn LinearSolver>,
}

type Point = (Vec<Tensor>, Vec<Tensor>, Tensor);

/// The positions in θ of the tensors that vary. The others must stay out: 0 times an infinite slope is NaN.
struct Varying(Vec<usize>);

impl Varying {
    fn among(theta: &[Tensor], varies: impl Fn(usize) -> bool) -> Self {
        Self((0..theta.len()).filter(|&at| theta[at].dtype().is_differentiable() && varies(at)).collect())
    }

    fn pick(&self, all: &[Tensor]) -> Vec<Tensor> {
        self.0.iter().map(|&at| all[at].clone()).collect()
    }

    fn put(&self, picked: &[Tensor], mut all: Vec<Tensor>) -> Vec<Tensor> {
        for (&at, tensor) in self.0.iter().zip(picked) {
            all[at] = tensor.clone();
        }
        all
    }
}

impl ImplicitRoot {
    /// F at `x`, as a function of the tensors that vary.
    fn of_theta(&self, theta: &[Tensor], varying: &Varying, x: &Tensor) -> impl Fn(&Vec<Tensor>) -> Tensor {
        move |picked| self.residual.at(&varying.put(picked, theta.to_vec()), x)
    }

    /// Solves with `map`, which is ∂F/∂x or its transpose at a point where F is `residual`.
    fn solve(
        &self,
        (theta, aids, x): &Point,
        varying: &Varying,
        residual: &Tensor,
        map: LinearMap,
        rhs: &Tensor,
    ) -> Tensor {
        let theta: Vec<_> = theta.iter().map(Tensor::detach).collect();
        // The check takes the mode of the derivative itself, for which the equation is known to have rules.
        let drift = &|x: &Tensor| {
            let (f, picked) = (self.of_theta(&theta, varying, x), varying.pick(&theta));
            let direction = |(like, seed)| irregular(like, &Tensor::scalar(seed));
            match map.is_transposed {
                true => vjp(f, &picked).1.call(&direction((x, 0_i64))),
                false => vec![jvp(f, &picked, &picked.iter().zip(0..).map(direction).collect()).1],
            }
        };
        let candidate = Candidate {
            x: x.detach(),
            residual: residual.detach(),
            equation: &|x| self.residual.at(&theta, x),
            has_user_rules: self.residual.graph.ops().any(|op| op.has_user_rules()),
            drift,
        };
        self.linear.solve_at_root(map, &candidate, rhs, aids)
    }

    /// The shortest solution x of a singular system stays orthogonal to the null space, and so turns with it. For the
    /// part `null` of a cotangent in that space, this adds nullᵀ dA A⁺ x to `grads`.
    fn with_turn(
        &self,
        (theta, aids, x): &Point,
        varying: &Varying,
        map: LinearMap,
        null: &Tensor,
        grads: &[Tensor],
    ) -> Vec<Tensor> {
        let solve = || deflated(map, x, &normalized(null).0, |map, x| self.linear.solve(map, x, aids));
        let (preimage, origin) = (without_derivatives(&mut || vec![solve()]).remove(0), x.zeros_like());
        let [at_preimage, at_origin] = [&preimage, &origin].map(|x| self.of_theta(theta, varying, x));
        let product = |picked: &Vec<Tensor>| at_preimage(picked) - at_origin(picked);
        let turns = vjp(product, &varying.pick(theta)).1.call(null);
        grads.iter().zip(turns).map(|(grad, turn)| grad + turn).collect()
    }
}

impl Function for ImplicitRoot {
    type Input = Point;
    type Output = Tensor;
    type Saved = Point;

    const GENERATE_VMAP_RULE: bool = true;

    fn forward(&self, (.., x): &Point) -> Result<Tensor> {
        Ok(x.clone())
    }

    fn setup_context(&self, setup: &mut Setup, (theta, aids, _): &Point, x: &Tensor) -> Point {
        setup.set_materialize_grads(false);
        (theta.clone(), aids.clone(), x.clone())
    }

    /// dx = -(∂F/∂x)⁻¹ ∂F/∂θ dθ
    fn jvp(&self, ctx: &Context<Point>, (dtheta, ..): &Point) -> Result<Tensor> {
        let point @ (theta, _, x) = ctx.saved();
        let varying = Varying::among(theta, |at| !dtheta[at].is_symbolic_zero());
        let (_, drift) = jvp(self.of_theta(theta, &varying, x), &varying.pick(theta), &varying.pick(dtheta));
        let (residual, push) = linearize(|x: &Tensor| self.residual.at(theta, x), x);
        let map = LinearMap { operator: &|dx| push.call(dx), is_transposed: false };
        Ok(self.solve(point, &varying, &residual, map, &-drift))
    }

    /// θ̄ = -(∂F/∂θ)ᵀ (∂F/∂x)⁻ᵀ x̄
    fn backward(&self, ctx: &Context<Point>, grad: &Tensor) -> Result<Point> {
        let point @ (theta, _, x) = ctx.saved();
        let (residual, pull) = vjp(|x: &Tensor| self.residual.at(theta, x), x);
        let map = LinearMap { operator: &|cotangent| pull.call(cotangent), is_transposed: true };
        let varying = Varying::among(theta, |at| ctx.needs_input_grad(at));
        let multiplier = self.solve(point, &varying, &residual, map, &-grad);
        let mut grads = vjp(self.of_theta(theta, &varying, x), &varying.pick(theta)).1.call(&multiplier);
        if let Some(tolerance) = self.linear.least_squares_beyond(x.dtype()) {
            let null = (map.apply(&multiplier) + grad).detach();
            let is_singular = null.norm().gt(grad.detach().norm() * (2.0 * tolerance));
            grads = revised_if(&is_singular, grads.clone(), || self.with_turn(point, &varying, map, &null, &grads));
        }
        let zeros = |like: &[Tensor]| vec![Tensor::symbolic_zero(); like.len()];
        Ok((varying.put(&grads, zeros(theta)), zeros(&point.1), Tensor::symbolic_zero()))
    }
}
