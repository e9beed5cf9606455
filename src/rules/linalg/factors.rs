//! The derivatives of QR, and what those of all factorisations share.
//!
//! Where a factor is not determined, as for dependent columns, its derivative divides by 0, or by mere rounding error.
//! Such a divisor is made NaN, so that the derivative is NaN and not a plausible wrong number.
//!
//! For complex matrices, read ᵀ as ᴴ and "symmetric" as "Hermitian".

use super::products::{per_matrix, triangle};
use crate::ir::{DType, Linalg::SolveLower, Linalg::SolveUpper, Precision};
use crate::tensor::Tensor;

/// The adjoint of a derivative.
pub(super) fn mirrored(t: &Tensor) -> Tensor {
    t.t().conjugated()
}

pub(super) fn symmetric(t: &Tensor) -> Tensor {
    (t + mirrored(t)).strong_mul(0.5)
}

pub(super) fn diagonal_mask(matrices: &Tensor) -> Tensor {
    Tensor::identity(matrices.size(-1), DType::Bool)
}

/// Where `x` cannot be told from the rounding error of the largest entry of `sources` along `dim`.
pub(super) fn is_noise(x: &Tensor, sources: &Tensor, dim: usize) -> Tensor {
    // Kernels work in f64, so f32 has only the rounding of its inputs and results.
    let error = match x.dtype().precision() {
        Precision::Single => 8.0 * x.dtype().epsilon(),
        Precision::Double => 256.0 * x.dtype().epsilon(),
    };
    x.detach().abs().le(sources.peak(&[dim]) * error)
}

/// The leading square of r, with NaN for each column that depends on those before it.
fn leading_square(r: &Tensor) -> Tensor {
    let square = r.narrow(-1, 0, r.size(-2));
    is_noise(&square.diagonal().unsqueeze(-2), &square, r.ndim() - 2).if_else(f64::NAN, square)
}

/// What lies below the diagonal, and half of that diagonal if it is complex: that of a real skew matrix is 0.
fn skew_half(x: &Tensor) -> Tensor {
    if x.dtype().is_complex() { diagonal_mask(x).if_else(x * 0.5, x.tril(-1)) } else { x.tril(-1) }
}

/// The skew matrix that differs from `x` by an upper triangle with a real diagonal.
fn skew_from_lower(x: &Tensor) -> Tensor {
    let lower = skew_half(x);
    &lower - lower.adjoint()
}

/// For the leading columns, b = da r⁻¹ has qᵀ b = qᵀ dq + dr r⁻¹, which is skew plus upper triangular.
pub(super) fn qr_jvp(q: &Tensor, r: &Tensor, da: &Tensor) -> [Tensor; 2] {
    let b = leading_square(r).t().solved(SolveLower, &da.narrow(-1, 0, q.size(-1)).t()).t();
    let inside = q.adjoint().matmul(&b);
    let turn = skew_from_lower(&inside);
    let (dq, dr) = (b + q.matmul(&(&turn - inside)), q.adjoint().matmul(da) - turn.matmul(r));
    [per_matrix(dq, [da]), per_matrix(dr, [da]).only_where(&triangle(r, Tensor::triu))]
}

pub(super) fn qr_vjp(q: &Tensor, r: &Tensor, given @ [for_q, for_r]: [Option<&Tensor>; 2]) -> Tensor {
    let for_q = for_q.cloned().unwrap_or_else(|| q.zeros_like());
    let for_r = for_r.map_or_else(|| r.zeros_like(), |g| g.triu(0));
    let inside = q.adjoint().matmul(&for_q);
    let for_turn = &inside - for_r.matmul(&r.adjoint());
    let for_b = for_q + q.matmul(&(skew_half(&(&for_turn - for_turn.adjoint())) - inside));
    let leading = leading_square(r).solved(SolveUpper, &for_b.adjoint()).adjoint();
    let direct = q.matmul(&for_r);
    let others = direct.narrow(-1, 0, r.size(-1) - r.size(-2)).zeros_like();
    per_matrix(direct + Tensor::cat(&[leading, others], -1), given.into_iter().flatten())
}
