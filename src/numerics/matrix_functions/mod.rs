//! Functions of symmetric or Hermitian matrices, and the polar decomposition.
//!
//! They are smooth where eigenvalues meet, but eigenvectors are not. So each is a custom function that is handed
//! a factorisation as a constant, and whose rules are custom functions on that same factorisation.

mod differences;
mod eigen;
mod roots;
mod spectral;

use crate::error::require;
use crate::ops::{Operand, operation};
use crate::tensor::Tensor;
use crate::transforms::{Call1, vmap};
use eigen::{Eigen, symmetric};
use spectral::ScalarFunction;

impl Tensor {
    /// The positive semidefinite square root of a symmetric or Hermitian matrix.
    ///
    /// Derivatives of every order are right at repeated eigenvalues too. A negative eigenvalue gives NaN, unless
    /// it is within rounding of 0. A matrix that is singular, or is but for rounding, has a root, but no finite slope.
    ///
    /// # Panics
    /// Unless the matrices are square floats or complex numbers, and symmetric or Hermitian but for rounding.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(format!("{:.2}", tensor![[5.0, 4.0], [4.0, 5.0]].matrix_sqrt().at(0)), "[2.00, 1.00]");
    /// ```
    #[track_caller]
    pub fn matrix_sqrt(&self) -> Self {
        operation("matrix_sqrt", &[self], || self.on_each_symmetric(&roots::square_root))
    }

    /// The logarithm of a symmetric or Hermitian matrix. It is not finite unless that is positive definite by more than
    /// rounding error. Its derivatives are those of [`matrix_function`](Self::matrix_function).
    ///
    /// # Panics
    /// Unless the matrices are square floats or complex numbers, and symmetric or Hermitian but for rounding.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let eye = Tensor::eye(2, DType::F64);
    /// assert_eq!(grad(|a: &Tensor| a.matrix_log().trace()).call(&eye), eye);
    /// ```
    #[track_caller]
    pub fn matrix_log(&self) -> Self {
        operation("matrix_log", &[self], || self.of_eigenvalues(Self::log, Eigen::of))
    }

    /// A symmetric or Hermitian matrix to a real power. Its derivatives, by the exponent too, are those of
    /// [`matrix_function`](Self::matrix_function). For a whole power of any matrix, see
    /// [`matrix_power`](Self::matrix_power).
    ///
    /// Unless the exponent is whole, a negative eigenvalue gives NaN. One within rounding of 0 counts as 0.
    ///
    /// # Panics
    /// Unless the matrices are square floats or complex numbers, and symmetric or Hermitian but for rounding, and the
    /// exponent is a real number or a real scalar of their precision.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(format!("{:.2}", tensor![[5.0, 4.0], [4.0, 5.0]].matrix_pow(1.5).at(0)), "[14.00, 13.00]");
    /// ```
    #[track_caller]
    pub fn matrix_pow(&self, exponent: impl Operand) -> Self {
        operation("matrix_pow", &[self], || self.of_eigenvalues(|x| x.pow(exponent), Eigen::of_semidefinite))
    }

    /// v f(λ) vᴴ, for the eigenvalues λ and eigenvectors v of a symmetric or Hermitian matrix. An eigenvalue that is
    /// nothing but rounding error counts as 0.
    ///
    /// `f` is traced once, on one eigenvalue. It may capture tensors, and the result has derivatives by them too.
    /// Derivatives are right at repeated and nearly repeated eigenvalues, for which they read up to 12 more
    /// derivatives of `f`. They are right in directions that are not symmetric too. One of order k takes n^(k + 1)
    /// numbers for each n × n matrix.
    ///
    /// # Panics
    /// Unless the matrices are square floats or complex numbers, and symmetric or Hermitian but for rounding, and `f`
    /// gives a real scalar of their precision; for a derivative past order 12.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let nearest_semidefinite = tensor![[1.0, 3.0], [3.0, 1.0]].matrix_function(Tensor::relu);
    /// assert_eq!(format!("{:.2}", nearest_semidefinite.at(0)), "[2.00, 2.00]");
    /// ```
    #[track_caller]
    pub fn matrix_function(&self, f: impl FnOnce(&Self) -> Self) -> Self {
        operation("matrix_function", &[self], || self.of_eigenvalues(f, Eigen::of))
    }

    /// `(u, p)` with a = u p. `u` has a's shape and orthonormal columns, or rows if it is wide, and `p` is
    /// symmetric or Hermitian, and positive semidefinite. Where det a is negative, `u` is a reflection.
    ///
    /// Derivatives of every order are right at repeated singular values too. Below full rank they are not finite.
    ///
    /// # Panics
    /// Unless these are matrices of floats or complex numbers.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let (turn, stretch) = tensor![[0.0, -3.0], [2.0, 0.0]].matrix_polar();
    /// assert_eq!(format!("{:.2} {:.2}", turn.at(1).at(0), stretch.diagonal()), "1.00 [2.00, 3.00]");
    /// ```
    #[track_caller]
    pub fn matrix_polar(&self) -> (Self, Self) {
        operation("matrix_polar", &[self], || {
            require!(self.ndim() >= 2, Shape, "it takes a matrix or a batch of them");
            self.require_differentiable();
            let is_wide = self.size(-1).exceeds(self.size(-2));
            let u = match is_wide {
                true => self.t().on_each_matrix(&roots::orthogonal_factor).t(),
                false => self.on_each_matrix(&roots::orthogonal_factor),
            };
            let p = symmetric(&u.adjoint().matmul(self));
            (u, p)
        })
    }

    fn of_eigenvalues(&self, f: impl FnOnce(&Self) -> Self, factorize: fn(&Self) -> Eigen) -> Self {
        self.require_differentiable();
        let mut f = Some(f);
        let (f, parameters) =
            ScalarFunction::trace(self.dtype().to_real(), &mut |x| f.take().expect("it is traced once")(x));
        self.on_each_symmetric(&|a| spectral::apply(&f, &parameters, a, factorize(a)))
    }

    fn on_each_symmetric(&self, f: &dyn Fn(&Self) -> Self) -> Self {
        let is_square = matches!(self.sizes(), [.., rows, columns] if rows == columns);
        require!(is_square, Shape, "it takes a square matrix or a batch of them");
        self.require_differentiable();
        self.on_each_matrix(f)
    }

    /// Under `vmap` a custom function keeps an example's derivative absent, so a matrix that is masked out adds no NaN.
    fn on_each_matrix(&self, f: &dyn Fn(&Self) -> Self) -> Self {
        if self.ndim() == 2 { f(self) } else { vmap(|part: &Self| part.on_each_matrix(f)).call(self) }
    }
}
