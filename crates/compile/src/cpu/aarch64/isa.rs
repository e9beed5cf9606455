//! What the emitter asks for, in ARM's instructions.

use super::assembler::{Assembler, COUNTER, DATA, Memory, STOP, TEMPORARY, VECTOR_BYTES, pointer_register};
use super::encode::{self, Condition, Data, Direction, ZERO};
use crate::cpu::emit::{Address, Assembled, Counter, Isa, Operand, Overwritten, Pending, Span, Vector};
use crate::cpu::legalize::Opcode;
use crate::cpu::schedule::Indexing;
use crate::eager;
use crate::program::Fold;

fn register(operand: Operand) -> Vector {
    let Operand::Register(register) = operand else { unreachable!("arithmetic takes no operand from memory") };
    register
}

impl Isa for Assembler {
    fn vector_bytes(&self) -> usize {
        VECTOR_BYTES
    }

    fn registers(&self) -> usize {
        TEMPORARY
    }

    fn lane_bytes(&self) -> usize {
        self.lane_size()
    }

    fn has_memory_operands(&self) -> bool {
        false
    }

    fn can_overwrite_factor(&self) -> bool {
        false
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
        Assembled { code: std::mem::take(&mut self.code), pool: std::mem::take(&mut self.pool) }
    }

    fn label(&mut self) -> usize {
        // Only accumulators live across a label, and no element is loaded into one.
        self.unspread = 0;
        self.code.len()
    }

    fn jump_back(&mut self, label: usize) {
        self.jump(label);
    }

    fn jump_forward(&mut self) -> Pending {
        self.jump_to_later(None)
    }

    fn jump_unless(&mut self, word: usize, offset: isize) -> Pending {
        self.load_address(DATA, word, 0);
        self.transfer(Direction::Load, Data::Byte(DATA), Memory(DATA, offset));
        self.put(encode::compare(ZERO, DATA, 0));
        self.jump_to_later(Some(Condition::Equal))
    }

    fn land(&mut self, jump: Pending) {
        self.patch(jump);
    }

    fn set_counter(&mut self, counter: Counter, passes: usize) {
        self.set(COUNTER, passes as isize);
        if let Some(word) = counter {
            self.store_word(word, COUNTER);
        }
    }

    fn count_down(&mut self, counter: Counter, label: usize) {
        if let Some(word) = counter {
            self.load_address(COUNTER, word, 0);
        }
        self.put(encode::decrement(COUNTER));
        if let Some(word) = counter {
            self.store_word(word, COUNTER);
        }
        self.jump_if(Condition::Unequal, label);
    }

    fn set_word(&mut self, word: usize, from: usize, offset: isize) {
        self.load_address(DATA, from, offset);
        self.store_word(word, DATA);
    }

    fn swap_words(&mut self, a: usize, b: usize) {
        // Words change places only between nests, where the counter is free.
        self.load_address(COUNTER, a, 0);
        self.set_word(a, b, 0);
        self.store_word(b, COUNTER);
    }

    fn start_nest(&mut self, is_wide: bool, pointers: usize) {
        (self.is_wide, self.pointers, self.unspread) = (is_wide, pointers, 0);
    }

    fn set_pointer(&mut self, stream: usize, from: usize, offset: isize) {
        let pointer_word = self.pointer_word(stream);
        match pointer_register(stream) {
            Some(register) => self.load_address(register, from, offset),
            None if (from, offset) == (pointer_word, 0) => {}
            None => self.set_word(pointer_word, from, offset),
        }
    }

    fn advance(&mut self, stream: usize, bytes: isize) {
        let pointer_word = self.pointer_word(stream);
        match pointer_register(stream) {
            Some(register) => self.add(register, register, bytes),
            None => self.set_word(pointer_word, pointer_word, bytes),
        }
    }

    fn prefetch(&mut self, address: Address) {
        let line = self.memory(address);
        self.transfer(Direction::Load, Data::Hint, line);
    }

    fn choose(&mut self, stream: usize, index: Vector, indexing: Indexing) {
        self.follow_indices(stream, index, indexing, 1);
    }

    fn constant(&mut self, bits: &dyn Fn(usize) -> u64) -> Address {
        self.pool.constant(self.is_wide, bits)
    }

    fn copy(&mut self, to: Vector, from: Operand) {
        match from {
            Operand::Register(from) => self.copy_register(to, from),
            Operand::Memory(address) => {
                let (memory, to) = (self.memory(address), self.written(to));
                self.transfer(Direction::Load, Data::Start(to, VECTOR_BYTES), memory);
            }
        }
    }

    fn load(&mut self, to: Vector, span: Span) {
        self.load_span(to, span, None);
    }

    fn store(&mut self, span: Span, from: Vector) {
        self.store_span(span, from, None);
    }

    fn gather(&mut self, to: Vector, span: Span, index: Vector, indexing: Indexing) {
        self.load_span(to, span, Some((index, indexing)));
    }

    fn scatter(&mut self, span: Span, from: Vector, index: Vector, indexing: Indexing, fold: Option<Fold>) {
        match fold {
            Some(fold) => self.fold_into(span, from, (index, indexing), fold),
            None => self.store_span(span, from, Some((index, indexing))),
        }
    }

    fn unary(&mut self, opcode: Opcode, to: Vector, from: Vector) {
        self.apply_unary(opcode, to, from);
    }

    fn binary(&mut self, opcode: Opcode, to: Vector, a: Vector, b: Operand) {
        self.apply_binary(opcode, to, a, register(b));
    }

    fn mul_add(&mut self, overwritten: Overwritten, to: Vector, first: Vector, second: Operand) {
        assert!(matches!(overwritten, Overwritten::Addend), "no instruction overwrites a factor");
        self.add_product(to, first, register(second));
    }

    fn select(&mut self, to: Vector, mask: Vector, then: Operand, otherwise: Vector) {
        self.blend(to, mask, register(then), otherwise);
    }

    fn swap_lanes(&mut self, to: Vector, from: Vector, distance: usize) {
        self.exchange_lanes(to, from, distance);
    }

    fn require(&mut self, mask: Vector, count: usize) {
        self.look_for(false, mask, count);
        self.jump_if(Condition::Unequal, STOP);
    }

    fn jump_unless_any(&mut self, mask: Vector, count: usize) -> Pending {
        // What the skipped code spread would be spread on one of the two ways only.
        for vector in 0..TEMPORARY {
            self.read(vector);
        }
        self.look_for(true, mask, count);
        self.jump_to_later(Some(Condition::Equal))
    }

    fn call(&mut self, kernel: eager::Kernel, to: Vector, args: [Vector; 2], count: usize) {
        let args = args.map(|arg| self.read(arg));
        let result = self.call_eager(kernel, args, count);
        self.copy(to, Operand::Memory(result));
    }
}
