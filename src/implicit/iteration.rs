//! What the Krylov methods share: when to stop, and their preconditioner.

use super::convergence::Tolerance;
use super::map::{LinearMap, Operator};
use super::matrix_free::{MatrixFree, Method};
use super::solution::{Prepared, on_vectors, packed};
use super::traced::Traced;
use crate::control::while_loop;
use crate::ir::{DType, Linalg, Primitive};
use crate::tensor::{Tensor, bind};
use crate::transforms::{Call1, vjp};
use crate::tree::Tree;

/// The options of a method. `None` is the default.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Limits {
    pub tolerance: Option<f64>,
    pub max_steps: Option<usize>,
    pub residual_tolerance: Tolerance,
}

/// A linear system whose right-hand side has length 1.
pub(super) struct System<'a> {
    pub map: LinearMap<'a>,
    pub preconditioner: Operator<'a>,
    pub rhs: Tensor,
    tolerance: f64,
    /// The largest residual that is accepted once rounding keeps it from shrinking.
    loosest: f64,
    max_steps: Tensor,
}

#[derive(Clone, Tree)]
pub(super) struct Progress {
    pub x: Tensor,
    pub residual: Tensor,
    pub steps: Tensor,
}

impl System<'_> {
    pub fn is_unfinished(&self, progress: &Progress) -> Tensor {
        progress.residual.norm().gt(self.tolerance) & progress.steps.lt(&self.max_steps)
    }

    pub fn start(&self) -> Progress {
        Progress { x: self.rhs.zeros_like(), residual: self.rhs.clone(), steps: Tensor::scalar(0_i64) }
    }

    /// Runs `cycle` again and again, while `may_go_on`. The residual that a cycle updates drifts from the true one,
    /// which alone decides. It is given as 0 if it is all rounding: a cycle met the tolerance, and did not halve it.
    pub fn restarted(
        &self,
        start: &Progress,
        may_go_on: &dyn Fn(&Progress) -> Tensor,
        cycle: &dyn Fn(&Progress) -> Progress,
    ) -> Progress {
        while_loop(start, may_go_on, |before| {
            let Progress { x, residual: updated, steps } = cycle(before);
            let residual = &self.rhs - self.map.apply(&x);
            let size = residual.norm();
            let is_rounding =
                updated.norm().le(self.tolerance) & size.le(self.loosest) & size.gt(before.residual.norm() * 0.5);
            Progress { x, residual: is_rounding.if_else(0.0, residual), steps }
        })
    }

    /// 1, or an error.
    fn require_convergence(&self, end: &Progress) -> Tensor {
        let report = [end.residual.norm(), Tensor::scalar(self.tolerance), end.steps.clone()];
        let operands = report.map(|entry| entry.to_dtype(self.rhs.dtype()).reshape([1, 1]));
        bind(Primitive::Linalg(Linalg::Converged), operands).at(0)
    }
}

pub(super) trait Krylov: Copy + Send + Sync + 'static {
    /// Whether the matrix and the preconditioner are their own transposes.
    const IS_SYMMETRIC: bool;

    fn limits(self) -> Limits;

    fn iterate(self, system: &System) -> Progress;

    /// This method, for unknowns like `like`.
    fn prepared<X: Tree>(self, like: &X, preconditioner: Option<&dyn Fn(&X) -> X>) -> Prepared {
        let traced = preconditioner.map(|f| Traced::new(&packed(like), &on_vectors("the preconditioner", like, f)));
        let (preconditioner, aids) = traced.unzip();
        let method = Iteration { method: self, preconditioner };
        MatrixFree::prepared(method, &aids.unwrap_or_default(), self.limits().residual_tolerance)
    }
}

struct Iteration<K> {
    method: K,
    preconditioner: Option<Traced>,
}

impl<K: Krylov> Method for Iteration<K> {
    fn invert(&self, map: LinearMap, rhs: &Tensor, aids: &[Tensor]) -> Tensor {
        let preconditioner = &|residual: &Tensor| match &self.preconditioner {
            None => residual.clone(),
            Some(f) if K::IS_SYMMETRIC || !map.is_transposed => f.at(aids, residual),
            Some(f) => vjp(|v: &Tensor| f.at(aids, v), residual).1.call(residual),
        };
        let Limits { tolerance, max_steps, .. } = self.method.limits();
        let (tightest, loosest) = if rhs.dtype() == DType::F32 { (1e-5, 1e-2) } else { (1e-10, 1e-5) };
        let ten_for_each_unknown = || (Tensor::scalar(10_i64) * rhs.size(0)).maximum(1000);
        // A right-hand side that is not finite is no failure of the method: it gives NaN, without a step.
        let scale = rhs.norm();
        let system = System {
            map,
            preconditioner,
            rhs: (scale.gt(0.0) & scale.isfinite()).if_else(rhs / &scale, 0.0),
            tolerance: tolerance.unwrap_or(tightest),
            loosest: tolerance.unwrap_or(loosest),
            max_steps: max_steps.map_or_else(ten_for_each_unknown, |steps| Tensor::scalar(1_i64) * steps),
        };
        let end = self.method.iterate(&system);
        system.require_convergence(&end) * scale * end.x
    }
}

/// [`Gmres`](super::Gmres) or [`Cg`](super::Cg), with a preconditioner: see
/// [`Cg::preconditioner`](super::Cg::preconditioner).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Preconditioned<Method, F> {
    pub(super) method: Method,
    pub(super) preconditioner: F,
}

/// Declares the options of a Krylov method that has a field `limits`, and its three uses.
macro_rules! krylov_method {
    ($Method:ident) => {
        impl $Method {
            /// The norm of a linear system's residual at which to stop, relative to that of its right-hand side.
            ///
            /// The default is 1e-10 for `f64` and 1e-5 for `f32`. Where rounding keeps the residual above that, the
            /// default accepts up to 1e-5 and 1e-2.
            #[track_caller]
            pub fn tolerance(mut self, tolerance: f64) -> Self {
                require!(tolerance > 0.0 && tolerance < 1.0, Value, "tolerance: {tolerance} is not between 0 and 1");
                self.limits.tolerance = Some(tolerance);
                self
            }

            /// How many steps to take before giving up. The default is ten for each unknown, and at least 1,000.
            pub fn max_steps(mut self, steps: usize) -> Self {
                self.limits.max_steps = Some(steps);
                self
            }

            /// As [`Dense::residual_tolerance`](super::Dense::residual_tolerance). Without the matrix, all entries of
            /// the residual are held to one bound, which is estimated for the steepest.
            #[track_caller]
            pub fn residual_tolerance(mut self, tolerance: f64) -> Self {
                self.limits.residual_tolerance = Tolerance::new(tolerance);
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

            uses!(Self; |method, problem| method.prepared(problem.like, None));
        }

        impl<F> Preconditioned<$Method, F> {
            uses!(&Self, F: Fn(&X) -> X; |this, problem| {
                this.method.prepared(problem.like, Some(&this.preconditioner))
            });
        }
    };
}
pub(super) use krylov_method;
