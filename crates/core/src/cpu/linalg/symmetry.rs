//! Whether a matrix is symmetric, or Hermitian, but for rounding.

use faer::MatRef;

use super::matrix::{Entry, largest};
use crate::error::{Result, ensure};

/// `epsilon` is that of the dtype in which the matrix was computed.
pub(super) fn require_symmetric<T: Entry>(a: MatRef<T>, epsilon: f64) -> Result<()> {
    // A matrix that was inverted or summed up has lost some digits, but an entry that is small because of its units is
    // judged by its own row and column.
    let (tolerance, noise) = (epsilon.cbrt().powi(2), 4.0 * epsilon * a.nrows() as f64 * largest(a));
    for j in 0..a.ncols() {
        for i in j..a.nrows() {
            let size = a[(i, j)].size().max(a[(i, i)].size().sqrt() * a[(j, j)].size().sqrt());
            let difference = (a[(i, j)] - a[(j, i)].conjugate()).size();
            ensure!(
                difference <= noise + tolerance * size,
                Linalg,
                "the matrix is not symmetric or Hermitian: entry [{i}, {j}] is off by {difference:e}; if its symmetric \
                 part is meant, pass `(&a + a.adjoint()) / 2.0`; `matrix_power` and `matrix_exp` take any matrix"
            );
        }
    }
    Ok(())
}
