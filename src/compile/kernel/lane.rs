//! A register as a number, so that the mathematics of the eager kernels can be recorded by running it.

use std::ops::{Add, Div, Mul, Sub};

use super::inst::{Inst, Reg, true_bits};
use super::opcode::{Opcode, Rounding};
use super::recorder::Recorder;
use crate::ir::Comparison;
use crate::math::Real;

/// A register, whose operations are recorded.
#[derive(Clone, Copy)]
pub struct Lane<'a> {
    pub recorder: &'a Recorder,
    pub reg: Reg,
}

impl Lane<'_> {
    pub fn with(self, opcode: Opcode, b: Self) -> Self {
        self.with_two(opcode, b, self)
    }

    // Inlined at each step of each formula, this and `with_bits` would only lengthen the build.
    #[inline(never)]
    pub fn with_two(self, opcode: Opcode, b: Self, c: Self) -> Self {
        Self { reg: self.recorder.apply(opcode, &[self.reg, b.reg, c.reg]), ..self }
    }

    pub fn not(self) -> Self {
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

    #[inline(never)]
    fn with_bits(self, bits: u64) -> Self {
        Self { reg: self.recorder.push(Inst::Const(bits)), ..self }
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

    fn has_sign_bit(self) -> Self {
        self.with_bits(0).with(Opcode::GreaterInteger, self)
    }

    fn sqrt(self) -> Self {
        self.with(Opcode::Sqrt, self)
    }

    fn round_ties_even(self) -> Self {
        self.with(Opcode::Round(Rounding::ToEven), self)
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
