//! Elementwise functions as instructions. The vector mathematics is that of the eager kernels, recorded.

use std::ops::{Add, Div, Mul, Sub};

use smallvec::SmallVec;

use super::{Inst, Opcode, Recorder, Reg, Rounding, true_bits};
use crate::compile::passes::simplify::{Shortcut, shortcut};
use crate::compile::program::Function;
use crate::cpu::math::{self, Real};
use crate::ir::{Binary, Comparison, DType, Unary};

/// From this size on, an integer function's own vectorised loop beats a call for each vector.
const LARGEST_CALLED_ON_INTEGERS: usize = 1024;

/// Whether a function of `count` elements, whose last argument has this dtype, should go into kernels.
pub(in crate::compile) fn fuses(function: Function, dtype: DType, count: usize) -> bool {
    match (function, dtype) {
        // Lanes have one width.
        (Function::Cast(DType::F32), _) | (Function::Cast(_), DType::F32) => false,
        // It can fail.
        (Function::Binary(Binary::Remainder), DType::I64) => false,
        (Function::Binary(Binary::Add | Binary::Sub | Binary::Maximum | Binary::Minimum), _) => true,
        (Function::Binary(_) | Function::Unary(_), DType::I64) | (Function::Cast(_), _) => {
            count <= LARGEST_CALLED_ON_INTEGERS
        }
        _ => true,
    }
}

impl Recorder {
    pub fn function(&mut self, function: Function, dtype: DType, args: &[(Reg, DType)]) -> Reg {
        let known: SmallVec<[_; 3]> = args.iter().map(|&(reg, dtype)| self.known(reg, dtype)).collect();
        let (regs, from): (SmallVec<[Reg; 3]>, _) = (args.iter().map(|arg| arg.0).collect(), args[0].1);
        match shortcut(function, dtype, &known, self.liberty) {
            Some(Shortcut::Known(value)) => return self.number(value),
            Some(Shortcut::Arg(at)) => return regs[at],
            Some(Shortcut::ZeroQuotient) => {
                let divisor = self.lane(regs[1]);
                self.require(divisor.lit(0.0).is_below(divisor.magnitude()).reg);
                return regs[0];
            }
            None => {}
        }
        let (a, b) = (self.lane(regs[0]), self.lane(regs[regs.len() - 1]));
        let inlined = match function {
            Function::Copy => Some(a),
            Function::Assume => {
                self.require(regs[1]);
                return regs[0];
            }
            Function::Select => return self.apply(Opcode::Select, &regs),
            _ if from == DType::Bool => logical(function, a, b),
            _ if from == DType::I64 => integer(function, a, b),
            Function::Unary(function) => unary(function, a, dtype),
            Function::Binary(function) => binary(function, a, b),
            Function::Compare(comparison) => Some(a.with(Opcode::Compare(comparison), b)),
            Function::Derivative(..) | Function::Cast(_) => None,
        };
        inlined.map_or_else(|| self.apply(Opcode::Call(function, from), &regs), |lane| lane.reg)
    }

    fn lane(&self, reg: Reg) -> Lane<'_> {
        Lane { recorder: self, reg }
    }
}

fn unary(function: Unary, x: Lane, dtype: DType) -> Option<Lane> {
    let round = |rounding| x.with(Opcode::Round(rounding), x);
    let angle = |usual| {
        let is_large = math::largest_angle(x).is_below(x.magnitude());
        x.with_two(Opcode::Mend(Function::Unary(function), dtype), is_large, usual)
    };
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
        Unary::Sqrt => x.with(Opcode::Sqrt, x),
        Unary::Exp => math::exp(x),
        Unary::Exp2 => math::exp2(x),
        Unary::Expm1 => math::expm1(x),
        Unary::Log => math::log(x),
        Unary::Log2 => math::log2(x),
        Unary::Log1p => math::log1p(x),
        Unary::Sin => angle(math::sin(x)),
        Unary::Cos => angle(math::cos(x)),
        Unary::Tanh => math::tanh(x),
        Unary::Erf => math::erf(x),
        Unary::Sigmoid => math::sigmoid(x),
        Unary::Softplus => math::softplus(x),
        _ => return None,
    })
}

fn binary<'a>(function: Binary, a: Lane<'a>, b: Lane<'a>) -> Option<Lane<'a>> {
    Some(match function {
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

fn integer<'a>(function: Function, a: Lane<'a>, b: Lane<'a>) -> Option<Lane<'a>> {
    Some(match function {
        Function::Binary(Binary::Add) => a.add_bits(b),
        Function::Binary(Binary::Sub) => a.sub_bits(b),
        Function::Binary(Binary::Maximum) => Lane::select(a.with(Opcode::GreaterInteger, b), a, b),
        Function::Binary(Binary::Minimum) => Lane::select(a.with(Opcode::GreaterInteger, b), b, a),
        Function::Compare(Comparison::Eq) => a.with(Opcode::EqualIntegers, b),
        Function::Compare(Comparison::Ne) => a.with(Opcode::EqualIntegers, b).not(),
        Function::Compare(Comparison::Lt) => b.with(Opcode::GreaterInteger, a),
        Function::Compare(Comparison::Le) => a.with(Opcode::GreaterInteger, b).not(),
        _ => return None,
    })
}

fn logical<'a>(function: Function, a: Lane<'a>, b: Lane<'a>) -> Option<Lane<'a>> {
    Some(match function {
        Function::Unary(Unary::Not) => a.not(),
        Function::Binary(Binary::And) => a.and(b),
        Function::Binary(Binary::Or) => a.or(b),
        Function::Binary(Binary::Xor) | Function::Compare(Comparison::Ne) => a.xor(b),
        Function::Compare(Comparison::Eq) => a.xor(b).not(),
        Function::Compare(Comparison::Lt) => a.not().and(b),
        Function::Compare(Comparison::Le) => a.not().or(b),
        _ => unreachable!("the shape rule allows {function:?} no masks"),
    })
}

/// A register, whose operations are recorded.
#[derive(Clone, Copy)]
struct Lane<'a> {
    recorder: &'a Recorder,
    reg: Reg,
}

impl Lane<'_> {
    fn with(self, opcode: Opcode, b: Self) -> Self {
        self.with_two(opcode, b, self)
    }

    fn with_two(self, opcode: Opcode, b: Self, c: Self) -> Self {
        self.recorder.lane(self.recorder.apply(opcode, &[self.reg, b.reg, c.reg]))
    }

    fn not(self) -> Self {
        self.xor(self.with_bits(true_bits(self.recorder.is_wide)))
    }
}

/// Methods that record one opcode of two arguments each.
macro_rules! recorded {
    ($($name:ident $opcode:expr),*) => {$(
        fn $name(self, other: Self) -> Self {
            self.with($opcode, other)
        }
    )*};
}

macro_rules! operators {
    ($($Op:ident $name:ident),*) => {$(
        impl $Op for Lane<'_> {
            type Output = Self;
            recorded!($name Opcode::$Op);
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

impl Real for Lane<'_> {
    type Mask = Self;

    recorded!(and Opcode::And, or Opcode::Or, xor Opcode::Xor, add_bits Opcode::AddBits, sub_bits Opcode::SubBits);
    recorded!(is_below Opcode::Compare(Comparison::Lt), equals Opcode::Compare(Comparison::Eq));

    fn is_single(self) -> bool {
        !self.recorder.is_wide
    }

    fn with_bits(self, bits: u64) -> Self {
        self.recorder.lane(self.recorder.push(Inst::Const(bits)))
    }

    fn mul_add(self, factor: Self, addend: Self) -> Self {
        self.with_two(Opcode::MulAdd, factor, addend)
    }

    fn at_most(self, limit: Self) -> Self {
        limit.with(Opcode::Min, self)
    }

    fn at_least(self, limit: Self) -> Self {
        limit.with(Opcode::Max, self)
    }

    fn sqrt(self) -> Self {
        self.with(Opcode::Sqrt, self)
    }

    fn round_ties_even(self) -> Self {
        self.with(Opcode::Round(Rounding::ToEven), self)
    }

    fn has_sign_bit(self) -> Self {
        self
    }

    fn select(mask: Self, then: Self, otherwise: Self) -> Self {
        mask.with_two(Opcode::Select, then, otherwise)
    }

    fn shift_left(self, count: u32) -> Self {
        self.with(Opcode::ShiftLeft(count as u8), self)
    }

    fn shift_right(self, count: u32) -> Self {
        self.with(Opcode::ShiftRight(count as u8), self)
    }
}
