//! Symmetric systems that are singular, such as a Laplacian with Neumann's boundaries.
//!
//! For a right-hand side in the matrix's range, conjugate gradients give the shortest solution, A⁺ b. Its derivatives
//! are A⁺ of tangents and cotangents, which need not be in that range.

use super::convergence::revised_if;
use super::iteration::{Aim, Runner, normalized};
use super::map::{LinearMap, irregular};
use super::refinement::Outcome;
use crate::control::for_loop;
use crate::tensor::Tensor;

/// Hands on the system without the direction `null` of its null space, which has length 1 or is 0.
pub(super) fn deflated<T>(
    map: LinearMap,
    rhs: &Tensor,
    null: &Tensor,
    solve: impl FnOnce(LinearMap, &Tensor) -> T,
) -> T {
    let in_range = rhs - null.dot(rhs) * null;
    let in_range = in_range.largest().gt(rhs.largest() * (100.0 * rhs.dtype().epsilon())).if_else(&in_range, 0.0);
    // Rounding leaves a little of that direction in the system, so it is given an eigenvalue among the others.
    let sample = irregular(rhs, &Tensor::scalar(0_i64));
    let eigenvalue = sample.dot(&map.apply(&sample)) / sample.dot(&sample);
    solve(LinearMap { operator: &|v| map.apply(v) + &eigenvalue * null.dot(v) * null, ..map }, &in_range)
}

impl Runner<'_> {
    /// A⁺ `rhs`, for the symmetric matrix A of `map`.
    pub fn least_squares(&self, map: LinearMap, rhs: &Tensor) -> Outcome {
        let direct = self.refined(map, rhs, true);
        revised_if(&direct.has_failed(), direct, || {
            deflated(map, rhs, &self.null_direction(map, rhs), |map, rhs| self.refined(map, rhs, false))
        })
    }

    /// The part of `rhs` in the null space, with length 1. It is 0 unless each equation confirms it, so that a matrix
    /// which is only badly conditioned is not taken for a singular one.
    fn null_direction(&self, map: LinearMap, rhs: &Tensor) -> Tensor {
        let row_sizes = map.row_sizes(rhs);
        let rounding = row_sizes.largest() * (4.0 * self.dtype.epsilon());
        // The part of v in the range is the z with A z = A v. A second pass removes what rounding left of it.
        let (null, kept) = for_loop(2, &normalized(rhs), |_, (v, _)| {
            let image = map.apply(v);
            let tolerance = image.norm().gt(0.0).if_else(&rounding, 1.0) / image.norm();
            let aim = Aim { tolerance, max_steps: self.max_steps.clone(), is_tentative: Tensor::scalar(false) };
            normalized(&(v - self.run(map, &image, &aim).x))
        });
        let is_null = map.apply(&null).abs().le(row_sizes * null.largest() * self.fair_tolerance()).all();
        (is_null & kept.gt(0.5)).if_else(null, 0.0)
    }
}
