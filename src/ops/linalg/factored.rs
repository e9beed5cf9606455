//! Factors that serve many right-hand sides, factorisations that fail softly, and powers of matrices.

use crate::error::{OrRaise, require};
use crate::ir::{Linalg, Primitive, broadcast};
use crate::ops::{Triangular, operation};
use crate::tensor::{Tensor, bind_all};

impl Tensor {
    /// As [`cholesky`](Self::cholesky), but a matrix without a factor is no error. It gives the factors, and an i64
    /// `info` for each matrix: 0, or the order of the first leading minor that is not positive definite. A matrix that
    /// is not finite has 1.
    ///
    /// A failed factor is NaN. Once [`if_else`](Self::if_else) has masked it, it adds nothing to a derivative.
    ///
    /// # Panics
    /// Unless the matrices are square floats.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let (factors, info) = tensor![[[4.0]], [[-1.0]]].cholesky_ex();
    /// assert_eq!(info, tensor![0, 1]);
    /// assert_eq!(info.equal(0).if_else(factors.reshape([2]), 0.0), tensor![2.0, 0.0]);
    /// ```
    #[track_caller]
    pub fn cholesky_ex(&self) -> (Self, Self) {
        operation("cholesky_ex", &[self], || {
            let factors = self.cholesky_by(Linalg::TryCholesky);
            let info = first_failure(&factors.detach().diagonal().real().gt(0.0));
            (factors.spoiled_by(&info, 2), info)
        })
    }

    /// As [`solve`](Self::solve), but a singular matrix is no error. `info` is that of
    /// [`lu_factor_ex`](Self::lu_factor_ex), and a failed solution is NaN, as for [`cholesky_ex`](Self::cholesky_ex).
    ///
    /// # Panics
    /// Unless the matrices are square floats and `rhs` has their dtype and as many rows.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let (x, info) = tensor![[1.0, 2.0], [2.0, 4.0]].solve_ex(&tensor![1.0, 1.0]);
    /// assert_eq!((x.isnan().all().item(), info.item()), (true, 2_i64));
    /// ```
    #[track_caller]
    pub fn solve_ex(&self, rhs: &Self) -> (Self, Self) {
        operation("solve_ex", &[self, rhs], || {
            let (factors, rows, info) = self.lu_factor_ex();
            (rhs.lu_solve(&factors, &rows).spoiled_by(&info, rhs.ndim().min(2)), info)
        })
    }

    /// As [`inv`](Self::inv), but fails softly, as [`solve_ex`](Self::solve_ex) does.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let (inverses, info) = tensor![[[4.0]], [[0.0]]].inv_ex();
    /// assert_eq!((inverses.at(0), info), (tensor![[0.25]], tensor![0, 1]));
    /// ```
    #[track_caller]
    pub fn inv_ex(&self) -> (Self, Self) {
        operation("inv_ex", &[self], || self.solve_ex(&self.new_identity(self.order())))
    }

    /// The `(factors, rows)` of LU with partial pivoting, for [`lu_solve`](Self::lu_solve). Row `rows[i]` of the matrix
    /// is row `i` of l u. `factors` holds u, and below the diagonal l, whose own diagonal is ones.
    ///
    /// # Panics
    /// Unless the matrices are square floats; if one is singular.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[1.0, 3.0], [2.0, 2.0]].lu_factor(), (tensor![[2.0, 2.0], [0.5, 2.0]], tensor![1, 0]));
    /// ```
    #[track_caller]
    pub fn lu_factor(&self) -> (Self, Self) {
        operation("lu_factor", &[self], || {
            let (factors, rows, _) = self.lu_factor_ex();
            (factors.diagonal().require_pivots() * factors, rows)
        })
    }

    /// As [`lu_factor`](Self::lu_factor), but a singular matrix is no error. The third result is an i64 `info` for each
    /// matrix: 0, or the number from 1 of the first pivot that is 0. A matrix that is not finite has 1.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[1.0, 2.0], [2.0, 4.0]].lu_factor_ex().2.item::<i64>(), 2);
    /// ```
    #[track_caller]
    pub fn lu_factor_ex(&self) -> (Self, Self, Self) {
        operation("lu_factor_ex", &[self], || {
            let results = bind_all(&Primitive::Linalg(Linalg::PivotedLu).into(), [self.clone()].into_iter().collect());
            let info = first_failure(&results[0].detach().diagonal().abs().gt(0.0));
            (results[0].clone(), results[1].clone(), info)
        })
    }

    /// The x with a x = this tensor, from the [`lu_factor`](Self::lu_factor) of a, in n² steps for each column. A 1-d
    /// tensor is a vector; any other is a matrix or a batch of them. Batches broadcast.
    ///
    /// # Panics
    /// Unless this tensor has the dtype of the factors and as many rows.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let (factors, rows) = tensor![[1.0, 3.0], [2.0, 2.0]].lu_factor();
    /// assert_eq!(tensor![7.0, 6.0].lu_solve(&factors, &rows), tensor![1.0, 2.0]);
    /// ```
    #[track_caller]
    pub fn lu_solve(&self, factors: &Self, rows: &Self) -> Self {
        operation("lu_solve", &[self, factors], || {
            self.as_columns(|rhs| {
                let halfway = factors.solve_triangular(&rhs.with_rows(rows), Triangular::lower().unit());
                factors.solve_triangular(&halfway, Triangular::upper())
            })
        })
    }

    /// As [`lu_solve`](Self::lu_solve), for aᵀ x = this tensor.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let (factors, rows) = tensor![[1.0, 3.0], [2.0, 2.0]].lu_factor();
    /// assert_eq!(tensor![5.0, 7.0].lu_solve_adjoint(&factors, &rows), tensor![1.0, 2.0]);
    /// ```
    #[track_caller]
    pub fn lu_solve_adjoint(&self, factors: &Self, rows: &Self) -> Self {
        operation("lu_solve_adjoint", &[self, factors], || {
            self.as_columns(|rhs| {
                let halfway = factors.adjoint().solve_triangular(rhs, Triangular::lower());
                factors
                    .adjoint()
                    .solve_triangular(&halfway, Triangular::upper().unit())
                    .with_rows(&rows.argsort(-1, false))
            })
        })
    }

    /// The x with l lᵀ x = this tensor, where l is the lower triangle of `factor`, as [`cholesky`](Self::cholesky)
    /// gives it. For an upper factor, pass its transpose. Shapes are as for [`lu_solve`](Self::lu_solve).
    ///
    /// # Panics
    /// Unless the factors are square floats, and this tensor has their dtype and as many rows.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let factor = tensor![[4.0, 2.0], [2.0, 2.0]].cholesky();
    /// assert_eq!(tensor![8.0, 6.0].cholesky_solve(&factor), tensor![1.0, 2.0]);
    /// ```
    #[track_caller]
    pub fn cholesky_solve(&self, factor: &Self) -> Self {
        operation("cholesky_solve", &[self, factor], || {
            self.as_columns(|rhs| {
                let halfway = factor.solve_triangular(rhs, Triangular::lower());
                factor.adjoint().solve_triangular(&halfway, Triangular::upper())
            })
        })
    }

    /// The product of `n` copies of each matrix, by repeated squaring. A negative `n` takes the inverse.
    ///
    /// # Panics
    /// Unless the matrices are square; for a negative `n`, as [`inv`](Self::inv) does.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[1, 1], [1, 0]].matrix_power(10), tensor![[89, 55], [55, 34]]);
    /// ```
    #[track_caller]
    pub fn matrix_power(&self, n: i64) -> Self {
        operation("matrix_power", &[self], || {
            let (order, exponent) = (self.order(), n.unsigned_abs());
            let Some(leading_bit) = exponent.checked_ilog2() else {
                return self.new_identity(order).expand(self.sizes());
            };
            let base = if n < 0 { self.inv() } else { self.clone() };
            (0..leading_bit).rev().fold(base.clone(), |power, bit| {
                let square = power.matmul(&power);
                if exponent >> bit & 1 == 1 { square.matmul(&base) } else { square }
            })
        })
    }

    /// The eigenvalues that [`eigh`](Self::eigh) gives, which fails as that does.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(format!("{:.2}", tensor![[2.0, 1.0], [1.0, 2.0]].eigvalsh()), "[1.00, 3.00]");
    /// ```
    #[track_caller]
    pub fn eigvalsh(&self) -> Self {
        // A derivative takes the vectors, and the values come with them.
        operation("eigvalsh", &[self], || {
            if self.is_differentiated() { self.eigh().0 } else { self.only(Linalg::Eigvalsh) }
        })
    }

    /// The singular values that [`svd`](Self::svd) gives, which fails as that does.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(format!("{:.2}", tensor![[0.0, -2.0], [3.0, 0.0]].svdvals()), "[3.00, 2.00]");
    /// ```
    #[track_caller]
    pub fn svdvals(&self) -> Self {
        operation(
            "svdvals",
            &[self],
            || if self.is_differentiated() { self.svd().1 } else { self.only(Linalg::Svdvals) },
        )
    }

    /// These matrices, with row `rows[i]` as row `i`. Batches broadcast.
    pub(crate) fn with_rows(&self, rows: &Self) -> Self {
        require!(rows.size(-1) == self.size(-2), Shape, "the factors and the right-hand side differ in their rows");
        let index = rows.unsqueeze(-1);
        let shape = broadcast(self.sizes(), index.sizes()).or_raise();
        self.expand(&shape).gather(-2, &index.expand(&shape))
    }

    /// A 1 × 1 matrix of 1 for each vector of pivots. If one is 0, it fails as `solve` does.
    pub(crate) fn require_pivots(&self) -> Self {
        self.not_equal(0.0).all_dim(-1).cast_like(self).with_trailing(2).inv()
    }

    /// NaN, in every derivative too, where `info` is not 0. Each example has `ndim` dimensions.
    fn spoiled_by(self, info: &Self, ndim: usize) -> Self {
        info.equal(0).with_trailing(ndim).if_else(Self::ones([], self.dtype()), f64::NAN) * self
    }
}

/// The number from 1 of the first false entry of each vector, or 0.
fn first_failure(is_good: &Tensor) -> Tensor {
    let leading_good = (!is_good).cumsum(-1).equal(0).sum_dim(-1);
    is_good.all_dim(-1).if_else(0, leading_good + 1)
}
