//! The derivatives of eigenvalues and singular values, and of their vectors.
//!
//! From a v = λ v, with a left vector l: dλ = lᵀ da v, and dv = g da v for the reduced resolvent g. The vector of a
//! repeated value is not determined, so its derivative is made NaN, and not a plausible wrong number. A vector without
//! a cotangent adds no term, and so no NaN.

use super::factors::{diagonal_mask, is_noise, mirrored, symmetric};
use super::products::{postmultiplied, premultiplied};
use super::resolvent::{Resolvent, Side, column_products};
use crate::ir::{Linalg, Primitive};
use crate::ops::Keep;
use crate::rules::add_terms;
use crate::tensor::{Tensor, bind};

/// Which values of a `row` cannot be told from another.
fn is_repeated(row: &Tensor) -> Tensor {
    (is_noise(&(row - row.t()), row, row.ndim() - 1) & !diagonal_mask(row)).any_dim(Keep(-2))
}

/// Which values of a `row` cannot be told from 0.
fn is_zero(row: &Tensor) -> Tensor {
    is_noise(row, row, row.ndim() - 1)
}

/// The derivative `t`, with NaN for what is present in these columns.
fn undetermined_in(t: &Tensor, columns: &Tensor) -> Tensor {
    t.clone().strong_mul(columns.if_else(f64::NAN, Tensor::ones([], t.dtype().to_real())))
}

/// g t, for eigenvectors.
fn turned(resolvent: &Resolvent, t: &Tensor) -> Tensor {
    resolvent.apply([Some(undetermined_in(t, &is_repeated(&resolvent.values)))]).remove(0)
}

fn hermitian_resolvent(a: &Tensor, w: &Tensor, v: &Tensor) -> Resolvent {
    let side = Side::orthonormal(0.5 * a + 0.5 * a.adjoint(), v);
    Resolvent { sides: vec![side], values: w.unsqueeze(-2).to_dtype(v.dtype()) }
}

pub(super) fn eigh_jvp([a, w, v]: [&Tensor; 3], da: &Tensor) -> [Tensor; 2] {
    let moved = postmultiplied(&symmetric(da), v);
    [column_products(&moved, &v.conj()).real().squeeze(-2), turned(&hermitian_resolvent(a, w, v), &moved)]
}

pub(super) fn eigenvalues_jvp(v: &Tensor, da: &Tensor) -> Tensor {
    column_products(&postmultiplied(&symmetric(da), v), &v.conj()).real().squeeze(-2)
}

/// Here g is its own adjoint.
pub(super) fn eigh_vjp([a, w, v]: [&Tensor; 3], [for_w, for_v]: [Option<&Tensor>; 2]) -> Tensor {
    let by_values = for_w.map(|g| g.unsqueeze(-2).converted(v.dtype()).strong_mul(v));
    let by_turning = for_v.map(|g| turned(&hermitian_resolvent(a, w, v), g));
    symmetric(&postmultiplied(&add_terms([by_values, by_turning]), &v.adjoint()))
}

/// `values` is a row.
fn general_resolvent(a: &Tensor, values: &Tensor, right: &Tensor, left: &Tensor) -> Resolvent {
    let side = Side { matrix: a.clone(), right: right.clone(), left: left.clone() };
    Resolvent { sides: vec![side], values: values.clone() }
}

/// The left vectors, and the resolvent.
fn completed([a, w, v]: [&Tensor; 3]) -> (Tensor, Resolvent) {
    let values = w.unsqueeze(-2);
    let left = bind(Primitive::Linalg(Linalg::LeftEig), [a.clone(), values.clone(), v.clone()]);
    (left.clone(), general_resolvent(a, &values, v, &left))
}

/// No vector grows along itself: lᵀ dv = 0.
pub(super) fn eig_jvp(primals @ [_, _, v]: [&Tensor; 3], da: &Tensor) -> [Tensor; 2] {
    let ((left, resolvent), moved) = (completed(primals), postmultiplied(da, v));
    [column_products(&moved, &left).squeeze(-2), turned(&resolvent, &moved)]
}

pub(super) fn eig_vjp(primals @ [_, _, v]: [&Tensor; 3], [for_w, for_v]: [Option<&Tensor>; 2]) -> Tensor {
    let (left, resolvent) = completed(primals);
    let terms = [for_w.map(|g| g.unsqueeze(-2).strong_mul(left)), for_v.map(|g| turned(&resolvent.transposed(), g))];
    postmultiplied(&add_terms(terms), &v.t())
}

/// The left vectors are right ones of aᵀ. Neither they nor the right ones grow, so lᵀ v stays 1.
pub(super) fn left_jvp([a, values, right, left]: [&Tensor; 4], da: &Tensor) -> Tensor {
    turned(&general_resolvent(a, values, right, left).transposed(), &postmultiplied(&da.t(), left))
}

pub(super) fn left_vjp([a, values, right, left]: [&Tensor; 4], g: &Tensor) -> Tensor {
    premultiplied(left, &turned(&general_resolvent(a, values, right, left), g).t())
}

/// The pair (u, v) is an eigenvector of [[0, a], [aᴴ, 0]]. `s` is a row.
fn singular_resolvent(a: &Tensor, s: &Tensor, [u, v]: [&Tensor; 2]) -> Resolvent {
    let sides = vec![Side::orthonormal(a.clone(), u), Side::orthonormal(a.adjoint(), v)];
    Resolvent { sides, values: s.to_dtype(u.dtype()) }
}

/// Which of the singular vectors `basis` are not determined. For a value of 0, any that lies outside would do too.
fn is_undetermined(basis: &Tensor, s: &Tensor) -> Tensor {
    if basis.size(-2) == basis.size(-1) { is_repeated(s) } else { is_repeated(s) | is_zero(s) }
}

/// Complex vectors also turn apart in phase, which keeps s real: each by i Im(p) / 2s, where p = uᴴ da v.
fn phase_slope(p: &Tensor, s: &Tensor) -> Tensor {
    let angle = p.imag().strong_div(is_zero(s).if_else(f64::NAN, 2.0 * s));
    Tensor::from_parts([Tensor::absent_of(angle.ty()), angle])
}

pub(super) fn svd_jvp([a, u, s, vh]: [&Tensor; 4], da: &Tensor) -> [Tensor; 3] {
    let (s, v) = (&s.unsqueeze(-2), &vh.adjoint());
    let moved = [postmultiplied(da, v), postmultiplied(&mirrored(da), u)];
    let p = column_products(&moved[0], &u.conj());
    let phase = u.dtype().is_complex().then(|| phase_slope(&p, s));
    let turns = singular_resolvent(a, s, [u, v]).apply(moved.map(Some));
    let [du, dv] = [(&turns[0], u, 1.0), (&turns[1], v, -1.0)].map(|(turn, basis, sign)| {
        let by_phase = phase.clone().map(|phase| phase.strong_mul(sign * basis));
        undetermined_in(&add_terms([Some(turn.clone()), by_phase]), &is_undetermined(basis, s))
    });
    [du, p.real().squeeze(-2), mirrored(&dv)]
}

pub(super) fn singular_values_jvp((u, _, vh): (Tensor, Tensor, Tensor), da: &Tensor) -> Tensor {
    column_products(&postmultiplied(da, &vh.adjoint()), &u.conj()).real().squeeze(-2)
}

pub(super) fn svd_vjp([a, u, s, vh]: [&Tensor; 4], [for_u, for_s, for_vh]: [Option<&Tensor>; 3]) -> Tensor {
    let (s, v) = (&s.unsqueeze(-2), &vh.adjoint());
    let by_values = for_s.map(|g| g.unsqueeze(-2).converted(u.dtype()).strong_mul(u));
    let given = [(for_u.cloned(), u), (for_vh.map(mirrored), v)];
    let [for_u, for_v] = given.map(|(g, basis)| g.map(|g| undetermined_in(&g, &is_undetermined(basis, s))));
    if for_u.is_none() && for_v.is_none() {
        return postmultiplied(&add_terms([by_values]), vh);
    }
    let by_phase = u.dtype().is_complex().then(|| {
        let along = |g: &Option<Tensor>, basis: Tensor| g.as_ref().map(|g| column_products(g, &basis.conj()));
        phase_slope(&add_terms([along(&for_u, u.clone()), along(&for_v, -v)]), s).strong_mul(u)
    });
    let turns = singular_resolvent(a, s, [u, v]).apply([for_u, for_v]);
    postmultiplied(&add_terms([by_values, by_phase, Some(turns[0].clone())]), vh)
        + premultiplied(u, &mirrored(&turns[1]))
}
