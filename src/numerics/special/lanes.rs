//! Branches and loops in which each element goes its own way.
//!
//! A formula that an element does not take is best given harmless arguments there. Its NaN would reach no
//! derivative, but would send compiled code to its slower plan.

use crate::control::while_loop;
use crate::error::OrRaise;
use crate::ir::{Primitive, Shape, broadcast};
use crate::tensor::{Tensor, bind};

/// The shape to which all of these broadcast.
pub(crate) fn joint_shape(tensors: &[&Tensor]) -> Shape {
    tensors.iter().fold(Shape::new(), |shape, tensor| broadcast(&shape, tensor.sizes()).or_raise())
}

/// `mask.if_else(then(), otherwise())`, but eager code skips a side that no element takes. Both give one shape,
/// to which the mask broadcasts.
pub(crate) fn piecewise(mask: &Tensor, then: impl FnOnce() -> Tensor, otherwise: impl FnOnce() -> Tensor) -> Tensor {
    match (mask.is_known_false(), (!mask).is_known_false()) {
        (true, _) => otherwise(),
        (_, true) => then(),
        _ => mask.if_else(then(), otherwise()),
    }
}

/// Steps each element of the state for as long as `goes_on` holds for it. The state is first broadcast to `shape`.
pub(crate) fn iterate<const N: usize>(
    shape: &Shape,
    start: [Tensor; N],
    goes_on: &dyn Fn(&[Tensor; N]) -> Tensor,
    step: &dyn Fn(&[Tensor; N]) -> [Tensor; N],
) -> [Tensor; N] {
    let array = |state: &[Tensor]| -> [Tensor; N] { std::array::from_fn(|at| state[at].clone()) };
    array(&iterate_list(shape, &start, &|state| goes_on(&array(state)), &|state| step(&array(state)).into()))
}

fn iterate_list(
    shape: &Shape,
    start: &[Tensor],
    goes_on: &dyn Fn(&[Tensor]) -> Tensor,
    step: &dyn Fn(&[Tensor]) -> Vec<Tensor>,
) -> Vec<Tensor> {
    let start: Vec<Tensor> = start.iter().map(|part| part.expand(&shape[..])).collect();
    // `Active` lets compiled code cut the elements into shards, each of which stops when its own are done.
    let any_goes_on = |state: &Vec<Tensor>| bind(Primitive::Active, [goes_on(state)]).any();
    while_loop(&start, any_goes_on, |state| {
        let moves = goes_on(state);
        step(state).iter().zip(state).map(|(new, old)| moves.if_else(new, old)).collect()
    })
}

/// The polynomial with these coefficients, lowest power first. There are two or more.
pub(crate) fn polynomial(coefficients: &[f64], x: &Tensor) -> Tensor {
    let [lowest, middle @ .., highest] = coefficients else { unreachable!("a constant needs no tensor") };
    middle.iter().rfold(x * *highest, |sum, &coefficient| (sum + coefficient) * x) + *lowest
}
