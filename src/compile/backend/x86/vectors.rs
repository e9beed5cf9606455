//! Vector operations as instructions. All that differs between AVX2 and AVX-512 is here and in `isa`.

use iced_x86::Register::{self, K1, R11, R11D, R11L, XMM0, YMM0, ZMM0};
use iced_x86::{Code, Instruction, MemoryOperand};

use super::assembler::{Address, Assembler, slot};
use super::isa::{self, Codes};
use super::workspace;
use crate::compile::kernel::Opcode;
use crate::ir::Comparison;

/// The number of a vector register.
pub(super) type Vector = usize;

#[derive(Clone, Copy)]
pub(super) enum Operand {
    Register(Vector),
    Memory(Address),
}

/// The elements of a stream that the first `count` lanes stand for.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub start: Address,
    /// In bytes.
    pub stride: isize,
    pub count: usize,
    pub is_bool: bool,
}

/// Encodes an instruction with one operand, after the `;`, that may be a register or memory.
macro_rules! encode {
    ($this:ident, $with:ident($($before:expr),*; $operand:expr $(; $after:expr)?) $(, $finish:expr)?) => {{
        let instruction = match $operand {
            Operand::Register(register) => Instruction::$with($($before,)* $this.vector(register) $(, $after)?),
            Operand::Memory(address) => {
                let memory = $this.memory(address);
                Instruction::$with($($before,)* memory $(, $after)?)
            }
        };
        $this.put(instruction$(.map($finish))?)
    }};
}

/// Lanes outside the mask register keep what they had.
fn masked(mut instruction: Instruction) -> Instruction {
    instruction.set_op_mask(K1);
    instruction
}

/// Lanes outside the mask register become zero.
fn zeroing(mut instruction: Instruction) -> Instruction {
    instruction.set_zeroing_masking(true);
    masked(instruction)
}

fn shifted(memory: MemoryOperand, bytes: isize) -> MemoryOperand {
    MemoryOperand::with_base_displ(memory.base, memory.displacement + bytes as i64)
}

impl Assembler {
    pub fn registers(&self) -> usize {
        if self.is_avx512 { 32 } else { 16 }
    }

    /// The register that sequences of instructions may use for themselves. It is never allocated.
    pub fn temporary(&self) -> Vector {
        self.registers() - 1
    }

    pub fn vector_bytes(&self) -> usize {
        if self.is_avx512 { 64 } else { 32 }
    }

    pub fn lane_bytes(&self) -> usize {
        if self.is_wide { 8 } else { 4 }
    }

    pub fn lanes(&self) -> usize {
        self.vector_bytes() / self.lane_bytes()
    }

    fn vector(&self, number: Vector) -> Register {
        (if self.is_avx512 { ZMM0 } else { YMM0 }) + number as u32
    }

    fn code(&self, codes: Codes) -> Code {
        codes[2 * usize::from(self.is_avx512) + usize::from(self.is_wide)]
    }

    /// A mask of the first lanes.
    pub fn first_lanes(&mut self, count: usize) -> Address {
        self.constant(|lane| if lane < count { u64::MAX } else { 0 })
    }

    pub fn copy(&mut self, to: Vector, from: Operand) {
        if !matches!(from, Operand::Register(same) if same == to) {
            encode!(self, with2(self.code(isa::LOAD), self.vector(to); from));
        }
    }

    pub fn store_vector(&mut self, to: Address, from: Vector) {
        let to = self.memory(to);
        self.put(Instruction::with2(self.code(isa::STORE), to, self.vector(from)));
    }

    /// An instruction with two sources. For the forms of `MulAdd`, `to` is a third.
    pub fn ternary(&mut self, codes: Codes, to: Vector, a: Vector, b: Operand) {
        encode!(self, with3(self.code(codes), self.vector(to), self.vector(a); b));
    }

    pub fn unary(&mut self, opcode: Opcode, to: Vector, from: Vector) {
        let (code, to, from) = (self.code(isa::codes(opcode)), self.vector(to), self.vector(from));
        self.put(match opcode {
            Opcode::Round(rounding) => Instruction::with3(code, to, from, rounding as u32),
            Opcode::ShiftLeft(count) | Opcode::ShiftRight(count) => {
                Instruction::with3(code, to, from, u32::from(count))
            }
            _ => Instruction::with2(code, to, from),
        });
    }

    pub fn binary(&mut self, opcode: Opcode, to: Vector, a: Vector, b: Operand) {
        let code = self.code(isa::codes(opcode));
        let gives_mask =
            self.is_avx512 && matches!(opcode, Opcode::Compare(_) | Opcode::EqualIntegers | Opcode::GreaterInteger);
        let result = if gives_mask { K1 } else { self.vector(to) };
        match opcode {
            Opcode::Compare(comparison) => {
                let predicate: u32 = match comparison {
                    Comparison::Eq => 0,
                    Comparison::Lt => 1,
                    Comparison::Le => 2,
                    Comparison::Ne => 4,
                };
                encode!(self, with4(code, result, self.vector(a); b; predicate));
            }
            _ => encode!(self, with3(code, result, self.vector(a); b)),
        }
        if gives_mask {
            self.put(Instruction::with2(isa::MASK_TO_LANES[usize::from(self.is_wide)], self.vector(to), K1));
        }
    }

    pub fn select(&mut self, to: Vector, mask: Vector, then: Operand, otherwise: Vector) {
        let (code, to, otherwise) = (self.code(isa::codes(Opcode::Select)), self.vector(to), self.vector(otherwise));
        if self.is_avx512 {
            self.put(Instruction::with2(self.code(isa::TOP_BITS), K1, self.vector(mask)));
            encode!(self, with3(code, to, otherwise; then), masked);
        } else {
            encode!(self, with4(code, to, otherwise; then; self.vector(mask)));
        }
    }

    fn set_mask(&mut self, lanes: u32) {
        self.put(Instruction::with2(Code::Mov_r32_imm32, R11D, lanes));
        self.put(Instruction::with2(Code::VEX_Kmovw_kr_r32, K1, R11D));
    }

    /// Sets the zero flag if none of the first `count` lanes of the mask is `wanted`.
    pub fn look_for(&mut self, wanted: bool, mask: Vector, count: usize) {
        self.put(Instruction::with2(
            self.code(isa::TOP_BITS),
            if self.is_avx512 { K1 } else { R11D },
            self.vector(mask),
        ));
        if self.is_avx512 {
            self.put(Instruction::with2(Code::VEX_Kmovw_r32_kr, R11D, K1));
        }
        if !wanted {
            self.put(Instruction::with1(Code::Not_rm32, R11D));
        }
        self.put(Instruction::with2(Code::Test_rm32_imm32, R11D, (1_u32 << count) - 1));
    }

    /// Whether the lanes are adjacent elements of their own width.
    pub fn is_dense(&self, span: Span) -> bool {
        !span.is_bool && span.stride == self.lane_bytes() as isize
    }

    /// Reads no memory but the span's. The other lanes get anything.
    pub fn load(&mut self, to: Vector, span: Span) {
        if span.is_bool {
            self.load_bools(to, span);
        } else if !self.is_dense(span) || span.count == 1 {
            self.gather(to, span);
        } else if self.is_avx512 {
            self.set_mask((1 << span.count) - 1);
            encode!(self, with2(self.code(isa::LOAD_SOME), self.vector(to); Operand::Memory(span.start)), zeroing);
        } else {
            let mask = self.first_lanes(span.count);
            self.copy(self.temporary(), Operand::Memory(mask));
            self.ternary(isa::LOAD_SOME, to, self.temporary(), Operand::Memory(span.start));
        }
    }

    fn gather(&mut self, to: Vector, span: Span) {
        let (first, broadcast) = (self.memory(span.start), self.code(isa::BROADCAST));
        let (to, temporary, blend) =
            (self.vector(to), self.vector(self.temporary()), isa::BLEND_BY_CONSTANT[usize::from(self.is_wide)]);
        self.put(Instruction::with2(broadcast, to, first));
        for lane in (1..span.count).filter(|_| span.stride != 0) {
            let element = shifted(first, lane as isize * span.stride);
            if self.is_avx512 {
                self.set_mask(1 << lane);
                self.put(Instruction::with2(broadcast, to, element).map(masked));
            } else {
                self.put(Instruction::with2(broadcast, temporary, element));
                self.put(Instruction::with4(blend, to, to, temporary, 1_u32 << lane));
            }
        }
    }

    fn load_bools(&mut self, to: Vector, span: Span) {
        let (mut bytes, lanes, zero) = (self.memory(span.start), slot(workspace::LANES), self.temporary());
        if span.stride == 0 || span.count == 1 {
            self.put(Instruction::with2(Code::Movzx_r32_rm8, R11D, bytes));
            self.put(Instruction::with1(Code::Neg_rm64, R11));
            self.put(Instruction::with2(Code::Mov_rm64_r64, lanes, R11));
            return self.put(Instruction::with2(self.code(isa::BROADCAST), self.vector(to), lanes));
        }
        if span.stride != 1 || span.count != self.lanes() {
            (0..span.count as isize)
                .for_each(|lane| self.transfer(shifted(lanes, lane), shifted(bytes, lane * span.stride), 1));
            bytes = lanes;
        }
        self.put(Instruction::with2(self.code(isa::WIDEN_BYTES), self.vector(to), bytes));
        self.binary(Opcode::Xor, zero, zero, Operand::Register(zero));
        self.binary(Opcode::SubBits, to, zero, Operand::Register(to));
    }

    pub fn store(&mut self, span: Span, mut from: Vector) {
        if self.is_dense(span) && span.count == self.lanes() {
            return self.store_vector(span.start, from);
        }
        if span.is_bool {
            let ones = self.constant(|_| 1);
            self.binary(Opcode::And, self.temporary(), from, Operand::Memory(ones));
            from = self.temporary();
        }
        let (first, bytes) = (self.memory(span.start), if span.is_bool { 1 } else { self.lane_bytes() });
        if span.count == 1 && !span.is_bool {
            return self.put(Instruction::with2(self.code(isa::STORE_FIRST), first, XMM0 + from as u32));
        }
        self.store_vector(Address::Workspace(workspace::LANES), from);
        for lane in 0..span.count {
            let element = slot(workspace::LANES + lane * self.lane_bytes());
            self.transfer(shifted(first, lane as isize * span.stride), element, bytes);
        }
    }

    fn transfer(&mut self, to: MemoryOperand, from: MemoryOperand, bytes: usize) {
        let (load, store, loaded, stored) = match bytes {
            1 => (Code::Movzx_r32_rm8, Code::Mov_rm8_r8, R11D, R11L),
            4 => (Code::Mov_r32_rm32, Code::Mov_rm32_r32, R11D, R11D),
            _ => (Code::Mov_r64_rm64, Code::Mov_rm64_r64, R11, R11),
        };
        self.put(Instruction::with2(load, loaded, from));
        self.put(Instruction::with2(store, to, stored));
    }
}
