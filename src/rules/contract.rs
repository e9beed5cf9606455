//! The contraction. Its transposes are contractions too: an operand and the result change places.

use smallvec::smallvec;

use super::{Contributions, Primals, Tangents, add_terms};
use crate::error::raise;
use crate::ir::{Contraction, Labels, Primitive};
use crate::tensor::{Tensor, bind};

fn contract([lhs, rhs, out]: [&Labels; 3], a: &Tensor, b: &Tensor) -> Tensor {
    let contraction = Contraction { lhs: lhs.clone(), rhs: rhs.clone(), out: out.clone() };
    bind(Primitive::Contract(contraction), [a.clone(), b.clone()])
}

pub(super) fn jvp(Contraction { lhs, rhs, out }: &Contraction, primals: &Primals, tangents: Tangents) -> Tensor {
    add_terms([
        tangents[0].as_ref().map(|da| contract([lhs, rhs, out], da, primals.operand(1))),
        tangents[1].as_ref().map(|db| contract([lhs, rhs, out], primals.operand(0), db)),
    ])
}

pub(super) fn vjp(Contraction { lhs, rhs, out }: &Contraction, primals: &Primals, cotangent: &Tensor) -> Contributions {
    smallvec![
        primals.is_tracked(0).then(|| contract([out, rhs, lhs], cotangent, primals.operand(1)).into()),
        primals.is_tracked(1).then(|| contract([lhs, out, rhs], primals.operand(0), cotangent).into()),
    ]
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
