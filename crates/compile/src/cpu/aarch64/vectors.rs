//! Arithmetic on vector registers, and masks.

use super::assembler::{Assembler, DATA, TEMPORARY, VECTOR_BYTES};
use super::encode::{self, Operation, ZERO};
use crate::cpu::emit::Vector;
use crate::cpu::legalize::{Opcode, Rounding};
use crate::cpu::processor::lane_bytes;
use crate::ir::Comparison;

impl Assembler {
    pub fn lane_size(&self) -> usize {
        lane_bytes(self.is_wide)
    }

    fn is_unspread(&self, vector: Vector) -> bool {
        self.unspread >> vector & 1 == 1
    }

    /// Every source of an instruction that reads all lanes passes through here first.
    pub fn read(&mut self, vector: Vector) -> Vector {
        if self.is_unspread(vector) {
            let to = self.written(vector);
            self.put(encode::DUP_FIRST.unary(self.is_wide, to, vector));
        }
        vector
    }

    /// And every destination through here, after the sources.
    pub fn written(&mut self, vector: Vector) -> Vector {
        self.unspread &= !(1 << vector);
        vector
    }

    pub fn with_one_source(&mut self, operation: Operation, to: Vector, from: Vector) {
        let (from, to) = (self.read(from), self.written(to));
        self.put(operation.unary(self.is_wide, to, from));
    }

    fn with_two_sources(&mut self, operation: Operation, to: Vector, a: Vector, b: Vector) {
        let (a, b, to) = (self.read(a), self.read(b), self.written(to));
        self.put(operation.binary(self.is_wide, to, a, b));
    }

    pub fn copy_register(&mut self, to: Vector, from: Vector) {
        if to != from {
            self.with_two_sources(encode::ORR, to, from, from);
        }
    }

    /// Cuts each lane down to `size` bytes, and packs them at the start.
    pub fn narrow_to(&mut self, size: usize, to: Vector, from: Vector) {
        let (mut from, to) = (self.read(from), self.written(to));
        for next in (size.ilog2()..self.lane_size().ilog2()).rev().map(|power| 1 << power) {
            self.put(encode::narrow(next, to, from));
            from = to;
        }
    }

    pub fn apply_unary(&mut self, opcode: Opcode, to: Vector, from: Vector) {
        let operation = match opcode {
            Opcode::Sqrt => encode::FSQRT,
            Opcode::Round(Rounding::ToEven) => encode::FRINTN,
            Opcode::Round(Rounding::Down) => encode::FRINTM,
            Opcode::Round(Rounding::Up) => encode::FRINTP,
            Opcode::Round(Rounding::ToZero) => encode::FRINTZ,
            Opcode::ShiftRight(0) => return self.copy_register(to, from),
            Opcode::ShiftLeft(count) => return self.shift(encode::shift_left, to, from, count),
            Opcode::ShiftRight(count) => return self.shift(encode::shift_right, to, from, count),
            _ => unreachable!("{opcode:?} does not take one argument"),
        };
        self.with_one_source(operation, to, from);
    }

    fn shift(&mut self, encode: fn(usize, Vector, Vector, u8) -> u32, to: Vector, from: Vector, count: u8) {
        assert!(usize::from(count) < 8 * self.lane_size(), "a shift is shorter than its lane");
        let (from, to) = (self.read(from), self.written(to));
        self.put(encode(self.lane_size(), to, from, count));
    }

    pub fn apply_binary(&mut self, opcode: Opcode, to: Vector, a: Vector, b: Vector) {
        let (operation, a, b) = match opcode {
            Opcode::Add => (encode::FADD, a, b),
            Opcode::Sub => (encode::FSUB, a, b),
            Opcode::Mul => (encode::FMUL, a, b),
            Opcode::Div => (encode::FDIV, a, b),
            Opcode::And => (encode::AND, a, b),
            Opcode::Or => (encode::ORR, a, b),
            Opcode::Xor => (encode::EOR, a, b),
            Opcode::AddBits => (encode::ADD, a, b),
            Opcode::SubBits => (encode::SUB, a, b),
            Opcode::EqualIntegers => (encode::CMEQ, a, b),
            Opcode::GreaterInteger => (encode::CMGT, a, b),
            Opcode::Compare(Comparison::Eq) => (encode::FCMEQ, a, b),
            Opcode::Compare(Comparison::Lt) => (encode::FCMGT, b, a),
            Opcode::Compare(Comparison::Le) => (encode::FCMGE, b, a),
            Opcode::Compare(Comparison::Ne) => {
                self.with_two_sources(encode::FCMEQ, to, a, b);
                return self.with_one_source(encode::NOT, to, to);
            }
            // The processor's own `fmin` and `fmax` treat NaN and zeros differently.
            Opcode::Min | Opcode::Max => {
                let (larger, smaller) = if opcode == Opcode::Max { (a, b) } else { (b, a) };
                let takes_first = if to == a || to == b { TEMPORARY } else { to };
                self.with_two_sources(encode::FCMGT, takes_first, larger, smaller);
                return self.blend(to, takes_first, a, b);
            }
            Opcode::MulHalves => {
                self.narrow_to(4, TEMPORARY, a);
                self.narrow_to(4, to, b);
                (encode::UMULL, TEMPORARY, to)
            }
            _ => unreachable!("{opcode:?} does not take two arguments"),
        };
        self.with_two_sources(operation, to, a, b);
    }

    pub fn add_product(&mut self, to: Vector, a: Vector, b: Vector) {
        self.read(to);
        let (a, b) = if self.is_unspread(a) { (b, a) } else { (a, b) };
        self.read(a);
        let operation = if self.is_unspread(b) { encode::FMLA_BY_FIRST } else { encode::FMLA };
        self.put(operation.binary(self.is_wide, to, a, b));
    }

    /// There is an instruction to overwrite each of the three.
    pub fn blend(&mut self, to: Vector, mask: Vector, then: Vector, otherwise: Vector) {
        let [mask, then, otherwise] = [mask, then, otherwise].map(|source| self.read(source));
        if to == otherwise {
            self.with_two_sources(encode::BIT, to, then, mask);
        } else if to == then {
            self.with_two_sources(encode::BIF, to, otherwise, mask);
        } else {
            self.copy_register(to, mask);
            self.with_two_sources(encode::BSL, to, then, otherwise);
        }
    }

    pub fn exchange_lanes(&mut self, to: Vector, from: Vector, distance: usize) {
        if distance * self.lane_size() == VECTOR_BYTES / 2 {
            self.with_two_sources(encode::EXT_HALF, to, from, from);
        } else {
            self.with_one_source(encode::REV64, to, from);
        }
    }

    /// Compares as equal if none of the first `count` lanes of the mask is `wanted`.
    pub fn look_for(&mut self, wanted: bool, mut mask: Vector, count: usize) {
        if !wanted {
            self.with_one_source(encode::NOT, TEMPORARY, mask);
            mask = TEMPORARY;
        }
        // At half their size, all lanes fit a general register. The idle ones are shifted out of it.
        let size = self.lane_size() / 2;
        self.narrow_to(size, TEMPORARY, mask);
        self.put(encode::extract(DATA, TEMPORARY, 0));
        self.put(encode::compare(ZERO, DATA, 64 - 8 * size * count));
    }
}
