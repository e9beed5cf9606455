//! The differential equation of an operation. It is its jvp rule, except for powers, whose rule never closes.

use crate::interpreters;
use crate::ir::{Binary, Element, Primitive, Scalar};
use crate::taylor::linear::total;
use crate::tensor::{Op, Tensor, bind};

/// Up to this order, rules are followed although their work doubles with each order.
pub(super) const LOW_ORDER: usize = 3;

/// The value of a scalar that no transform tracks.
pub(super) fn literal(x: &Tensor) -> Option<Scalar> {
    Some(x.on_host().filter(|_| x.ndim() == 0)?.first())
}

/// The tangents of the results, in a form that suits derivatives up to `order`.
pub(super) fn of(op: &Op, primals: Vec<Tensor>, tangents: Vec<Option<Tensor>>, order: usize) -> Vec<Option<Tensor>> {
    if order > LOW_ORDER
        && op.primitive() == Some(&Primitive::Binary(Binary::Pow))
        && let Some(tangent) = of_power(&primals[0], &primals[1], tangents[0].clone(), tangents[1].clone())
    {
        return vec![tangent];
    }
    interpreters::jvp(primals, tangents, &mut |args| op.bind(args)).1
}

/// The slope b aᵇ⁻¹ is another power, and b y / a is not. But that has a pole at 0, which would have to cancel, so it
/// waits until the power has one too: until the exponent is negative, or varies. `None` leaves it to the jvp rule.
fn of_power(a: &Tensor, b: &Tensor, da: Option<Tensor>, db: Option<Tensor>) -> Option<Option<Tensor>> {
    let power = |exponent: Tensor| bind(Primitive::Binary(Binary::Pow), [a.clone(), exponent]);
    let number = literal(b).filter(|_| b.dtype().is_float()).map(f64::from_scalar);
    let by_base = match number {
        Some(0.0) => None,
        Some(exponent) if exponent > 0.0 => {
            let lower = Tensor::from_scalar(Scalar::F64(exponent - 1.0).cast(a.dtype()));
            da.map(|da| da.strong_mul(b * power(lower)))
        }
        None if db.is_none() => return None,
        _ => da.map(|da| da.strong_mul(b * power(b.clone()) / a)),
    };
    // 0ᵇ is constant for b ≥ 0.
    let by_exponent =
        db.map(|db| db.strong_mul(power(b.clone()) * (a.equal(0.0) & b.real().ge(0.0)).if_else(1.0, a).log()));
    Some(total([by_base, by_exponent]))
}
