//! Linear algebra on the last two dimensions. Leading dimensions are a batch.

use crate::error::{OrRaise, raise, require};
use crate::ir::{DType, Linalg, Primitive, Shape, Size, broadcast, element_count};
use crate::ops::operation;
use crate::ops::viewing::Viewable;
use crate::tensor::{Tensor, bind, bind_all};

/// Which triangular system [`Tensor::solve_triangular`] solves.
///
/// ```
/// # use gradstack::{Triangular, prelude::*};
/// // x a = b, where a has ones on its diagonal and the 3 above it.
/// let (a, b) = (tensor![[9.0, 3.0], [9.0, 9.0]], tensor![[1.0, 5.0]]);
/// assert_eq!(a.solve_triangular(&b, Triangular::upper().unit().right()), tensor![[1.0, 2.0]]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Triangular {
    upper: bool,
    unit: bool,
    right: bool,
}

impl Triangular {
    /// Reads the diagonal and what lies below it.
    pub fn lower() -> Self {
        Self { upper: false, unit: false, right: false }
    }

    /// Reads the diagonal and what lies above it.
    pub fn upper() -> Self {
        Self { upper: true, ..Self::lower() }
    }

    /// Takes the diagonal as ones, without reading it.
    pub fn unit(self) -> Self {
        Self { unit: true, ..self }
    }

    /// Solves x a = b, and not a x = b.
    pub fn right(self) -> Self {
        Self { right: true, ..self }
    }
}

impl Tensor {
    /// The lower triangular l with l lᴴ = (a + aᴴ) / 2, which is a if that is symmetric or Hermitian.
    ///
    /// # Panics
    /// Unless the matrices are square floats or complex numbers, and positive definite.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[4.0, 2.0], [2.0, 10.0]].cholesky(), tensor![[2.0, 0.0], [1.0, 3.0]]);
    /// ```
    #[track_caller]
    pub fn cholesky(&self) -> Self {
        self.cholesky_by(Linalg::Cholesky)
    }

    #[track_caller]
    pub(in crate::ops) fn cholesky_by(&self, kind: Linalg) -> Self {
        if self.takes_real_form() {
            return operation("cholesky", &[self], || {
                let factor = self.through_real_form(|real| real.cholesky_by(kind));
                Self::from_parts([factor.real(), factor.imag().tril(-1)])
            });
        }
        self.only(kind)
    }

    /// The x with a x = `rhs`, by LU with partial pivoting. A 1-d `rhs` is a vector; any other is a matrix
    /// or a batch of them. Batches broadcast.
    ///
    /// # Panics
    /// Unless the matrices are square floats or complex numbers and `rhs` has their dtype and as many rows; if one is singular.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[2.0, 0.0], [1.0, 1.0]].solve(&tensor![2.0, 3.0]), tensor![1.0, 2.0]);
    /// ```
    #[track_caller]
    pub fn solve(&self, rhs: &Self) -> Self {
        operation("solve", &[self, rhs], || rhs.as_columns(|rhs| self.solved(Linalg::Solve, rhs)))
    }

    /// As [`solve`](Self::solve), for one triangle of the matrices. Entries that are not read have slope 0.
    /// A zero on the diagonal is no error, and gives ∞ or NaN.
    ///
    /// ```
    /// # use gradstack::{Triangular, prelude::*};
    /// let l = tensor![[2.0, f64::NAN], [1.0, 1.0]];
    /// assert_eq!(l.solve_triangular(&tensor![2.0, 3.0], Triangular::lower()), tensor![1.0, 2.0]);
    /// ```
    #[track_caller]
    pub fn solve_triangular(&self, rhs: &Self, system: Triangular) -> Self {
        operation("solve_triangular", &[self, rhs], || {
            let Triangular { upper, unit, right } = system;
            let (order, kind) = (self.order(), if upper == right { Linalg::SolveLower } else { Linalg::SolveUpper });
            let a = if unit { Self::identity(order, DType::Bool).if_else(true, self) } else { self.clone() };
            // x a = b is aᵀ xᵀ = bᵀ.
            let flipped = |x: &Self| if right && x.ndim() > 1 { x.t() } else { x.clone() };
            let x = flipped(rhs).as_columns(|rhs| flipped(&a).solved(kind, rhs));
            if rhs.ndim() > 1 { flipped(&x) } else { x }
        })
    }

    /// The inverse. To apply it, [`solve`](Self::solve) is faster and more accurate.
    ///
    /// # Panics
    /// Unless the matrices are square floats or complex numbers; if one is singular.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[2.0, 0.0], [0.0, 4.0]].inv(), tensor![[0.5, 0.0], [0.0, 0.25]]);
    /// ```
    #[track_caller]
    pub fn inv(&self) -> Self {
        operation("inv", &[self], || self.solved(Linalg::Solve, &self.new_identity(self.order())))
    }

    /// The determinant. Singular matrices are ordinary points of every derivative.
    ///
    /// # Panics
    /// Unless the matrices are square floats or complex numbers.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[1.0, 2.0], [2.0, 1.0]].det().item::<f64>(), -3.0);
    /// ```
    #[track_caller]
    pub fn det(&self) -> Self {
        self.only(Linalg::Det)
    }

    /// The sign of the determinant and the logarithm of its magnitude, even where it overflows. A singular
    /// matrix gives 0 and -∞, and a slope that is NaN. The sign of a complex determinant is its [`sgn`](Self::sgn).
    ///
    /// # Panics
    /// Unless the matrices are square floats or complex numbers.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let (sign, log) = tensor![[0.0, 1.0], [1.0, 0.0]].slogdet();
    /// assert_eq!((sign.item(), log.item()), (-1.0, 0.0));
    /// ```
    #[track_caller]
    pub fn slogdet(&self) -> (Self, Self) {
        self.factored(Linalg::Slogdet).into()
    }

    /// The reduced `(q, r)`: orthonormal columns, and an upper triangle with no negative diagonal entry.
    /// There is no derivative where the leading columns are linearly dependent.
    ///
    /// # Panics
    /// Unless these are matrices of floats or complex numbers.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let (q, r) = tensor![[3.0], [4.0]].qr();
    /// assert_eq!(format!("{:.2} {r:.2}", q.t()), "[[0.60, 0.80]] [[5.00]]");
    /// ```
    #[track_caller]
    pub fn qr(&self) -> (Self, Self) {
        self.factored(Linalg::Qr).into()
    }

    /// The thin `(u, s, vh)`, with a = u diag(s) vh and `s` real and descending.
    ///
    /// Where singular values repeat, the slope of `s` is finite, and that of their vectors is NaN. The other values
    /// and vectors have derivatives of every order.
    ///
    /// # Panics
    /// Unless these are matrices of floats or complex numbers.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let (_, s, _) = tensor![[0.0, -2.0], [3.0, 0.0]].svd();
    /// assert_eq!(format!("{s:.2}"), "[3.00, 2.00]");
    /// ```
    #[track_caller]
    pub fn svd(&self) -> (Self, Self, Self) {
        let [u, s, vh] = self.factored(Linalg::Svd);
        if !self.dtype().is_complex() {
            return (u, s, vh);
        }
        operation("svd", &[self], || {
            let phases = u.column_phases();
            (u * phases.conj(), s, vh * phases.t())
        })
    }

    /// The ascending eigenvalues, and the eigenvectors as columns, of (a + aᴴ) / 2, which is a if that is
    /// symmetric or Hermitian. The eigenvalues are real.
    ///
    /// Where eigenvalues repeat, their slope is finite, and that of their vectors is NaN. The other values and vectors
    /// have derivatives of every order.
    ///
    /// # Panics
    /// Unless the matrices are square floats or complex numbers.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let (values, _) = tensor![[2.0, 1.0], [1.0, 2.0]].eigh();
    /// assert_eq!(format!("{values:.2}"), "[1.00, 3.00]");
    /// ```
    #[track_caller]
    pub fn eigh(&self) -> (Self, Self) {
        let [values, vectors] = self.factored(Linalg::Eigh);
        if !self.dtype().is_complex() {
            return (values, vectors);
        }
        operation("eigh", &[self], || (values, vectors.column_phases().conj() * &vectors))
    }

    /// The matrix exponential.
    ///
    /// # Panics
    /// Unless the matrices are square floats or complex numbers.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let shear = tensor![[0.0, 3.0], [0.0, 0.0]].matrix_exp();
    /// assert_eq!(format!("{:.2}", shear.at(0)), "[1.00, 3.00]");
    /// ```
    #[track_caller]
    pub fn matrix_exp(&self) -> Self {
        if self.dtype().is_complex() {
            return operation("matrix_exp", &[self], || self.through_real_form(Self::matrix_exp));
        }
        self.only(Linalg::MatrixExp)
    }

    /// As `factored`, for a primitive that has one result.
    #[track_caller]
    pub(super) fn only(&self, kind: Linalg) -> Self {
        bind(Primitive::Linalg(kind), [self.clone()])
    }

    #[track_caller]
    pub(in crate::ops) fn factored<const N: usize>(&self, kind: Linalg) -> [Self; N] {
        let results = bind_all(&Primitive::Linalg(kind).into(), [self.clone()].into_iter().collect());
        std::array::from_fn(|at| results[at].clone())
    }

    /// The size of square matrices.
    pub(in crate::ops) fn order(&self) -> Size {
        match self.sizes() {
            &[.., rows, columns] if rows == columns => rows,
            _ => raise!(Shape, "it takes a square matrix or a batch of them"),
        }
    }

    /// Applies `solver` to these right-hand sides, where a vector counts as one column.
    pub(in crate::ops) fn as_columns(&self, solver: impl FnOnce(&Self) -> Self) -> Self {
        require!(self.ndim() > 0, Shape, "the right-hand side cannot be a scalar");
        if self.ndim() == 1 { solver(&self.unsqueeze(1)).squeeze(-1) } else { solver(self) }
    }

    /// Binds one of the solvers to matrices whose batches broadcast.
    pub(crate) fn solved(&self, solver: Linalg, rhs: &Self) -> Self {
        let (order, rows, columns) = (self.order(), rhs.size(-2), rhs.size(-1));
        require!(rows == order, Shape, "the matrix is of order {order}, but the right-hand side has {rows}");
        if self.takes_real_form() {
            return self.solved_in_real_form(solver, rhs);
        }
        let batch = broadcast(&self.sizes()[..self.ndim() - 2], &rhs.sizes()[..rhs.ndim() - 2]).or_raise();
        let (shared, own) = batch.split_at(rhs.ndim().saturating_sub(self.ndim()));
        let shape = |batch: &[Size], last: &[Size]| batch.iter().chain(last).copied().collect::<Shape>();
        let (a, b) = (self.expand(shape(own, &[order, order])), rhs.expand(shape(&batch, &[order, columns])));

        // Right-hand sides that share a matrix become further columns, so that it is factored once.
        let leading: Vec<_> = (0..shared.len()).collect();
        let b = b.with_last(&leading);
        let wide = b.reshape(shape(own, &[order, columns * element_count(shared).or_raise()]));
        let x = bind(Primitive::Linalg(solver), [a, wide]).reshape(b.sizes());
        x.movedim(x.ndim() - shared.len()..x.ndim(), leading)
    }

    /// An identity matrix of this tensor's dtype and weakness.
    pub(super) fn new_identity(&self, order: Size) -> Self {
        Self::identity(order, self.dtype()).weak_if(self.is_weak())
    }
}
