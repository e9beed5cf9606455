//! The derivatives of QR, eigenvalues and singular values.
//!
//! Where a factor is not determined (at repeated eigenvalues or singular values, or dependent columns), its
//! derivative divides by 0, or by mere rounding error. Such a divisor is made NaN, so that the derivative is
//! NaN and not a plausible wrong number. A factor without a cotangent adds no term, and so no NaN.

use crate::ir::{DType, Linalg::SolveLower, Linalg::SolveUpper};
use crate::rules::add_terms;
use crate::tensor::Tensor;

pub(super) fn symmetric(x: &Tensor) -> Tensor {
    (x + x.t()) * 0.5
}

fn skew(x: &Tensor) -> Tensor {
    (x - x.t()) * 0.5
}

/// aᵀ x b.
fn between(a: &Tensor, x: &Tensor, b: &Tensor) -> Tensor {
    a.t().matmul(x).matmul(b)
}

pub(super) fn diagonal_mask(matrices: &Tensor) -> Tensor {
    Tensor::identity(matrices.size(-1), DType::Bool)
}

/// Where `x` cannot be told from the rounding error of the largest entry of `sources` along `dim`.
fn is_noise(x: &Tensor, sources: &Tensor, dim: usize) -> Tensor {
    // Kernels work in f64, so f32 has only the rounding of its inputs and results.
    let error = if x.dtype() == DType::F32 { 8.0 * f64::from(f32::EPSILON) } else { 256.0 * f64::EPSILON };
    x.detach().abs().le(sources.peak(&[dim]) * error)
}

/// The leading square of r, with NaN for each column that depends on those before it.
fn leading_square(r: &Tensor) -> Tensor {
    let square = r.narrow(-1, 0, r.size(-2));
    is_noise(&square.diagonal().unsqueeze(-2), &square, r.ndim() - 2).if_else(f64::NAN, square)
}

/// The skew matrix that has the entries of `x` below its diagonal.
fn skew_from_lower(x: &Tensor) -> Tensor {
    let lower = x.tril(-1);
    &lower - lower.t()
}

/// For the leading columns, b = da r⁻¹ has qᵀ b = qᵀ dq + dr r⁻¹, which is skew plus upper triangular.
pub(super) fn qr_jvp(q: &Tensor, r: &Tensor, da: &Tensor) -> [Tensor; 2] {
    let b = leading_square(r).t().solved(SolveLower, &da.narrow(-1, 0, q.size(-1)).t()).t();
    let inside = q.t().matmul(&b);
    let turn = skew_from_lower(&inside);
    [b + q.matmul(&(&turn - inside)), (q.t().matmul(da) - turn.matmul(r)).triu(0)]
}

pub(super) fn qr_vjp(q: &Tensor, r: &Tensor, [for_q, for_r]: [Option<&Tensor>; 2]) -> Tensor {
    let for_q = for_q.cloned().unwrap_or_else(|| q.zeros_like());
    let for_r = for_r.map_or_else(|| r.zeros_like(), |g| g.triu(0));
    let inside = q.t().matmul(&for_q);
    let for_turn = &inside - for_r.matmul(&r.t());
    let for_b = for_q + q.matmul(&((&for_turn - for_turn.t()).tril(-1) - inside));
    let leading = leading_square(r).solved(SolveUpper, &for_b.t()).t();
    let direct = q.matmul(&for_r);
    let others = direct.narrow(-1, 0, r.size(-1) - r.size(-2)).zeros_like();
    direct + Tensor::cat(&[leading, others], -1)
}

/// `values[j] + sign * values[i]`, to divide by: ∞ on the diagonal, and NaN elsewhere for what may be 0.
fn pair_divisors(values: &Tensor, sign: f64) -> Tensor {
    let (row, diagonal) = (values.unsqueeze(-2), diagonal_mask(values));
    let pairs = &row + values.unsqueeze(-1) * sign;
    (is_noise(&pairs, &row, row.ndim() - 1) & !&diagonal).if_else(f64::NAN, diagonal.if_else(f64::INFINITY, pairs))
}

/// With p = vᵀ da v, dw is the diagonal of p, and (vᵀ dv)[i, j] = p[i, j] / (w[j] - w[i]).
pub(super) fn eigh_jvp(w: &Tensor, v: &Tensor, da: &Tensor) -> [Tensor; 2] {
    let p = between(v, &symmetric(da), v);
    [p.diagonal(), v.matmul(&(&p / pair_divisors(w, -1.0)))]
}

pub(super) fn eigh_vjp(w: &Tensor, v: &Tensor, [for_w, for_v]: [Option<&Tensor>; 2]) -> Tensor {
    let for_p = add_terms([for_w.map(Tensor::diag_embed), for_v.map(|g| v.t().matmul(g) / pair_divisors(w, -1.0))]);
    symmetric(&v.matmul(&for_p).matmul(&v.t()))
}

/// The part of `x` outside the span of `basis`, over `s`. A square basis leaves nothing outside.
fn outside(basis: &Tensor, s: &Tensor, x: impl FnOnce() -> Tensor) -> Option<Tensor> {
    (basis.size(-2) != basis.size(-1)).then(|| {
        let (x, s) = (x(), s.unsqueeze(-2));
        (&x - basis.matmul(&basis.t().matmul(&x))) / is_noise(&s, &s, s.ndim() - 1).if_else(f64::NAN, &s)
    })
}

/// With p = uᵀ da v, ds is the diagonal of p. Its symmetric part turns u and v together, and its skew part
/// turns them apart.
pub(super) fn svd_jvp([u, s, vh]: [&Tensor; 3], da: &Tensor) -> [Tensor; 3] {
    let v = &vh.t();
    let p = between(u, da, v);
    let (together, apart) = (symmetric(&p) / pair_divisors(s, -1.0), skew(&p) / pair_divisors(s, 1.0));
    let du = add_terms([Some(u.matmul(&(&together + &apart))), outside(u, s, || da.matmul(v))]);
    let dv = add_terms([Some(v.matmul(&(together - apart))), outside(v, s, || da.t().matmul(u))]);
    [du, p.diagonal(), dv.t()]
}

pub(super) fn svd_vjp([u, s, vh]: [&Tensor; 3], [for_u, for_s, for_vh]: [Option<&Tensor>; 3]) -> Tensor {
    // What p gets from the cotangent of u. That of v gives the transpose.
    let for_p = |basis: &Tensor, g: &Tensor| {
        let turn = basis.t().matmul(g);
        symmetric(&(&turn / pair_divisors(s, -1.0))) + skew(&(turn / pair_divisors(s, 1.0)))
    };
    let (v, for_v) = (&vh.t(), for_vh.map(Tensor::t));
    let inside = [for_u.map(|g| for_p(u, g)), for_s.map(Tensor::diag_embed), for_v.as_ref().map(|g| for_p(v, g).t())];
    add_terms([
        Some(u.matmul(&add_terms(inside)).matmul(vh)),
        for_u.and_then(|g| outside(u, s, || g.clone())).map(|part| part.matmul(vh)),
        for_v.and_then(|g| outside(v, s, || g)).map(|part| u.matmul(&part.t())),
    ])
}
