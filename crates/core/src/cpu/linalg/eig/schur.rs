//! The Schur form q t qᴴ of a balanced matrix, and the eigenvectors of its triangle t.
//!
//! `faer` has one too, but keeps it to itself, and does not tell when its iteration has failed.

use std::ops::Range;

use faer::MatRef;
use num_complex::Complex64;
use smallvec::smallvec;

use super::balance::Balanced;
use super::iteration::Similarity;
use crate::cpu::linalg::matrix::{ComplexMatrix, Entry, Matrix, largest, magnitude};
use crate::error::Result;

pub(super) struct Schur {
    pub t: ComplexMatrix,
    pub q: ComplexMatrix,
    /// The rounding error of the active block.
    pub noise: f64,
}

impl Schur {
    /// `None` if the iteration does not converge. The eigenvalues of a real matrix are real or in conjugate pairs.
    pub fn of(Balanced { matrix, active, is_real, .. }: &Balanced) -> Result<Option<Self>> {
        let n = matrix.view().nrows();
        let found = if *is_real {
            let widened = |x: &Matrix| ComplexMatrix::from_fn(n, n, |i, j| x[(i, j)].into());
            match Similarity::nearly_triangular(Matrix::from_fn(n, n, |i, j| matrix[(i, j)].re)?, active.clone())? {
                Some(Similarity { t, q, active }) => Some(Similarity { t: widened(&t)?, q: widened(&q)?, active }),
                None => None,
            }
        } else {
            Similarity::nearly_triangular(ComplexMatrix::from_fn(n, n, |i, j| matrix[(i, j)])?, active.clone())?
        };
        let Some(mut similarity) = found else { return Ok(None) };
        // Splitting a block makes its rows and columns complex, but touches no other block.
        (active.start..active.end.saturating_sub(1)).for_each(|k| split_block(&mut similarity, k, *is_real));
        let noise = f64::EPSILON * largest(similarity.t.view().get(active.clone(), active.clone()));
        Ok(Some(Self { t: similarity.t, q: similarity.q, noise }))
    }

    pub fn order(&self) -> usize {
        self.t.view().nrows()
    }

    pub fn value(&self, k: usize) -> Complex64 {
        self.t[(k, k)]
    }

    /// An x with t x = λ x, for eigenvalue `k`. It is 0 after entry `k`.
    pub fn right_vector(&self, k: usize) -> Vec<Complex64> {
        self.vector_of(self.t.view(), k)
    }

    /// A y with yᵀ t = λ yᵀ. It is 0 before entry `k`.
    pub fn left_vector(&self, k: usize) -> Vec<Complex64> {
        let mut y = self.vector_of(self.t.view().transpose().reverse_rows_and_cols(), self.order() - 1 - k);
        y.reverse();
        y
    }

    fn vector_of(&self, t: MatRef<Complex64>, k: usize) -> Vec<Complex64> {
        let entry = |i: usize| if i < k { t[(i, k)] } else { f64::from(i == k).into() };
        let mut x: Vec<_> = (0..self.order()).map(entry).collect();
        self.substitute_in(t, t[(k, k)], &mut x, 0..k);
        x
    }

    /// Does these `rows` of the back substitution for (`shift` - t) x = b, where `x` starts as b. So that nothing
    /// overflows, it multiplies all of `x` by a factor, which it returns.
    pub fn substitute(&self, shift: Complex64, x: &mut [Complex64], rows: Range<usize>) -> f64 {
        self.substitute_in(self.t.view(), shift, x, rows)
    }

    fn substitute_in(&self, t: MatRef<Complex64>, shift: Complex64, x: &mut [Complex64], rows: Range<usize>) -> f64 {
        // Moving a repeated eigenvalue by its rounding error gives it a vector of its own.
        let least_pivot = self.noise.max(f64::EPSILON * shift.size()).max(f64::MIN_POSITIVE);
        let mut factor = 1.0;
        for i in rows.rev() {
            let pivot =
                Some(shift - t[(i, i)]).filter(|pivot| pivot.size() > least_pivot).unwrap_or(least_pivot.into());
            let solved = if x[i].size() <= pivot.size() {
                x[i].over(pivot)
            } else {
                let (shrinking, direction) = (pivot.size() / x[i].size(), x[i] / x[i].size());
                x.iter_mut().for_each(|entry| *entry *= shrinking);
                factor *= shrinking;
                direction / (pivot / pivot.size())
            };
            x[i] = solved;
            x[..i].iter_mut().zip(t.col(i).iter()).for_each(|(rest, entry)| *rest += entry * solved);
        }
        factor
    }
}

/// Makes the block of order 2 at (k, k) triangular, by taking one of its eigenvectors to the first axis.
fn split_block(similarity: &mut Similarity<Complex64>, k: usize, is_real: bool) {
    let block @ [a, b, c, d] = similarity.block(k);
    if c == Complex64::ZERO {
        return;
    }
    let scale = magnitude(block.iter().map(|entry| entry.size()).fold(0.0, f64::max));
    let half_gap = (a - d) / (2.0 * scale);
    let root = (half_gap * half_gap + (b / scale) * (c / scale)).sqrt();
    // The eigenvalues are d + z for the two z that this sign gives. The larger z has not cancelled.
    let z = scale * if (half_gap.conj() * root).re < 0.0 { half_gap - root } else { half_gap + root };
    let offset = if z == Complex64::ZERO { z } else { b.over(z) * c };
    let values = match is_real && root.im != 0.0 {
        true => [d + z, (d + z).conj()],
        false => [a + offset, d - offset],
    };
    similarity.reflect(smallvec![z, c], k, k, k + 2);
    let t = &mut similarity.t;
    (t[(k, k)], t[(k + 1, k)], t[(k + 1, k + 1)]) = (values[0], Complex64::ZERO, values[1]);
}
