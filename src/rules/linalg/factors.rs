//! The derivatives of QR, eigenvalues and singular values.
//!
//! Where a factor is not determined (at repeated eigenvalues or singular values, or dependent columns), its
//! derivative divides by 0, or by mere rounding error. Such a divisor is made NaN, so that the derivative is
//! NaN and not a plausible wrong number. A vector without a cotangent adds no term, and so no NaN.
//!
//! For complex matrices, read ᵀ as ᴴ and "symmetric" as "Hermitian", except in the rules of `eig`.

use super::products::{per_column, per_matrix, postmultiplied, premultiplied, triangle};
use crate::ir::{DType, Linalg::Solve, Linalg::SolveLower, Linalg::SolveUpper};
use crate::rules::add_terms;
use crate::tensor::Tensor;

/// The adjoint of a derivative.
fn mirrored(t: &Tensor) -> Tensor {
    t.t().conjugated()
}

pub(super) fn symmetric(t: &Tensor) -> Tensor {
    (t + mirrored(t)).scale(0.5)
}

fn skew(t: &Tensor) -> Tensor {
    (t + mirrored(t).negated()).scale(0.5)
}

/// a t b, for a derivative `t`.
fn between(a: &Tensor, t: &Tensor, b: &Tensor) -> Tensor {
    postmultiplied(&premultiplied(a, t), b)
}

/// The derivative `t` as the diagonal of a matrix.
fn on_diagonal(t: &Tensor) -> Tensor {
    t.unsqueeze(-2).only_where(&diagonal_mask(t))
}

pub(super) fn diagonal_mask(matrices: &Tensor) -> Tensor {
    Tensor::identity(matrices.size(-1), DType::Bool)
}

/// Where `x` cannot be told from the rounding error of the largest entry of `sources` along `dim`.
fn is_noise(x: &Tensor, sources: &Tensor, dim: usize) -> Tensor {
    // Kernels work in f64, so f32 has only the rounding of its inputs and results.
    let error = if x.dtype().to_real() == DType::F32 { 8.0 * f64::from(f32::EPSILON) } else { 256.0 * f64::EPSILON };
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

/// `values[j] + sign * values[i]`, to divide by: ∞ on the diagonal, and NaN elsewhere for what may be 0.
fn pair_divisors(values: &Tensor, sign: f64) -> Tensor {
    let (row, diagonal) = (values.unsqueeze(-2), diagonal_mask(values));
    let pairs = &row + values.unsqueeze(-1) * sign;
    (is_noise(&pairs, &row, row.ndim() - 1) & !&diagonal).if_else(f64::NAN, diagonal.if_else(f64::INFINITY, pairs))
}

/// With p = vᵀ da v, dw is the diagonal of p, and (vᵀ dv)[i, j] = p[i, j] / (w[j] - w[i]).
pub(super) fn eigh_jvp(w: &Tensor, v: &Tensor, da: &Tensor) -> [Tensor; 2] {
    let p = between(&v.adjoint(), &symmetric(da), v);
    [p.diagonal().real(), premultiplied(v, &p.unscale(pair_divisors(w, -1.0)))]
}

pub(super) fn eigh_vjp(w: &Tensor, v: &Tensor, [for_w, for_v]: [Option<&Tensor>; 2]) -> Tensor {
    let by_turning = for_v.map(|g| premultiplied(&v.adjoint(), g).unscale(pair_divisors(w, -1.0)));
    let by_values = for_w.map(|g| on_diagonal(g).converted(v.dtype()));
    symmetric(&between(v, &add_terms([by_values, by_turning]), &v.adjoint()))
}

/// As for `eigh`, with p = v⁻¹ da v. No vector grows along itself.
pub(super) fn eig_jvp(w: &Tensor, v: &Tensor, da: &Tensor) -> [Tensor; 2] {
    let moved = postmultiplied(da, v);
    let p = per_column(v.solved(Solve, &moved), &moved);
    [p.diagonal(), premultiplied(v, &p.unscale(pair_divisors(w, -1.0)))]
}

pub(super) fn eig_vjp(w: &Tensor, v: &Tensor, [for_w, for_v]: [Option<&Tensor>; 2]) -> Tensor {
    let by_turning = for_v.map(|g| premultiplied(&v.t(), g).unscale(pair_divisors(w, -1.0)));
    let for_p = add_terms([for_w.map(on_diagonal), by_turning]);
    postmultiplied(&per_column(v.t().solved(Solve, &for_p), &for_p), &v.t())
}

/// `s[j] + s[i]`, to divide by. Complex vectors also turn apart in phase, which is on the diagonal.
fn sum_divisors(s: &Tensor, vectors: &Tensor) -> Tensor {
    let (sums, row) = (pair_divisors(s, 1.0), s.unsqueeze(-2));
    if !vectors.dtype().is_complex() {
        return sums;
    }
    diagonal_mask(s).if_else(is_noise(&row, &row, row.ndim() - 1).if_else(f64::NAN, &row * 2.0), sums)
}

/// The part of the derivative `t` outside the span of `basis`, over `s`. A square basis leaves nothing outside.
fn outside(basis: &Tensor, s: &Tensor, t: impl FnOnce() -> Tensor) -> Option<Tensor> {
    (basis.size(-2) != basis.size(-1)).then(|| {
        let (t, s) = (t(), s.unsqueeze(-2));
        let inside = premultiplied(basis, &premultiplied(&basis.adjoint(), &t));
        (t + inside.negated()).unscale(is_noise(&s, &s, s.ndim() - 1).if_else(f64::NAN, &s))
    })
}

/// With p = uᵀ da v, ds is the diagonal of p. Its symmetric part turns u and v together, and its skew part
/// turns them apart.
pub(super) fn svd_jvp([u, s, vh]: [&Tensor; 3], da: &Tensor) -> [Tensor; 3] {
    let v = &vh.adjoint();
    let p = between(&u.adjoint(), da, v);
    let (together, apart) = (symmetric(&p).unscale(pair_divisors(s, -1.0)), skew(&p).unscale(sum_divisors(s, u)));
    let (turn_u, turn_v) = (&together + &apart, together + apart.negated());
    let du = add_terms([Some(premultiplied(u, &turn_u)), outside(u, s, || postmultiplied(da, v))]);
    let dv = add_terms([Some(premultiplied(v, &turn_v)), outside(v, s, || postmultiplied(&mirrored(da), u))]);
    [du, p.diagonal().real(), mirrored(&dv)]
}

pub(super) fn svd_vjp([u, s, vh]: [&Tensor; 3], [for_u, for_s, for_vh]: [Option<&Tensor>; 3]) -> Tensor {
    // What p gets from the cotangent of u. That of v gives the transpose.
    let for_p = |basis: &Tensor, g: &Tensor| {
        let turn = premultiplied(&basis.adjoint(), g);
        symmetric(&turn.clone().unscale(pair_divisors(s, -1.0))) + skew(&turn.unscale(sum_divisors(s, u)))
    };
    let (v, for_v) = (&vh.adjoint(), for_vh.map(mirrored));
    let by_values = for_s.map(|g| on_diagonal(g).converted(u.dtype()));
    let inside = [for_u.map(|g| for_p(u, g)), by_values, for_v.as_ref().map(|g| mirrored(&for_p(v, g)))];
    add_terms([
        Some(between(u, &add_terms(inside), vh)),
        for_u.and_then(|g| outside(u, s, || g.clone())).map(|part| postmultiplied(&part, vh)),
        for_v.and_then(|g| outside(v, s, || g)).map(|part| premultiplied(u, &mirrored(&part))),
    ])
}
