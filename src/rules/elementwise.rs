//! Elementwise primitives. Their Jacobians are diagonal, so one table of slopes serves both modes.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10};

use smallvec::smallvec;

use super::cotangent::sum_to;
use super::{Contributions, Primals, Reads, Tangents, complex, power};
use crate::error::{OrRaise, raise};
use crate::ir::{Binary, Family, Primitive, Shape, Size, Unary, broadcast};
use crate::tensor::{Tensor, Tensors, bind};

pub(super) fn unary_reads(function: Unary) -> Option<Reads> {
    use Unary::*;
    Some(match function {
        Sign | Not | Floor | Ceil | Trunc | Round | FloorPow2 => return None,
        Neg | Vanish | AsDerivative | AsValue => Reads::NOTHING,
        Relu | Sqrt | Root | Exp | Exp2 | Erfinv => Reads::NOTHING.and_results(),
        Sigmoid | Tan | Tanh => Reads::EVERYTHING,
        Abs | AbsSlope | Square | Expm1 | Log | Log2 | Log10 | Log1p | Sin | Cos | Asin | Acos | Atan | Sinh | Cosh
        | Asinh | Acosh | Atanh | Erf | Erfc | Lgamma | Softplus => Reads::OPERANDS,
    })
}

/// `t` times the slope of `y = function(x)`.
fn unary(function: Unary, primals: &Primals, t: Tensor) -> Tensor {
    use Unary::*;
    let (x, y) = (|| primals.operand(0), || primals.result(0));
    // Keeps its digits near ±1.
    let one_minus_square = || (1.0 - x()) * (1.0 + x());
    let is_complex = t.dtype().is_complex();
    match function {
        Tan if is_complex => t.strong_mul(complex::sech_squared(&x().times_i())),
        Tanh if is_complex => t.strong_mul(complex::sech_squared(x())),
        Asin if is_complex => t.strong_div(complex::root_of_one_minus_square(x())),
        Acos if is_complex => t.strong_div(-complex::root_of_one_minus_square(x())),
        // By factors, since z² may overflow.
        Atan if is_complex => t.strong_div(1.0 + x().times_i()).strong_div(1.0 - x().times_i()),
        Atanh if is_complex => t.strong_div(1.0 + x()).strong_div(1.0 - x()),
        Asinh if is_complex => t.strong_div(complex::root_of_one_minus_square(&x().times_i())),
        Acosh if is_complex => t.strong_div(complex::root_of_square_minus_one(x())),

        Sign | Not | Floor | Ceil | Trunc | Round | FloorPow2 | Vanish => {
            unreachable!("{} has no slope", function.name())
        }
        AsDerivative | AsValue => t,
        Neg => t.negated(),
        Abs => t.strong_mul(bind(Primitive::Unary(AbsSlope), [x().clone()])),
        // A curvature of 0 at the kink would be a plausible wrong number for what is smooth there, as |x|² is.
        AbsSlope => {
            let at_kink = x().equal(0.0);
            t.strong_mul(at_kink.if_else(f64::NAN, Tensor::zeros([], x().dtype()))).only_where(&at_kink)
        }
        Square => t.strong_mul(2.0 * x()),
        Relu => t.except_where(&y().le(0.0)),
        Sqrt => t.strong_div(2.0 * y()),
        Root => t.strong_div(2.0 * as_divisor(y())),
        Exp => t.strong_mul(y()),
        Exp2 => t.strong_mul(LN_2 * y()),
        // Not y + 1, which cancels for negative x.
        Expm1 => t.strong_mul(x().exp()),
        Log => t.strong_div(x()),
        Log2 => t.strong_div(x()).strong_div(LN_2),
        Log10 => t.strong_div(x()).strong_div(LN_10),
        Log1p => t.strong_div(1.0 + x()),
        Sin => t.strong_mul(x().cos()),
        Cos => t.strong_mul(-x().sin()),
        Tan => t.strong_mul(1.0 + y().square()),
        Asin => t.strong_div(one_minus_square().sqrt()),
        Acos => t.strong_div(-one_minus_square().sqrt()),
        Atan => t.strong_div(1.0 + x().square()),
        Sinh => t.strong_mul(x().cosh()),
        Cosh => t.strong_mul(x().sinh()),
        Tanh => t.strong_mul(bind(Primitive::Binary(Binary::TanhSlope), [y().clone(), x().clone()])),
        Asinh => t.strong_div(x().hypot(1.0)),
        Acosh => t.strong_div((x() - 1.0).sqrt() * (x() + 1.0).sqrt()),
        Atanh => t.strong_div(one_minus_square()),
        Erf => t.strong_mul(FRAC_2_SQRT_PI * (-x().square()).exp()),
        Erfc => t.strong_mul(-FRAC_2_SQRT_PI * (-x().square()).exp()),
        Erfinv => t.strong_mul(y().square().exp() / FRAC_2_SQRT_PI),
        Lgamma => t.strong_mul(member(Family::Polygamma, 0, x())),
        // Not y (1 - y), which cancels for large x.
        Sigmoid => t.strong_mul(y() * (-x()).sigmoid()),
        Softplus => t.strong_mul(x().sigmoid()),
    }
}

/// A norm, to divide its slope by. The slope at 0 is taken to be 0, so there this is ∞. It is a pole and no
/// constant, since a curvature of 0 would be a plausible wrong number for the norm's square.
fn as_divisor(norm: &Tensor) -> Tensor {
    norm.equal(0.0).if_else(1.0 / norm, norm)
}

/// A finite tangent leaves no trace, whatever follows. Any other may be what brought x to -∞.
pub(super) fn vanish_jvp(t: Tensor) -> Tensor {
    let is_finite = t.isfinite();
    t.strong_mul(0.0).except_where(&is_finite)
}

/// An ordinary zero, even for an infinite cotangent. An infinite slope further back still makes it NaN.
pub(super) fn vanish_vjp(g: &Tensor) -> Tensor {
    g.zeros_where_present()
}

fn member(family: Family, order: u8, x: &Tensor) -> Tensor {
    bind(Primitive::Derivative(family, order), [x.clone()])
}

pub(super) fn binary_reads(function: Binary, tracked: &[bool]) -> Option<Reads> {
    use Binary::*;
    Some(match function {
        And | Or | Xor | ShiftRight | Threefry | BitAnd => return None,
        Add | Sub => Reads::NOTHING,
        Mul | StrongMul | StrongMulBoth => Reads::other_factor(tracked),
        Div | StrongDiv if tracked[1] => Reads::operand(1).and_results(),
        Div | StrongDiv => Reads::operand(1),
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
    // Ties share equally.
    let share = || a().equal(b()).if_else(0.5, Tensor::ones([], a().dtype()));
    match (function, by) {
        (And | Or | Xor | ShiftRight | Threefry | BitAnd, _) | (TanhSlope, 1) => unreachable!("it has no slope"),
        (Add, _) | (Sub | Remainder, 0) => t,
        (Sub, _) => t.negated(),
        (Mul, _) | (StrongMul, 0) => t.strong_mul(other()),
        (StrongMul | StrongMulBoth, _) => t.strong_mul_both(other()),
        (Div | StrongDiv, 0) => t.strong_div(b()),
        // Not a / b², which overflows first.
        (Div, _) => t.strong_mul(-(y() / b())),
        (StrongDiv, _) => t.strong_mul_both(y().clone().strong_div(-b())),
        (Remainder, _) => t.strong_mul(-((a() - y()) / b()).round()),
        (Pow, 0) => t.strong_mul(power::slope_by_base(a(), b())),
        (Pow, _) => t.strong_mul(power::slope_by_exponent(a(), b(), y())),
        (Maximum, _) => t.strong_mul(share()).except_where(&this().lt(other())),
        (Minimum, _) => t.strong_mul(share()).except_where(&this().gt(other())),
        (Atan2, _) => {
            let radius = a().hypot(b());
            t.strong_mul(if by == 0 { b() / &radius } else { -a() / &radius } / radius)
        }
        (Hypot, _) => t.strong_mul(this() / as_divisor(y())),
        // The slope is 0 where both are -∞, as for `logsumexp`.
        (LogAddExp, _) => t.strong_mul((this() - y().equal(f64::NEG_INFINITY).if_else(0.0, other())).sigmoid()),
        (Xlogy, 0) => t.strong_mul(b().log()),
        (Xlogy, _) => {
            let at_origin = a().equal(0.0) & b().equal(0.0);
            t.strong_mul(a() / at_origin.if_else(1.0, b()) + power::steep_zero(&at_origin, a()))
        }
        (TanhSlope, _) => t.strong_mul(-2.0 * a()),
    }
}

/// `t` times the slope by operand `by`, if the result depends on that operand.
fn scaled(primitive: &Primitive, by: usize, primals: &Primals, t: Tensor) -> Option<Tensor> {
    Some(match *primitive {
        Primitive::Unary(function) => unary(function, primals, t),
        Primitive::Binary(Binary::TanhSlope) if by == 1 => return None,
        Primitive::Binary(function) => binary(function, by, primals, t),
        Primitive::Derivative(family, order) => match order.checked_add(1) {
            Some(next) => t.strong_mul(member(family, next, primals.operand(0))),
            None => raise!(MissingRule, "{} has no derivative past order {order}", family.name()),
        },
        _ => unreachable!("{} has no table of slopes", primitive.name()),
    })
}

pub(super) fn jvp(primitive: &Primitive, primals: &Primals, tangents: Tangents) -> Tensor {
    let terms = tangents.into_iter().enumerate().filter_map(|(by, t)| scaled(primitive, by, primals, t?));
    let sum = terms.reduce(|sum, term| sum + term).unwrap_or_else(|| primals.absent(0));
    match primals.count() {
        1 => sum,
        _ => sum.expand(&broadcast(&primals.ty(0).shape, &primals.ty(1).shape).or_raise()[..]),
    }
}

pub(super) fn vjp(primitive: &Primitive, primals: &Primals, cotangent: Tensor) -> Contributions {
    let share = |by: usize, g: Tensor| Some(sum_to(scaled(primitive, by, primals, g)?, &primals.ty(by).shape).into());
    // The last use takes the cotangent itself, so that its buffer can be reused.
    match (primals.is_tracked(0), primals.count() == 2 && primals.is_tracked(1)) {
        (true, true) => smallvec![share(0, cotangent.clone()), share(1, cotangent)],
        (true, false) => smallvec![share(0, cotangent)],
        (false, _) => smallvec![None, share(1, cotangent)],
    }
}

pub(super) fn select_jvp(primals: &Primals, mut tangents: Tangents) -> Tensor {
    let [then, otherwise] = [1, 2].map(|at| tangents[at].take().unwrap_or_else(|| primals.absent(at)));
    primals.operand(0).if_else(then, otherwise)
}

pub(super) fn select_vjp(primals: &Primals, cotangent: Tensor) -> Contributions {
    let mask = primals.operand(0);
    let then = primals.is_tracked(1).then(|| sum_to(cotangent.clone().only_where(mask), &primals.ty(1).shape).into());
    let otherwise = primals.is_tracked(2).then(|| sum_to(cotangent.except_where(mask), &primals.ty(2).shape).into());
    smallvec![None, then, otherwise]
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
