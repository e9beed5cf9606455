//! Rejection sampling, in which each element tries until it is accepted.

use crate::error::OrRaise;
use crate::ir::{Shape, element_count};
use crate::numerics::special::lanes::iterate;
use crate::random::Key;
use crate::tensor::Tensor;

/// An element's counters are its position plus multiples of this, so its draw does not depend on the others.
const NEXT_ATTEMPT: i64 = 1 << 52;
/// Each sampler accepts more than half of what it proposes. An element that fails this often is NaN.
const MAX_ATTEMPTS: i64 = 200;

/// `propose` takes two uniform numbers inside (0, 1) to a candidate in f64, and whether it is accepted.
/// The result is 0 where it is not wanted.
pub(super) fn first_accepted(
    key: &Key,
    shape: &Shape,
    is_wanted: &Tensor,
    propose: &dyn Fn(&[Tensor; 2]) -> (Tensor, Tensor),
) -> Tensor {
    let keys: [Key; 2] = key.fork();
    let positions = Tensor::iota(element_count(shape).or_raise()).reshape(&shape[..]);
    let [_, accepted] = iterate(
        shape,
        [positions, is_wanted.if_else(f64::NAN, 0.0)],
        &|[counter, draw]| draw.isnan() & counter.lt(MAX_ATTEMPTS * NEXT_ATTEMPT),
        &|[counter, _]| {
            let (candidate, is_accepted) = propose(&keys.each_ref().map(|key| key.inside_unit_at(counter)));
            [counter + NEXT_ATTEMPT, is_accepted.if_else(candidate, f64::NAN)]
        },
    );
    accepted
}
