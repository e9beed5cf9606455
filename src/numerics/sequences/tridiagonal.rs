//! Tridiagonal systems, by elimination with partial pivoting.

use crate::control::{scan, scan_reverse};
use crate::error::{OrRaise, require};
use crate::ir::broadcast;
use crate::ops::operation;
use crate::tensor::Tensor;
use crate::tree::Tree;

/// One equation: the coefficients of three neighbouring unknowns, and its right-hand sides.
#[derive(Tree)]
struct Row {
    first: Tensor,
    second: Tensor,
    third: Tensor,
    rhs: Tensor,
}

impl Row {
    /// Of two rows that begin at one unknown, the pivot, and the other without that unknown.
    fn eliminated(&self, next: &Self) -> (Self, Self) {
        let swaps = next.first.abs().gt(self.first.abs());
        let pivot = next.zip_leaves(self, |next, this| swaps.if_else(next, this));
        let other = self.zip_leaves(next, |this, next| swaps.if_else(this, next));
        let factor = other.first / &pivot.first;
        let rest = Self {
            first: other.second - &factor * &pivot.second,
            second: other.third - &factor * &pivot.third,
            third: factor.zeros_like(),
            rhs: other.rhs - factor * &pivot.rhs,
        };
        (rest, pivot)
    }
}

impl Tensor {
    /// The x with `lower[i] x[i - 1] + diagonal[i] x[i] + upper[i] x[i + 1] = rhs[i]`, in time linear in its length.
    /// Rows are swapped where that is more accurate, so the diagonal may hold zeros.
    ///
    /// The bands are `[.., n]`; the first entry of `lower` and the last of `upper` are not read. A 1-d `rhs` is a
    /// vector; any other is `[.., n, k]`. Batches broadcast.
    ///
    /// # Panics
    /// Unless all are floats of one dtype and of those shapes; if a matrix is singular.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let (beside, diagonal) = (Tensor::full([3], -1.0), Tensor::full([3], 2.0));
    /// let x = Tensor::solve_tridiagonal(&beside, &diagonal, &beside, &tensor![1.0, 1.0, 1.0]);
    /// assert_eq!(format!("{x:.2}"), "[1.50, 2.00, 1.50]");
    /// ```
    #[track_caller]
    pub fn solve_tridiagonal(lower: &Self, diagonal: &Self, upper: &Self, rhs: &Self) -> Self {
        let all = [lower, diagonal, upper, rhs];
        operation("solve_tridiagonal", &all, || {
            let is_alike = all.iter().all(|x| x.dtype() == rhs.dtype()) && rhs.dtype().is_differentiable();
            require!(is_alike, DType, "it takes floats of one dtype; convert with `to_dtype`");
            require!(all.iter().all(|x| x.ndim() > 0), Shape, "it takes no scalar; make a constant band with `full`");
            let columns = if rhs.ndim() == 1 { rhs.unsqueeze(1) } else { rhs.clone() };
            let fits = all[..3].iter().all(|band| band.size(-1) == columns.size(-2));
            require!(fits, Shape, "each band must have an entry for each of the {} rows", columns.size(-2));
            let x = solved([lower, diagonal, upper].map(|band| band.unsqueeze(-1)), &columns);
            if rhs.ndim() == 1 { x.squeeze(-1) } else { x }
        })
    }
}

/// The bands are columns.
fn solved([lower, diagonal, upper]: [Tensor; 3], rhs: &Tensor) -> Tensor {
    let of_bands = broadcast(&broadcast(lower.sizes(), diagonal.sizes()).or_raise(), upper.sizes()).or_raise();
    let rhs = rhs.expand(broadcast(&of_bands, rhs.sizes()).or_raise());
    if rhs.size(-2) == 0 {
        return rhs;
    }
    let upper = upper.pad([0, 0, 0, -1], 0.0).pad([0, 0, 0, 1], 0.0);
    let [lower, diagonal, upper] = [lower, diagonal, upper].map(|band| band.expand(&of_bands));

    let top = Row { first: diagonal.clone(), second: upper.clone(), third: upper.zeros_like(), rhs: rhs.clone() };
    // A row of zeros at the end lets the last row become a pivot too.
    let below = Row { first: lower, second: diagonal, third: upper, rhs };
    let below = below.map_leaves(|x| x.pad([0, 0, -1, 1], 0.0).movedim(-2, 0));
    let top = top.map_leaves(|x| x.select(-2, 0));
    let (_, pivots) = scan(&top, &below, Row::eliminated);

    let beyond = top.rhs.zeros_like();
    let (_, x) = scan_reverse(&(beyond.clone(), beyond), &pivots, |(next, after_next), row: &Row| {
        let x = (&row.rhs - &row.second * next - &row.third * after_next) / &row.first;
        ((x.clone(), next.clone()), x)
    });
    pivots.first.select(-1, 0).movedim(0, -1).require_pivots() * x.movedim(0, -2)
}
