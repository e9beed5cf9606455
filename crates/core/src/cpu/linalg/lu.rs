//! LU with partial pivoting, and what it gives: solutions and determinants.

use faer::dyn_stack::MemStack;
use faer::linalg::lu::partial_pivoting::factor::{lu_in_place, lu_in_place_scratch};
use faer::{ColMut, MatMut, MatRef, Par};
use smallvec::SmallVec;

use super::matrix::{Dense, Entry, TINY, by_columns, in_blocks_of_columns, is_finite, subtract_product, workspace};
use super::pivots::{Product, singular};
use super::triangular::{self, Triangle};
use crate::error::Result;

/// So many columns are factored by one thread, before all update the others.
const PANEL: usize = 64;

/// Row `rows[i]` of the matrix is row `i` of l u.
pub(super) struct Lu<T = f64> {
    /// u, and below the diagonal l, whose own diagonal is ones.
    pub factors: Dense<T>,
    rows: SmallVec<[usize; TINY]>,
    swaps: usize,
}

impl<T: Entry> Lu<T> {
    fn one_column_at_a_time(mut a: Dense<T>) -> Self {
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

    pub fn of(a: MatRef<T>) -> Result<Self> {
        if a.nrows() > TINY {
            // The blocked algorithm takes the reciprocal of each pivot, which may be 0 or overflow.
            let lu = Self::in_blocks(Dense::copied(a)?)?;
            if is_finite(lu.factors.view()) {
                return Ok(lu);
            }
        }
        Ok(Self::one_column_at_a_time(Dense::copied(a)?))
    }

    fn in_blocks(mut factors: Dense<T>) -> Result<Self> {
        let order = factors.view().nrows();
        let (mut rows, mut swaps): (SmallVec<_>, _) = ((0..order).collect(), 0);
        let mut memory = workspace(lu_in_place_scratch::<usize, T>(order, PANEL, Par::Seq, Default::default()))?;
        for first in (0..order).step_by(PANEL) {
            let (width, height) = (PANEL.min(order - first), order - first);
            let (done, rest) = factors.view_mut().subrows_mut(first, height).split_at_col_mut(first);
            let (mut panel, others) = rest.split_at_col_mut(width);
            let [mut sources, mut targets] = [(); 2].map(|()| vec![0; height]);
            let stack = MemStack::new(&mut memory);
            swaps += lu_in_place(panel.as_mut(), &mut sources, &mut targets, Par::Seq, stack, Default::default())
                .0
                .transposition_count;

            let moves: Vec<(usize, usize)> = sources.into_iter().enumerate().filter(|(to, from)| to != from).collect();
            move_entries(&mut rows[first..], &moves);
            let move_rows = |columns: MatMut<T>| {
                columns.col_iter_mut().for_each(|column| move_entries(as_slice(column), &moves));
            };
            move_rows(done);
            let (triangle, below) = panel.as_ref().split_at_row(width);
            in_blocks_of_columns(others, height * width, &|_, mut columns| {
                move_rows(columns.as_mut());
                let (mut top, bottom) = columns.split_at_row_mut(width);
                triangular::in_blocks(triangle, Triangle::UnitLower, top.as_mut());
                subtract_product(bottom, below, top.as_ref());
            });
        }
        Ok(Self { factors, rows, swaps })
    }

    /// No pivot is 0. Column `rows[j]` of the inverse is u⁻¹ l⁻¹ times column `j` of the identity, whose zeros above the
    /// diagonal l⁻¹ keeps, so they need no work.
    pub fn invert(&self, mut inverse: MatMut<T>) -> Result<()> {
        let (order, factors) = (self.rows.len(), self.factors.view());
        let mut permuted = Dense::zeros(order, order)?;
        by_columns(permuted.view_mut(), &|first, mut x| {
            (0..x.ncols()).for_each(|j| x[(first + j, j)] = 1.0.into());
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

    pub fn solve(&self, b: MatRef<T>, x: MatMut<T>) -> Result<()> {
        if self.pivots().any(|pivot| pivot.is_zero()) {
            return Err(singular());
        }
        triangular::solve(self.factors.view(), &[Triangle::UnitLower, Triangle::Upper], &|i| self.rows[i], b, x);
        Ok(())
    }
}

/// Each move is a place, and the place whose entry it gets.
fn move_entries<T: Copy>(entries: &mut [T], moves: &[(usize, usize)]) {
    let moved: SmallVec<[T; 2 * PANEL]> = moves.iter().map(|&(_, from)| entries[from]).collect();
    moves.iter().zip(moved).for_each(|(&(to, _), entry)| entries[to] = entry);
}

fn as_slice<T>(column: ColMut<'_, T>) -> &mut [T] {
    column.try_as_col_major_mut().expect("the factors are column-major").as_slice_mut()
}
