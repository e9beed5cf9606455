//! One run of a Krylov method, which shrinks the norm of the residual.

use super::map::{LinearMap, Operator};
use crate::control::while_loop;
use crate::ir::{DType, Precision};
use crate::tensor::Tensor;
use crate::tree::Tree;

/// When a method stops. `None` is the default.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Limits {
    pub tolerance: Option<f64>,
    pub max_steps: Option<usize>,
}

impl Limits {
    /// The relative residual to aim for, and the largest that is accepted once rounding keeps it from shrinking.
    pub fn tolerances(self, dtype: DType) -> [f64; 2] {
        let by_default = match dtype.precision() {
            Precision::Single => [1e-5, 1e-2],
            Precision::Double => [1e-10, 1e-5],
        };
        self.tolerance.map_or(by_default, |given| [given; 2])
    }
}

pub(super) trait Krylov: Copy + Send + Sync + 'static {
    /// Whether the matrix and the preconditioner are their own transposes.
    const IS_SYMMETRIC: bool;

    fn iterate(self, system: &System) -> Progress;
}

/// When one run stops.
#[derive(Clone, Tree)]
pub(super) struct Aim {
    /// Of the residual's norm, relative to that of the right-hand side.
    pub tolerance: Tensor,
    pub max_steps: Tensor,
    /// Whether to give up if the residual grows as it does for a system that has no solution.
    pub is_tentative: Tensor,
}

/// A linear system whose right-hand side has length 1.
pub(super) struct System<'a> {
    pub map: LinearMap<'a>,
    pub preconditioner: Operator<'a>,
    pub rhs: Tensor,
    aim: &'a Aim,
    loosest: f64,
}

#[derive(Clone, Tree)]
pub(super) struct Progress {
    pub x: Tensor,
    pub residual: Tensor,
    pub steps: Tensor,
}

impl Progress {
    /// The residual's length. That starts at 1, so it needs none of the scaling that `norm` spends a pass on.
    pub fn remainder(&self) -> Tensor {
        self.residual.square().sum().sqrt()
    }
}

/// The vector over its length, or 0 if it has none that is finite; and that length.
pub(super) fn normalized(vector: &Tensor) -> (Tensor, Tensor) {
    let length = vector.norm();
    let has_length = length.gt(0.0) & length.isfinite();
    (has_length.if_else(vector / has_length.if_else(&length, 1.0), 0.0), length)
}

impl System<'_> {
    pub fn is_unfinished(&self, progress: &Progress) -> Tensor {
        progress.remainder().gt(&self.aim.tolerance) & progress.steps.lt(&self.aim.max_steps)
    }

    pub fn start(&self) -> Progress {
        Progress { x: self.rhs.zeros_like(), residual: self.rhs.clone(), steps: Tensor::scalar(0_i64) }
    }

    /// The count after one more step, or the last if the run gives up. The residual's square has `grown` by this
    /// factor from its least. For a definite matrix the factor stays below the condition number.
    pub fn counted(&self, steps: &Tensor, grown: &Tensor) -> Tensor {
        let has_diverged = grown.gt(grown.dtype().epsilon().powf(-2.0 / 3.0));
        (has_diverged & &self.aim.is_tentative).if_else(&self.aim.max_steps, steps + 1)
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
            let updated = cycle(before);
            let end = Progress { residual: &self.rhs - self.map.apply(&updated.x), ..updated.clone() };
            let size = end.remainder();
            let is_rounding =
                updated.remainder().le(&self.aim.tolerance) & size.le(self.loosest) & size.gt(before.remainder() * 0.5);
            Progress { residual: is_rounding.if_else(0.0, &end.residual), ..end }
        })
    }
}

/// A method with its limits, for systems of one size and dtype.
pub(super) struct Runner<'a> {
    iterate: &'a dyn Fn(&System) -> Progress,
    preconditioner: Operator<'a>,
    pub dtype: DType,
    pub tolerance: f64,
    pub loosest: f64,
    pub max_steps: Tensor,
}

impl<'a> Runner<'a> {
    pub fn new(
        iterate: &'a dyn Fn(&System) -> Progress,
        preconditioner: Operator<'a>,
        limits: Limits,
        like: &Tensor,
    ) -> Self {
        let ten_for_each_unknown = || (Tensor::scalar(10_i64) * like.size(0)).maximum(1000);
        let max_steps = limits.max_steps.map_or_else(ten_for_each_unknown, |steps| Tensor::scalar(1_i64) * steps);
        let [tolerance, loosest] = limits.tolerances(like.dtype());
        Self { iterate, preconditioner, dtype: like.dtype(), tolerance, loosest, max_steps }
    }

    /// The same method, for at most half of the digits that it finds by default.
    pub fn halfway(self) -> Self {
        let tolerance = self.tolerance.max(Limits::default().tolerances(self.dtype)[0].sqrt());
        Self { tolerance, loosest: self.loosest.max(tolerance), ..self }
    }

    pub fn scalar(&self, value: f64) -> Tensor {
        Tensor::scalar(value).to_dtype(self.dtype)
    }

    /// Where one run ends. Its residual is relative to the length of `rhs`.
    pub fn run(&self, map: LinearMap, rhs: &Tensor, aim: &Aim) -> Progress {
        let (rhs, length) = normalized(rhs);
        let end = (self.iterate)(&System { map, preconditioner: self.preconditioner, rhs, aim, loosest: self.loosest });
        Progress { x: end.x * length, ..end }
    }
}
