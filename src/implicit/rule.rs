//! The implicit function theorem as a custom function.

use super::Gmres;
use super::convergence::Tolerance;
use super::residual::Residual;
use crate::error::Result;
use crate::function::{Context, Function, Setup};
use crate::interpreters::Body;
use crate::ir::Primitive;
use crate::tensor::{Tensor, bind};
use crate::transforms::{Call1, jvp, linearize, vjp, vmap};

/// A linear map of vectors.
pub(super) type Operator<'a> = &'a dyn Fn(&Tensor) -> Tensor;

#[derive(Clone, Copy)]
pub(super) enum LinearSolver {
    Dense(Tolerance),
    MatrixFree(Gmres),
}

/// ∂F/∂x or its transpose, at a point `x` where F is `residual`.
struct Slope<'a> {
    operator: Operator<'a>,
    is_transposed: bool,
    x: &'a Tensor,
    residual: Tensor,
}

impl LinearSolver {
    /// NaN if the point is no solution. Then nothing is solved, so that an example which is masked out later
    /// cannot raise an error.
    fn solve(self, Slope { operator, is_transposed, x, residual }: Slope, rhs: &Tensor) -> Tensor {
        let (is_solved, solution) = match self {
            Self::Dense(tolerance) => {
                let identity = bind(Primitive::Eye(rhs.size(0), rhs.dtype()), []);
                let matrix = vmap(operator).out_dims(1).call(&identity);
                let jacobian = if is_transposed { matrix.t() } else { matrix.clone() };
                let reach = |moves: Tensor| jacobian.detach().abs().matmul(&moves);
                let Some(is_solved) = tolerance.admits(x, &residual, reach) else { return matrix.solve(rhs) };
                let solution = is_solved.if_else(matrix, identity).solve(rhs);
                (is_solved, solution)
            }
            Self::MatrixFree(gmres) => {
                // One product with an irregular vector shows how large the entries are.
                let probe = || (Tensor::iota(x.size(0)).to_dtype(x.dtype()) * GOLDEN_ANGLE).cos();
                let reach = |moves: Tensor| operator(&probe()).peak(&[0]) * moves.peak(&[0]);
                let Some(is_solved) = gmres.residual_tolerance.admits(x, &residual, reach) else {
                    return gmres.solve(operator, rhs);
                };
                let solution = gmres.solve(operator, &is_solved.if_else(rhs, 0.0));
                (is_solved, solution)
            }
        };
        solution * is_solved.if_else(Tensor::ones([], x.dtype()), f64::NAN)
    }
}

const GOLDEN_ANGLE: f64 = 2.399963229728653;

pub(super) fn apply(residual: Body, linear: LinearSolver, x: Tensor) -> Tensor {
    let (residual, theta) = Residual::new(residual);
    ImplicitRoot { residual, linear }.apply(&(theta, x))
}

/// `(θ, x) -> x`, where `residual(θ.., x) = 0`.
///
/// Its rules are evaluated at its output, not at the input of equal value. The output has these very rules
/// under any outer transform, which gives the higher orders.
struct ImplicitRoot {
    residual: Residual,
    linear: LinearSolver,
}

type Point = (Vec<Tensor>, Tensor);

/// The positions in θ of the tensors that vary. The others must stay out: 0 times an infinite slope is NaN.
struct Varying(Vec<usize>);

impl Varying {
    fn among(theta: &[Tensor], varies: impl Fn(usize) -> bool) -> Self {
        Self((0..theta.len()).filter(|&at| theta[at].dtype().is_float() && varies(at)).collect())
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

    fn forward(&self, (_, x): &Point) -> Result<Tensor> {
        Ok(x.clone())
    }

    fn setup_context(&self, setup: &mut Setup, (theta, _): &Point, x: &Tensor) -> Point {
        setup.set_materialize_grads(false);
        (theta.clone(), x.clone())
    }

    /// dx = -(∂F/∂x)⁻¹ ∂F/∂θ dθ
    fn jvp(&self, ctx: &Context<Point>, (dtheta, _): &Point) -> Result<Tensor> {
        let (theta, x) = ctx.saved();
        let varying = Varying::among(theta, |at| !dtheta[at].is_symbolic_zero());
        let of_theta = |picked: &Vec<Tensor>| self.residual.at(&varying.put(picked, theta.clone()), x);
        let (_, drift) = jvp(of_theta, &varying.pick(theta), &varying.pick(dtheta));
        let (residual, push) = linearize(|x: &Tensor| self.residual.at(theta, x), x);
        Ok(self.linear.solve(Slope { operator: &|dx| push.call(dx), is_transposed: false, x, residual }, &-drift))
    }

    /// θ̄ = -(∂F/∂θ)ᵀ (∂F/∂x)⁻ᵀ x̄
    fn backward(&self, ctx: &Context<Point>, grad: &Tensor) -> Result<Point> {
        let (theta, x) = ctx.saved();
        let (residual, pull) = vjp(|x: &Tensor| self.residual.at(theta, x), x);
        let slope = Slope { operator: &|cotangent| pull.call(cotangent), is_transposed: true, x, residual };
        let multiplier = self.linear.solve(slope, &-grad);
        let varying = Varying::among(theta, |at| ctx.needs_input_grad(at));
        let of_theta = |picked: &Vec<Tensor>| self.residual.at(&varying.put(picked, theta.clone()), x);
        let grads = vjp(of_theta, &varying.pick(theta)).1.call(&multiplier);
        Ok((varying.put(&grads, vec![Tensor::symbolic_zero(); theta.len()]), Tensor::symbolic_zero()))
    }
}
