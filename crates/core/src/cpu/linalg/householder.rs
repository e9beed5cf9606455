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
use faer::{Conj, MatMut, Par};

use super::matrix::{Dense, Entry, in_blocks_of_columns, workspace};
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
        let (rank, block) = (rows.min(columns), recommended_block_size::<T>(rows, columns));
        let mut weights = Dense::zeros(block, rank)?;
        let mut memory = workspace(reflect_back_scratch::<T>(rows, block, columns))?;
        for first in (0..rank).step_by(block) {
            let width = block.min(rank - first);
            let triangle = weights.view_mut().submatrix_mut(0, first, width, width);
            reduce(factors.view_mut().get_mut(first.., first..), triangle, MemStack::new(&mut memory));
        }
        Ok(Self { factors, weights })
    }

    pub fn r(&self, i: usize, j: usize) -> T {
        if i > j { 0.0.into() } else { self.factors[(i, j)] }
    }

    /// Multiplies by the square q, from the left.
    pub fn apply(&self, x: MatMut<T>) -> Result<()> {
        let (block, rank) = self.weights.view().shape();
        let (normals, work) = (self.factors.view().subcols(0, rank), 2 * x.nrows() * rank);
        in_blocks_of_columns(x, work, &|_, x| {
            let mut memory = MemBuffer::new(reflect_scratch::<T>(x.nrows(), block, x.ncols()));
            reflect(normals, self.weights.view(), Conj::No, x, Par::Seq, MemStack::new(&mut memory));
        });
        Ok(())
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
