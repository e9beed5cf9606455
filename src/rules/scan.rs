//! Running sums and products. The derivative of a running product is a linear recurrence, and so is
//! that of a linear recurrence: no order divides, so zeros are ordinary points.

use smallvec::smallvec;

use super::{Contributions, Primals, Tangents, add_terms};
use crate::ir::{Cumulative, DType, Primitive, Scalar, Shape, Size};
use crate::tensor::{Tensor, bind};

/// `x[i - 1]` along `dim`, with `first` in front.
pub(super) fn delayed(dim: usize, x: &Tensor, first: fn(DType) -> Scalar) -> Tensor {
    let mut one_entry = Shape::from_slice(x.sizes());
    one_entry[dim] = Size::ONE;
    let first = Tensor::from_scalar(first(x.dtype())).expand(&one_entry[..]);
    Tensor::cat(&[first, x.clone()], dim).narrow(dim, Size::ZERO, x.sizes()[dim])
}

/// y[i] = a[i] y[i - 1] + b[i], for a derivative `b`.
fn recurrence(dim: usize, a: &Tensor, b: Tensor) -> Tensor {
    bind(Primitive::StrongRecurrence(dim), [a.clone(), b])
}

/// The transpose in `b`: g[i] = a[i + 1] g[i + 1] + c[i]
fn reversed_recurrence(dim: usize, a: &Tensor, c: &Tensor) -> Tensor {
    recurrence(dim, &delayed(dim, &a.flip(dim), Scalar::zero), c.flip(dim)).flip(dim)
}

pub(super) fn cumulative_jvp(kind: Cumulative, dim: usize, primals: &Primals, tangent: Tensor) -> Tensor {
    match kind {
        Cumulative::Sum => tangent.cumsum(dim),
        // dy[i] = x[i] dy[i - 1] + y[i - 1] dx[i]
        Cumulative::Prod => {
            recurrence(dim, primals.operand(0), tangent.strong_mul(delayed(dim, primals.result(0), Scalar::one)))
        }
    }
}

pub(super) fn cumulative_vjp(kind: Cumulative, dim: usize, primals: &Primals, cotangent: &Tensor) -> Tensor {
    match kind {
        Cumulative::Sum => cotangent.flip(dim).cumsum(dim).flip(dim),
        Cumulative::Prod => reversed_recurrence(dim, primals.operand(0), cotangent).strong_mul(delayed(
            dim,
            primals.result(0),
            Scalar::one,
        )),
    }
}

/// `t[i]` times y[i - 1], which is a derivative too if the recurrence is strong. Nothing comes before y[0].
fn times_previous(primitive: &Primitive, dim: usize, primals: &Primals, t: Tensor) -> Tensor {
    let y = primals.result(0).clone();
    let y = if primitive.derivative_operands().is_empty() { y.into_derivative() } else { y };
    t.strong_mul_both(delayed(dim, &y, Scalar::absent))
}

/// dy[i] = a[i] dy[i - 1] + (y[i - 1] da[i] + db[i])
pub(super) fn recurrence_jvp(primitive: &Primitive, dim: usize, primals: &Primals, mut tangents: Tangents) -> Tensor {
    let by_a = tangents[0].take().map(|da| times_previous(primitive, dim, primals, da));
    recurrence(dim, primals.operand(0), add_terms([by_a, tangents[1].take()]))
}

pub(super) fn recurrence_vjp(primitive: &Primitive, dim: usize, primals: &Primals, g: &Tensor) -> Contributions {
    let by_b = reversed_recurrence(dim, primals.operand(0), g);
    let by_a = primals.is_tracked(0).then(|| times_previous(primitive, dim, primals, by_b.clone()));
    smallvec![by_a.map(Into::into), Some(by_b.into())]
}
