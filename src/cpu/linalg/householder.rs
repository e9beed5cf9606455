//! QR by Householder reflections.
//!
//! `faer`'s own `qr_in_place` estimates the rank as it goes, and skips a column whose remainder is below
//! 16 m ε of its length. For a tall matrix that is far above rounding, so only its reflections are used here.

use faer::dyn_stack::MemStack;
use faer::linalg::householder::{
    apply_block_householder_sequence_on_the_left_in_place_scratch as reflect_scratch,
    apply_block_householder_sequence_on_the_left_in_place_with_conj as reflect,
    apply_block_householder_transpose_on_the_left_in_place_scratch as reflect_back_scratch,
    apply_block_householder_transpose_on_the_left_in_place_with_conj as reflect_back, make_householder_in_place,
    upgrade_householder_factor,
};
use faer::linalg::qr::no_pivoting::factor::recommended_block_size;
use faer::{Conj, MatMut, Par};

use super::matrix::{Matrix, workspace};
use crate::error::Result;

pub(super) struct Reflections {
    /// r, and below the diagonal the normal of each mirror.
    factors: Matrix,
    /// For each block of reflections, the triangle with which they apply at once.
    weights: Matrix,
}

impl Reflections {
    pub fn of(mut factors: Matrix) -> Result<Self> {
        let (rows, columns) = factors.view().shape();
        let (rank, block) = (rows.min(columns), recommended_block_size::<f64>(rows, columns));
        let mut weights = Matrix::zeros(block, rank)?;
        let mut memory = workspace(reflect_back_scratch::<f64>(rows, block, columns))?;
        for first in (0..rank).step_by(block) {
            let width = block.min(rank - first);
            let triangle = weights.view_mut().submatrix_mut(0, first, width, width);
            reduce(factors.view_mut().get_mut(first.., first..), triangle, MemStack::new(&mut memory));
        }
        Ok(Self { factors, weights })
    }

    pub fn r(&self, i: usize, j: usize) -> f64 {
        if i > j { 0.0 } else { self.factors[(i, j)] }
    }

    /// Multiplies by the square q, from the left.
    pub fn apply(&self, x: MatMut<f64>) -> Result<()> {
        let (block, rank) = self.weights.view().shape();
        let mut memory = workspace(reflect_scratch::<f64>(x.nrows(), block, x.ncols()))?;
        let normals = self.factors.view().subcols(0, rank);
        reflect(normals, self.weights.view(), Conj::No, x, Par::Seq, MemStack::new(&mut memory));
        Ok(())
    }
}

/// Makes as many columns of `a` triangular as `weights` has, half at a time, and reflects the others alike.
fn reduce(a: MatMut<f64>, mut weights: MatMut<f64>, stack: &mut MemStack) {
    let width = weights.ncols();
    let (mut panel, others) = a.split_at_col_mut(width);
    if width == 1 {
        let (mut head, tail) = panel.as_mut().col_mut(0).split_at_row_mut(1);
        weights[(0, 0)] = make_householder_in_place(&mut head[0], tail).tau;
    } else {
        let half = width.div_ceil(2);
        reduce(panel.as_mut(), weights.as_mut().get_mut(..half, ..half), stack);
        reduce(panel.as_mut().get_mut(half.., half..), weights.as_mut().get_mut(half.., half..), stack);
        upgrade_householder_factor(weights.as_mut(), panel.as_ref(), width, half, Par::Seq);
    }
    if others.ncols() > 0 {
        reflect_back(panel.as_ref(), weights.as_ref(), Conj::No, others, Par::Seq, stack);
    }
}
