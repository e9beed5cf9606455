//! The implicit function theorem as a custom function.

use super::map::LinearMap;
use super::traced::Traced;
use crate::error::Result;
use crate::function::{Context, Function, Setup};
use crate::tensor::Tensor;
use crate::transforms::{Call1, jvp, linearize, vjp};

/// ∂F/∂x or its transpose, at a point `x` where F is `residual`.
pub(super) struct Slope<'a> {
    pub map: LinearMap<'a>,
    pub x: &'a Tensor,
    pub residual: Tensor,
}

/// Its solutions can be differentiated. `aids` are the tensors that its own closures captured.
pub(super) trait LinearSolver: Send + Sync + 'static {
    fn solve(&self, map: LinearMap, rhs: &Tensor, aids: &[Tensor]) -> Tensor;

    /// NaN if the point is no solution. Then nothing is solved, so that an example which is masked out later
    /// cannot raise an error.
    fn solve_at_root(&self, slope: Slope, rhs: &Tensor, aids: &[Tensor]) -> Tensor;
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
        self.0.iter().zip(picked).for_each(|(&at, tensor)| all[at] = tensor.clone());
        all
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
        let (theta, aids, x) = ctx.saved();
        let varying = Varying::among(theta, |at| !dtheta[at].is_symbolic_zero());
        let of_theta = |picked: &Vec<Tensor>| self.residual.at(&varying.put(picked, theta.clone()), x);
        let (_, drift) = jvp(of_theta, &varying.pick(theta), &varying.pick(dtheta));
        let (residual, push) = linearize(|x: &Tensor| self.residual.at(theta, x), x);
        let map = LinearMap { operator: &|dx| push.call(dx), is_transposed: false };
        Ok(self.linear.solve_at_root(Slope { map, x, residual }, &-drift, aids))
    }

    /// θ̄ = -(∂F/∂θ)ᵀ (∂F/∂x)⁻ᵀ x̄
    fn backward(&self, ctx: &Context<Point>, grad: &Tensor) -> Result<Point> {
        let (theta, aids, x) = ctx.saved();
        let (residual, pull) = vjp(|x: &Tensor| self.residual.at(theta, x), x);
        let map = LinearMap { operator: &|cotangent| pull.call(cotangent), is_transposed: true };
        let multiplier = self.linear.solve_at_root(Slope { map, x, residual }, &-grad, aids);
        let varying = Varying::among(theta, |at| ctx.needs_input_grad(at));
        let of_theta = |picked: &Vec<Tensor>| self.residual.at(&varying.put(picked, theta.clone()), x);
        let grads = vjp(of_theta, &varying.pick(theta)).1.call(&multiplier);
        let zeros = |like: &[Tensor]| vec![Tensor::symbolic_zero(); like.len()];
        Ok((varying.put(&grads, zeros(theta)), zeros(aids), Tensor::symbolic_zero()))
    }
}
