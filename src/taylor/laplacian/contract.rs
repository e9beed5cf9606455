//! Jacobians through a contraction. The slots are one more label.

use std::sync::Arc;

use super::jacobian::{Jacobian, if_sparse};
use super::pattern::Pattern;
use crate::error::{OrRaise, raise};
use crate::ir::{Contraction, Labels, Primitive, Size, element_count};
use crate::taylor::linear::contract_both;
use crate::tensor::{Tensor, bind};

fn slot_label(labels: &Contraction) -> u8 {
    let is_free = |label: &u8| !labels.lhs.contains(label) && !labels.rhs.contains(label);
    (0..=u8::MAX).find(is_free).unwrap_or_else(|| raise!(Shape, "contract: too many dimensions"))
}

fn joined(first: &[u8], rest: &[u8]) -> Labels {
    first.iter().chain(rest).copied().collect()
}

fn relabelled(pattern: &Pattern, from: &[u8], to: &[u8]) -> Arc<Pattern> {
    pattern.rearranged(&to.iter().map(|label| from.iter().position(|own| own == label)).collect::<Vec<_>>()).into()
}

/// The Jacobian of the result by way of operand `by` alone. `other` is the other operand.
pub(super) fn jacobian(
    labels: &Contraction,
    by: usize,
    own: &Jacobian,
    (other, is_derivative): (&Tensor, bool),
    inputs: Size,
) -> Jacobian {
    let slot = [slot_label(labels)];
    let (mine, theirs) = if by == 0 { (&labels.lhs, &labels.rhs) } else { (&labels.rhs, &labels.lhs) };
    let contract = |slots: Tensor, out: &[u8]| {
        let labels = Contraction { lhs: joined(&slot, mine), rhs: theirs.clone(), out: joined(&slot, out) };
        bind(Primitive::StrongContract(labels, [true, is_derivative]), [slots, other.clone()])
    };
    let Some(pattern) = &own.pattern else { return Jacobian::dense(contract(own.slots.clone(), &labels.out)) };

    let summed: Vec<_> = (0..mine.len()).filter(|&dim| !labels.out.contains(&mine[dim])).collect();
    let merged = Pattern::union(&[pattern], &summed);
    let terms = element_count(&summed.iter().map(|&dim| own.slots.size(dim + 1)).collect::<Vec<_>>()).or_raise();
    // Where no two terms share an input, each has a slot of its own, and there is nothing to add.
    if !summed.is_empty() && terms * own.slots.size(0) == merged.width() {
        let unsummed = joined(&summed.iter().map(|&dim| mine[dim]).collect::<Labels>(), &labels.out);
        let pattern = Some(relabelled(pattern, mine, &unsummed));
        let leading: Vec<_> = (0..summed.len()).collect();
        let sum = Jacobian { slots: contract(own.slots.clone(), &unsummed), pattern }.summed(&leading, inputs);
        let pattern = sum.pattern.map(|pattern| relabelled(&pattern, &unsummed, &labels.out));
        return Jacobian { slots: sum.slots.squeeze(1..1 + summed.len()), pattern };
    }
    let merged = if_sparse(merged, inputs);
    let slots = contract(own.in_slots_of(merged.as_ref(), inputs), &labels.out);
    Jacobian { slots, pattern: merged.map(|pattern| relabelled(&pattern, mine, &labels.out)) }
}

/// The sum over all inputs of the contraction of the two operands' derivatives by that input.
pub(super) fn cross_term(labels: &Contraction, a: &Jacobian, b: &Jacobian, inputs: Size) -> Tensor {
    let Contraction { lhs, rhs, out } = labels;
    // Entries that meet must agree on their slots, so a pattern can differ only along labels that both have.
    let shared: Labels = lhs.iter().copied().filter(|label| rhs.contains(label)).collect();
    let on_shared = |jacobian: &Jacobian, own: &Labels| {
        let alone: Vec<_> = (0..own.len()).filter(|&dim| !shared.contains(&own[dim])).collect();
        Some(relabelled(&Pattern::union(&[jacobian.pattern.as_ref()?], &alone), own, &shared))
    };
    let both = on_shared(a, lhs).zip(on_shared(b, rhs));
    let common = both.and_then(|(a, b)| if_sparse(Pattern::union(&[&a, &b], &[]), inputs));
    let slots = |jacobian: &Jacobian, own: &Labels| {
        jacobian.in_slots_of(common.as_ref().map(|common| relabelled(common, &shared, own)).as_ref(), inputs)
    };
    let slot = [slot_label(labels)];
    let over_slots = Contraction { lhs: joined(&slot, lhs), rhs: joined(&slot, rhs), out: out.clone() };
    contract_both(over_slots, slots(a, lhs), slots(b, rhs))
}
