//! Arithmetic on vector registers, and masks.

use iced_x86::Register::{self, K1, K2, R11D};
use iced_x86::{Code, IcedError, Instruction};

use super::assembler::{Assembler, REMEMBERED_MASKS};
use super::codes::{self, Codes};
use crate::cpu::emit::{Operand, Vector};
use crate::cpu::legalize::{Opcode, Rounding};
use crate::ir::Comparison;

/// Encodes an instruction with one operand, after the `;`, that may be a register or memory.
macro_rules! encode {
    ($this:ident, $with:ident($($before:expr),*; $operand:expr $(; $after:expr)?)) => {
        match $operand {
            Operand::Register(register) => Instruction::$with($($before,)* $this.vector(register) $(, $after)?),
            Operand::Memory(address) => {
                let memory = $this.memory(address);
                Instruction::$with($($before,)* memory $(, $after)?)
            }
        }
    };
}

/// The instruction, for the lanes in a mask register alone.
pub fn under(mask: Register, instruction: Result<Instruction, IcedError>) -> Result<Instruction, IcedError> {
    instruction.map(|mut instruction| {
        instruction.set_op_mask(mask);
        instruction
    })
}

impl Assembler {
    pub fn with_one_source(&mut self, codes: Codes, to: Vector, from: Operand) {
        let instruction = encode!(self, with2(self.code(codes), self.vector(to); from));
        self.put(instruction);
    }

    /// For the forms of `MulAdd`, `to` is a third source.
    pub fn with_two_sources(&mut self, codes: Codes, to: Vector, a: Vector, b: Operand) {
        let instruction = encode!(self, with3(self.code(codes), self.vector(to), self.vector(a); b));
        self.put(instruction);
    }

    pub fn apply_unary(&mut self, opcode: Opcode, to: Vector, from: Vector) {
        let (code, to, from) = (self.code(codes::of(opcode)), self.vector(to), self.vector(from));
        self.put(match opcode {
            Opcode::Round(rounding) => {
                let mode: u32 = match rounding {
                    Rounding::ToEven => 0,
                    Rounding::Down => 1,
                    Rounding::Up => 2,
                    Rounding::ToZero => 3,
                };
                Instruction::with3(code, to, from, mode)
            }
            Opcode::ShiftLeft(count) | Opcode::ShiftRight(count) => {
                Instruction::with3(code, to, from, u32::from(count))
            }
            _ => Instruction::with2(code, to, from),
        });
    }

    /// With AVX-512 a comparison goes to a mask register, and from there to the lanes. It is remembered in both.
    pub fn apply_binary(&mut self, opcode: Opcode, to: Vector, a: Vector, b: Operand) {
        let code = self.code(codes::of(opcode));
        let gives_mask =
            self.is_avx512 && matches!(opcode, Opcode::Compare(_) | Opcode::EqualIntegers | Opcode::GreaterInteger);
        let result = if gives_mask { K2 + self.next_mask as u32 } else { self.vector(to) };
        let instruction = match opcode {
            Opcode::Compare(comparison) => {
                let predicate: u32 = match comparison {
                    Comparison::Eq => 0,
                    Comparison::Lt => 1,
                    Comparison::Le => 2,
                    Comparison::Ne => 4,
                };
                encode!(self, with4(code, result, self.vector(a); b; predicate))
            }
            _ => encode!(self, with3(code, result, self.vector(a); b)),
        };
        self.put(instruction);
        if gives_mask {
            self.put(Instruction::with2(codes::MASK_TO_LANES[usize::from(self.is_wide)], self.vector(to), result));
            self.remember_mask(to);
        }
    }

    fn remember_mask(&mut self, vector: Vector) {
        self.masks[self.next_mask] = Some(vector);
        self.next_mask = (self.next_mask + 1) % REMEMBERED_MASKS;
    }

    /// A mask register of AVX-512 with the lanes of a mask.
    fn mask_register(&mut self, mask: Vector) -> Register {
        let at = self.masks.iter().position(|&held| held == Some(mask)).unwrap_or_else(|| {
            let at = self.next_mask;
            self.put(Instruction::with2(self.code(codes::TOP_BITS), K2 + at as u32, self.vector(mask)));
            self.remember_mask(mask);
            at
        });
        K2 + at as u32
    }

    pub fn blend(&mut self, to: Vector, mask: Vector, then: Operand, otherwise: Vector) {
        let (code, to, otherwise) = (self.code(codes::of(Opcode::Select)), self.vector(to), self.vector(otherwise));
        let instruction = if self.is_avx512 {
            let mask = self.mask_register(mask);
            under(mask, encode!(self, with3(code, to, otherwise; then)))
        } else {
            encode!(self, with4(code, to, otherwise; then; self.vector(mask)))
        };
        self.put(instruction);
    }

    /// Puts the first lanes into `k1`.
    pub fn first_lanes(&mut self, count: usize) -> Register {
        self.put(Instruction::with2(Code::Mov_r32_imm32, R11D, (1_u32 << count) - 1));
        self.put(Instruction::with2(Code::VEX_Kmovw_kr_r32, K1, R11D));
        K1
    }

    /// Sets the zero flag if none of the first `count` lanes of the mask is `wanted`.
    pub fn look_for(&mut self, wanted: bool, mask: Vector, count: usize) {
        if self.is_avx512 {
            let mask = self.mask_register(mask);
            self.put(Instruction::with2(Code::VEX_Kmovw_r32_kr, R11D, mask));
        } else {
            self.put(Instruction::with2(self.code(codes::TOP_BITS), R11D, self.vector(mask)));
        }
        if !wanted {
            self.put(Instruction::with1(Code::Not_rm32, R11D));
        }
        self.put(Instruction::with2(Code::Test_rm32_imm32, R11D, (1_u32 << count) - 1));
    }
}
