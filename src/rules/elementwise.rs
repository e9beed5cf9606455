//! Elementwise primitives. Their Jacobians are diagonal, so one table of slopes serves both modes.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10};

use smallvec::smallvec;

use super::{Contributions, Primals, Reads, Tangents, add_terms};
use crate::error::{OrRaise, raise};
use crate::ir::{Binary, Family, Primitive, Shape, Size, Unary, broadcast};
use crate::tensor::{Cotangent, Tensor, Tensors, bind};

pub(super) fn unary_reads(function: Unary) -> Option<Reads> {
    use Unary::*;
    Some(match function {
        Sign | Not | Floor | Ceil | Trunc | Round => return None,
        Neg | Vanish | AsDerivative | AsValue => Reads::NOTHING,
        Relu | Sqrt | Root | Exp | Exp2 | Tan | Tanh | Erfinv => Reads::NOTHING.and_results(),
        Sigmoid => Reads::EVERYTHING,
        Abs | Square | Expm1 | Log | Log2 | Log10 | Log1p | Sin | Cos | Asin | Acos | Atan | Sinh | Cosh | Asinh
        | Acosh | Atanh | Erf | Erfc | Lgamma | Softplus => Reads::OPERANDS,
    })
}

/// `t` times the slope of `y = function(x)`.
fn unary(function: Unary, primals: &Primals, t: Tensor) -> Tensor {
    use Unary::*;
    let (x, y) = (|| primals.operand(0), || primals.result(0));
    // Keeps its digits near ±1.
    let one_minus_square = || (1.0 - x()) * (1.0 + x());
    match function {
        Sign | Not | Floor | Ceil | Trunc | Round => t.zeros_like(),
        AsDerivative | AsValue => t,
        Vanish => t.zeros_like(),
        Root => t.scale(y().equal(0.0).if_else(y().sqrt(), 0.5 / y())),
        Neg => -t,
        Abs => t * x().sign(),
        Square => t * (2.0 * x()),
        Relu => y().le(0.0).if_else(0.0, t),
        Sqrt => t / (2.0 * y()),
        Exp => t * y(),
        Exp2 => t * (LN_2 * y()),
        // Not y + 1, which cancels for negative x.
        Expm1 => t * x().exp(),
        Log => t / x(),
        Log2 => t / x() / LN_2,
        Log10 => t / x() / LN_10,
        Log1p => t / (1.0 + x()),
        Sin => t * x().cos(),
        Cos => t * -x().sin(),
        Tan => t * (1.0 + y().square()),
        Asin => t / one_minus_square().sqrt(),
        Acos => t / -one_minus_square().sqrt(),
        Atan => t / (1.0 + x().square()),
        Sinh => t * x().cosh(),
        Cosh => t * x().sinh(),
        Tanh => t * (1.0 - y().square()),
        Asinh => t / x().hypot(1.0),
        Acosh => t / ((x() - 1.0).sqrt() * (x() + 1.0).sqrt()),
        Atanh => t / one_minus_square(),
        Erf => t * (FRAC_2_SQRT_PI * (-x().square()).exp()),
        Erfc => t * (-FRAC_2_SQRT_PI * (-x().square()).exp()),
        Erfinv => t * (y().square().exp() / FRAC_2_SQRT_PI),
        Lgamma => t * member(Family::Polygamma, 0, x()),
        // Not y (1 - y), which cancels for large x.
        Sigmoid => t * (y() * (-x()).sigmoid()),
        Softplus => t * x().sigmoid(),
    }
}

fn member(family: Family, order: u8, x: &Tensor) -> Tensor {
    bind(Primitive::Derivative(family, order), [x.clone()])
}

pub(super) fn binary_reads(function: Binary, tracked: &[bool]) -> Option<Reads> {
    use Binary::*;
    Some(match function {
        And | Or | Xor | ShiftRight | Threefry => return None,
        Add | Sub => Reads::NOTHING,
        Mul | Scale | ScaleBoth => Reads::other_factor(tracked),
        Div | Unscale if tracked[1] => Reads::operand(1).and_results(),
        Div | Unscale => Reads::operand(1),
        TanhSlope => Reads::operand(0),
        Maximum | Minimum | Atan2 | Xlogy => Reads::OPERANDS,
        Pow | Remainder | Hypot | LogAddExp => Reads::EVERYTHING,
    })
}

/// `t` times the slope of `y = function(a, b)` by operand `by`.
fn binary(function: Binary, by: usize, primals: &Primals, t: Tensor) -> Tensor {
    use Binary::*;
    let (a, b, y) = (|| primals.operand(0), || primals.operand(1), || primals.result(0));
    let (this, other) = (|| primals.operand(by), || primals.operand(1 - by));
    // Guards act at this one point only: any wider, and they would spoil the mixed second derivatives.
    let at_origin = || a().equal(0.0) & b().equal(0.0);
    match (function, by) {
        (And | Or | Xor | ShiftRight | Threefry, _) => t.zeros_like(),
        (Add, _) | (Sub | Remainder, 0) => t,
        (Sub, _) => -t,
        (Mul, _) => t * other(),
        (Div, 0) => t / b(),
        (Scale, 0) => t.scale(b()),
        (Scale | ScaleBoth, _) => t.scale_both(other()),
        (Unscale, 0) => t.unscale(b()),
        (Unscale, _) => t.scale_both(y().clone().unscale(-b())),
        (TanhSlope, 0) => t.scale(-2.0 * a()),
        (TanhSlope, _) => t.ty().owned().absent(),
        // Not a / b², which overflows first.
        (Div, _) => t * -(y() / b()),
        (Remainder, _) => t * -((a() - y()) / b()).round(),
        // a⁰ is constant, also at 0.
        (Pow, 0) if is_nonzero_number(b()) => t * (b() * a().pow(b() - 1.0)),
        (Pow, 0) => t * (b() * a().pow(at_origin().if_else(0.0, b() - 1.0))),
        // 0ᵇ is constant for b > 0.
        (Pow, _) => t * (y() * (a().equal(0.0) & b().ge(0.0)).if_else(1.0, a()).log()),
        // Ties share equally.
        (Maximum | Minimum, _) => t * a().equal(b()).if_else(0.5, Tensor::ones([], a().dtype())),
        (Atan2, _) => {
            let radius = a().hypot(b());
            t * (if by == 0 { b() / &radius } else { -a() / &radius } / radius)
        }
        // The slope is 0 at the origin, as for a norm.
        (Hypot, _) => t * (this() / y().equal(0.0).if_else(f64::INFINITY, y())),
        // The slope is 0 where both are -∞, as for `logsumexp`.
        (LogAddExp, _) => t * (this() - y().equal(f64::NEG_INFINITY).if_else(0.0, other())).sigmoid(),
        (Xlogy, 0) => t * b().log(),
        (Xlogy, _) => t * (a() / at_origin().if_else(1.0, b())),
    }
}

fn is_nonzero_number(x: &Tensor) -> bool {
    x.ndim() == 0 && x.as_array().is_some_and(|array| crate::ir::Element::from_scalar(array.first()))
}

/// `t` times the slope by operand `by`.
fn scaled(primitive: &Primitive, by: usize, primals: &Primals, t: Tensor) -> Tensor {
    match *primitive {
        Primitive::Unary(function) => unary(function, primals, t),
        Primitive::Binary(function) => binary(function, by, primals, t),
        Primitive::Derivative(family, order) => match order.checked_add(1) {
            Some(next) => t * member(family, next, primals.operand(0)),
            None => raise!(MissingRule, "{} has no derivative past order {order}", family.name()),
        },
        _ => unreachable!("{} has no table of slopes", primitive.name()),
    }
}

/// A maximum or minimum selects, as `if_else` does: this is where it takes operand `by`.
fn selection(primitive: &Primitive, by: usize, primals: &Primals) -> Option<Tensor> {
    match primitive {
        Primitive::Binary(Binary::Maximum) => Some(!primals.operand(by).lt(primals.operand(1 - by))),
        Primitive::Binary(Binary::Minimum) => Some(!primals.operand(by).gt(primals.operand(1 - by))),
        _ => None,
    }
}

pub(super) fn jvp(primitive: &Primitive, primals: &Primals, tangents: Tangents) -> Tensor {
    let sum = add_terms(tangents.into_iter().enumerate().map(|(by, tangent)| {
        let term = scaled(primitive, by, primals, tangent?);
        Some(Cotangent { value: term, mask: selection(primitive, by, primals) }.applied())
    }));
    match primals.count() {
        1 => sum,
        _ => sum.expand(&broadcast(&primals.ty(0).shape, &primals.ty(1).shape).or_raise()[..]),
    }
}

pub(super) fn vjp(primitive: &Primitive, primals: &Primals, cotangent: Cotangent) -> Contributions {
    let share = |by: usize, cotangent: Cotangent| {
        let mut share = cotangent.map(|g| scaled(primitive, by, primals, g));
        if let Some(selected) = selection(primitive, by, primals) {
            share = share.only_where(&selected);
        }
        Some(share.sum_to(&primals.ty(by).shape).into())
    };
    // The last use takes the cotangent itself, so that its buffer can be reused.
    match (primals.is_tracked(0), primals.count() == 2 && primals.is_tracked(1)) {
        (true, true) => smallvec![share(0, cotangent.clone()), share(1, cotangent)],
        (true, false) => smallvec![share(0, cotangent)],
        (false, _) => smallvec![None, share(1, cotangent)],
    }
}

pub(super) fn select_jvp(primals: &Primals, mut tangents: Tangents) -> Tensor {
    let [then, otherwise] = [1, 2].map(|at| tangents[at].take().unwrap_or_else(|| primals.zeros(at)));
    primals.operand(0).if_else(then, otherwise)
}

pub(super) fn select_vjp(primals: &Primals, cotangent: &Cotangent) -> Contributions {
    let mask = primals.operand(0);
    let share = |by: usize, mask: &Tensor| cotangent.clone().only_where(mask).sum_to(&primals.ty(by).shape).into();
    smallvec![None, primals.is_tracked(1).then(|| share(1, mask)), primals.is_tracked(2).then(|| share(2, &!mask))]
}

/// Broadcasting aligns last dimensions, so a batch of lower rank needs 1s after its batch dimension.
pub(super) fn batch(primitive: &Primitive, args: Tensors, batched: &[bool]) -> Tensor {
    let ranks = args.iter().zip(batched).map(|(x, &batched)| x.ndim() + usize::from(!batched));
    let rank = ranks.max().unwrap_or_default();
    let aligned = args.into_iter().zip(batched).map(|(x, &batched)| {
        if !batched || x.ndim() == rank {
            return x;
        }
        let mut shape = Shape::from_slice(x.sizes());
        shape.insert_many(1, std::iter::repeat_n(Size::ONE, rank - x.ndim()));
        x.reshape(shape)
    });
    bind(primitive.clone(), aligned)
}
