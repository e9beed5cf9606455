//! Cholesky, QR, singular values and eigenvalues of one matrix.

use faer::diag::DiagMut;
use faer::dyn_stack::MemStack;
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::evd::{ComputeEigenvectors, SelfAdjointEvdParams, self_adjoint_evd, self_adjoint_evd_scratch};
use faer::linalg::householder::{
    apply_block_householder_sequence_on_the_left_in_place_scratch as reflect_scratch,
    apply_block_householder_sequence_on_the_left_in_place_with_conj as reflect,
};
use faer::linalg::qr::no_pivoting::factor::{qr_in_place, qr_in_place_scratch, recommended_block_size};
use faer::linalg::svd::{self, ComputeSvdVectors::Thin, SvdParams};
use faer::{Auto, ColRef, Conj, MatMut, MatRef, Par};

use super::TINY;
use super::matrix::{Matrix, workspace};
use crate::error::{Result, ensure, error};

/// Sets each entry of `target`, which is row-major.
fn fill(target: &mut MatMut<f64>, entry: impl Fn(usize, usize) -> f64) {
    for (i, row) in target.as_mut().row_iter_mut().enumerate() {
        row.iter_mut().enumerate().for_each(|(j, place)| *place = entry(i, j));
    }
}

/// A power of two near the largest magnitude in `a`. Over it, no sum of squares overflows or vanishes.
fn magnitude(a: MatRef<f64>) -> f64 {
    libm::scalbn(1.0, libm::frexp(a.norm_max()).1.clamp(-1000, 1000))
}

fn as_diagonal(column: &mut Matrix) -> DiagMut<'_, f64> {
    column.view_mut().col_mut(0).as_diagonal_mut()
}

pub(super) fn cholesky(a: MatRef<f64>, l: &mut MatMut<f64>) -> Result<()> {
    let order = a.nrows();
    let mut factor = Matrix::from_fn(order, order, |i, j| if i < j { 0.0 } else { a[(i, j)].midpoint(a[(j, i)]) })?;
    let is_definite = if order <= TINY {
        (0..order).all(|k| eliminate_symmetrically(&mut factor, k, order))
    } else {
        let mut memory = workspace(cholesky_in_place_scratch::<f64>(order, Par::Seq, Default::default()))?;
        let stack = MemStack::new(&mut memory);
        cholesky_in_place(factor.view_mut(), Default::default(), Par::Seq, stack, Default::default()).is_ok()
    };
    ensure!(is_definite, Linalg, "the matrix is not positive definite; if by rounding, add a little to its diagonal");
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

/// Runs `factor` with an order from which on it may divide and conquer. That is several times faster than
/// plain iteration, but can lose digits where values cluster, so its result has to prove itself.
/// `factor` gives u, the column s and v, with a v = u diag(s).
fn checked(a: MatRef<f64>, factor: impl Fn(usize) -> Result<[Matrix; 3]>) -> Result<[Matrix; 3]> {
    const DIVIDES_FROM: usize = 128;
    let order = a.nrows().min(a.ncols());
    if order >= DIVIDES_FROM
        && let Ok([u, s, v]) = factor(DIVIDES_FROM)
    {
        let image = Matrix::product(a, v.view())?;
        let tolerance = order as f64 * f64::EPSILON * s.view().norm_max();
        let holds = |j| (0..a.nrows()).all(|i| (image[(i, j)] - u[(i, j)] * s[(j, 0)]).abs() <= tolerance);
        if (0..order).all(holds) {
            return Ok([u, s, v]);
        }
    }
    factor(usize::MAX)
}

/// For each column, the sign that turns it towards one fixed direction, so that nearby matrices get nearby
/// vectors. The direction has no pattern, since vectors at right angles to it still jump.
fn orientations(vectors: &Matrix) -> Vec<f64> {
    let direction: Vec<f64> = (1..=vectors.view().nrows()).map(|i| libm::sin(i as f64)).collect();
    let along = |column: ColRef<f64>| column.iter().zip(&direction).map(|(a, b)| a * b).sum::<f64>();
    vectors.view().col_iter().map(|column| along(column).signum()).collect()
}

pub(super) fn svd(a: MatRef<f64>, u: &mut MatMut<f64>, s: &mut MatMut<f64>, vh: &mut MatMut<f64>) -> Result<()> {
    let ((rows, columns), rank, scale) = (a.shape(), s.nrows(), magnitude(a));
    let scaled = Matrix::scaled(a, 1.0 / scale)?;
    let [left, values, right] = checked(scaled.view(), |recursion_threshold| {
        let params = SvdParams { recursion_threshold, ..Auto::<f64>::auto() }.into();
        let mut memory = workspace(svd::svd_scratch::<f64>(rows, columns, Thin, Thin, Par::Seq, params))?;
        let (mut u, mut s, mut v) =
            (Matrix::zeros(rows, rank)?, Matrix::zeros(rank, 1)?, Matrix::zeros(columns, rank)?);
        let (left, right, stack) = (Some(u.view_mut()), Some(v.view_mut()), MemStack::new(&mut memory));
        svd::svd(scaled.view(), as_diagonal(&mut s), left, right, Par::Seq, stack, params)
            .map_err(|_| error!(Linalg, "the singular values did not converge"))?;
        Ok([u, s, v])
    })?;
    let signs = orientations(&left);
    fill(u, |i, j| signs[j] * left[(i, j)]);
    fill(s, |i, j| values[(i, j)] * scale);
    fill(vh, |i, j| signs[i] * right[(j, i)]);
    Ok(())
}

pub(super) fn eigh(a: MatRef<f64>, values: &mut MatMut<f64>, vectors: &mut MatMut<f64>) -> Result<()> {
    let (order, scale) = (a.nrows(), magnitude(a));
    let scaled = Matrix::from_fn(order, order, |i, j| a[(i, j)].midpoint(a[(j, i)]) / scale)?;
    let [_, w, v] = checked(scaled.view(), |recursion_threshold| {
        let params = SelfAdjointEvdParams { recursion_threshold, ..Auto::<f64>::auto() }.into();
        let mut memory = workspace(self_adjoint_evd_scratch::<f64>(order, ComputeEigenvectors::Yes, Par::Seq, params))?;
        let (mut w, mut v) = (Matrix::zeros(order, 1)?, Matrix::zeros(order, order)?);
        let stack = MemStack::new(&mut memory);
        self_adjoint_evd(scaled.view(), as_diagonal(&mut w), Some(v.view_mut()), Par::Seq, stack, params)
            .map_err(|_| error!(Linalg, "the eigenvalues did not converge"))?;
        Ok([Matrix::scaled(v.view(), 1.0)?, w, v])
    })?;
    fill(values, |i, j| w[(i, j)] * scale);
    let signs = orientations(&v);
    fill(vectors, |i, j| signs[j] * v[(i, j)]);
    Ok(())
}
