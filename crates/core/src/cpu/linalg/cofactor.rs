//! The derivatives of the determinant, of any order and at any matrix.
//!
//! Elimination with complete pivoting gives well-conditioned l and r with lᵀ a r = d, a diagonal matrix. Then
//! det(a + e) = ± det(d + lᵀ e r), and the derivatives at d are sums of products, with nothing to divide by.

use faer::{MatMut, MatRef};
use smallvec::SmallVec;

use super::lu::Lu;
use super::matrix::{Dense, Entry, Matrix, is_finite};
use super::pivots::Product;
use crate::error::Result;

type Indices = SmallVec<[usize; 8]>;

/// The gradient by `a` of the derivative of the determinant along each of `directions` in turn.
pub(super) fn cofactor(a: MatRef<f64>, directions: &[MatRef<f64>]) -> Result<Matrix> {
    let mut cofactors = Matrix::zeros(a.nrows(), a.nrows())?;
    write_cofactors(a, directions, cofactors.view_mut())?;
    Ok(cofactors)
}

pub(super) fn write_cofactors(a: MatRef<f64>, directions: &[MatRef<f64>], mut out: MatMut<f64>) -> Result<()> {
    if !directions.is_empty() || !by_inverse(a, out.as_mut())? {
        out.copy_from(by_elimination(a, directions)?.view());
    }
    Ok(())
}

/// As `cofactor`.
pub(super) fn by_elimination<T: Entry>(a: MatRef<T>, directions: &[MatRef<T>]) -> Result<Dense<T>> {
    let Diagonalized { left, diagonal, right, sign } = Diagonalized::of(a)?;
    let (left, right) = (left.view(), right.view());
    let between = |l, e, r| Dense::product(Dense::product(l, e)?.view(), r);
    let directions = directions.iter().map(|&e| between(left.transpose(), e, right)).collect::<Result<Vec<_>>>()?;

    let mut gradient = Dense::zeros(a.nrows(), a.nrows())?;
    for_each_subset(&mut Indices::new(), directions.len() + 1, a.nrows(), &mut |minor| {
        let outside = (0..a.nrows()).filter(|at| !minor.contains(at)).map(|at| diagonal[(at, at)]);
        expand(minor, minor, &directions, sign * Product::of(outside).value(), &mut gradient);
    });
    Dense::product(Dense::product(left, gradient.view())?.view(), right.transpose())
}

/// Writes det(a) a⁻ᵀ, and tells whether both are in range. Near a singular matrix their errors cancel, as they share
/// their pivots.
fn by_inverse(a: MatRef<f64>, mut out: MatMut<f64>) -> Result<bool> {
    let lu = Lu::of(a)?;
    let determinant = lu.determinant().value();
    if !determinant.is_normal() {
        return Ok(false);
    }
    lu.invert(out.as_mut().transpose_mut())?;
    faer::zip!(out.as_mut()).for_each(|faer::unzip!(entry)| *entry *= determinant);
    Ok(is_finite(out.as_ref()))
}

/// Visits each way of bringing the ascending `chosen` to `size` indices below `order`.
fn for_each_subset(chosen: &mut Indices, size: usize, order: usize, visit: &mut dyn FnMut(&[usize])) {
    if chosen.len() == size {
        return visit(chosen);
    }
    for next in chosen.last().map_or(0, |last| last + 1)..order {
        chosen.push(next);
        for_each_subset(chosen, size, order, visit);
        chosen.pop();
    }
}

/// Laplace's expansion of a minor, with one entry from each direction. The last place takes the gradient.
fn expand<T: Entry>(rows: &[usize], columns: &[usize], directions: &[Dense<T>], weight: T, gradient: &mut Dense<T>) {
    let Some((direction, others)) = directions.split_first() else {
        return gradient[(rows[0], columns[0])] += weight;
    };
    let without = |list: &[usize], gone: usize| list.iter().copied().filter(|&at| at != gone).collect::<Indices>();
    for (i, &row) in rows.iter().enumerate() {
        for (j, &column) in columns.iter().enumerate() {
            let signed = if (i + j).is_multiple_of(2) { weight } else { -weight };
            expand(&without(rows, row), &without(columns, column), others, signed * direction[(row, column)], gradient);
        }
    }
}

/// leftᵀ a right has the diagonal of `diagonal`, and is 0 elsewhere. `sign` is det(left) det(right).
struct Diagonalized<T> {
    left: Dense<T>,
    diagonal: Dense<T>,
    right: Dense<T>,
    sign: T,
}

impl<T: Entry> Diagonalized<T> {
    fn of(a: MatRef<T>) -> Result<Self> {
        let (order, mut a, mut sign) = (a.nrows(), Dense::scaled(a, T::from(1.0))?, T::from(1.0));
        let (mut left, mut right) = (Dense::<T>::identity(order)?, Dense::<T>::identity(order)?);
        for k in 0..order {
            let places = (k..order).flat_map(|j| (k..order).map(move |i| (i, j)));
            let (row, column) = places.fold((k, k), |best, at| if a[at].size() > a[best].size() { at } else { best });
            let pivot = a[(row, column)];
            if pivot.size() == 0.0 {
                break;
            }
            a.swap_rows(row, k);
            left.swap_columns(row, k);
            a.swap_columns(column, k);
            right.swap_columns(column, k);
            if (row == k) != (column == k) {
                sign = -sign;
            }
            for later in k + 1..order {
                left.subtract_column(later, a[(later, k)].over(pivot), k, 0);
                right.subtract_column(later, a[(k, later)].over(pivot), k, 0);
                a.subtract_column(later, a[(k, later)].over(pivot), k, k + 1);
            }
        }
        Ok(Self { left, diagonal: a, right, sign })
    }
}
