//! Forward and back substitution.

use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_unit_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::{MatMut, MatRef, Par};

use super::matrix::{Entry, TINY, by_columns};
use crate::ir::Linalg;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Triangle {
    Lower,
    /// What lies below the diagonal, with ones on it.
    UnitLower,
    Upper,
}

impl Triangle {
    pub fn read_by(solver: Linalg) -> Self {
        if solver == Linalg::SolveLower { Self::Lower } else { Self::Upper }
    }
}

/// Sets row `i` of `x` to row `source(i)` of `b`, and then solves with each of `triangles` of `a` in turn.
pub(super) fn solve<T: Entry>(
    a: MatRef<T>,
    triangles: &[Triangle],
    source: &(dyn Fn(usize) -> usize + Sync),
    b: MatRef<T>,
    x: MatMut<T>,
) {
    let divides = must_divide(a);
    by_columns(x, &|first, mut x| {
        let b = b.subcols(first, x.ncols());
        for i in 0..x.nrows() {
            x.as_mut().row_mut(i).iter_mut().zip(b.row(source(i)).iter()).for_each(|(x, b)| *x = *b);
        }
        for &triangle in triangles {
            (if divides { substitute } else { in_blocks })(a, triangle, x.as_mut());
        }
    });
}

pub(super) fn solve_in_place<T: Entry>(a: MatRef<T>, triangle: Triangle, x: MatMut<T>) {
    (if must_divide(a) { substitute } else { in_blocks })(a, triangle, x);
}

/// The blocked algorithm multiplies by the reciprocals of the diagonal, which may overflow.
fn must_divide<T: Entry>(a: MatRef<T>) -> bool {
    a.nrows() <= TINY || (0..a.nrows()).any(|i| !a[(i, i)].size().is_normal())
}

pub(super) fn in_blocks<T: Entry>(a: MatRef<T>, triangle: Triangle, x: MatMut<T>) {
    match triangle {
        Triangle::Lower => solve_lower_triangular_in_place(a, x, Par::Seq),
        Triangle::UnitLower => solve_unit_lower_triangular_in_place(a, x, Par::Seq),
        Triangle::Upper => solve_upper_triangular_in_place(a, x, Par::Seq),
    }
}

fn substitute<T: Entry>(a: MatRef<T>, triangle: Triangle, x: MatMut<T>) {
    // An upper triangle is a lower one read backwards.
    let (a, mut x) =
        if triangle == Triangle::Upper { (a.reverse_rows_and_cols(), x.reverse_rows_mut()) } else { (a, x) };
    for i in 0..x.nrows() {
        let divisor = if triangle == Triangle::UnitLower { 1.0.into() } else { a[(i, i)] };
        for j in 0..x.ncols() {
            x[(i, j)] = (0..i).fold(x[(i, j)], |rest, k| rest - a[(i, k)] * x[(k, j)]).over(divisor);
        }
    }
}
