//! The derivatives of the Cholesky factor.
//!
//! The closed forms treat triangles as full matrices, and take 4n³ operations. Large matrices follow the
//! factorisation by halves instead, in under n³:
//! l11 = cholesky(a11), l21 = a21 l11⁻ᵀ, and l22 = cholesky(a22 - l21 l21ᵀ). For complex matrices, read ᵀ as ᴴ.

use super::factors::{diagonal_mask, symmetric};
use super::products::from_blocks;
use crate::ir::Linalg::{SolveLower, SolveUpper};
use crate::tensor::Tensor;

const MAX_UNSPLIT: usize = 64;

/// The blocks 11, 21 and 22 of a matrix that is worth splitting.
fn lower_blocks(x: &Tensor) -> Option<[Tensor; 3]> {
    let order = x.size(-1).get().filter(|&order| order > MAX_UNSPLIT)?;
    let (first, second) = ((0, order / 2), (order / 2, order - order / 2));
    let block = |((top, rows), (left, columns))| x.narrow(-2, top, rows).narrow(-1, left, columns);
    Some([(first, first), (second, first), (second, second)].map(block))
}

/// The lower triangle, with half of the diagonal.
fn lower_half(x: &Tensor) -> Tensor {
    diagonal_mask(x).if_else((x.diagonal() * 0.5).unsqueeze(-1), x.tril(-1))
}

pub(super) fn jvp(l: &Tensor, da: &Tensor) -> Tensor {
    let da = symmetric(da);
    let Some(([l11, l21, l22], [da11, da21, da22])) = lower_blocks(l).zip(lower_blocks(&da)) else {
        // l⁻¹ da l⁻ᵀ is l⁻¹ dl plus its transpose, and l⁻¹ dl is lower triangular.
        return l.matmul(&lower_half(&l.solved(SolveLower, &l.solved(SolveLower, &da).adjoint())));
    };
    let dl11 = jvp(&l11, &da11);
    let dl21 = l11.solved(SolveLower, &(da21.adjoint() - dl11.matmul(&l21.adjoint()))).adjoint();
    let dl22 = jvp(&l22, &(da22 - 2.0 * dl21.matmul(&l21.adjoint())));
    from_blocks([[dl11, dl21.adjoint().zeros_like()], [dl21, dl22]])
}

/// Reads only the lower triangle of `g`, and gives a symmetric matrix.
pub(super) fn vjp(l: &Tensor, g: &Tensor) -> Tensor {
    let Some(([l11, l21, l22], [g11, g21, g22])) = lower_blocks(l).zip(lower_blocks(g)) else {
        // The symmetric part of l⁻ᵀ lower_half(lᵀ g) l⁻¹.
        let u = l.adjoint();
        let inner = lower_half(&u.matmul(&g.tril(0)));
        return symmetric(&u.solved(SolveUpper, &u.solved(SolveUpper, &inner).adjoint()));
    };
    let for_22 = vjp(&l22, &g22);
    // The blocks 12 and 21 each get half of what a21 would alone.
    let for_12 = l11.adjoint().solved(SolveUpper, &(0.5 * g21 - for_22.matmul(&l21)).adjoint());
    let for_11 = vjp(&l11, &(g11 - 2.0 * for_12.matmul(&l21)));
    from_blocks([[for_11, for_12.clone()], [for_12.adjoint(), for_22]])
}
