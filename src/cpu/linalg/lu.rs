//! LU with partial pivoting, and what it gives: solutions and determinants.

use faer::dyn_stack::MemStack;
use faer::linalg::lu::partial_pivoting::factor::{lu_in_place, lu_in_place_scratch};
use faer::{MatMut, MatRef, Par};
use smallvec::SmallVec;

use super::matrix::{Matrix, TINY, is_finite, workspace};
use super::pivots::{Product, singular};
use super::triangular::{self, Triangle};
use crate::error::Result;

/// Row `rows[i]` of the matrix is row `i` of l u.
pub(super) struct Lu {
    /// u, and below the diagonal l, whose own diagonal is ones.
    factors: Matrix,
    rows: SmallVec<[usize; TINY]>,
    swaps: usize,
}

impl Lu {
    pub fn of(a: MatRef<f64>) -> Result<Self> {
        let unfactored = || -> Result<Self> {
            Ok(Self { factors: Matrix::scaled(a, 1.0)?, rows: (0..a.nrows()).collect(), swaps: 0 })
        };
        if a.nrows() > TINY {
            // The blocked algorithm takes the reciprocal of each pivot, which may be 0 or overflow.
            let lu = unfactored()?.factor_in_blocks()?;
            if is_finite(lu.factors.view()) {
                return Ok(lu);
            }
        }
        Ok(unfactored()?.factor_by_columns())
    }

    fn factor_in_blocks(mut self) -> Result<Self> {
        let (order, mut inverse) = (self.rows.len(), self.rows.clone());
        let mut memory = workspace(lu_in_place_scratch::<usize, f64>(order, order, Par::Seq, Default::default()))?;
        let (factors, stack) = (self.factors.view_mut(), MemStack::new(&mut memory));
        let (info, _) = lu_in_place(factors, &mut self.rows, &mut inverse, Par::Seq, stack, Default::default());
        Ok(Self { swaps: info.transposition_count, ..self })
    }

    fn factor_by_columns(mut self) -> Self {
        let (order, a) = (self.rows.len(), &mut self.factors);
        for k in 0..order {
            let row = (k..order).fold(k, |best, i| if a[(i, k)].abs() > a[(best, k)].abs() { i } else { best });
            if row != k {
                a.swap_rows(row, k);
                self.rows.swap(row, k);
                self.swaps += 1;
            }
            let pivot = a[(k, k)];
            if pivot != 0.0 {
                (k + 1..order).for_each(|i| a[(i, k)] /= pivot);
                (k + 1..order).for_each(|j| a.subtract_column(j, a[(k, j)], k, k + 1));
            }
        }
        self
    }

    fn pivots(&self) -> impl Iterator<Item = f64> {
        (0..self.rows.len()).map(|k| self.factors[(k, k)])
    }

    pub fn solve(&self, b: MatRef<f64>, x: MatMut<f64>) -> Result<()> {
        if self.pivots().any(|pivot| pivot == 0.0) {
            return Err(singular());
        }
        triangular::solve(self.factors.view(), &[Triangle::UnitLower, Triangle::Upper], &|i| self.rows[i], b, x);
        Ok(())
    }

    pub fn store(&self, factors: &mut MatMut<f64>, rows: &mut MatMut<f64>) {
        factors.copy_from(self.factors.view());
        self.rows.iter().enumerate().for_each(|(i, &row)| rows[(i, 0)] = row as f64);
    }

    pub fn determinant(&self) -> Product {
        Product::of(self.pivots()).negated_times(self.swaps)
    }
}
