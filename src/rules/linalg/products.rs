//! Matrices of derivatives, and how their absent entries get through a rule.
//!
//! A product keeps track of each entry. Anything else is done by ordinary arithmetic, and its result is absent
//! where all that it was made from is.

use crate::error::raise;
use crate::ir::{DType, Labels};
use crate::ops::Keep;
use crate::rules::contract::contract;
use crate::tensor::Tensor;

/// The operands have the same batch dimensions.
fn product(derivatives: [bool; 2], a: &Tensor, b: &Tensor) -> Tensor {
    let Ok(column) = u8::try_from(a.ndim()) else { raise!(Shape, "there are too many dimensions") };
    let (row, inner) = (column - 2, column - 1);
    let labels = |last: [u8; 2]| (0..row).chain(last).collect::<Labels>();
    contract([&labels([row, inner]), &labels([inner, column]), &labels([row, column])], derivatives, a, b)
}

/// `matrix` times the derivative `t`.
pub(super) fn premultiplied(matrix: &Tensor, t: &Tensor) -> Tensor {
    product([false, true], matrix, t)
}

/// The derivative `t` times `matrix`.
pub(super) fn postmultiplied(t: &Tensor, matrix: &Tensor) -> Tensor {
    product([true, false], t, matrix)
}

/// The derivative `result`, each matrix of which was made from those of `sources`.
pub(super) fn per_matrix<'a>(result: Tensor, sources: impl IntoIterator<Item = &'a Tensor>) -> Tensor {
    made_from(result, sources.into_iter().map(|t| t.is_absent().all_dim(Keep([-2, -1]))))
}

/// The derivative `result`, each column of which was made from those of `sources`.
pub(super) fn per_column<'a>(result: Tensor, sources: impl IntoIterator<Item = &'a Tensor>) -> Tensor {
    made_from(result, sources.into_iter().map(|t| t.is_absent().all_dim(Keep(-2))))
}

fn made_from(result: Tensor, are_absent: impl Iterator<Item = Tensor>) -> Tensor {
    result.into_derivative_unless(&are_absent.reduce(|all, one| all & one).expect("there is a source"))
}

/// The mask of what `Tensor::tril` or `Tensor::triu` keeps of these matrices.
pub(super) fn triangle(matrices: &Tensor, keep: fn(&Tensor, isize) -> Tensor) -> Tensor {
    keep(&Tensor::ones([matrices.size(-2), matrices.size(-1)], DType::Bool), 0)
}

pub(super) fn from_blocks(rows: [[Tensor; 2]; 2]) -> Tensor {
    Tensor::cat(&rows.map(|row| Tensor::cat(&row, -1)), -2)
}
