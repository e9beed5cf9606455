//! What the derivatives of eigenpairs need: left eigenvectors, and the reduced resolvent.
//!
//! Where the right eigenvectors are a sound basis, both follow from its inverse. Otherwise they come from the Schur
//! form, one eigenvalue at a time, so that a simple one takes no harm from the others.

use faer::{ColRef, MatRef};
use num_complex::Complex64;

use super::balance::Balanced;
use super::pairs::failures;
use super::schur::Schur;
use crate::cpu::linalg::lu::Lu;
use crate::cpu::linalg::matrix::{ComplexMatrix, Entry, Matrix, no_convergence};
use crate::cpu::linalg::resolvent::{self, Side};
use crate::error::Result;

const NAN: Complex64 = Complex64::new(f64::NAN, f64::NAN);
/// The largest condition number of an eigenvalue in a sound basis. So many times the rounding error is lost.
const WORST_CONDITION: f64 = 1e4;

/// The l with lᵀ a = λ lᵀ and lᵀ v = 1, for each value λ and right vector v. It is NaN if there is none, or if rounding
/// leaves that open.
pub(in crate::cpu::linalg) fn left_vectors(
    a: MatRef<Complex64>,
    values: MatRef<Complex64>,
    right: MatRef<Complex64>,
) -> Result<ComplexMatrix> {
    /// What rounding to f32 leaves of a residual.
    const TOLERANCE: f64 = 4.0 * f32::EPSILON as f64;
    let (a, n) = (Balanced::of(a)?, a.nrows());
    let (values, right) = (values_of(&a, values), a.inward(right)?);
    let unsound = failures(&a, &values, &right, TOLERANCE * (n as f64).sqrt())?;
    let inverse = if unsound.is_empty() { inverse_transpose(&right)? } else { None };
    let mut left = match inverse.filter(|left| is_sound_basis(right.view(), left.view())) {
        Some(left) => left,
        None => left_by_schur(&a, &values, &right)?,
    };
    unsound.into_iter().for_each(|j| left.view_mut().col_mut(j).fill(NAN));
    a.outward(&left, f64::recip)
}

fn values_of(a: &Balanced, values: MatRef<Complex64>) -> Vec<Complex64> {
    values.row(0).iter().map(|value| value / a.unit).collect()
}

fn is_sound_basis(right: MatRef<Complex64>, left: MatRef<Complex64>) -> bool {
    right.col_iter().zip(left.col_iter()).all(|(v, l)| v.norm_l2() * l.norm_l2() <= WORST_CONDITION)
}

/// By the real matrix [[x, -y], [y, x]] that stands for x + iy. `None` if `v` is singular.
fn inverse_transpose(v: &ComplexMatrix) -> Result<Option<ComplexMatrix>> {
    let n = v.view().nrows();
    let entry = |i: usize, j: usize| match (i < n, j < n, v[(j % n, i % n)]) {
        (true, false, z) => -z.im,
        (false, true, z) => z.im,
        (.., z) => z.re,
    };
    let (lu, mut parts) = (Lu::of(Matrix::from_fn(2 * n, 2 * n, entry)?.view())?, Matrix::zeros(2 * n, n)?);
    if lu.solve(Matrix::from_fn(2 * n, n, |i, j| f64::from(i == j))?.view(), parts.view_mut()).is_err() {
        return Ok(None);
    }
    ComplexMatrix::from_fn(n, n, |i, j| Complex64::new(parts[(i, j)], parts[(n + i, j)])).map(Some)
}

fn left_by_schur(a: &Balanced, values: &[Complex64], right: &ComplexMatrix) -> Result<ComplexMatrix> {
    /// An eigenvalue is simple if all others are further away than so many times its error.
    const MARGIN: f64 = 256.0;
    let (schur, n) = (Schur::of(a)?.ok_or_else(no_convergence)?, values.len());
    let places: Vec<_> = values.iter().map(|&value| place_of(&schur, value)).collect();
    let given = ComplexMatrix::product_with_adjoint(&schur.q, right)?;
    let left = ComplexMatrix::from_columns(n, n, |j| {
        let (k, length) = (places[j], |x: &[Complex64]| ColRef::from_slice(x).norm_l2());
        let (x, y) = (schur.right_vector(k), schur.left_vector(k));
        // The vectors overlap only in entry k, so this is yᵀ x.
        let overlap = x[k] * y[k];
        let error = match a.active.contains(&k) {
            true => schur.noise * length(&x[a.active.clone()]) * length(&y[a.active.clone()]) / overlap.norm(),
            false => f64::EPSILON * schur.value(k).size(),
        };
        let is_apart = (0..n).all(|i| i == k || (schur.value(i) - schur.value(k)).size() > MARGIN * error);
        let is_simple = is_apart && (0..n).all(|other| other == j || places[other] != k);
        // The given vector is this multiple of x. Taking yᵀ v itself would cancel.
        let multiple = (0..n).map(|i| x[i].conj() * given[(i, j)]).sum::<Complex64>() / length(&x).powi(2);
        y.iter().map(|entry| if is_simple { entry.over(overlap).over(multiple).conj() } else { NAN }).collect()
    })?;
    // The left vectors of q t qᴴ are those of t times the conjugate of q.
    let conjugates = ComplexMatrix::product(schur.q.view(), left.view())?;
    ComplexMatrix::from_fn(n, n, |i, j| conjugates[(i, j)].conj())
}

/// Where the diagonal of the Schur form is nearest to `value`.
fn place_of(schur: &Schur, value: Complex64) -> usize {
    let distance = |k: usize| (schur.value(k) - value).size();
    (0..schur.order()).min_by(|&a, &b| distance(a).total_cmp(&distance(b))).expect("the matrix is not empty")
}

/// As `resolvent::of_basis`, for a matrix whose eigenvectors need be no basis.
pub(in crate::cpu::linalg) fn resolvent(side: Side<Complex64>, values: MatRef<Complex64>) -> Result<ComplexMatrix> {
    if is_sound_basis(side.right, side.left) {
        return resolvent::of_basis(side, values);
    }
    let (a, n) = (Balanced::of(side.matrix)?, values.ncols());
    let left = ComplexMatrix::from_fn(n, n, |i, j| side.left[(a.order[i], j)] * a.scales[i])?;
    let right = a.inward(side.right)?;
    if is_sound_basis(right.view(), left.view()) {
        return resolvent::of_basis(side, values);
    }
    // Each column without its part along its own eigenvector.
    let projected = |x: ComplexMatrix| {
        let along: Vec<Complex64> = (0..n).map(|j| (0..n).map(|i| left[(i, j)] * x[(i, j)]).sum()).collect();
        ComplexMatrix::from_fn(n, n, |i, j| x[(i, j)] - along[j] * right[(i, j)])
    };
    let (schur, values) = (Schur::of(&a)?.ok_or_else(no_convergence)?, values_of(&a, values));
    let rhs = ComplexMatrix::product_with_adjoint(&schur.q, &projected(a.inward(side.rhs)?)?)?;
    let solutions = ComplexMatrix::from_columns(n, n, |j| {
        let (k, mut x) = (place_of(&schur, values[j]), (0..n).map(|i| rhs[(i, j)]).collect::<Vec<_>>());
        // After the projection, equation k says 0 = 0.
        let mut factor = schur.substitute(schur.value(k), &mut x, k + 1..n);
        x[k] = Complex64::ZERO;
        factor *= schur.substitute(schur.value(k), &mut x, 0..k);
        x.iter().map(|entry| entry / factor / a.unit).collect()
    })?;
    a.outward(&projected(ComplexMatrix::product(schur.q.view(), solutions.view())?)?, |scale| scale)
}
