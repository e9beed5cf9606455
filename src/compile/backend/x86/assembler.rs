//! The code so far, the general registers, and the calling conventions.

use std::sync::Arc;

use iced_x86::Register::{self, EAX, R8, R9, R10, R11, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDI, RDX, RSI};
use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand};
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::vectors::{Operand, Vector};
use super::{LINE, Line, call_eager_kernel, workspace};
use crate::cpu;

const WORKSPACE: Register = RDI;
const CONSTANTS: Register = RSI;
/// The innermost loop's counter.
pub(super) const COUNTER: Register = RCX;
/// The pointers of the first streams. The others stay in the workspace, and pass through `RAX`.
/// `R11` holds data on its way.
const POINTERS: [Register; 10] = [RDX, RBX, RBP, R8, R9, R10, R12, R13, R14, R15];
const CALLEE_SAVED: [Register; 6] = [RBX, RBP, R12, R13, R14, R15];
/// With both lists and two return addresses on it, the stack is aligned to 16 bytes for a call.
const CALLER_SAVED: [Register; 8] = [RCX, RDX, RSI, RDI, R8, R9, R10, R11];

#[derive(Clone, Copy)]
pub(super) enum Address {
    Workspace(usize),
    Constant(usize),
    /// This many bytes from a stream's pointer.
    Stream(usize, isize),
}

pub(super) struct Assembler {
    encoder: Encoder,
    pub position: usize,
    pub is_avx512: bool,
    pub is_wide: bool,
    /// Whether every instruction of this function had an encoding.
    pub is_sound: bool,
    constants: IndexSet<Line, FxBuildHasher>,
    callees: Vec<Arc<cpu::Kernel>>,
    /// Code that all functions share: the way out, and the call of an eager kernel. The way out for a
    /// requirement that failed is at 0.
    exit: usize,
    call: usize,
}

pub(super) fn slot(offset: usize) -> MemoryOperand {
    MemoryOperand::with_base_displ(WORKSPACE, offset as i64)
}

fn pointer_slot(stream: usize) -> MemoryOperand {
    slot(workspace::POINTERS + 8 * stream)
}

impl Assembler {
    pub fn new(is_avx512: bool) -> Self {
        let (encoder, constants) = (Encoder::new(64), IndexSet::default());
        let mut this = Self {
            encoder,
            position: 0,
            is_avx512,
            is_wide: false,
            is_sound: true,
            constants,
            callees: vec![],
            exit: 0,
            call: 0,
        };
        this.put(Instruction::with2(Code::Mov_r32_imm32, EAX, 1));
        this.exit = this.position;
        this.bare(Code::VEX_Vzeroupper);
        this.pop(&CALLEE_SAVED);
        this.bare(Code::Retnq);

        this.call = this.position;
        this.push(&CALLER_SAVED);
        let saved = |register: Vector| Address::Workspace(workspace::SAVED + register * LINE);
        (0..this.registers()).for_each(|register| this.store_vector(saved(register), register));
        this.bare(Code::VEX_Vzeroupper);
        this.put(Instruction::with2(Code::Mov_r64_imm64, RAX, call_eager_kernel as *const () as u64));
        this.put(Instruction::with1(Code::Call_rm64, RAX));
        this.pop(&CALLER_SAVED);
        (0..this.registers()).for_each(|register| this.copy(register, Operand::Memory(saved(register))));
        this.bare(Code::Retnq);
        this
    }

    pub fn finish(mut self) -> (Vec<u8>, Vec<Line>, Vec<Arc<cpu::Kernel>>) {
        (self.encoder.take_buffer(), self.constants.into_iter().collect(), self.callees)
    }

    pub fn put(&mut self, instruction: Result<Instruction, IcedError>) {
        #[cfg(test)]
        if instruction.as_ref().is_ok_and(|&instruction| super::emulator::intercept(self, instruction)) {
            return;
        }
        match instruction.and_then(|instruction| self.encoder.encode(&instruction, self.position as u64)) {
            Ok(length) => self.position += length,
            Err(_) => {
                // A failed encoding may leave some of its bytes behind.
                self.edit(|_| {});
                self.is_sound = false;
            }
        }
    }

    fn edit(&mut self, change: impl FnOnce(&mut [u8])) {
        let mut code = self.encoder.take_buffer();
        change(&mut code);
        self.position = code.len();
        self.encoder.set_buffer(code);
    }

    fn bare(&mut self, code: Code) {
        self.put(Ok(Instruction::with(code)));
    }

    pub fn jump(&mut self, code: Code, target: usize) {
        self.put(Instruction::with_branch(code, target as u64));
    }

    pub fn fail_unless_zero(&mut self) {
        self.jump(Code::Jne_rel32_64, 0);
    }

    /// Emits code that runs only if the zero flag is clear.
    pub fn unless_zero(&mut self, emit: impl FnOnce(&mut Self)) {
        self.jump(Code::Je_rel32_64, self.position);
        let start = self.position;
        emit(self);
        let distance = (self.position - start) as u32;
        self.edit(|code| code[start - 4..start].copy_from_slice(&distance.to_le_bytes()));
    }

    fn push(&mut self, registers: &[Register]) {
        registers.iter().for_each(|&register| self.put(Instruction::with1(Code::Push_r64, register)));
    }

    fn pop(&mut self, registers: &[Register]) {
        registers.iter().rev().for_each(|&register| self.put(Instruction::with1(Code::Pop_r64, register)));
    }

    pub fn enter(&mut self, streams: usize) {
        self.push(&CALLEE_SAVED);
        for (stream, &register) in POINTERS.iter().enumerate().take(streams) {
            self.put(Instruction::with2(Code::Mov_r64_rm64, register, pointer_slot(stream)));
        }
    }

    pub fn leave(&mut self) {
        self.put(Instruction::with2(Code::Mov_r32_imm32, EAX, 0));
        self.jump(Code::Jmp_rel32_64, self.exit);
    }

    pub fn advance(&mut self, stream: usize, bytes: isize) {
        self.put(match POINTERS.get(stream) {
            Some(&register) => Instruction::with2(Code::Add_rm64_imm32, register, bytes as i32),
            None => Instruction::with2(Code::Add_rm64_imm32, pointer_slot(stream), bytes as i32),
        });
        self.is_sound &= i32::try_from(bytes).is_ok();
    }

    /// That of a stream is valid until the next such is asked for.
    pub fn memory(&mut self, address: Address) -> MemoryOperand {
        match address {
            Address::Workspace(offset) => slot(offset),
            Address::Constant(at) => MemoryOperand::with_base_displ(CONSTANTS, (at * LINE) as i64),
            Address::Stream(stream, offset) => {
                let base = POINTERS.get(stream).copied().unwrap_or_else(|| {
                    self.put(Instruction::with2(Code::Mov_r64_rm64, RAX, pointer_slot(stream)));
                    RAX
                });
                MemoryOperand::with_base_displ(base, offset as i64)
            }
        }
    }

    /// A vector with these bits in each lane.
    pub fn constant(&mut self, bits: impl Fn(usize) -> u64) -> Address {
        let word = |at: usize| {
            if self.is_wide { bits(at) } else { bits(2 * at) & 0xFFFF_FFFF | bits(2 * at + 1) << 32 }
        };
        let line = Line(std::array::from_fn(word));
        Address::Constant(self.constants.insert_full(line).0)
    }

    /// Runs an eager kernel on the first `count` lanes. No register but `to` changes.
    pub fn call(&mut self, kernel: cpu::Kernel, to: Vector, args: [Vector; 2], count: usize) {
        let kernel = Arc::new(kernel);
        workspace::ARGUMENTS
            .into_iter()
            .zip(args)
            .for_each(|(slot, arg)| self.store_vector(Address::Workspace(slot), arg));
        self.put(Instruction::with2(Code::Mov_r64_imm64, R11, Arc::as_ptr(&kernel) as u64));
        self.put(Instruction::with2(Code::Mov_rm64_r64, slot(workspace::CALLEE), R11));
        self.put(Instruction::with2(Code::Mov_rm64_imm32, slot(workspace::LANE_COUNT), count as i32));
        self.jump(Code::Call_rel32_64, self.call);
        self.copy(to, Operand::Memory(Address::Workspace(workspace::RESULT)));
        self.callees.push(kernel);
    }
}
