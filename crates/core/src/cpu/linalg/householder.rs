//! QR by Householder reflections.
//!
//! `faer`'s own `qr_in_place` estimates the rank as it goes, and skips a column whose remainder is below
//! 16 m ε of its length. For a tall matrix that is far above rounding, so only its reflections are used here.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::householder::{
    apply_block_householder_sequence_on_the_left_in_place_scratch as reflect_scratch,
    apply_block_householder_sequence_on_the_left_in_place_with_conj as reflect,
    apply_block_householder_transpose_on_the_left_in_place_scratch as reflect_back_scratch,
    apply_block_householder_transpose_on_the_left_in_place_with_conj as reflect_back, make_householder_in_place,
    upgrade_householder_factor,
};
use faer::linalg::qr::no_pivoting::factor::recommended_block_size;
use faer::{ColRef, Conj, MatMut, Par};

use super::matrix::{Dense, Entry, TINY, in_blocks_of_columns, workspace};
use crate::error::Result;

pub(super) struct Reflections<T> {
    /// r, and below the diagonal the normal of each mirror.
    factors: Dense<T>,
    /// For each block of reflections, the triangle with which they apply at once.
    weights: Dense<T>,
}

impl<T: Entry> Reflections<T> {
    pub fn of(mut factors: Dense<T>) -> Result<Self> {
        let (rows, columns) = factors.view().shape();
        if rows <= TINY {
            return Self::one_at_a_time(factors);
        }
        let (rank, block) = (rows.min(columns), recommended_block_size::<T>(rows, columns));
        let mut weights = Dense::zeros(block, rank)?;
        let mut memory = workspace(reflect_back_scratch::<T>(rows, block, block))?;
        for first in (0..rank).step_by(block) {
            let width = block.min(rank - first);
            let mut triangle = weights.view_mut().submatrix_mut(0, first, width, width);
            let (mut panel, others) = factors.view_mut().get_mut(first.., first..).split_at_col_mut(width);
            reduce(panel.as_mut(), triangle.as_mut(), MemStack::new(&mut memory));
            let (panel, triangle) = (panel.as_ref(), triangle.as_ref());
            in_blocks_of_columns(others, 2 * panel.nrows() * width, &|_, x| {
                let mut memory = MemBuffer::new(reflect_back_scratch::<T>(x.nrows(), width, x.ncols()));
                reflect_back(panel, triangle, Conj::Yes, x, Par::Seq, MemStack::new(&mut memory));
            });
        }
        Ok(Self { factors, weights })
    }

    pub fn r(&self, i: usize, j: usize) -> T {
        if i > j { 0.0.into() } else { self.factors[(i, j)] }
    }

    fn one_at_a_time(mut factors: Dense<T>) -> Result<Self> {
        let (rows, columns) = factors.view().shape();
        let mut weights = Dense::zeros(1, rows.min(columns))?;
        for k in 0..rows.min(columns) {
            let (column, others) = factors.view_mut().get_mut(k.., k..).split_at_col_mut(1);
            let (mut head, mut tail) = column.col_mut(0).split_at_row_mut(1);
            let weight = make_householder_in_place(&mut head[0], tail.as_mut()).tau;
            reflect_once(tail.as_ref(), weight, others);
            weights[(0, k)] = weight.into();
        }
        Ok(Self { factors, weights })
    }

    /// Multiplies by the square q, from the left.
    pub fn apply(&self, x: MatMut<T>) {
        self.apply_first(x, &|_| usize::MAX);
    }

    /// The same for a diagonal `x`. A reflection leaves alone the columns before its own, which are 0 in its rows.
    pub fn apply_to_diagonal(&self, x: MatMut<T>) {
        self.apply_first(x, &|end| end);
    }

    /// `count` tells how many reflections change the columns before some end.
    fn apply_first(&self, mut x: MatMut<T>, count: &(dyn Fn(usize) -> usize + Sync)) {
        let (normals, (block, rank)) = (self.factors.view(), self.weights.view().shape());
        if x.nrows() <= TINY {
            for k in (0..rank).rev() {
                reflect_once(
                    normals.get(k + 1.., k),
                    self.weights[(0, k)].to_complex().re,
                    x.as_mut().get_mut(k.., ..),
                );
            }
            return;
        }
        let work = 2 * x.nrows() * rank;
        in_blocks_of_columns(x, work, &|first, x| {
            let used = count(first + x.ncols()).min(rank).next_multiple_of(block).min(rank);
            let (normals, weights) = (normals.subcols(0, used), self.weights.view().subcols(0, used));
            let mut memory = MemBuffer::new(reflect_scratch::<T>(x.nrows(), block, x.ncols()));
            reflect(normals, weights, Conj::No, x, Par::Seq, MemStack::new(&mut memory));
        });
    }
}

/// Multiplies by I - v vᴴ / `weight`, where v is a 1 above `tail`.
fn reflect_once<T: Entry>(tail: ColRef<T>, weight: f64, mut x: MatMut<T>) {
    for j in 0..x.ncols() {
        let along = (0..tail.nrows()).fold(x[(0, j)], |sum, i| sum + tail[i].conjugate() * x[(i + 1, j)]);
        let along = along.unscaled(weight);
        x[(0, j)] -= along;
        (0..tail.nrows()).for_each(|i| x[(i + 1, j)] -= tail[i] * along);
    }
}

/// Makes as many columns of `a` triangular as `weights` has, half at a time, and reflects the others alike.
fn reduce<T: Entry>(a: MatMut<T>, mut weights: MatMut<T>, stack: &mut MemStack) {
    let width = weights.ncols();
    let (mut panel, others) = a.split_at_col_mut(width);
    if width == 1 {
        let (mut head, tail) = panel.as_mut().col_mut(0).split_at_row_mut(1);
        weights[(0, 0)] = make_householder_in_place(&mut head[0], tail).tau.into();
    } else {
        let half = width.div_ceil(2);
        reduce(panel.as_mut(), weights.as_mut().get_mut(..half, ..half), stack);
        reduce(panel.as_mut().get_mut(half.., half..), weights.as_mut().get_mut(half.., half..), stack);
        upgrade_householder_factor(weights.as_mut(), panel.as_ref(), width, half, Par::Seq);
    }
    if others.ncols() > 0 {
        reflect_back(panel.as_ref(), weights.as_ref(), Conj::Yes, others, Par::Seq, stack);
    }
}
