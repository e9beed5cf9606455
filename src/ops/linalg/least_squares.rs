//! The pseudo-inverse, and least squares.

use crate::error::require;
use crate::ir::DType;
use crate::ops::{Keep, operation};
use crate::tensor::Tensor;

/// The pseudo-inverse as `right · core⁻¹ · leftᴴ`.
///
/// With constant singular vectors u and v, the columns of `left` = a v / s span the range of a, and those of
/// `right` = aᴴ u / s that of aᴴ. They still do for every nearby matrix of the same rank, so this formula has
/// all the derivatives of the pseudo-inverse, also where singular values repeat and the vectors have none.
struct PseudoInverse {
    left: Tensor,
    core: Tensor,
    right: Tensor,
}

/// Which singular values of `a` may be nothing but rounding error. Its entries were rounded to the dtype `given`.
fn is_noise(a: &Tensor, [u, s, vh]: [&Tensor; 3], given: DType) -> Tensor {
    // Rounding the entries moves no singular value by more than ε / 2 times the root of the sum of their squares.
    let of_entries = (s * (2.0 * given.epsilon())).norm_dim(Keep(-1));
    // The error of the factorisation grows with the long side too, but only in proportion to each column's own length.
    let (tall, vectors) = if a.size(-1).exceeds(a.size(-2)) { (a.t(), u.t()) } else { (a.clone(), vh.clone()) };
    let of_columns = (vectors * (&tall * f64::EPSILON).norm_dim(Keep(-2))).norm_dim(-1) * tall.size(-2);
    let of_triangle = s.peak(&[s.ndim() - 1]) * f64::EPSILON * tall.size(-1);
    s.le(of_entries) | s.le(of_columns) | s.le(of_triangle)
}

/// The same numbers in f64 or c128. The products below lose as many digits as the condition number has.
fn widened(x: &Tensor) -> Tensor {
    if x.dtype().is_differentiable() { x.to_dtype(x.dtype().accumulated_in()) } else { x.clone() }
}

impl PseudoInverse {
    /// Its parts are `widened`.
    fn of(given: &Tensor) -> Self {
        let a = &widened(given);
        let (u, s, vh) = a.detach().svd();
        let is_noise = is_noise(&a.detach(), [&u, &s, &vh], given.dtype());
        let divisors = is_noise.if_else(f64::INFINITY, s).unsqueeze(-2);
        let (left, right) = (a.matmul(&vh.adjoint()) / &divisors, a.adjoint().matmul(&u) / divisors);
        // The columns for noise are 0, and ones in their place keep the core regular.
        Self { core: left.adjoint().matmul(a).matmul(&right) + is_noise.diag_embed(), left, right }
    }
}

impl Tensor {
    /// The Moore-Penrose pseudo-inverse. Singular values count as 0 if they may be rounding error: that of the entries,
    /// 2ε times the Frobenius norm, or that of the factorisation, which works in f64. For an m × n matrix the latter is
    /// between min(m, n) and max(m, n) times the ε of f64 times the largest singular value.
    ///
    /// Derivatives are right where singular values repeat. Below full rank, they are those along matrices
    /// of the same rank: in any other direction the pseudo-inverse jumps.
    ///
    /// # Panics
    /// Unless these are matrices of floats or complex numbers.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(format!("{:.2}", tensor![[3.0], [4.0]].pinv()), "[[0.12, 0.16]]");
    /// ```
    #[track_caller]
    pub fn pinv(&self) -> Self {
        operation("pinv", &[self], || {
            let PseudoInverse { left, core, right } = PseudoInverse::of(self);
            right.matmul(&core.solve(&left.adjoint())).cast_like(self)
        })
    }

    /// The shortest x among those that minimise ‖a x - `rhs`‖, which is [`pinv`](Self::pinv) times `rhs`.
    /// A 1-d `rhs` is a vector; any other is a matrix or a batch of them. Batches broadcast.
    ///
    /// # Panics
    /// Unless these are matrices of floats or complex numbers, and `rhs` has their dtype and as many rows.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let line = tensor![[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]].lstsq(&tensor![0.0, 3.0, 3.0]);
    /// assert_eq!(format!("{line:.2}"), "[0.50, 1.50]");
    /// ```
    #[track_caller]
    pub fn lstsq(&self, rhs: &Self) -> Self {
        operation("lstsq", &[self, rhs], || {
            self.require_dtype_of(rhs);
            let PseudoInverse { left, core, right } = PseudoInverse::of(self);
            rhs.as_columns(|rhs| {
                require!(rhs.size(-2) == self.size(-2), Shape, "the two sides differ in their number of rows");
                right.matmul(&core.solve(&left.adjoint().matmul(&widened(rhs)))).to_dtype(self.dtype())
            })
        })
    }
}
