//! Determinants and factorisations of one complex matrix, which comes and goes as its two parts.
//!
//! The phases of eigenvectors and singular vectors are arbitrary here.

use faer::dyn_stack::MemStack;
use faer::linalg::evd::{self, ComputeEigenvectors, SelfAdjointEvdParams};
use faer::linalg::svd::{self, ComputeSvdVectors::Thin, SvdParams};
use faer::{Auto, MatMut, MatRef, Par};
use num_complex::Complex64;

use super::cofactor::by_elimination;
use super::decompose::{ascending, cholesky, eigvalsh, fill, qr, svdvals};
use super::eig::{self, Eigenpairs};
use super::lu::Lu;

use super::matrix::{ComplexMatrix as Matrix, is_finite, no_convergence, normalized, workspace};
use super::resolvent::{self, Side};
use super::symmetry::require_symmetric;
use super::triangular::{self, Triangle};
use crate::error::{Result, error};
use crate::ir::{Linalg, sort_by};

fn fill_parts(parts: &mut [MatMut<f64>], entry: &(dyn Fn(usize, usize) -> Complex64 + Sync)) {
    fill(&mut parts[0], |i, j| entry(i, j).re);
    fill(&mut parts[1], |i, j| entry(i, j).im);
}

pub(super) fn apply(operation: Linalg, inputs: &[MatRef<f64>], outputs: &mut [MatMut<f64>]) -> Result<()> {
    let reads_all = !matches!(operation, Linalg::SolveLower | Linalg::SolveUpper);
    if reads_all && !(is_finite(inputs[0]) && is_finite(inputs[1])) {
        outputs.iter_mut().for_each(|output| output.fill(f64::NAN));
        return Ok(());
    }
    let joined = |parts: &[MatRef<f64>]| {
        Matrix::from_fn(parts[0].nrows(), parts[0].ncols(), |i, j| Complex64::new(parts[0][(i, j)], parts[1][(i, j)]))
    };
    let a = joined(inputs)?;
    let others = inputs[2..].chunks(2).map(joined).collect::<Result<Vec<_>>>()?;
    let others: Vec<_> = others.iter().map(Matrix::view).collect();
    match operation {
        Linalg::Det => {
            let value = Lu::of(a.view())?.determinant().value();
            fill_parts(outputs, &|_, _| value);
        }
        Linalg::Slogdet => {
            let (phase, logarithm) = Lu::of(a.view())?.determinant().signed_log();
            fill_parts(outputs, &|_, _| phase);
            outputs[2].fill(logarithm);
        }
        Linalg::Cofactor => {
            let cofactors = by_elimination(a.view(), &others)?;
            fill_parts(outputs, &|i, j| cofactors[(i, j)]);
        }
        Linalg::PivotedLu => {
            let lu = Lu::of(a.view())?;
            fill_parts(outputs, &|i, j| lu.factors[(i, j)]);
            lu.store_rows(&mut outputs[2]);
        }
        Linalg::Solve | Linalg::SolveLower | Linalg::SolveUpper => {
            let mut x = Matrix::zeros(outputs[0].nrows(), outputs[0].ncols())?;
            match operation {
                Linalg::Solve => Lu::of(a.view())?.solve(others[0], x.view_mut())?,
                _ => triangular::solve(a.view(), &[Triangle::read_by(operation)], &|i| i, others[0], x.view_mut()),
            }
            fill_parts(outputs, &|i, j| x[(i, j)]);
        }
        Linalg::Cholesky | Linalg::TryCholesky => {
            let l = cholesky(a.view(), operation == Linalg::Cholesky)?;
            fill_parts(outputs, &|i, j| if i == j { l[(i, j)].re.into() } else { l[(i, j)] });
        }
        Linalg::Svdvals => svdvals(a.view(), &mut outputs[0])?,
        Linalg::Eigvalsh => eigvalsh(a.view(), &mut outputs[0])?,
        Linalg::Qr => {
            let [q, r] = qr(a.view())?;
            fill_parts(outputs, &|i, j| q[(i, j)]);
            fill_parts(&mut outputs[2..], &|i, j| r[(i, j)]);
        }
        Linalg::Svd => singular_values(a.view(), outputs)?,
        Linalg::Eigh => eigh(a.view(), outputs)?,
        Linalg::Eig => eig(a.view(), outputs)?,
        Linalg::LeftEig => {
            let left = eig::left_vectors(a.view(), others[0], others[1])?;
            fill_parts(outputs, &|i, j| left[(i, j)]);
        }
        Linalg::Resolvent => {
            let (operands, values) = ([&[a.view()], &others[..]].concat(), others[others.len() - 1]);
            let solutions = match outputs.len() {
                2 => vec![eig::resolvent(Side::of(&operands, 0), values)?],
                _ => resolvent::of_singular_vectors([0, 1].map(|side| Side::of(&operands, side)), values)?.into(),
            };
            outputs.chunks_mut(2).zip(solutions).for_each(|(parts, x)| fill_parts(parts, &|i, j| x[(i, j)]));
        }
        Linalg::Symmetric => {
            require_symmetric(a.view(), others[0][(0, 0)].re)?;
            fill_parts(outputs, &|i, j| a[(i, j)]);
        }
        _ => return Err(error!(Value, "no kernel takes complex numbers")),
    }
    Ok(())
}

// These two neither divide and conquer nor use `faer`'s own QR, for the reasons in `decompose` and `householder`.

fn singular_values(a: MatRef<Complex64>, outputs: &mut [MatMut<f64>]) -> Result<()> {
    let ((a, scale), (rows, columns)) = (normalized(a)?, a.shape());
    let plain =
        SvdParams { recursion_threshold: usize::MAX, qr_ratio_threshold: f64::INFINITY, ..Auto::<Complex64>::auto() };
    let (params, rank) = (plain.into(), rows.min(columns));
    let mut memory = workspace(svd::svd_scratch::<Complex64>(rows, columns, Thin, Thin, Par::Seq, params))?;
    let (mut u, mut s, mut v) = (Matrix::zeros(rows, rank)?, Matrix::zeros(rank, 1)?, Matrix::zeros(columns, rank)?);
    let (values, stack) = (s.view_mut().col_mut(0).as_diagonal_mut(), MemStack::new(&mut memory));
    svd::svd(a.view(), values, Some(u.view_mut()), Some(v.view_mut()), Par::Seq, stack, params)
        .map_err(|_| no_convergence())?;
    let values = |k: usize| s[(k, 0)].re;
    let order = ascending(rank, &|k| -values(k).abs());
    fill_parts(outputs, &|i, j| u[(i, order[j])]);
    fill(&mut outputs[2], |i, _| values(order[i]).abs() * scale);
    fill_parts(&mut outputs[3..], &|i, j| v[(j, order[i])].conj() * values(order[i]).signum());
    Ok(())
}

fn eigh(a: MatRef<Complex64>, outputs: &mut [MatMut<f64>]) -> Result<()> {
    let ((a, scale), n) = (normalized(a)?, a.nrows());
    let hermitian = Matrix::from_fn(n, n, |i, j| (a[(i, j)] + a[(j, i)].conj()) / 2.0)?;
    let params = SelfAdjointEvdParams { recursion_threshold: usize::MAX, ..Auto::<Complex64>::auto() }.into();
    let mut memory =
        workspace(evd::self_adjoint_evd_scratch::<Complex64>(n, ComputeEigenvectors::Yes, Par::Seq, params))?;
    let (mut w, mut v) = (Matrix::zeros(n, 1)?, Matrix::zeros(n, n)?);
    let (values, stack) = (w.view_mut().col_mut(0).as_diagonal_mut(), MemStack::new(&mut memory));
    evd::self_adjoint_evd(hermitian.view(), values, Some(v.view_mut()), Par::Seq, stack, params)
        .map_err(|_| no_convergence())?;
    let order = ascending(n, &|k| w[(k, 0)].re);
    fill(&mut outputs[0], |i, _| w[(order[i], 0)].re * scale);
    fill_parts(&mut outputs[1..], &|i, j| v[(i, order[j])]);
    Ok(())
}

fn eig(a: MatRef<Complex64>, outputs: &mut [MatMut<f64>]) -> Result<()> {
    /// Real parts that differ only by rounding, as in a conjugate pair, leave the order to the imaginary parts.
    const TILT: f64 = 1e-8;
    let Eigenpairs { values, vectors } = Eigenpairs::of(a)?;
    let key = |k: usize| values[k].re + TILT * values[k].im;
    let mut order = ascending(values.len(), &|k| values[k].im);
    sort_by(&mut order, |&a, &b| key(a).total_cmp(&key(b)));
    fill_parts(outputs, &|i, _| values[order[i]]);
    fill_parts(&mut outputs[2..], &|i, j| vectors[(i, order[j])]);
    Ok(())
}
