//! Cholesky, QR, singular values and eigenvalues of one matrix.

use std::cmp::Ordering;

use faer::diag::DiagMut;
use faer::dyn_stack::MemStack;
use faer::linalg::cholesky::llt::factor::{LltError, cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::evd::{ComputeEigenvectors, SelfAdjointEvdParams, self_adjoint_evd, self_adjoint_evd_scratch};
use faer::linalg::matmul::matmul;
use faer::linalg::svd::{
    self,
    ComputeSvdVectors::{No, Thin},
    SvdParams,
};
use faer::linalg::triangular_solve::solve_lower_triangular_in_place;
use faer::{Accum, Auto, ColRef, MatMut, MatRef, Par};
use smallvec::SmallVec;

use super::householder::Reflections;
use super::matrix::{
    self, Dense, Entry, Matrix, TINY, in_blocks_of_columns, largest, no_convergence, normalized, workspace,
};
use super::pivots::not_definite;
use super::symmetric::{SMALLEST, Spectra};
use crate::error::Result;
use crate::ir::sort_by;

/// Sets each entry of `target`, which is row-major.
pub(super) fn fill(target: &mut MatMut<f64>, entry: impl Fn(usize, usize) -> f64 + Sync) {
    matrix::fill_columns(target.as_mut().transpose_mut(), |j, i| entry(i, j));
}

/// Copies a matrix into `target`, which is row-major.
pub(super) fn store(target: &mut MatMut<f64>, matrix: &Matrix) {
    let matrix = matrix.view();
    fill(target, |i, j| matrix[(i, j)]);
}

/// A power of two near the largest magnitude in `a`. Over it, no sum of squares overflows or vanishes.
fn magnitude(a: MatRef<f64>) -> f64 {
    matrix::magnitude(a.norm_max())
}

/// The places `0..count` by ascending `key`.
pub(super) fn ascending(count: usize, key: &dyn Fn(usize) -> f64) -> Vec<usize> {
    let mut places: Vec<usize> = (0..count).collect();
    sort_by(&mut places, |&a, &b| key(a).total_cmp(&key(b)));
    places
}

fn as_diagonal<T: Entry>(column: &mut Dense<T>) -> DiagMut<'_, T> {
    column.view_mut().col_mut(0).as_diagonal_mut()
}

/// The factor of the Hermitian part of `a`. If there is none, the first pivot that is not positive shows where it failed.
pub(super) fn cholesky<T: Entry>(a: MatRef<T>, must_exist: bool) -> Result<Dense<T>> {
    const PANEL: usize = 96;
    let order = a.nrows();
    let mean = |i, j| a[(i, j)].unscaled(2.0) + a[(j, i)].conjugate().unscaled(2.0);
    let hermitian = |i, j| if a[(i, j)] == a[(j, i)].conjugate() { a[(i, j)] } else { mean(i, j) };
    let mut factor = Dense::from_fn(order, order, |i, j| if i < j { 0.0.into() } else { hermitian(i, j) })?;
    let mut memory = workspace(cholesky_in_place_scratch::<T>(PANEL, Par::Seq, Default::default()))?;
    for first in (0..order).step_by(PANEL) {
        let (width, stack) = (PANEL.min(order - first), MemStack::new(&mut memory));
        let (mut corner, _, mut below, rest) = factor.view_mut().get_mut(first.., first..).split_at_mut(width, width);
        match cholesky_in_place(corner.as_mut(), Default::default(), Par::Seq, stack, Default::default()) {
            Ok(_) => {}
            Err(_) if must_exist => return Err(not_definite()),
            Err(LltError::NonPositivePivot { index }) => {
                let entry = |i, j| if i < first + index { f64::from(i == j) } else { f64::NAN };
                return Dense::from_fn(order, order, |i, j| entry(i, j).into());
            }
        }
        let corner = corner.as_ref();
        in_blocks_of_columns(below.as_mut().transpose_mut(), width * width, &|_, rows| {
            solve_lower_triangular_in_place(corner.conjugate(), rows, Par::Seq);
        });
        let below = below.as_ref();
        in_blocks_of_columns(rest, below.nrows() * width / 2, &|start, columns| {
            let factor = below.subrows(start, columns.ncols()).adjoint();
            matmul(columns.get_mut(start.., ..), Accum::Add, below.get(start.., ..), factor, T::from(-1.0), Par::Seq);
        });
    }
    // The updates have spilled over the diagonal.
    (1..order).for_each(|j| factor.view_mut().col_mut(j).subrows_mut(0, j).fill(0.0.into()));
    Ok(factor)
}

/// The diagonal of r is real, and never negative.
pub(super) fn qr<T: Entry>(a: MatRef<T>) -> Result<[Dense<T>; 2]> {
    // Scaling a column scales that column of r, and changes nothing else.
    let scales: SmallVec<[f64; TINY]> = (0..a.ncols()).map(|j| matrix::magnitude(largest(a.subcols(j, 1)))).collect();
    let factors: SmallVec<[f64; TINY]> = scales.iter().map(|scale| 1.0 / scale).collect();
    let (scales, factors) = (&scales[..], &factors[..]);
    let reflections = Reflections::of(Dense::from_fn(a.nrows(), a.ncols(), |i, j| a[(i, j)].times_real(factors[j]))?)?;
    let phases: SmallVec<[T; TINY]> = (0..a.nrows().min(a.ncols())).map(|k| reflections.r(k, k).phase()).collect();
    let mut q = Dense::from_fn(a.nrows(), phases.len(), |i, j| if i == j { phases[j] } else { T::from(0.0) })?;
    reflections.apply_to_diagonal(q.view_mut());
    let r = Dense::from_fn(phases.len(), a.ncols(), |i, j| match i.cmp(&j) {
        Ordering::Less => (phases[i].conjugate() * reflections.r(i, j)).times_real(scales[j]),
        Ordering::Equal => T::from(reflections.r(i, j).modulus() * scales[j]),
        Ordering::Greater => T::from(0.0),
    })?;
    Ok([q, r])
}

/// Singular values or eigenvalues, with a `right` = `left` diag(`values`). Eigenvectors are both.
struct Spectrum {
    left: Option<Matrix>,
    values: Matrix,
    right: Matrix,
}

impl Spectrum {
    fn left(&self) -> &Matrix {
        self.left.as_ref().unwrap_or(&self.right)
    }

    /// Runs `factor` with an order from which on it may divide and conquer. That is several times faster than
    /// plain iteration. But where values cluster, `faer`'s can lose digits, or the right angles between vectors,
    /// so its result has to prove itself.
    fn checked(a: MatRef<f64>, factor: &dyn Fn(usize) -> Result<Self>) -> Result<Self> {
        const DIVIDES_FROM: usize = 96;
        const LEAF: usize = 32;
        if a.nrows().min(a.ncols()) >= DIVIDES_FROM
            && let Ok(spectrum) = factor(LEAF)
            && spectrum.is_of(a)?
        {
            return Ok(spectrum);
        }
        factor(usize::MAX)
    }

    fn is_of(&self, a: MatRef<f64>) -> Result<bool> {
        let tolerance = self.values.view().nrows() as f64 * f64::EPSILON;
        let is_near = |found: Matrix, scale: f64, expected: &dyn Fn(usize, usize) -> f64| {
            let (rows, columns) = found.view().shape();
            (0..columns).all(|j| (0..rows).all(|i| (found[(i, j)] - expected(i, j)).abs() <= tolerance * scale))
        };
        for basis in self.left.iter().chain([&self.right]).map(Matrix::view) {
            if !is_near(Matrix::product(basis.transpose(), basis)?, 1.0, &|i, j| f64::from(i == j)) {
                return Ok(false);
            }
        }
        let (image, largest) = (Matrix::product(a, self.right.view())?, self.values.view().norm_max());
        Ok(is_near(image, largest, &|i, j| self.left()[(i, j)] * self.values[(j, 0)]))
    }

    /// The places of the values by ascending `key`. Dividing and conquering leaves near ties out of order.
    fn order(&self, key: fn(f64) -> f64) -> Vec<usize> {
        ascending(self.values.view().nrows(), &|at| key(self.values[(at, 0)]))
    }
}

/// For each column, the sign that turns it towards one fixed direction, so that nearby matrices get nearby
/// vectors. The direction has no pattern, since vectors at right angles to it still jump.
fn orientations(vectors: &Matrix) -> Vec<f64> {
    let direction: Vec<f64> = (1..=vectors.view().nrows()).map(|i| libm::sin(i as f64)).collect();
    let along = |column: ColRef<f64>| column.iter().zip(&direction).map(|(a, b)| a * b).sum::<f64>();
    vectors.view().col_iter().map(|column| along(column).signum()).collect()
}

pub(super) fn svd(a: MatRef<f64>, u: &mut MatMut<f64>, s: &mut MatMut<f64>, vh: &mut MatMut<f64>) -> Result<()> {
    let (is_wide, scale) = (a.nrows() < a.ncols(), magnitude(a));
    let spectrum = tall_svd(Matrix::scaled(if is_wide { a.transpose() } else { a }, 1.0 / scale)?)?;
    let (left, right) = if is_wide { (&spectrum.right, spectrum.left()) } else { (spectrum.left(), &spectrum.right) };
    let (order, signs, values) = (spectrum.order(|value| -value.abs()), orientations(left), &spectrum.values);
    fill(u, |i, j| signs[order[j]] * left[(i, order[j])]);
    fill(s, |i, _| values[(order[i], 0)].abs() * scale);
    fill(vh, |i, j| signs[order[i]] * values[(order[i], 0)].signum() * right[(j, order[i])]);
    Ok(())
}

/// A matrix that is much taller than wide is first reduced to its triangle.
fn tall_svd(a: Matrix) -> Result<Spectrum> {
    let (rows, columns) = a.view().shape();
    if rows < 2 * columns {
        return nearly_square_svd(a.view());
    }
    let reflections = Reflections::of(a)?;
    let inner = nearly_square_svd(Matrix::from_fn(columns, columns, |i, j| reflections.r(i, j))?.view())?;
    let mut left = Matrix::from_fn(rows, columns, |i, j| if i < columns { inner.left()[(i, j)] } else { 0.0 })?;
    reflections.apply(left.view_mut());
    Ok(Spectrum { left: Some(left), ..inner })
}

fn nearly_square_svd(a: MatRef<f64>) -> Result<Spectrum> {
    let (rows, columns) = a.shape();
    Spectrum::checked(a, &|recursion_threshold| {
        // Past the ratio, `faer` would use its own QR.
        let params = SvdParams { recursion_threshold, qr_ratio_threshold: f64::INFINITY, ..Auto::<f64>::auto() }.into();
        let mut memory = workspace(svd::svd_scratch::<f64>(rows, columns, Thin, Thin, Par::Seq, params))?;
        let (mut left, mut right) = (Matrix::zeros(rows, columns)?, Matrix::zeros(columns, columns)?);
        let (mut values, stack) = (Matrix::zeros(columns, 1)?, MemStack::new(&mut memory));
        svd::svd(a, as_diagonal(&mut values), Some(left.view_mut()), Some(right.view_mut()), Par::Seq, stack, params)
            .map_err(|_| no_convergence())?;
        Ok(Spectrum { left: Some(left), values, right })
    })
}

/// The singular values alone, descending.
pub(super) fn svdvals<T: Entry>(a: MatRef<T>, s: &mut MatMut<f64>) -> Result<()> {
    let (mut a, scale) = normalized(if a.nrows() < a.ncols() { a.transpose() } else { a })?;
    let rank = s.nrows();
    if a.view().nrows() >= 2 * rank {
        let reflections = Reflections::of(a)?;
        a = Dense::from_fn(rank, rank, |i, j| reflections.r(i, j))?;
    }
    let params =
        SvdParams { recursion_threshold: usize::MAX, qr_ratio_threshold: f64::INFINITY, ..Auto::<T>::auto() }.into();
    let mut memory = workspace(svd::svd_scratch::<T>(a.view().nrows(), rank, No, No, Par::Seq, params))?;
    let (mut values, stack) = (Dense::zeros(rank, 1)?, MemStack::new(&mut memory));
    svd::svd(a.view(), as_diagonal(&mut values), None, None, Par::Seq, stack, params).map_err(|_| no_convergence())?;
    let order = ascending(rank, &|at| -values[(at, 0)].modulus());
    fill(s, |i, _| values[(order[i], 0)].modulus() * scale);
    Ok(())
}

/// The eigenvalues alone, ascending.
pub(super) fn eigvalsh<T: Entry>(a: MatRef<T>, w: &mut MatMut<f64>) -> Result<()> {
    let (order, scale) = (a.nrows(), matrix::magnitude(largest(a)));
    let mean = |i, j| (a[(i, j)].unscaled(scale) + a[(j, i)].conjugate().unscaled(scale)).unscaled(2.0);
    let hermitian = Dense::from_fn(order, order, mean)?;
    let params = SelfAdjointEvdParams { recursion_threshold: usize::MAX, ..Auto::<T>::auto() }.into();
    let mut memory = workspace(self_adjoint_evd_scratch::<T>(order, ComputeEigenvectors::No, Par::Seq, params))?;
    let (mut values, stack) = (Dense::zeros(order, 1)?, MemStack::new(&mut memory));
    self_adjoint_evd(hermitian.view(), as_diagonal(&mut values), None, Par::Seq, stack, params)
        .map_err(|_| no_convergence())?;
    let value = |at: usize| values[(at, 0)].to_complex().re;
    let order = ascending(order, &value);
    fill(w, |i, _| value(order[i]) * scale);
    Ok(())
}

pub(super) fn eigh(a: MatRef<f64>, values: &mut MatMut<f64>, vectors: &mut MatMut<f64>) -> Result<()> {
    let (order, scale) = (a.nrows(), magnitude(a));
    let scaled = Matrix::from_fn(order, order, |i, j| a[(i, j)].midpoint(a[(j, i)]) / scale)?;
    let spectrum = Spectrum::checked(scaled.view(), &|recursion_threshold| {
        let params = SelfAdjointEvdParams { recursion_threshold, ..Auto::<f64>::auto() }.into();
        let mut memory = workspace(self_adjoint_evd_scratch::<f64>(order, ComputeEigenvectors::Yes, Par::Seq, params))?;
        let (mut values, mut right) = (Matrix::zeros(order, 1)?, Matrix::zeros(order, order)?);
        let stack = MemStack::new(&mut memory);
        self_adjoint_evd(scaled.view(), as_diagonal(&mut values), Some(right.view_mut()), Par::Seq, stack, params)
            .map_err(|_| no_convergence())?;
        Ok(Spectrum { left: None, values, right })
    })?;
    store_eigenpairs(&spectrum, scale, values, vectors);
    Ok(())
}

fn store_eigenpairs(spectrum: &Spectrum, scale: f64, values: &mut MatMut<f64>, vectors: &mut MatMut<f64>) {
    let (order, signs) = (spectrum.order(|value| value), orientations(&spectrum.right));
    fill(values, |i, _| spectrum.values[(order[i], 0)] * scale);
    fill(vectors, |i, j| signs[order[j]] * spectrum.right[(i, order[j])]);
}

/// As `eigh`, for at most `N` small matrices at once. `results` has the values and vectors of each. Tells which are done:
/// those whose entries are finite, and not too far apart in size.
pub(super) fn small_eighs<const N: usize>(
    matrices: &[MatRef<f64>],
    results: &mut [SmallVec<[MatMut<f64>; 3]>],
) -> Result<[bool; N]> {
    let order = matrices[0].nrows();
    let scale_of = |a: &MatRef<f64>| {
        let (scale, mut is_ordinary) = (magnitude(*a), true);
        faer::zip!(*a)
            .for_each(|faer::unzip!(x)| is_ordinary &= x.is_finite() & ((*x == 0.0) | (x.abs() / SMALLEST > scale)));
        is_ordinary.then_some(scale)
    };
    let scales: [Option<f64>; N] = std::array::from_fn(|lane| matrices.get(lane).and_then(scale_of));
    let spectra = Spectra::<N>::of(order, |lane, i, j| {
        scales[lane].map_or(0.0, |scale| matrices[lane][(i, j)].midpoint(matrices[lane][(j, i)]) / scale)
    });
    let mut is_done = [false; N];
    for (lane, results) in results.iter_mut().enumerate() {
        let values = Matrix::from_fn(order, 1, |at, _| spectra.value(lane, at))?;
        if let (Some(scale), [to_values, to_vectors], true) =
            (scales[lane], &mut results[..], matrix::is_finite(values.view()))
        {
            let right = Matrix::from_fn(order, order, |row, at| spectra.vector(lane, row, at))?;
            store_eigenpairs(&Spectrum { left: None, values, right }, scale, to_values, to_vectors);
            is_done[lane] = true;
        }
    }
    Ok(is_done)
}
