//! Cholesky, QR, singular values and eigenvalues of one matrix.

use faer::diag::DiagMut;
use faer::dyn_stack::MemStack;
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::evd::{ComputeEigenvectors, self_adjoint_evd, self_adjoint_evd_scratch};
use faer::linalg::householder::{
    apply_block_householder_sequence_on_the_left_in_place_scratch as reflect_scratch,
    apply_block_householder_sequence_on_the_left_in_place_with_conj as reflect,
};
use faer::linalg::qr::no_pivoting::factor::{qr_in_place, qr_in_place_scratch, recommended_block_size};
use faer::linalg::svd::{self, ComputeSvdVectors::Thin};
use faer::{Conj, MatMut, MatRef, Par};

use super::TINY;
use super::matrix::{Matrix, workspace};
use crate::error::{Result, ensure, error};

/// Sets each entry of `target`, which is row-major.
fn fill(target: &mut MatMut<f64>, entry: impl Fn(usize, usize) -> f64) {
    for (i, row) in target.as_mut().row_iter_mut().enumerate() {
        row.iter_mut().enumerate().for_each(|(j, place)| *place = entry(i, j));
    }
}

/// The lower triangle of (a + aᵀ) / 2, times `factor`.
fn symmetric_part(a: MatRef<f64>, factor: f64) -> Result<Matrix> {
    Matrix::from_fn(
        a.nrows(),
        a.nrows(),
        |i, j| if i < j { 0.0 } else { a[(i, j)].midpoint(a[(j, i)]) * factor },
    )
}

/// A power of two near the largest magnitude in `a`. Over it, no sum of squares overflows or vanishes.
fn magnitude(a: MatRef<f64>) -> f64 {
    libm::scalbn(1.0, libm::frexp(a.norm_max()).1.clamp(-1000, 1000))
}

fn as_diagonal<'a>(column: &'a mut MatMut<f64>) -> DiagMut<'a, f64> {
    column.as_mut().col_mut(0).as_diagonal_mut()
}

pub(super) fn cholesky(a: MatRef<f64>, l: &mut MatMut<f64>) -> Result<()> {
    let (order, mut factor) = (a.nrows(), symmetric_part(a, 1.0)?);
    let is_definite = if order <= TINY {
        (0..order).all(|k| eliminate_symmetrically(&mut factor, k, order))
    } else {
        let mut memory = workspace(cholesky_in_place_scratch::<f64>(order, Par::Seq, Default::default()))?;
        let stack = MemStack::new(&mut memory);
        cholesky_in_place(factor.view_mut(), Default::default(), Par::Seq, stack, Default::default()).is_ok()
    };
    ensure!(
        is_definite,
        Linalg,
        "the matrix is not positive definite; if by rounding, add a little to its diagonal"
    );
    fill(l, |i, j| if i < j { 0.0 } else { factor[(i, j)] });
    Ok(())
}

/// Turns column `k` into that of the Cholesky factor, and tells whether its pivot was positive.
fn eliminate_symmetrically(a: &mut Matrix, k: usize, order: usize) -> bool {
    let root = a[(k, k)].sqrt();
    a[(k, k)] = root;
    (k + 1..order).for_each(|i| a[(i, k)] /= root);
    (k + 1..order).for_each(|j| a.subtract_column(j, a[(j, k)], k, j));
    root > 0.0
}

pub(super) fn qr(a: MatRef<f64>, q: &mut MatMut<f64>, r: &mut MatMut<f64>) -> Result<()> {
    let ((rows, columns), rank) = (a.shape(), q.ncols());
    // Scaling a column scales that column of r, and changes nothing else.
    let scales: Vec<f64> = (0..columns).map(|j| magnitude(a.subcols(j, 1))).collect();
    let mut factors = Matrix::from_fn(rows, columns, |i, j| a[(i, j)] / scales[j])?;
    let block = recommended_block_size::<f64>(rows, columns);
    let mut weights = Matrix::zeros(block, rank)?;
    let needs = qr_in_place_scratch::<f64>(rows, columns, block, Par::Seq, Default::default());
    let mut memory = workspace(needs.or(reflect_scratch::<f64>(rows, block, rank)))?;
    let stack = MemStack::new(&mut memory);
    qr_in_place(factors.view_mut(), weights.view_mut(), Par::Seq, stack, Default::default());

    let sign = |k: usize| factors[(k, k)].signum();
    fill(r, |i, j| if i > j { 0.0 } else { sign(i) * factors[(i, j)] * scales[j] });
    fill(q, |i, j| if i == j { sign(j) } else { 0.0 });
    reflect(factors.view().subcols(0, rank), weights.view(), Conj::No, q.as_mut(), Par::Seq, stack);
    Ok(())
}

pub(super) fn svd(
    a: MatRef<f64>,
    u: &mut MatMut<f64>,
    s: &mut MatMut<f64>,
    vh: &mut MatMut<f64>,
) -> Result<()> {
    let ((rows, columns), scale) = (a.shape(), magnitude(a));
    let mut memory =
        workspace(svd::svd_scratch::<f64>(rows, columns, Thin, Thin, Par::Seq, Default::default()))?;
    let (scaled, mut left) = (Matrix::scaled(a, 1.0 / scale)?, Matrix::zeros(rows, u.ncols())?);
    let (right, stack) = (vh.as_mut().transpose_mut(), MemStack::new(&mut memory));
    svd::svd(
        scaled.view(),
        as_diagonal(s),
        Some(left.view_mut()),
        Some(right),
        Par::Seq,
        stack,
        Default::default(),
    )
    .map_err(|_| error!(Linalg, "the singular values did not converge"))?;
    *s *= scale;
    u.copy_from(left.view());
    Ok(())
}

pub(super) fn eigh(a: MatRef<f64>, values: &mut MatMut<f64>, vectors: &mut MatMut<f64>) -> Result<()> {
    let (order, scale) = (a.nrows(), magnitude(a));
    let needs =
        self_adjoint_evd_scratch::<f64>(order, ComputeEigenvectors::Yes, Par::Seq, Default::default());
    let (scaled, mut basis, mut memory) =
        (symmetric_part(a, 1.0 / scale)?, Matrix::zeros(order, order)?, workspace(needs)?);
    let stack = MemStack::new(&mut memory);
    self_adjoint_evd(
        scaled.view(),
        as_diagonal(values),
        Some(basis.view_mut()),
        Par::Seq,
        stack,
        Default::default(),
    )
    .map_err(|_| error!(Linalg, "the eigenvalues did not converge"))?;
    *values *= scale;
    vectors.copy_from(basis.view());
    Ok(())
}
