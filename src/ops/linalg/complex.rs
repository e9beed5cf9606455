//! What linear algebra needs for complex matrices, and the eigenvalues of a general one.
//!
//! The real matrix that has the block [[x, -y], [y, x]] for each entry x + iy adds and multiplies as the complex one
//! does. So its exponential is the real one. So are the solutions and Cholesky factors of small matrices, which gain more
//! from the real kernels' lanes than they lose by twice the arithmetic.

use crate::ir::{DType, Linalg, Shape, Size};
use crate::ops::{Keep, operation};
use crate::tensor::Tensor;

const MAX_ORDER_IN_REAL_FORM: usize = 12;

impl Tensor {
    /// The eigenvalues, and the right eigenvectors as columns of length 1, of a real or complex matrix. Both are
    /// complex. For a real matrix, a real eigenvalue and its vector have imaginary parts of exactly 0, and the other
    /// eigenvalues are in exactly conjugate pairs.
    ///
    /// They ascend by real part, and by imaginary part where those all but agree. The matrix is balanced first, so the
    /// units of its variables do not matter, and each pair is checked against a v = λ v.
    ///
    /// A simple eigenvalue and its vector have derivatives of every order, whatever the others are. The slope of the
    /// vector of a repeated one is NaN. So is that of the value itself, unless the eigenvectors are a basis that is far
    /// from singular.
    ///
    /// # Panics
    /// Unless the matrices are square, and floats or complex; if the iteration does not converge.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let (values, _) = tensor![[1.0, -2.0], [2.0, 1.0]].eig();
    /// assert_eq!(format!("{values:.2}"), "[1.00-2.00i, 1.00+2.00i]");
    /// ```
    #[track_caller]
    pub fn eig(&self) -> (Self, Self) {
        operation("eig", &[self], || {
            self.require_differentiable();
            let [values, vectors] = self.to_dtype(self.dtype().to_complex()).factored(Linalg::Eig);
            let factors = vectors.column_phases().conj() / vectors.norm_dim(Keep(-2));
            (values, vectors * factors)
        })
    }

    /// The phase of each column along one fixed direction, as a row. Without it, an eigenvector is a smooth function
    /// of its matrix. The direction has no pattern, since vectors at right angles to it still jump.
    pub(in crate::ops) fn column_phases(&self) -> Self {
        let direction = (Self::iota(self.size(-2)) + 1).to_dtype(self.dtype().to_real()).sin();
        let along = (self * direction.unsqueeze(-1)).sum_dim(Keep(-2));
        along.equal(0.0).if_else(1.0, along).sgn()
    }

    pub(in crate::ops) fn takes_real_form(&self) -> bool {
        let order = self.sizes().last().and_then(|size| size.get());
        self.dtype().is_complex() && order.is_some_and(|order| order <= MAX_ORDER_IN_REAL_FORM)
    }

    /// A function of matrices that commutes with their real form.
    pub(in crate::ops) fn through_real_form(&self, function: impl FnOnce(&Self) -> Self) -> Self {
        let (order, image) = (self.order(), function(&self.real_form()));
        image.reshape(image.with_last_sizes(&[order * 2, order, 2.into()])).select(-1, 0).complex_rows()
    }

    /// As `solved`, for complex matrices.
    pub(in crate::ops) fn solved_in_real_form(&self, solver: Linalg, rhs: &Self) -> Self {
        self.require_dtype_of(rhs);
        let solved = |a: &Self, b: &Self| a.real_form().solved(solver, &b.real_rows()).complex_rows();
        if solver == Linalg::Solve {
            return solved(self, rhs);
        }
        // The real form of a triangle is one only if its diagonal is real.
        let pivots = self.diagonal().unsqueeze(-1);
        solved(&Self::identity(self.size(-1), DType::Bool).if_else(1.0, self / &pivots), &(rhs / pivots))
    }

    fn real_form(&self) -> Self {
        let columns = Self::stack(&[self.real_rows(), self.times_i().real_rows()], -1);
        columns.reshape(self.with_last_sizes(&[self.size(-2) * 2, self.size(-1) * 2]))
    }

    /// Each row as two: its real and its imaginary part.
    fn real_rows(&self) -> Self {
        Self::stack(&self.to_parts(), -2).reshape(self.with_last_sizes(&[self.size(-2) * 2, self.size(-1)]))
    }

    /// The inverse of `real_rows`.
    fn complex_rows(&self) -> Self {
        let rows = self.size(-2).exact_div(2.into()).expect("the rows are in pairs");
        let pairs = self.reshape(self.with_last_sizes(&[rows, 2.into(), self.size(-1)]));
        Self::from_parts([0, 1].map(|part| pairs.select(-2, part)))
    }

    /// The batch's sizes, and then these.
    fn with_last_sizes(&self, last: &[Size]) -> Shape {
        self.sizes()[..self.ndim() - 2].iter().chain(last).copied().collect()
    }
}
