//! Linear algebra.

use super::{Primals, Tangents};
use crate::error::raise;
use crate::ir::{Linalg, Primitive, Shape};
use crate::tensor::{Tensor, bind};

/// A tangent for each result.
pub(super) fn jvp(operation: Linalg, _primals: &Primals, _tangents: &[Option<Tensor>]) -> Tangents {
    raise!(MissingRule, "{} has no jvp rule", operation.name())
}

/// A cotangent for each tracked operand.
pub(super) fn vjp(operation: Linalg, _primals: &Primals, _cotangents: &[Option<Tensor>]) -> Tangents {
    raise!(MissingRule, "{} has no vjp rule", operation.name())
}

pub(super) fn is_solve(operation: Linalg) -> bool {
    matches!(operation, Linalg::Solve | Linalg::SolveLower | Linalg::SolveUpper)
}

/// With `a` shared, the examples' right-hand sides are more columns, and `a` is factored once.
pub(super) fn solve_with_shared(operation: Linalg, a: &Tensor, batch: &Tensor) -> Tensor {
    let columns = batch.movedim(0, -2);
    let (rows, examples) = columns.sizes().split_at(columns.ndim() - 2);
    let merged: Shape = rows.iter().copied().chain([examples[0] * examples[1]]).collect();
    let solved = bind(Primitive::Linalg(operation), [a.clone(), columns.reshape(&merged[..])]);
    solved.reshape(columns.sizes()).movedim(-2, 0)
}
