//! Eigenvalues and right eigenvectors. Whichever way they were found, they have to satisfy their equation.

use faer::diag::DiagMut;
use faer::dyn_stack::MemStack;
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::{ColMut, MatRef, Par};
use num_complex::Complex64;

use super::balance::Balanced;
use super::schur::Schur;
use crate::cpu::linalg::matrix::{ComplexMatrix, Entry, Matrix, no_convergence, normalized, workspace};
use crate::error::Result;

/// From this order on, `faer`'s vectorised iteration is tried first.
const LARGE: usize = 16;

pub(in crate::cpu::linalg) struct Eigenpairs {
    pub values: Vec<Complex64>,
    /// The largest entry of each column is 1.
    pub vectors: ComplexMatrix,
}

impl Eigenpairs {
    /// In no order. If `a` is real, each value is real, with a real vector, or has its exact conjugate among them.
    pub fn of(a: MatRef<Complex64>) -> Result<Self> {
        let permuted = Balanced::permuted(a)?;
        let scaled = permuted.scaled()?;
        let mut pairs = Self::of_balanced(&scaled)?;
        if scaled.scales != permuted.scales {
            pairs = pairs.map(|pairs| pairs.unscaled(&scaled, &permuted)).transpose()?.flatten();
            // Scaling makes the eigenvalues of a few matrices more sensitive.
            if pairs.is_none() {
                pairs = Self::of_balanced(&permuted)?;
            }
        }
        let Self { values, vectors } = pairs.ok_or_else(no_convergence)?;
        let values = values.iter().map(|value| value * permuted.unit).collect();
        Ok(Self { values, vectors: permuted.outward(&vectors, |_| 1.0)? })
    }

    fn of_balanced(a: &Balanced) -> Result<Option<Self>> {
        if a.active.len() >= LARGE
            && let Some(pairs) = Self::by_faer(a)?
            && pairs.failures(a)?.is_empty()
        {
            return Ok(Some(pairs));
        }
        let Some(schur) = Schur::of(a)? else { return Ok(None) };
        let n = schur.order();
        let triangle = ComplexMatrix::from_columns(n, n, |k| schur.right_vector(k))?;
        let vectors = ComplexMatrix::product(schur.q.view(), triangle.view())?;
        let pairs = Self::new((0..n).map(|k| schur.value(k)).collect(), vectors, a.is_real);
        Ok(pairs.failures(a)?.is_empty().then_some(pairs))
    }

    fn by_faer(Balanced { matrix, is_real, .. }: &Balanced) -> Result<Option<Self>> {
        let ((a, scale), n) = (normalized(matrix.view())?, matrix.view().nrows());
        let (no, yes) = (ComputeEigenvectors::No, ComputeEigenvectors::Yes);
        let (mut values, mut vectors) = (vec![Complex64::ZERO; n], ComplexMatrix::zeros(n, n)?);
        let outcome = if *is_real {
            let (a, mut parts) = (Matrix::from_fn(n, n, |i, j| a[(i, j)].re)?, Matrix::zeros(n, n)?);
            let (mut re, mut im, params) = (vec![0.0; n], vec![0.0; n], Default::default());
            let mut memory = workspace(evd::evd_scratch::<f64>(n, no, yes, Par::Seq, params))?;
            let (right, stack) = (Some(parts.view_mut()), MemStack::new(&mut memory));
            let outcome =
                evd::evd_real(a.view(), diagonal(&mut re), diagonal(&mut im), None, right, Par::Seq, stack, params);
            // The two columns of a conjugate pair hold the real and the imaginary part of its first vector.
            let mut columns = 0..n;
            while let Some(j) = columns.next() {
                let partner = if im[j] == 0.0 { None } else { columns.next() };
                values[j] = Complex64::new(re[j], im[j]);
                (0..n).for_each(|i| vectors[(i, j)] = parts[(i, j)].into());
                if let Some(partner) = partner {
                    values[partner] = values[j].conj();
                    (0..n).for_each(|i| vectors[(i, j)].im = parts[(i, partner)]);
                    (0..n).for_each(|i| vectors[(i, partner)] = vectors[(i, j)].conj());
                }
            }
            outcome
        } else {
            let params = Default::default();
            let mut memory = workspace(evd::evd_scratch::<Complex64>(n, no, yes, Par::Seq, params))?;
            let (right, stack) = (Some(vectors.view_mut()), MemStack::new(&mut memory));
            evd::evd_cplx(a.view(), diagonal(&mut values), None, right, Par::Seq, stack, params)
        };
        Ok(outcome.is_ok().then(|| Self::new(values.iter().map(|value| value * scale).collect(), vectors, *is_real)))
    }

    fn new(mut values: Vec<Complex64>, mut vectors: ComplexMatrix, is_real: bool) -> Self {
        for (value, mut vector) in values.iter_mut().zip(vectors.view_mut().col_iter_mut()) {
            let peak = vector.as_ref().iter().copied().max_by(|a, b| a.size().total_cmp(&b.size()));
            let (peak, stays_real) = (peak.expect("the matrix is not empty"), is_real && value.im == 0.0);
            let (size, turn) = (peak.size(), (peak / peak.size()).inv());
            vector.as_mut().iter_mut().for_each(|entry| *entry = *entry / size * turn);
            if stays_real {
                // This also drops the sign of a zero, which would choose the side of a branch cut.
                value.im = 0.0;
                vector.iter_mut().for_each(|entry| entry.im = 0.0);
            }
        }
        Self { values, vectors }
    }

    /// The pairs of `scaled` as those of `permuted`. The scales may magnify the rounding error of a vector, which is
    /// then found again from its value, by a step of inverse iteration.
    fn unscaled(self, scaled: &Balanced, permuted: &Balanced) -> Result<Option<Self>> {
        let n = self.values.len();
        let vectors = ComplexMatrix::from_fn(n, n, |i, j| self.vectors[(i, j)] * scaled.scales[i])?;
        let mut pairs = Self::new(self.values, vectors, scaled.is_real);
        let failures = pairs.failures(permuted)?;
        if failures.is_empty() {
            return Ok(Some(pairs));
        }
        let Some(schur) = Schur::of(permuted)? else { return Ok(None) };
        let solutions = ComplexMatrix::from_columns(n, failures.len(), |at| {
            // Each start is another, so that a repeated value gets independent vectors.
            let mut x: Vec<_> = (1..=n).map(|i| libm::sin((i * (at + 1)) as f64).into()).collect();
            schur.substitute(pairs.values[failures[at]], &mut x, 0..n);
            x
        })?;
        let found = ComplexMatrix::product(schur.q.view(), solutions.view())?;
        for (at, &j) in failures.iter().enumerate() {
            (0..n).for_each(|i| pairs.vectors[(i, j)] = found[(i, at)]);
        }
        let pairs = Self::new(pairs.values, pairs.vectors, scaled.is_real);
        Ok(pairs.failures(permuted)?.is_empty().then_some(pairs))
    }

    fn failures(&self, a: &Balanced) -> Result<Vec<usize>> {
        let tolerance = 32.0 * f64::EPSILON * (self.values.len() as f64).sqrt();
        failures(a, &self.values, &self.vectors, tolerance)
    }
}

/// The places of the pairs for which a v - λ v is not within `tolerance` of ‖a‖ ‖v‖.
pub(super) fn failures(
    a: &Balanced,
    values: &[Complex64],
    vectors: &ComplexMatrix,
    tolerance: f64,
) -> Result<Vec<usize>> {
    let (images, n) = (ComplexMatrix::product(a.matrix.view(), vectors.view())?, values.len());
    let allowed = tolerance * a.matrix.view().norm_l2() + f64::MIN_POSITIVE;
    let holds = |j: usize| {
        let allowed = allowed * (0..n).map(|i| vectors[(i, j)].size()).fold(0.0, f64::max);
        let mut residuals = (0..n).map(|i| images[(i, j)] - values[j] * vectors[(i, j)]);
        allowed.is_finite() && residuals.all(|residual| residual.l1_norm() <= allowed)
    };
    Ok((0..n).filter(|&j| !holds(j)).collect())
}

fn diagonal<T>(entries: &mut [T]) -> DiagMut<'_, T> {
    ColMut::from_slice_mut(entries).as_diagonal_mut()
}
