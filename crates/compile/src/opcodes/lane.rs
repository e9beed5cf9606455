//! A register as a number, so that the mathematics of the eager kernels can be recorded by running it.

use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Sub};

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::opcode::{Inst, Opcode, Rounding, true_bits};
use crate::ir::Comparison;
use crate::kernel::Reg;
use crate::math::Real;

/// The instructions so far. Equal ones are shared, as the range reductions of a sine and a cosine are.
pub struct Tape {
    pub insts: RefCell<IndexSet<Inst, FxBuildHasher>>,
    pub is_wide: bool,
}

impl Tape {
    pub fn push(&self, inst: Inst) -> Lane<'_> {
        Lane { tape: self, reg: self.insts.borrow_mut().insert_full(inst).0 as Reg }
    }
}

/// A register, whose operations are recorded.
#[derive(Clone, Copy)]
pub struct Lane<'a> {
    tape: &'a Tape,
    pub reg: Reg,
}

impl Lane<'_> {
    pub fn with(self, opcode: Opcode, b: Self) -> Self {
        self.with_two(opcode, b, self)
    }

    // Inlined at each step of each formula, this and `with_bits` would only lengthen the build.
    #[inline(never)]
    pub fn with_two(self, opcode: Opcode, b: Self, c: Self) -> Self {
        let (a, b) = if opcode.commutes() { (self.reg.min(b.reg), self.reg.max(b.reg)) } else { (self.reg, b.reg) };
        let args = match opcode.arity() {
            1 => [a; 3],
            2 => [a, b, a],
            _ => [a, b, c.reg],
        };
        self.tape.push(Inst::Apply(opcode, args))
    }

    /// Its bits, if it is a constant.
    pub fn known(self) -> Option<u64> {
        if let Inst::Const(bits) = self.tape.insts.borrow()[self.reg as usize] { Some(bits) } else { None }
    }

    pub fn not(self) -> Self {
        self.xor(self.with_bits(true_bits(self.tape.is_wide)))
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
        !self.tape.is_wide
    }

    #[inline(never)]
    fn with_bits(self, bits: u64) -> Self {
        self.tape.push(Inst::Const(bits))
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
