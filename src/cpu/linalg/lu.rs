//! LU with partial pivoting, and what it gives: solutions and determinants.

use faer::dyn_stack::MemStack;
use faer::linalg::lu::partial_pivoting::factor::{lu_in_place, lu_in_place_scratch};
use faer::{MatMut, MatRef, Par};
use smallvec::SmallVec;

use super::matrix::{Matrix, workspace};
use super::triangular::{self, Triangle};
use super::{TINY, is_finite};
use crate::error::{Result, ensure};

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

    fn parity(&self) -> f64 {
        if self.swaps.is_multiple_of(2) { 1.0 } else { -1.0 }
    }

    fn is_singular(&self) -> bool {
        self.pivots().any(|pivot| pivot == 0.0)
    }

    pub fn solve(&self, b: MatRef<f64>, x: MatMut<f64>) -> Result<()> {
        ensure!(!self.is_singular(), Linalg, "the matrix is singular; `lstsq` and `pinv` take such matrices");
        triangular::solve(self.factors.view(), &[Triangle::UnitLower, Triangle::Upper], &|i| self.rows[i], b, x);
        Ok(())
    }

    pub fn determinant(&self) -> f64 {
        if self.is_singular() { 0.0 } else { self.parity() * product(self.pivots()) }
    }

    pub fn signed_log_determinant(&self) -> (f64, f64) {
        if self.is_singular() {
            return (0.0, f64::NEG_INFINITY);
        }
        let sign = self.pivots().map(f64::signum).product::<f64>() * self.parity();
        (sign, self.pivots().map(|pivot| pivot.abs().ln()).sum())
    }
}

/// A product that overflows or underflows only if its result does.
pub(super) fn product(factors: impl Iterator<Item = f64>) -> f64 {
    let (fraction, exponent) = factors.fold((1.0, 0_i32), |(fraction, exponent), factor| {
        let plain: f64 = fraction * factor;
        if plain.is_normal() {
            return (plain, exponent);
        }
        let ((a, m), (b, n)) = (libm::frexp(fraction), libm::frexp(factor));
        (a * b, exponent.saturating_add(m + n))
    });
    libm::scalbn(fraction, exponent)
}
