//! What the emitter asks for, in x86's instructions.

use iced_x86::Register::{R11, RAX, XMM0};
use iced_x86::{Code, Instruction, MemoryOperand};

use super::assembler::{Assembler, COUNTER, POINTERS, STOP, slot};
use super::codes;
use crate::cpu::emit::{Address, Assembled, Counter, Isa, Operand, Overwritten, Pending, Span, Vector};
use crate::cpu::legalize::Opcode;
use crate::cpu::processor::lane_bytes;
use crate::cpu::schedule::Indexing;
use crate::eager;
use crate::program::Fold;

impl Isa for Assembler {
    fn vector_bytes(&self) -> usize {
        if self.is_avx512 { 64 } else { 32 }
    }

    fn registers(&self) -> usize {
        self.temporary()
    }

    fn lane_bytes(&self) -> usize {
        lane_bytes(self.is_wide)
    }

    fn has_memory_operands(&self) -> bool {
        true
    }

    fn can_overwrite_factor(&self) -> bool {
        true
    }

    fn enter(&mut self) -> usize {
        self.is_sound = true;
        let position = self.label();
        self.prologue();
        position
    }

    fn leave(&mut self) -> bool {
        self.epilogue();
        self.is_sound
    }

    fn finish(&mut self) -> Assembled {
        self.assembled()
    }

    fn label(&mut self) -> usize {
        self.forget_masks();
        self.position
    }

    fn jump_back(&mut self, label: usize) {
        self.jump(Code::Jmp_rel32_64, label);
    }

    fn jump_forward(&mut self) -> Pending {
        self.jump_to_later(Code::Jmp_rel32_64)
    }

    fn jump_unless(&mut self, word: usize, offset: isize) -> Pending {
        self.load_address(RAX, word, offset);
        self.put(Instruction::with2(Code::Cmp_rm8_imm8, MemoryOperand::with_base(RAX), 0));
        self.jump_to_later(Code::Je_rel32_64)
    }

    fn land(&mut self, jump: Pending) {
        self.patch(jump);
    }

    fn set_counter(&mut self, counter: Counter, passes: usize) {
        self.put(Instruction::with2(Code::Mov_r64_imm64, COUNTER, passes as u64));
        if let Some(word) = counter {
            self.put(Instruction::with2(Code::Mov_rm64_r64, slot(word), COUNTER));
        }
    }

    fn count_down(&mut self, counter: Counter, label: usize) {
        self.put(match counter {
            Some(word) => Instruction::with1(Code::Dec_rm64, slot(word)),
            None => Instruction::with1(Code::Dec_rm64, COUNTER),
        });
        self.jump(Code::Jne_rel32_64, label);
    }

    fn set_word(&mut self, word: usize, from: usize, offset: isize) {
        self.load_address(RAX, from, offset);
        self.put(Instruction::with2(Code::Mov_rm64_r64, slot(word), RAX));
    }

    fn swap_words(&mut self, a: usize, b: usize) {
        self.load_address(R11, a, 0);
        self.set_word(a, b, 0);
        self.put(Instruction::with2(Code::Mov_rm64_r64, slot(b), R11));
    }

    fn start_nest(&mut self, is_wide: bool, pointers: usize) {
        (self.is_wide, self.pointers) = (is_wide, pointers);
        self.forget_masks();
    }

    fn set_pointer(&mut self, stream: usize, from: usize, offset: isize) {
        let pointer_word = self.pointers + 8 * stream;
        match POINTERS.get(stream) {
            Some(&register) => self.load_address(register, from, offset),
            None if (from, offset) == (pointer_word, 0) => {}
            None => self.set_word(pointer_word, from, offset),
        }
    }

    fn advance(&mut self, stream: usize, bytes: isize) {
        let bytes = self.immediate(bytes);
        self.put(match POINTERS.get(stream) {
            Some(&register) => Instruction::with2(Code::Add_rm64_imm32, register, bytes),
            None => Instruction::with2(Code::Add_rm64_imm32, self.pointer_slot(stream), bytes),
        });
    }

    fn prefetch(&mut self, address: Address) {
        let line = self.memory(address);
        self.put(Instruction::with1(Code::Prefetcht0_m8, line));
    }

    fn choose(&mut self, stream: usize, index: Vector, indexing: Indexing) {
        self.put(Instruction::with2(self.code(codes::FIRST_TO_GENERAL), RAX, XMM0 + index as u32));
        // Without its sign, a negative index is too large as well.
        let size = self.immediate(indexing.size as isize);
        self.put(Instruction::with2(Code::Cmp_RAX_imm32, RAX, size));
        self.jump(Code::Jae_rel32_64, STOP);
        self.follow_index(stream, indexing.stride);
    }

    fn constant(&mut self, bits: &dyn Fn(usize) -> u64) -> Address {
        self.intern(bits)
    }

    fn copy(&mut self, to: Vector, from: Operand) {
        if !matches!(from, Operand::Register(same) if same == to) {
            self.with_one_source(codes::LOAD, to, from);
        }
    }

    fn load(&mut self, to: Vector, span: Span) {
        self.load_span(to, span, None);
    }

    fn store(&mut self, span: Span, from: Vector) {
        self.store_span(span, from, None, None);
    }

    fn gather(&mut self, to: Vector, span: Span, index: Vector, indexing: Indexing) {
        self.load_span(to, span, Some((index, indexing)));
    }

    fn scatter(&mut self, span: Span, from: Vector, index: Vector, indexing: Indexing, fold: Option<Fold>) {
        self.store_span(span, from, Some((index, indexing)), fold);
    }

    fn unary(&mut self, opcode: Opcode, to: Vector, from: Vector) {
        self.apply_unary(opcode, to, from);
    }

    fn binary(&mut self, opcode: Opcode, to: Vector, a: Vector, b: Operand) {
        self.apply_binary(opcode, to, a, b);
    }

    fn mul_add(&mut self, overwritten: Overwritten, to: Vector, first: Vector, second: Operand) {
        let codes = match overwritten {
            Overwritten::Addend => codes::of(Opcode::MulAdd),
            Overwritten::FactorThenAddend => codes::MUL_ADD_213,
            Overwritten::AddendThenFactor => codes::MUL_ADD_132,
        };
        self.with_two_sources(codes, to, first, second);
    }

    fn select(&mut self, to: Vector, mask: Vector, then: Operand, otherwise: Vector) {
        self.blend(to, mask, then, otherwise);
    }

    fn swap_lanes(&mut self, to: Vector, from: Vector, distance: usize) {
        let is_wide = self.is_wide;
        // The instruction moves words of 32 bits.
        let words = self.intern(&|lane| {
            let other = (lane ^ distance) as u64;
            if is_wide { (2 * other) | (2 * other + 1) << 32 } else { other }
        });
        self.copy(self.temporary(), Operand::Memory(words));
        self.with_two_sources(codes::PERMUTE, to, self.temporary(), Operand::Register(from));
    }

    fn require(&mut self, mask: Vector, count: usize) {
        self.look_for(false, mask, count);
        self.jump(Code::Jne_rel32_64, STOP);
    }

    fn jump_unless_any(&mut self, mask: Vector, count: usize) -> Pending {
        self.look_for(true, mask, count);
        self.jump_to_later(Code::Je_rel32_64)
    }

    fn call(&mut self, kernel: eager::Kernel, to: Vector, args: [Vector; 2], count: usize) {
        self.call_eager(kernel, to, args, count);
    }
}
