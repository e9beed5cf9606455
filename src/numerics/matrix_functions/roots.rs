//! The square root and the orthogonal polar factor. Their derivatives solve a Sylvester equation, and so do those
//! of its solution. That divides by sums of eigenvalues, and never by differences.

use super::eigen::{Eigen, symmetric, without_noise};
use crate::error::Result;
use crate::function::{Context, Function, Setup};
use crate::tensor::Tensor;

/// A symmetric matrix, with its factorisation.
type Factored = (Tensor, Eigen);

/// It has the same value, but another derivative in a direction that is not symmetric.
fn adjoint((x, eigen): &Factored) -> Factored {
    (x.adjoint(), eigen.clone())
}

pub(super) fn square_root(a: &Tensor) -> Tensor {
    let Eigen { values, vectors } = Eigen::of_semidefinite(a);
    MatrixSqrt.apply(&(a.clone(), Eigen { values: values.sqrt(), vectors }))
}

/// For a matrix that is not wide.
pub(super) fn orthogonal_factor(a: &Tensor) -> Tensor {
    let (left, values, vh) = a.detach().svd();
    let vectors = vh.adjoint();
    let values = without_noise(&a.detach(), [&left, &vectors], values);
    MatrixPolar.apply(&(a.clone(), left, Eigen { values, vectors }))
}

/// The y with x y + y x = c.
fn sylvester(x: &Factored, c: &Tensor) -> Tensor {
    Sylvester.apply(&(x.clone(), c.clone()))
}

struct Sylvester;

impl Function for Sylvester {
    type Input = (Factored, Tensor);
    type Output = Tensor;
    type Saved = (Factored, Tensor);
    const GENERATE_VMAP_RULE: bool = true;

    fn forward(&self, ((_, eigen), c): &Self::Input) -> Result<Tensor> {
        Ok(eigen.outward(&(eigen.inward(c) / (eigen.values.unsqueeze(1) + &eigen.values)), [c]))
    }

    fn setup_context(&self, setup: &mut Setup, (x, _): &Self::Input, y: &Tensor) -> Self::Saved {
        setup.set_materialize_grads(false);
        (x.clone(), y.clone())
    }

    fn jvp(&self, ctx: &Context<Self::Saved>, ((dx, _), dc): &Self::Input) -> Result<Tensor> {
        let (x, y) = ctx.saved();
        Ok(if dx.is_symbolic_zero() { sylvester(x, dc) } else { sylvester(x, &(dc - dx.matmul(y) - y.matmul(dx))) })
    }

    fn backward(&self, ctx: &Context<Self::Saved>, g: &Tensor) -> Result<Self::Input> {
        let (x, y) = ctx.saved();
        let for_c = sylvester(&adjoint(x), g);
        let for_x = match ctx.needs_input_grad(0) {
            true => -(for_c.matmul(&y.adjoint()) + y.adjoint().matmul(&for_c)),
            false => Tensor::symbolic_zero(),
        };
        Ok(((for_x, Eigen::no_derivative()), for_c))
    }
}

/// It takes a, and the factorisation of its root x. From x x = a: x dx + dx x = da.
struct MatrixSqrt;

impl Function for MatrixSqrt {
    type Input = (Tensor, Eigen);
    type Output = Tensor;
    type Saved = Factored;
    const GENERATE_VMAP_RULE: bool = true;

    fn forward(&self, (_, root): &Self::Input) -> Result<Tensor> {
        Ok(root.with_values(&root.values))
    }

    fn setup_context(&self, _: &mut Setup, (_, root): &Self::Input, x: &Tensor) -> Factored {
        (x.clone(), root.clone())
    }

    fn jvp(&self, ctx: &Context<Factored>, (da, _): &Self::Input) -> Result<Tensor> {
        Ok(sylvester(ctx.saved(), da))
    }

    fn backward(&self, ctx: &Context<Factored>, g: &Tensor) -> Result<Self::Input> {
        Ok((sylvester(&adjoint(ctx.saved()), g), Eigen::no_derivative()))
    }
}

/// It takes a = u p, its left singular vectors, and the factorisation of p, and gives u.
struct MatrixPolar;

/// a, u and the factorisation of p.
type Polar = (Tensor, Tensor, Eigen);

/// uᴴ du is skew, and p ω + ω p = uᴴ da - daᴴ u gives it. Outside the span of u, du is da p⁻¹.
///
/// u is the gradient of the sum of the singular values, so this map is its own adjoint.
fn polar_slope((a, u, eigen): &Polar, da: &Tensor) -> Tensor {
    let (p, inside) = ((symmetric(&u.adjoint().matmul(a)), eigen.clone()), u.adjoint().matmul(da));
    let turn = u.matmul(&sylvester(&p, &(&inside - inside.adjoint())));
    if a.size(0) == a.size(1) {
        return turn;
    }
    let inverse = sylvester(&p, &(2.0 * Tensor::identity(a.size(1), a.dtype())));
    turn + (da - u.matmul(&inside)).matmul(&inverse)
}

impl Function for MatrixPolar {
    type Input = (Tensor, Tensor, Eigen);
    type Output = Tensor;
    type Saved = Polar;
    const GENERATE_VMAP_RULE: bool = true;

    fn forward(&self, (_, left, eigen): &Self::Input) -> Result<Tensor> {
        Ok(left.matmul(&eigen.vectors.adjoint()))
    }

    fn setup_context(&self, _: &mut Setup, (a, _, eigen): &Self::Input, u: &Tensor) -> Polar {
        (a.clone(), u.clone(), eigen.clone())
    }

    fn jvp(&self, ctx: &Context<Polar>, (da, ..): &Self::Input) -> Result<Tensor> {
        Ok(polar_slope(ctx.saved(), da))
    }

    fn backward(&self, ctx: &Context<Polar>, g: &Tensor) -> Result<Self::Input> {
        Ok((polar_slope(ctx.saved(), g), Tensor::symbolic_zero(), Eigen::no_derivative()))
    }
}
