//! The first derivatives of a tensor by all inputs, stored only for those that each entry depends on.

use std::sync::Arc;

use ndarray::ArrayD;

use super::pattern::Pattern;
use crate::error::OrRaise;
use crate::ir::{Combine, Primitive, Shape, Size, Type, TypeRef, broadcast, element_count, known};
use crate::ops::Keep;
use crate::tensor::{Tensor, bind};

#[derive(Clone)]
pub(super) struct Jacobian {
    /// A derivative of the tensor for each slot, along dimension 0. It is absent in an empty slot.
    pub slots: Tensor,
    /// The input of each slot. Without a pattern, slot i of every entry is for input i.
    pub pattern: Option<Arc<Pattern>>,
}

pub(super) fn prefixed(size: impl Into<Size>, shape: &[Size]) -> Shape {
    std::iter::once(size.into()).chain(shape.iter().copied()).collect()
}

/// Whether a tensor of this shape can have a pattern.
pub(super) fn is_tabulated(shape: &[Size]) -> bool {
    known(shape).is_some_and(|shape| !shape.contains(&0))
}

/// `pattern`, if it saves enough of the slots for all `inputs` to pay for moving derivatives between slots.
pub(super) fn if_sparse(pattern: Pattern, inputs: Size) -> Option<Arc<Pattern>> {
    const MIN_INPUTS: usize = 5;
    inputs.get().is_some_and(|inputs| inputs >= MIN_INPUTS && 2 * pattern.width() <= inputs).then(|| pattern.into())
}

/// The first `width` slots, of which those that are new are absent.
pub(super) fn resized(slots: Tensor, width: usize) -> Tensor {
    match slots.size(0).get() {
        Some(own) if own < width => {
            let added = Type { dtype: slots.dtype(), shape: prefixed(width - own, &slots.sizes()[1..]) };
            Tensor::cat(&[slots, Tensor::absent_of(added.by_ref())], 0)
        }
        Some(own) if own > width => slots.narrow(0, 0, width),
        _ => slots,
    }
}

/// Adds each of `slots` into one of `width` new ones, as `places` tells, and sums over the `summed` dimensions of
/// the tensor on the way. These stay, with size 1.
fn added_into(slots: &Tensor, places: &ArrayD<i64>, width: usize, summed: &[usize]) -> Tensor {
    let summed: Vec<_> = summed.iter().map(|dim| dim + 1).collect();
    if places.outer_iter().enumerate().all(|(slot, places)| places.iter().all(|&place| place == slot as i64)) {
        let sums = if summed.is_empty() { slots.clone() } else { slots.sum_dim(Keep(summed)) };
        return resized(sums, width);
    }
    let index = Tensor::from_vec(places.iter().copied().collect(), places.shape()).or_raise();
    let whole = broadcast(slots.sizes(), index.sizes()).or_raise();
    let kept: Shape = (1..whole.len()).map(|dim| if summed.contains(&dim) { Size::ONE } else { whole[dim] }).collect();
    // The summed dimensions become more slots, before or after those that there are.
    let orders = [[&[0], &summed[..]].concat(), [&summed[..], &[0]].concat()];
    let count = element_count(&orders[0].iter().map(|&dim| whole[dim]).collect::<Shape>()).or_raise();
    let as_slots = |x: &Tensor, order: &[usize]| {
        x.expand(&whole).movedim(order.to_vec(), 0..order.len()).reshape(prefixed(count, &kept))
    };

    // Often each has a place of its own, in order, as when the features of all particles are summed.
    let is_in_place = |order: &[usize]| {
        let all: Vec<_> = order.iter().copied().chain((0..whole.len()).filter(|dim| !order.contains(dim))).collect();
        let spans_all = count == width && order.iter().all(|&dim| whole[dim] == places.shape()[dim]);
        spans_all && places.view().permuted_axes(all).iter().copied().eq(0..width as i64)
    };
    if let Some(order) = orders.iter().find(|order| is_in_place(order)) {
        return as_slots(slots, order);
    }
    let blank = Tensor::absent_of(TypeRef { dtype: slots.dtype(), shape: &prefixed(width, &kept) });
    let add = Primitive::Scatter { dim: 0, combine: Combine::Add, in_place: false };
    bind(add, [blank, as_slots(&index, &orders[0]), as_slots(slots, &orders[0])])
}

impl Jacobian {
    pub fn dense(slots: Tensor) -> Self {
        Self { slots, pattern: None }
    }

    /// With more dimensions in front of the tensor's, as broadcasting adds them.
    pub fn at_rank(self, rank: usize) -> Self {
        let added = rank + 1 - self.slots.ndim();
        if added == 0 {
            return self;
        }
        let mut shape = Shape::from_slice(self.slots.sizes());
        shape.insert_many(1, std::iter::repeat_n(Size::ONE, added));
        Self { slots: self.slots.reshape(shape), pattern: self.pattern.map(|pattern| pattern.at_rank(rank).into()) }
    }

    /// The same derivatives in the slots of `target`, which has all their inputs.
    pub fn in_slots_of(&self, target: Option<&Arc<Pattern>>, inputs: Size) -> Tensor {
        match (&self.pattern, target) {
            (Some(own), Some(target)) if Arc::ptr_eq(own, target) => self.slots.clone(),
            _ => self.summed_into(target, inputs, &[]),
        }
    }

    fn summed_into(&self, target: Option<&Arc<Pattern>>, inputs: Size, dims: &[usize]) -> Tensor {
        let (Some(own), Some(inputs)) = (&self.pattern, inputs.get()) else { return self.slots.clone() };
        let target = target.cloned().unwrap_or_else(|| Pattern::full(own.shape().len(), inputs).into());
        added_into(&self.slots, &own.places_in(&target), target.width(), dims)
    }

    /// The Jacobian of the sum over `dims`, which stay with size 1. This one has a pattern.
    pub fn summed(&self, dims: &[usize], inputs: Size) -> Self {
        let pattern = self.pattern.as_ref().and_then(|own| if_sparse(Pattern::union(&[own], dims), inputs));
        Self { slots: self.summed_into(pattern.as_ref(), inputs, dims), pattern }
    }

    /// A pattern with room for all of these, which have one rank.
    pub fn common_pattern<'a>(all: impl IntoIterator<Item = &'a Self>, inputs: Size) -> Option<Arc<Pattern>> {
        let patterns = all.into_iter().map(|it| it.pattern.as_ref()).collect::<Option<Vec<_>>>()?;
        if patterns.iter().all(|pattern| Arc::ptr_eq(pattern, patterns[0])) {
            return Some(patterns[0].clone());
        }
        if_sparse(Pattern::union(&patterns.iter().map(|pattern| &***pattern).collect::<Vec<_>>(), &[]), inputs)
    }
}
