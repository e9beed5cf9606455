//! The contraction. Its transposes are contractions too: an operand and the result change places.

use smallvec::smallvec;

use super::{Contributions, Primals, Tangents, add_terms};
use crate::error::raise;
use crate::ir::{Contraction, Labels, Primitive};
use crate::tensor::{Tensor, bind};

/// `derivatives` tells which of the two operands are derivatives.
pub(super) fn contract([lhs, rhs, out]: [&Labels; 3], derivatives: [bool; 2], a: &Tensor, b: &Tensor) -> Tensor {
    let contraction = Contraction { lhs: lhs.clone(), rhs: rhs.clone(), out: out.clone() };
    bind(Primitive::StrongContract(contraction, derivatives), [a.clone(), b.clone()])
}

/// `inner` lists the operands that are derivatives already, of a transform further in.
pub(super) fn jvp(
    Contraction { lhs, rhs, out }: &Contraction,
    inner: &[usize],
    primals: &Primals,
    tangents: Tangents,
) -> Tensor {
    add_terms([
        tangents[0].as_ref().map(|da| contract([lhs, rhs, out], [true, inner.contains(&1)], da, primals.operand(1))),
        tangents[1].as_ref().map(|db| contract([lhs, rhs, out], [inner.contains(&0), true], primals.operand(0), db)),
    ])
}

pub(super) fn vjp(
    Contraction { lhs, rhs, out }: &Contraction,
    inner: &[usize],
    primals: &Primals,
    cotangent: &Tensor,
) -> Contributions {
    let by_a = || contract([out, rhs, lhs], [true, inner.contains(&1)], cotangent, primals.operand(1)).into();
    let by_b = || contract([lhs, out, rhs], [inner.contains(&0), true], primals.operand(0), cotangent).into();
    smallvec![primals.is_tracked(0).then(by_a), primals.is_tracked(1).then(by_b)]
}

/// The batch is one more label, so a shared operand is never repeated.
pub(super) fn batch(contraction: &Contraction, batched: &[bool]) -> Contraction {
    let is_free = |label: &u8| !contraction.lhs.contains(label) && !contraction.rhs.contains(label);
    let Some(label) = (0..=u8::MAX).find(is_free) else { raise!(Shape, "contract: too many dimensions") };
    let mut contraction = contraction.clone();
    let Contraction { lhs, rhs, out } = &mut contraction;
    for (labels, batched) in [(lhs, batched[0]), (rhs, batched[1]), (out, true)] {
        if batched {
            labels.insert(0, label);
        }
    }
    contraction
}
