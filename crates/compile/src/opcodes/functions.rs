//! Typed functions as opcodes. The vector mathematics is that of the eager kernels, recorded.

use super::lane::Lane;
use super::opcode::{Opcode, Rounding};
use crate::ir::{Binary, Category, Comparison, DType, Family, Unary};
use crate::kernel::{Function, Typed};
use crate::math::{self, Real, families};
use crate::program::Elementwise;

/// What has no opcodes of its own calls its eager kernel.
pub fn expand(Typed { function, dtype }: Typed, [a, b, c]: [Lane; 3]) -> Lane {
    match function {
        Function::MulAdd => a.mul_add(b, c),
        Function::Least => a.with(Opcode::Min, b),
        Function::Map(Elementwise::Select) => Lane::select(a, b, c),
        Function::Map(function) => {
            inlined(function, a, b, dtype).unwrap_or_else(|| a.with(Opcode::Call(function, dtype), b))
        }
    }
}

/// Whether a function has no opcodes of its own.
#[cfg(feature = "gpu")]
pub fn calls_eager_kernel(function: Elementwise, dtype: DType) -> bool {
    let tape = super::lane::Tape { insts: Default::default(), is_wide: true };
    let x = tape.push(super::opcode::Inst::Const(0));
    inlined(function, x, x, dtype).is_none()
}

fn inlined<'a>(function: Elementwise, a: Lane<'a>, b: Lane<'a>, from: DType) -> Option<Lane<'a>> {
    match (function, from.category()) {
        (Elementwise::Cast(to), _) => Some(cast(a, from, to)),
        (_, Category::Bool) => Some(logical(function, a, b)),
        (_, Category::Integer) => integer(function, a, b),
        (Elementwise::IsAbsent, _) => Some(is_absent(a)),
        (Elementwise::Unary(function), _) => unary(function, a, from),
        (Elementwise::Binary(function), _) => binary(function, a, b, from),
        (Elementwise::Compare(comparison), _) => Some(a.with(Opcode::Compare(comparison), b)),
        (Elementwise::Derivative(family, order), _) => member(family, order, a),
        _ => unreachable!("a kernel has no {function:?}"),
    }
}

fn is_absent(t: Lane) -> Lane {
    t.with(Opcode::EqualIntegers, t.lit(-0.0))
}

/// In a lane of 64 bits, which holds an `f32` as an `f64`.
fn cast(x: Lane, from: DType, to: DType) -> Lane {
    match (from, to) {
        (DType::I64, _) => {
            // Each half stands exactly in the low bits of a float, so only their sum is rounded.
            let (above_high, above_low) = (2_f64.powi(84) + 2_f64.powi(63), 2_f64.powi(52));
            let high = x.shift_right(32).xor(x.lit(above_high)) - x.lit(above_high + above_low);
            high + x.and(x.with_bits(u32::MAX.into())).or(x.lit(above_low))
        }
        (_, DType::I64) => {
            // Added to this, a whole number below 2⁵¹ stands in the low bits of the sum. Others need the eager kernel.
            let shift = x.lit(1.5 * 2_f64.powi(52));
            let is_large = x.magnitude().is_below(x.lit(2_f64.powi(51))).not();
            let whole = x.with(Opcode::Round(Rounding::ToZero), x);
            x.with_two(Opcode::SlowPath(Elementwise::Cast(to), DType::F64), is_large, (whole + shift).sub_bits(shift))
        }
        _ => x,
    }
}

fn unary(function: Unary, x: Lane, dtype: DType) -> Option<Lane> {
    let round = |rounding| x.with(Opcode::Round(rounding), x);
    let with_slow_path =
        |is_rare, usual| x.with_two(Opcode::SlowPath(Elementwise::Unary(function), dtype), is_rare, usual);
    let angle = |usual| with_slow_path(math::largest_angle(x).is_below(x.magnitude()), usual);
    let (zero, one) = (x.lit(0.0), x.lit(1.0));
    Some(match function {
        Unary::Neg => x.xor(x.lit(-0.0)),
        Unary::Abs => x.magnitude(),
        Unary::Sign => zero.is_below(x).and(one) - x.is_below(zero).and(one),
        Unary::Relu => x.at_least(zero) + zero,
        Unary::Floor => round(Rounding::Down),
        Unary::Ceil => round(Rounding::Up),
        Unary::Trunc => round(Rounding::ToZero),
        Unary::Round => round(Rounding::ToEven),
        Unary::FloorPow2 => x.and(x.lit(f64::INFINITY)),
        Unary::Sqrt => x.with(Opcode::Sqrt, x),
        Unary::Exp => math::exp(x),
        Unary::Exp2 => math::exp2(x),
        Unary::Expm1 => math::expm1(x),
        Unary::Log => math::log(x),
        Unary::Log2 => math::log2(x),
        Unary::Log1p => math::log1p(x),
        Unary::Sin => angle(math::sin(x)),
        Unary::Cos => angle(math::cos(x)),
        Unary::Tan => angle(math::tan(x)),
        Unary::Asin => math::asin(x),
        Unary::Acos => math::acos(x),
        Unary::Atan => math::atan(x),
        Unary::Sinh => math::sinh(x),
        Unary::Cosh => math::cosh(x),
        Unary::Asinh => math::asinh(x),
        Unary::Acosh => math::acosh(x),
        Unary::Atanh => math::atanh(x),
        Unary::Log10 => math::log10(x),
        Unary::Erfc => math::erfc(x),
        Unary::Erfinv => math::erfinv(x),
        Unary::Lgamma => with_slow_path(x.is_below(zero), math::lgamma(x)),
        Unary::AsDerivative | Unary::AsValue => x + zero,
        Unary::Tanh => math::tanh(x),
        Unary::Erf => math::erf(x),
        Unary::Sigmoid => math::sigmoid(x),
        Unary::Softplus => math::softplus(x),
        _ => return None,
    })
}

fn member(family: Family, order: u8, x: Lane) -> Option<Lane> {
    macro_rules! record {
        ($function:path $(, $first:literal)?) => {
            $function($($first,)? x)
        };
    }
    match (family, order) {
        // Here each order is a constant, without a kernel of its own to build.
        (Family::Polygamma, 1..=families::MAX_POLYGAMMA) => Some(families::polygamma(order, x)),
        _ => families::vectorised_member!(family, order, record),
    }
}

fn binary<'a>(function: Binary, a: Lane<'a>, b: Lane<'a>, dtype: DType) -> Option<Lane<'a>> {
    let unless = |is_absent, value: Lane<'a>| Lane::select(is_absent, a.lit(-0.0), value + a.lit(0.0));
    Some(match function {
        Binary::StrongMul => unless(is_absent(a), a * b),
        Binary::StrongDiv => unless(is_absent(a), a / b),
        Binary::StrongMulBoth => unless(is_absent(a).or(is_absent(b)), a * b),
        Binary::TanhSlope => math::sech_squared(b),
        Binary::Pow => math::pow(a, b),
        Binary::Remainder => {
            let is_hard = math::is_hard_remainder(a, b);
            let hard = a.with_two(Opcode::SlowPath(Elementwise::Binary(function), dtype), is_hard, b);
            Lane::select(is_hard, hard, math::remainder(a, b))
        }
        Binary::Atan2 => math::atan2(a, b),
        Binary::Hypot => math::hypot(a, b),
        Binary::Xlogy => math::xlogy(a, b),
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Maximum => Lane::select(a.equals(a), b.at_least(a), a),
        Binary::Minimum => Lane::select(a.equals(a), b.at_most(a), a),
        Binary::LogAddExp => math::logaddexp(a, b),
        _ => return None,
    })
}

fn integer<'a>(function: Elementwise, a: Lane<'a>, b: Lane<'a>) -> Option<Lane<'a>> {
    let zero = a.with_bits(0);
    let (is_positive, is_negative) = (a.with(Opcode::GreaterInteger, zero), a.has_sign_bit());
    Some(match function {
        Elementwise::Unary(Unary::Neg) => zero.sub_bits(a),
        Elementwise::Unary(Unary::Abs) => Lane::select(is_negative, zero.sub_bits(a), a),
        Elementwise::Unary(Unary::Sign) => is_negative.sub_bits(is_positive),
        Elementwise::Unary(Unary::Relu) => a.and(is_positive),
        Elementwise::Binary(Binary::Mul) => {
            let across =
                a.shift_right(32).with(Opcode::MulHalves, b).add_bits(a.with(Opcode::MulHalves, b.shift_right(32)));
            a.with(Opcode::MulHalves, b).add_bits(across.shift_left(32))
        }
        Elementwise::Binary(Binary::ShiftRight) if let Some(count) = b.known() => a.shift_right((count % 64) as u32),
        Elementwise::Binary(Binary::ShiftRight) => (0..6).fold(a, |bits, digit| {
            Lane::select(b.shift_left(63 - digit).has_sign_bit(), bits.shift_right(1 << digit), bits)
        }),
        Elementwise::Binary(Binary::Remainder) => {
            let is_hard = math::integer::is_hard_remainder(a, b);
            let hard = a.with_two(Opcode::SlowPath(function, DType::I64), is_hard, b);
            Lane::select(is_hard, hard, math::integer::remainder_in_floats(a, b))
        }
        Elementwise::Binary(Binary::Threefry) => threefry(a, b),
        Elementwise::Binary(Binary::And | Binary::BitAnd) => a.and(b),
        Elementwise::Binary(Binary::Or) => a.or(b),
        Elementwise::Binary(Binary::Xor) => a.xor(b),
        Elementwise::Binary(Binary::Add) => a.add_bits(b),
        Elementwise::Binary(Binary::Sub) => a.sub_bits(b),
        Elementwise::Binary(Binary::Maximum) => Lane::select(a.with(Opcode::GreaterInteger, b), a, b),
        Elementwise::Binary(Binary::Minimum) => Lane::select(a.with(Opcode::GreaterInteger, b), b, a),
        Elementwise::Compare(Comparison::Eq) => a.with(Opcode::EqualIntegers, b),
        Elementwise::Compare(Comparison::Ne) => a.with(Opcode::EqualIntegers, b).not(),
        Elementwise::Compare(Comparison::Lt) => b.with(Opcode::GreaterInteger, a),
        Elementwise::Compare(Comparison::Le) => a.with(Opcode::GreaterInteger, b).not(),
        _ => return None,
    })
}

/// As the eager kernel. Each word of 32 bits is the low half of a lane, whose high half may hold anything.
fn threefry<'a>(key: Lane<'a>, counter: Lane<'a>) -> Lane<'a> {
    const PARITY: u64 = 0x1BD1_1BDA;
    const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let keys = [key, key.shift_right(32), key.xor(key.shift_right(32)).xor(key.with_bits(PARITY))];
    let (mut low, mut high) = (counter.add_bits(keys[0]), counter.shift_right(32).add_bits(keys[1]));
    for count in 1..=5 {
        for rotation in ROTATIONS[(count - 1) % 2] {
            let shifted = high.with(Opcode::MulHalves, key.with_bits(1 << rotation));
            low = low.add_bits(high);
            high = shifted.shift_right(32).xor(shifted.xor(low));
        }
        low = low.add_bits(keys[count % 3]);
        high = high.add_bits(keys[(count + 1) % 3].add_bits(key.with_bits(count as u64)));
    }
    high.shift_left(32).or(low.and(key.with_bits(u32::MAX.into())))
}

fn logical<'a>(function: Elementwise, a: Lane<'a>, b: Lane<'a>) -> Lane<'a> {
    match function {
        Elementwise::Unary(Unary::Not) => a.not(),
        Elementwise::Binary(Binary::And) => a.and(b),
        Elementwise::Binary(Binary::Or) => a.or(b),
        Elementwise::Binary(Binary::Xor) | Elementwise::Compare(Comparison::Ne) => a.xor(b),
        Elementwise::Compare(Comparison::Eq) => a.xor(b).not(),
        Elementwise::Compare(Comparison::Lt) => a.not().and(b),
        Elementwise::Compare(Comparison::Le) => a.not().or(b),
        _ => unreachable!("the shape rule allows {function:?} no masks"),
    }
}
