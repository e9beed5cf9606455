//! The derivatives of the factors of p a = l u, which share one matrix.
//!
//! l⁻¹ p da u⁻¹ is l⁻¹ dl + du u⁻¹, of which the first lies below the diagonal, and the second on and above it.

use super::factors::diagonal_mask;
use crate::ir::Linalg::{SolveLower, SolveUpper};
use crate::tensor::Tensor;

fn unpacked(factors: &Tensor) -> (Tensor, Tensor) {
    (diagonal_mask(factors).if_else(1.0, factors.tril(-1)), factors.triu(0))
}

pub(super) fn jvp(factors: &Tensor, rows: &Tensor, da: &Tensor) -> Tensor {
    let (l, u) = unpacked(factors);
    let inner = u.t().solved(SolveLower, &l.solved(SolveLower, &da.with_rows(rows)).t()).t();
    l.matmul(&inner.tril(-1)) + inner.triu(0).matmul(&u)
}

pub(super) fn vjp(factors: &Tensor, rows: &Tensor, g: &Tensor) -> Tensor {
    let (l, u) = unpacked(factors);
    let inner = l.t().matmul(g).tril(-1) + g.matmul(&u.t()).triu(0);
    l.t().solved(SolveUpper, &u.solved(SolveUpper, &inner.t()).t()).with_rows(&rows.argsort(-1, false))
}
