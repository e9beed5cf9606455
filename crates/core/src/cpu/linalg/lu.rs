//! LU with partial pivoting, and what it gives: solutions and determinants.

use faer::dyn_stack::MemStack;
use faer::linalg::lu::partial_pivoting::factor::{lu_in_place, lu_in_place_scratch};
use faer::{MatMut, MatRef, Par};
use smallvec::SmallVec;

use super::matrix::{Dense, Entry, Matrix, TINY, by_columns, is_finite, workspace};
use super::pivots::{Product, singular};
use super::triangular::{self, Triangle};
use crate::error::Result;

/// Row `rows[i]` of the matrix is row `i` of l u.
pub(super) struct Lu<T = f64> {
    /// u, and below the diagonal l, whose own diagonal is ones.
    pub factors: Dense<T>,
    rows: SmallVec<[usize; TINY]>,
    swaps: usize,
}

impl<T: Entry> Lu<T> {
    pub fn by_columns(mut a: Dense<T>) -> Self {
        let order = a.view().nrows();
        let (mut rows, mut swaps): (SmallVec<_>, _) = ((0..order).collect(), 0);
        for k in 0..order {
            let row = (k..order).fold(k, |best, i| if a[(i, k)].size() > a[(best, k)].size() { i } else { best });
            if row != k {
                a.swap_rows(row, k);
                rows.swap(row, k);
                swaps += 1;
            }
            let pivot = a[(k, k)];
            if !pivot.is_zero() {
                for i in k + 1..order {
                    a[(i, k)] = a[(i, k)].over(pivot);
                }
                for j in k + 1..order {
                    a.subtract_column(j, a[(k, j)], k, k + 1);
                }
            }
        }
        Self { factors: a, rows, swaps }
    }

    fn pivots(&self) -> impl Iterator<Item = T> {
        (0..self.rows.len()).map(|k| self.factors[(k, k)])
    }

    pub fn store_rows(&self, rows: &mut MatMut<f64>) {
        for (i, &row) in self.rows.iter().enumerate() {
            rows[(i, 0)] = row as f64;
        }
    }

    pub fn determinant(&self) -> Product<T> {
        Product::of(self.pivots()).negated_times(self.swaps)
    }
}

impl Lu {
    pub fn of(a: MatRef<f64>) -> Result<Self> {
        if a.nrows() > TINY {
            // The blocked algorithm takes the reciprocal of each pivot, which may be 0 or overflow.
            let lu = Self::in_blocks(Matrix::scaled(a, 1.0)?)?;
            if is_finite(lu.factors.view()) {
                return Ok(lu);
            }
        }
        Ok(Self::by_columns(Matrix::scaled(a, 1.0)?))
    }

    fn in_blocks(mut factors: Matrix) -> Result<Self> {
        let order = factors.view().nrows();
        let [mut rows, mut inverse] = [(); 2].map(|()| SmallVec::from_elem(0, order));
        let mut memory = workspace(lu_in_place_scratch::<usize, f64>(order, order, Par::Seq, Default::default()))?;
        let stack = MemStack::new(&mut memory);
        let (info, _) =
            lu_in_place(factors.view_mut(), &mut rows[..], &mut inverse[..], Par::Seq, stack, Default::default());
        Ok(Self { factors, rows, swaps: info.transposition_count })
    }

    /// No pivot is 0. Column `rows[j]` of the inverse is u⁻¹ l⁻¹ times column `j` of the identity, whose zeros above the
    /// diagonal l⁻¹ keeps, so they need no work.
    pub fn invert(&self, mut inverse: MatMut<f64>) -> Result<()> {
        let (order, factors) = (self.rows.len(), self.factors.view());
        let mut permuted = Matrix::zeros(order, order)?;
        by_columns(permuted.view_mut(), &|first, mut x| {
            (0..x.ncols()).for_each(|j| x[(first + j, j)] = 1.0);
            let rest = order - first;
            triangular::solve_in_place(
                factors.submatrix(first, first, rest, rest),
                Triangle::UnitLower,
                x.as_mut().subrows_mut(first, rest),
            );
            triangular::solve_in_place(factors, Triangle::Upper, x);
        });
        for (j, &row) in self.rows.iter().enumerate() {
            inverse.as_mut().col_mut(row).copy_from(permuted.view().col(j));
        }
        Ok(())
    }

    pub fn solve(&self, b: MatRef<f64>, x: MatMut<f64>) -> Result<()> {
        if self.pivots().any(|pivot| pivot == 0.0) {
            return Err(singular());
        }
        triangular::solve(self.factors.view(), &[Triangle::UnitLower, Triangle::Upper], &|i| self.rows[i], b, x);
        Ok(())
    }
}
