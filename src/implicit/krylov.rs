//! What the Krylov methods share: their options and their preconditioner.

use super::convergence::{Tolerance, nan_unless};
use super::iteration::{Krylov, Limits, Runner, System};
use super::matrix_free::{MatrixFree, Method, Request};
use super::refinement::Outcome;
use super::rule::Purpose;
use super::solution::{Prepared, on_vectors, packed};
use super::traced::Traced;
use crate::ir::{DType, Linalg, Primitive};
use crate::tensor::{Tensor, bind};
use crate::transforms::{Call1, vjp};
use crate::tree::Tree;

/// The options of a method.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Options {
    pub limits: Limits,
    pub residual_tolerance: Tolerance,
}

impl Options {
    /// The method with these options, for unknowns like `like`.
    pub fn prepared<X: Tree>(
        self,
        method: impl Krylov,
        like: &X,
        preconditioner: Option<&dyn Fn(&X) -> X>,
    ) -> Prepared {
        let traced = preconditioner.map(|f| Traced::new(&packed(like), &on_vectors("the preconditioner", like, f)));
        let (preconditioner, aids) = traced.unzip();
        let method = Iterative { method, limits: self.limits, preconditioner };
        MatrixFree::prepared(method, &aids.unwrap_or_default(), self.residual_tolerance)
    }
}

struct Iterative<K> {
    method: K,
    limits: Limits,
    preconditioner: Option<Traced>,
}

impl<K: Krylov> Method for Iterative<K> {
    fn invert(&self, Request { map, rhs, aids, purpose, is_derived }: Request) -> Tensor {
        let preconditioner = &|residual: &Tensor| match &self.preconditioner {
            None => residual.clone(),
            Some(f) if K::IS_SYMMETRIC || !map.is_transposed => f.at(aids, residual),
            Some(f) => vjp(|v: &Tensor| f.at(aids, v), residual).1.call(residual),
        };
        let iterate = |system: &System| self.method.iterate(system);
        let runner = Runner::new(&iterate, preconditioner, self.limits, rhs);
        let outcome = match purpose {
            Purpose::Estimate => runner.halfway().refined(map, rhs, true),
            _ if is_derived && self.least_squares_beyond(rhs.dtype()).is_some() => runner.least_squares(map, rhs),
            _ => runner.refined(map, rhs, false),
        };
        let may_be_nan = match purpose {
            Purpose::Estimate => outcome.has_failed(),
            Purpose::Tangent => outcome.error.isnan(),
            Purpose::Solution | Purpose::Cotangent => return solution_or_error(outcome),
        };
        let excused = Outcome { error: may_be_nan.if_else(0.0, &outcome.error), ..outcome };
        nan_unless(&!may_be_nan, solution_or_error(excused))
    }

    /// Only for a symmetric matrix without a preconditioner is the solution known to be the shortest of all.
    fn least_squares_beyond(&self, dtype: DType) -> Option<f64> {
        (K::IS_SYMMETRIC && self.preconditioner.is_none()).then(|| self.limits.tolerances(dtype)[1])
    }
}

fn solution_or_error(Outcome { x, error, bound, steps }: Outcome) -> Tensor {
    let operands = [error, bound, steps].map(|entry| entry.to_dtype(x.dtype()).reshape([1, 1]));
    bind(Primitive::Linalg(Linalg::Converged), operands).at(0) * x
}

/// [`Gmres`](super::Gmres) or [`Cg`](super::Cg), with a preconditioner: see
/// [`Cg::preconditioner`](super::Cg::preconditioner).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Preconditioned<Method, F> {
    pub(super) method: Method,
    pub(super) preconditioner: F,
}

/// Declares the options of a Krylov method that has a field `options`, and its three uses.
macro_rules! krylov_method {
    ($Method:ident) => {
        impl $Method {
            /// The residual at which to stop. Its norm is held against that of the right-hand side, and each entry
            /// against the size of its own equation, so that large equations do not hide small ones.
            ///
            /// The default is 1e-10 for `f64` and 1e-5 for `f32`. Where rounding keeps the residual above that, the
            /// default accepts up to 1e-5 and 1e-2.
            #[track_caller]
            pub fn tolerance(mut self, tolerance: f64) -> Self {
                require!(tolerance > 0.0 && tolerance < 1.0, Value, "tolerance: {tolerance} is not between 0 and 1");
                self.options.limits.tolerance = Some(tolerance);
                self
            }

            /// How many steps to take before giving up. The default is ten for each unknown, and at least 1,000.
            pub fn max_steps(mut self, steps: usize) -> Self {
                self.options.limits.max_steps = Some(steps);
                self
            }

            /// As [`Dense::residual_tolerance`](super::Dense::residual_tolerance). Without the matrix, the slopes of
            /// the equations are estimated, and Newton's step is one more solve, to half of the digits.
            #[track_caller]
            pub fn residual_tolerance(mut self, tolerance: f64) -> Self {
                self.options.residual_tolerance = Tolerance::new(tolerance);
                self
            }

            /// Speeds up the solver with a linear function that is near the inverse of the matrix. It comes after the
            /// other options.
            ///
            /// The function is traced, and may capture any tensor in scope. It changes neither the solution nor
            /// its derivatives. `Cg` needs it symmetric and definite, and `Gmres` transposes it for a gradient.
            ///
            /// ```
            #[doc = concat!("use gradstack::{implicit::", stringify!($Method), ", prelude::*};")]
            ///
            /// let diagonal = tensor![1.0, 1e3, 1e6];
            #[doc = concat!("let one_step = ", stringify!($Method), "::default().max_steps(1);")]
            /// let jacobi = one_step.preconditioner(|r: &Tensor| r / &diagonal);
            /// let x = jacobi.solve(|x: &Tensor| x * &diagonal, &diagonal);
            /// assert_eq!(format!("{x:.3}"), "[1.000, 1.000, 1.000]");
            /// ```
            pub fn preconditioner<X: Tree, F: Fn(&X) -> X>(self, preconditioner: F) -> Preconditioned<Self, F> {
                Preconditioned { method: self, preconditioner }
            }

            uses!(Self; |method, problem| method.options.prepared(method, problem.like, None));
        }

        impl<F> Preconditioned<$Method, F> {
            uses!(&Self, F: Fn(&X) -> X; |this, problem| {
                this.method.options.prepared(this.method, problem.like, Some(&this.preconditioner))
            });
        }
    };
}
pub(super) use krylov_method;
