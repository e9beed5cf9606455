//! The reduced resolvent, from a basis of eigenvectors or singular vectors: see `Linalg::Resolvent`.

use faer::MatRef;

use super::matrix::{Dense, Entry};
use crate::error::Result;

/// Four operands of the primitive.
#[derive(Clone, Copy)]
pub(super) struct Side<'a, T> {
    pub matrix: MatRef<'a, T>,
    pub right: MatRef<'a, T>,
    pub left: MatRef<'a, T>,
    pub rhs: MatRef<'a, T>,
}

impl<'a, T: Entry> Side<'a, T> {
    pub fn of(operands: &[MatRef<'a, T>], side: usize) -> Self {
        let [matrix, right, left, rhs] = std::array::from_fn(|at| operands[4 * side + at]);
        Self { matrix, right, left, rhs }
    }

    /// The right-hand sides in the basis of the right vectors.
    fn coordinates(&self) -> Result<Dense<T>> {
        Dense::product(self.left.transpose(), self.rhs)
    }
}

/// What belongs to the column's own value, or to an equal one, is left out, unless it is NaN.
fn over_gap<T: Entry>(x: T, gap: T) -> T {
    if gap.size() == 0.0 { x * gap } else { x.over(gap) }
}

/// For eigenvectors. `values` is a row.
pub(super) fn of_basis<T: Entry>(side: Side<T>, values: MatRef<T>) -> Result<Dense<T>> {
    let (given, n) = (side.coordinates()?, values.ncols());
    let solved = Dense::from_fn(n, n, |i, j| over_gap(given[(i, j)], values[(0, j)] - values[(0, i)]))?;
    Dense::product(side.right, solved.view())
}

/// For singular vectors u and v. The matrix [[0, a], [aᴴ, 0]] has the eigenvalue s for (u, v), -s for
/// (u, -v), and 0 for what lies outside their span.
pub(super) fn of_singular_vectors<T: Entry>(sides: [Side<T>; 2], values: MatRef<T>) -> Result<[Dense<T>; 2]> {
    let (given, rank) = ([sides[0].coordinates()?, sides[1].coordinates()?], values.ncols());
    let solution = |side: usize| {
        let (Side { right, rhs, .. }, own, other) = (sides[side], &given[side], &given[1 - side]);
        // A square basis leaves nothing outside.
        let outside = |x: T, j: usize| if right.nrows() == rank { 0.0.into() } else { over_gap(x, values[(0, j)]) };
        let inside = Dense::from_fn(rank, rank, |i, j| {
            let together = over_gap(own[(i, j)] + other[(i, j)], values[(0, j)] - values[(0, i)]);
            let apart = over_gap(own[(i, j)] - other[(i, j)], values[(0, j)] + values[(0, i)]);
            (if i == j { 0.0.into() } else { (together + apart).unscaled(2.0) }) - outside(own[(i, j)], j)
        })?;
        let spanned = Dense::product(right, inside.view())?;
        Dense::from_fn(right.nrows(), rank, |i, j| spanned[(i, j)] + outside(rhs[(i, j)], j))
    };
    Ok([solution(0)?, solution(1)?])
}
