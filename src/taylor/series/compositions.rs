//! Primitives whose jvp rule is a larger operation of their own kind, so that its work doubles with each order.
//! At high orders they take their derivatives from a composition of products.

use super::slopes::LOW_ORDER;
use crate::control::{for_loop, while_loop};
use crate::interpreters;
use crate::ir::{DType, Linalg, Primitive};
use crate::ops::Keep;
use crate::tensor::{Op, Tensor};

/// Takes the operands, and the order up to which its derivatives must be the primitive's.
type Composition = fn(&[Tensor], usize) -> Tensor;

pub(super) fn of(op: &Op, primals: &[Tensor], order: usize) -> Option<Composition> {
    let Some(Primitive::Linalg(operation)) = op.primitive().filter(|_| order > LOW_ORDER) else { return None };
    // An operand that is no square matrix gets the primitive's error.
    let &[.., rows, columns] = primals[0].sizes() else { return None };
    rows.get().filter(|&size| size > 0 && rows == columns)?;
    Some(match operation {
        Linalg::Det => |args, _| determinant(&args[0]),
        Linalg::Cofactor => |args, _| cofactor(&args[0], &args[1..]),
        Linalg::MatrixExp => |args, order| exponential(&args[0], order),
        _ => return None,
    })
}

/// Bird's algorithm, which divides by nothing, so singular matrices are ordinary points. Its terms would cancel,
/// but hardly do near a descending diagonal.
fn determinant(a: &Tensor) -> Tensor {
    let (u, _, vh) = a.detach().svd();
    let (turned, steps) = (u.adjoint().matmul(a).matmul(&vh.adjoint()), a.size(-1).get().map_or(0, |size| size - 1));
    let last = for_loop(steps, &turned, |_, x| {
        let sums_after = x.diagonal().flip(-1).cumsum(-1).flip(-1).narrow(-1, 1, steps).pad([0, 1], 0.0);
        (sums_after.diag_embed() - x.triu(1)).matmul(&turned)
    });
    last.select(-1, 0).select(-1, 0) * (u.det() * vh.det())
}

/// The gradient of the derivative of the determinant along each of `directions` in turn.
fn cofactor(a: &Tensor, directions: &[Tensor]) -> Tensor {
    fn along(a: &Tensor, directions: &[Tensor]) -> Tensor {
        let Some((first, rest)) = directions.split_first() else { return determinant(a) };
        let tangent = Some(first.clone().into_derivative());
        let (value, mut slope) = interpreters::jvp(vec![a.clone()], vec![tangent], &mut |a| vec![along(&a[0], rest)]);
        slope.remove(0).map_or_else(|| value[0].zeros_like(), Tensor::into_value)
    }
    let (value, tape) = interpreters::vjp(vec![a.clone()], &[true], &mut |a| vec![along(&a[0], directions)]);
    let gradient = tape.pull_back_once(vec![Some(value[0].ones_like())]).remove(0);
    // The gradient of a holomorphic function is the conjugate of its derivative.
    gradient.map_or_else(|| a.zeros_like(), Tensor::into_value).conj()
}

/// Scaling and squaring. Each derivative loses a term of the power series, so that has as many more.
fn exponential(a: &Tensor, order: usize) -> Tensor {
    // 1 / 18! is the rounding of f64, and any finite norm is below 2¹⁰²⁴.
    const TERMS: usize = 18;
    let halvings = a.detach().abs().sum_dim(Keep([-2, -1])).log2().ceil().clamp(0.0, 1024.0);
    let (small, degree) = (a * (-&halvings).exp2(), TERMS + order);
    let excess = for_loop(degree, &a.zeros_like(), |i, sum| (&small + small.matmul(sum)) / (-i + degree));
    // A slow rate beside a fast one is lost in 1 + excess, so the excess of the diagonal is carried by itself.
    let on_diagonal = Tensor::identity(a.size(-1), DType::Bool);
    let square = |(left, x, excess): &(Tensor, Tensor, Tensor)| {
        let by_others = on_diagonal.if_else(0.0, x * x.t()).sum_dim(Keep(-1));
        let (squared, next) = (x.matmul(x), excess * (excess + 2.0) + by_others);
        let is_near_one = next.abs().lt(0.5);
        let next = is_near_one.if_else(next, squared.diagonal().unsqueeze(-1) - 1.0);
        let squared = (is_near_one & &on_diagonal).if_else(&next + 1.0, squared);
        (left - 1.0, left.gt(0.0).if_else(squared, x), next)
    };
    let start = (halvings, &excess + &on_diagonal, excess.diagonal().unsqueeze(-1));
    while_loop(&start, |(left, ..)| left.gt(0.0).any(), square).1
}
