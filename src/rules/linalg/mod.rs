//! Linear algebra: solutions, determinants and the exponential. Factorisations have files of their own.

mod cholesky;
mod factors;
mod lu;
mod products;
mod resolvent;
mod spectra;

use smallvec::smallvec;

use super::complex::filled;
use super::{Primals, Tangents, add_terms};
use crate::ir::{Linalg, Primitive};
use crate::tensor::{Tensor, bind};
use products::{from_blocks, per_column, per_matrix, postmultiplied, triangle};

/// A tangent for each result.
pub(super) fn jvp(operation: Linalg, primals: &Primals, tangents: &[Option<Tensor>]) -> Tangents {
    let (a, result) = (primals.operand(0), |at| primals.result(at));
    let da = || tangents[0].as_ref().expect("the one operand has a tangent");
    let single = match operation {
        Linalg::Solve | Linalg::SolveLower | Linalg::SolveUpper => solve_jvp(operation, a, result(0), tangents),
        Linalg::Det => inner_product(da(), cofactor([a.clone()])),
        Linalg::Slogdet if a.dtype().is_complex() => {
            // The slope of log det is that of log |det|, and i times that of its angle.
            let slope = inner_product(da(), log_det_slope(a, result(0)));
            return smallvec![Some(slope.imag().strong_mul(result(0).times_i())), Some(slope.real())];
        }
        Linalg::Slogdet => return smallvec![None, Some(inner_product(da(), log_det_slope(a, result(0))))],
        Linalg::Cofactor => {
            add_terms(tangents.iter().enumerate().map(|(at, e)| Some(cofactor_slope(primals, at, e.as_ref()?))))
        }
        Linalg::MatrixExp => per_matrix(exponential_slope(a, da()), [da()]),
        Linalg::PivotedLu => return smallvec![Some(per_matrix(lu::jvp(result(0), result(1), da()), [da()])), None],
        Linalg::Converged | Linalg::Symmetric => return smallvec![None],
        Linalg::Cholesky | Linalg::TryCholesky => {
            per_matrix(cholesky::jvp(result(0), da()), [da()]).only_where(&triangle(a, Tensor::tril))
        }
        Linalg::Qr => return factors::qr_jvp(result(0), result(1), da()).into_iter().map(Some).collect(),
        Linalg::Eigh => return spectra::eigh_jvp([a, result(0), result(1)], da()).into_iter().map(Some).collect(),
        Linalg::Eigvalsh => spectra::eigenvalues_jvp(&a.eigh().1, da()),
        Linalg::Svdvals => spectra::singular_values_jvp(a.svd(), da()),
        Linalg::Eig => return spectra::eig_jvp([a, result(0), result(1)], da()).into_iter().map(Some).collect(),
        Linalg::Svd => {
            return spectra::svd_jvp([a, result(0), result(1), result(2)], da()).into_iter().map(Some).collect();
        }
        Linalg::LeftEig => return smallvec![tangents[0].as_ref().map(|da| spectra::left_jvp(with_left(primals), da))],
        Linalg::Resolvent => return resolvent::jvp(primals, tangents),
    };
    smallvec![Some(single)]
}

/// A cotangent for each tracked operand.
pub(super) fn vjp(operation: Linalg, primals: &Primals, cotangents: &[Option<Tensor>]) -> Tangents {
    let (a, result) = (primals.operand(0), |at| primals.result(at));
    let given = |at: usize| cotangents[at].as_ref();
    let g = || given(0).expect("the one result has a cotangent");
    smallvec![Some(match operation {
        Linalg::Solve | Linalg::SolveLower | Linalg::SolveUpper => return solve_vjp(operation, primals, g()),
        Linalg::Det => as_matrices(g()).strong_mul(cofactor([a.clone()])),
        Linalg::Slogdet if a.dtype().is_complex() => {
            let for_angle = given(0).map(|g| g.clone().strong_mul(result(0).conj()).imag());
            let for_log = bind(Primitive::Complex, filled(smallvec![given(1).cloned(), for_angle]));
            as_matrices(&for_log).strong_mul(log_det_slope(a, result(0)).conj())
        }
        Linalg::Slogdet => return smallvec![given(1).map(|g| as_matrices(g).strong_mul(log_det_slope(a, result(0))))],
        Linalg::Cofactor => {
            let slope = |at| primals.is_tracked(at).then(|| cofactor_slope(primals, at, g()));
            return (0..primals.count()).map(slope).collect();
        }
        Linalg::MatrixExp => per_matrix(exponential_slope(&a.t(), g()), [g()]),
        Linalg::PivotedLu => per_matrix(lu::vjp(result(0), result(1), g()), [g()]),
        Linalg::Converged | Linalg::Symmetric => return smallvec![],
        Linalg::Cholesky | Linalg::TryCholesky => per_matrix(cholesky::vjp(result(0), g()), [g()]),
        Linalg::Qr => factors::qr_vjp(result(0), result(1), [0, 1].map(given)),
        Linalg::Eigh => spectra::eigh_vjp([a, result(0), result(1)], [0, 1].map(given)),
        Linalg::Eigvalsh => spectra::eigh_vjp([a, result(0), &a.eigh().1], [given(0), None]),
        Linalg::Svdvals => {
            let (u, s, vh) = a.svd();
            spectra::svd_vjp([a, &u, &s, &vh], [None, given(0), None])
        }
        Linalg::Eig => spectra::eig_vjp([a, result(0), result(1)], [0, 1].map(given)),
        Linalg::Svd => spectra::svd_vjp([a, result(0), result(1), result(2)], [0, 1, 2].map(given)),
        Linalg::LeftEig =>
            return smallvec![primals.is_tracked(0).then(|| spectra::left_vjp(with_left(primals), g())), None, None],
        Linalg::Resolvent => return resolvent::vjp(primals, cotangents),
    })]
}

/// The operands and the result of `LeftEig`.
fn with_left(primals: &Primals) -> [&Tensor; 4] {
    [primals.operand(0), primals.operand(1), primals.operand(2), primals.result(0)]
}

pub(super) fn is_solve(operation: Linalg) -> bool {
    matches!(operation, Linalg::Solve | Linalg::SolveLower | Linalg::SolveUpper)
}

/// The part of a matrix's derivative that `solver` reads.
fn part_read(solver: Linalg, t: Tensor) -> Tensor {
    let mask = match solver {
        Linalg::SolveLower => triangle(&t, Tensor::tril),
        Linalg::SolveUpper => triangle(&t, Tensor::triu),
        _ => return t,
    };
    t.only_where(&mask)
}

/// From a x = b: a dx = db - da x.
fn solve_jvp(solver: Linalg, a: &Tensor, x: &Tensor, tangents: &[Option<Tensor>]) -> Tensor {
    let from_matrix = tangents[0].clone().map(|da| postmultiplied(&part_read(solver, da), &-x));
    let rhs = add_terms([from_matrix, tangents[1].clone()]);
    per_column(a.solved(solver, &rhs), [&rhs])
}

/// b gets a⁻ᵀ g, and a gets minus that times xᵀ.
fn solve_vjp(solver: Linalg, primals: &Primals, g: &Tensor) -> Tangents {
    let transposed = match solver {
        Linalg::SolveLower => Linalg::SolveUpper,
        Linalg::SolveUpper => Linalg::SolveLower,
        general => general,
    };
    let for_b = per_column(primals.operand(0).t().solved(transposed, g), [g]);
    let for_a = primals.is_tracked(0).then(|| part_read(solver, postmultiplied(&for_b, &-primals.result(0).t())));
    smallvec![for_a, primals.is_tracked(1).then_some(for_b)]
}

fn inner_product(t: &Tensor, slope: Tensor) -> Tensor {
    t.clone().strong_mul(slope).sum_dim([-2, -1])
}

/// One number for each matrix, in a shape that broadcasts to the matrices.
fn as_matrices(x: &Tensor) -> Tensor {
    x.unsqueeze(-1).unsqueeze(-1)
}

fn cofactor(operands: impl IntoIterator<Item = Tensor>) -> Tensor {
    bind(Primitive::Linalg(Linalg::Cofactor), operands)
}

/// The derivative of `Cofactor` along `e` in one operand. For the matrix that is one more direction, and
/// in each direction it is linear. Derivatives of det are symmetric, so this map is its own transpose.
fn cofactor_slope(primals: &Primals, operand: usize, e: &Tensor) -> Tensor {
    let kept = (0..primals.count()).filter(|&at| at == 0 || at != operand);
    per_matrix(cofactor(kept.map(|at| primals.operand(at).clone()).chain([e.clone()])), [e])
}

/// The gradient of log |det a| is a⁻ᵀ. A singular matrix, whose sign is 0, has none.
fn log_det_slope(a: &Tensor, sign: &Tensor) -> Tensor {
    let is_singular = as_matrices(&sign.equal(0.0));
    let regular = is_singular.if_else(Tensor::identity(a.size(-1), a.dtype()), a);
    regular.inv().t() * is_singular.if_else(f64::NAN, Tensor::ones([], a.dtype()))
}

/// The derivative of exp at `a` along `e` is the top right block of exp [[a, e], [0, a]].
fn exponential_slope(a: &Tensor, e: &Tensor) -> Tensor {
    // A long direction would cost the exponential accuracy, and the slope is linear in it.
    let scale = e.peak(&[e.ndim() - 2, e.ndim() - 1]).maximum(1.0).nearby_power_of_two();
    let (blocks, order) = (from_blocks([[a.clone(), e / &scale], [a.zeros_like(), a.clone()]]), a.size(-1));
    blocks.matrix_exp().narrow(-2, 0, order).narrow(-1, order, order) * scale
}
