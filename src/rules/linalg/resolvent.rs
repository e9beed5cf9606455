//! The reduced resolvent, which gives the derivatives of eigenvectors and singular vectors.
//!
//! For a simple eigenvalue λ with the vectors v and l, it is the inverse g of λ - a on the vectors x with lᵀ x = 0. Its
//! derivative follows from (λ - a) x = b and lᵀ x = 0, which read no other eigenvalue or eigenvector. So every order
//! exists whatever those are. Each column has its own λ, and columns never mix.

use super::products::{per_column, postmultiplied};
use crate::ir::{Linalg, Primitive};
use crate::ops::Keep;
use crate::rules::{Primals, Tangents, add_terms};
use crate::tensor::{Tensor, bind_all};

/// A matrix with its eigenvectors. A singular value decomposition has two sides: a with u, and aᴴ with v.
pub(super) struct Side {
    pub matrix: Tensor,
    pub right: Tensor,
    pub left: Tensor,
}

impl Side {
    pub fn orthonormal(matrix: Tensor, vectors: &Tensor) -> Self {
        Self { matrix, right: vectors.clone(), left: vectors.conj() }
    }
}

pub(super) struct Resolvent {
    pub sides: Vec<Side>,
    /// As a row.
    pub values: Tensor,
}

/// The sum of the products in each column of the derivative `t` and of `factors`, as a row.
pub(super) fn column_products(t: &Tensor, factors: &Tensor) -> Tensor {
    t.clone().strong_mul(factors).sum_dim(Keep(-2))
}

impl Resolvent {
    fn of(primals: &Primals) -> Self {
        let operand = |at: usize| primals.operand(at).clone();
        let side = |at: usize| Side { matrix: operand(4 * at), right: operand(4 * at + 1), left: operand(4 * at + 2) };
        Self { sides: (0..primals.count() / 4).map(side).collect(), values: operand(primals.count() - 1) }
    }

    /// The side whose columns the matrix of side `at` multiplies.
    fn opposite(&self, at: usize) -> usize {
        self.sides.len() - 1 - at
    }

    pub fn transposed(&self) -> Self {
        let side = |(at, Side { right, left, .. }): (usize, &Side)| Side {
            matrix: self.sides[self.opposite(at)].matrix.t(),
            right: left.clone(),
            left: right.clone(),
        };
        Self { sides: self.sides.iter().enumerate().map(side).collect(), values: self.values.clone() }
    }

    /// Takes and gives a derivative for each side. What a column has along its own vector is dropped.
    pub fn apply(&self, given: impl IntoIterator<Item = Option<Tensor>>) -> Vec<Tensor> {
        let projected = |(t, Side { right, left, .. }): (Option<Tensor>, &Side)| match t {
            Some(t) => column_products(&t, left).negated().strong_mul(right) + t,
            None => Tensor::absent_of(right.ty()),
        };
        let rhs: Vec<_> = given.into_iter().zip(&self.sides).map(projected).collect();
        let operands = self.sides.iter().zip(&rhs).flat_map(|(side, b)| [&side.matrix, &side.right, &side.left, b]);
        let operands = operands.chain([&self.values]).cloned().collect();
        let results = bind_all(&Primitive::Linalg(Linalg::Resolvent).into(), operands);
        results.into_iter().map(|x| per_column(x, &rhs)).collect()
    }
}

/// For x = g b: dx = g (db + da x - dλ x) - v dlᵀ x.
pub(super) fn jvp(primals: &Primals, tangents: &[Option<Tensor>]) -> Tangents {
    let (resolvent, x) = (Resolvent::of(primals), |at| primals.result(at));
    let (by_side, dw) = (tangents.as_chunks::<4>().0, &tangents[tangents.len() - 1]);
    let rhs = by_side.iter().enumerate().map(|(at, [da, _, _, db])| {
        let terms = [
            db.clone(),
            da.as_ref().map(|da| postmultiplied(da, x(resolvent.opposite(at)))),
            dw.clone().map(|dw| dw.strong_mul(-x(at))),
        ];
        terms.iter().any(Option::is_some).then(|| add_terms(terms))
    });
    let results = resolvent.apply(rhs).into_iter().zip(by_side).enumerate().map(|(at, (solved, [_, _, dl, _]))| {
        let by_left = dl.as_ref().map(|dl| column_products(dl, x(at)).strong_mul(-&resolvent.sides[at].right));
        Some(add_terms([Some(solved), by_left]))
    });
    results.collect()
}

pub(super) fn vjp(primals: &Primals, cotangents: &[Option<Tensor>]) -> Tangents {
    let (resolvent, x) = (Resolvent::of(primals), |at| primals.result(at));
    let for_rhs = resolvent.transposed().apply(cotangents.iter().cloned());
    let for_values = || add_terms(for_rhs.iter().enumerate().map(|(at, y)| Some(column_products(y, x(at))))).negated();
    let for_operand = |operand: usize| {
        let at = operand / 4;
        let Some(y) = for_rhs.get(at) else { return Some(for_values()) };
        Some(match operand % 4 {
            0 => postmultiplied(y, &x(resolvent.opposite(at)).t()),
            1 => return None,
            2 => column_products(cotangents[at].as_ref()?, &resolvent.sides[at].right).strong_mul(-x(at)),
            _ => y.clone(),
        })
    };
    (0..primals.count()).map(|operand| primals.is_tracked(operand).then(|| for_operand(operand)).flatten()).collect()
}
