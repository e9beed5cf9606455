//! The pseudo-inverse, and least squares.

use super::operation;
use crate::error::require;
use crate::ir::DType;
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

impl PseudoInverse {
    fn of(a: &Tensor) -> Self {
        let (u, s, vh) = a.detach().svd();
        let epsilon = if s.dtype() == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON };
        let noise = s.peak(&[s.ndim() - 1]) * epsilon;
        let is_noise = s.le(&noise * a.size(-2)) | s.le(noise * a.size(-1));
        let divisors = is_noise.if_else(f64::INFINITY, s).unsqueeze(-2);
        let (left, right) = (a.matmul(&vh.adjoint()) / &divisors, a.adjoint().matmul(&u) / divisors);
        // The columns for noise are 0, and ones in their place keep the core regular.
        Self { core: left.adjoint().matmul(a).matmul(&right) + is_noise.diag_embed(), left, right }
    }
}

impl Tensor {
    /// The Moore-Penrose pseudo-inverse. For an m × n matrix, singular values up to ε · max(m, n) times the
    /// largest count as 0.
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
            right.matmul(&core.solve(&left.adjoint()))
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
                right.matmul(&core.solve(&left.adjoint().matmul(rhs)))
            })
        })
    }
}
