//! Loads and stores that are more than one whole vector: tails, strides, indices, masks and `f32`s in wide lanes.

use iced_x86::Register::{R11, R11D, R11L, RAX, XMM0};
use iced_x86::{Code, Instruction, MemoryOperand};

use super::assembler::{Assembler, INDICES, LANES, POINTERS, STOP, shifted, slot};
use super::codes;
use super::vectors::under;
use crate::cpu::emit::{Address, Operand, Span, Vector};
use crate::cpu::legalize::Opcode;
use crate::cpu::processor::lane_bytes;
use crate::cpu::schedule::{Element, Indexing};
use crate::program::Fold;

/// How to find the element of each lane.
#[derive(Clone, Copy)]
enum Elements {
    Strided(MemoryOperand, isize),
    /// From a stream's pointer, with an offset and a stride, by what the workspace holds for each lane, times `scale`.
    Indexed {
        stream: usize,
        offset: isize,
        stride: isize,
        scale: isize,
    },
}

impl Assembler {
    fn lane_size(&self) -> usize {
        lane_bytes(self.is_wide)
    }

    fn lane_count(&self) -> usize {
        (if self.is_avx512 { 64 } else { 32 }) / self.lane_size()
    }

    /// Runs `emit` with lanes of 32 bits, for the `f32`s in the low half of a vector.
    fn narrowly(&mut self, emit: impl FnOnce(&mut Self)) {
        self.is_wide = false;
        emit(self);
        self.is_wide = true;
    }

    fn elements(&mut self, span: Span, index: Option<(Vector, Indexing)>) -> Elements {
        match (span.start, index) {
            (Address::Stream(stream, offset), Some((index, indexing))) => {
                let scale = self.spill_indices(index, indexing, span.count);
                Elements::Indexed { stream, offset, stride: span.stride, scale }
            }
            _ => Elements::Strided(self.memory(span.start), span.stride),
        }
    }

    /// Stops the entry unless the first lanes are in range, and puts them into the workspace. Gives the bytes for
    /// each unit of what it put there.
    fn spill_indices(&mut self, index: Vector, Indexing { size, stride }: Indexing, count: usize) -> isize {
        let (is_wide, temporary) = (std::mem::replace(&mut self.is_wide, true), self.temporary());
        // An index is out of range if it is negative, or what is left after it is.
        let last = self.intern(&|_| size as u64 - 1);
        self.with_one_source(codes::LOAD, temporary, Operand::Memory(last));
        self.apply_binary(Opcode::SubBits, temporary, temporary, Operand::Register(index));
        self.apply_binary(Opcode::Or, temporary, temporary, Operand::Register(index));
        self.look_for(true, temporary, count);
        self.jump(Code::Jne_rel32_64, STOP);

        let multiplies = !matches!(stride, 1 | 4 | 8) && u32::try_from(stride).is_ok() && u32::try_from(size).is_ok();
        if multiplies {
            let stride = self.intern(&|_| stride as u64);
            self.apply_binary(Opcode::MulHalves, temporary, index, Operand::Memory(stride));
        }
        self.spill(INDICES, if multiplies { temporary } else { index });
        self.is_wide = is_wide;
        if multiplies { 1 } else { stride }
    }

    /// It is valid until the next is asked for.
    fn element(&mut self, elements: Elements, lane: usize) -> MemoryOperand {
        match elements {
            Elements::Strided(first, stride) => shifted(first, lane as isize * stride),
            Elements::Indexed { stream, offset, stride, scale } => {
                self.put(Instruction::with2(Code::Mov_r64_rm64, RAX, slot(INDICES + 8 * lane)));
                let entry = match (POINTERS.get(stream), scale) {
                    (Some(&pointer), 1 | 4 | 8) => MemoryOperand::with_base_index_scale(pointer, RAX, scale as u32),
                    _ => {
                        self.follow_index(stream, scale);
                        MemoryOperand::with_base(RAX)
                    }
                };
                shifted(entry, offset + lane as isize * stride)
            }
        }
    }

    /// Makes the index in `RAX` the address of its entry in a stream.
    pub fn follow_index(&mut self, stream: usize, stride: isize) {
        if stride != 1 {
            let stride = self.immediate(stride);
            self.put(Instruction::with3(Code::Imul_r64_rm64_imm32, RAX, RAX, stride));
        }
        self.put(match POINTERS.get(stream) {
            Some(&pointer) => Instruction::with2(Code::Add_r64_rm64, RAX, pointer),
            None => Instruction::with2(Code::Add_r64_rm64, RAX, self.pointer_slot(stream)),
        });
    }

    pub fn load_span(&mut self, to: Vector, span: Span, index: Option<(Vector, Indexing)>) {
        let is_whole = index.is_none() && span.count == self.lane_count();
        match span.element {
            Element::Bool => self.load_bools(to, span, index),
            Element::Single if is_whole && span.stride == 4 => {
                let memory = self.memory(span.start);
                self.put(Instruction::with2(self.code(codes::WIDEN_FLOATS), self.vector(to), memory));
            }
            Element::Single => {
                self.narrowly(|this| this.load_span(to, Span { element: Element::Lane, ..span }, index));
                self.put(Instruction::with2(self.code(codes::WIDEN_FLOATS), self.vector(to), self.low_half(to)));
            }
            Element::Lane if index.is_some() || span.stride != self.lane_size() as isize || span.count == 1 => {
                let count = if index.is_none() && span.stride == 0 { 1 } else { span.count };
                let elements = self.elements(span, index);
                self.assemble(to, elements, count);
            }
            Element::Lane if is_whole => self.with_one_source(codes::LOAD, to, Operand::Memory(span.start)),
            Element::Lane if self.is_avx512 => {
                let (mask, memory) = (self.first_lanes(span.count), self.memory(span.start));
                let load = under(mask, Instruction::with2(self.code(codes::LOAD_SOME), self.vector(to), memory));
                self.put(load.map(|mut load| {
                    load.set_zeroing_masking(true);
                    load
                }));
            }
            Element::Lane => {
                let mask = self.intern(&|lane| if lane < span.count { u64::MAX } else { 0 });
                self.with_one_source(codes::LOAD, self.temporary(), Operand::Memory(mask));
                self.with_two_sources(codes::LOAD_SOME, to, self.temporary(), Operand::Memory(span.start));
            }
        }
    }

    /// One element goes to all lanes. The processor's own gather is no quicker than loading several one by one.
    fn assemble(&mut self, to: Vector, elements: Elements, count: usize) {
        let (width, temporary, broadcast) = (usize::from(self.is_wide), self.temporary(), self.code(codes::BROADCAST));
        let (vector, in_quarter) = (self.vector(to), 16 / self.lane_size());
        for lane in 0..count {
            let element = self.element(elements, lane);
            if count == 1 || (lane == 0 && !self.is_avx512) {
                self.put(Instruction::with2(broadcast, vector, element));
            } else if !self.is_avx512 {
                self.put(Instruction::with2(broadcast, self.vector(temporary), element));
                self.put(Instruction::with4(
                    codes::BLEND_BY_CONSTANT[width],
                    vector,
                    vector,
                    self.vector(temporary),
                    1_u32 << lane,
                ));
            } else {
                // A quarter of the vector at a time.
                let (quarter, at) = (lane / in_quarter, lane % in_quarter);
                let part = XMM0 + (if quarter == 0 { to } else { temporary }) as u32;
                self.put(match at {
                    0 => Instruction::with2(self.code(codes::LOAD_FIRST), part, element),
                    _ if self.is_wide => Instruction::with3(Code::EVEX_Vmovhpd_xmm_xmm_m64, part, part, element),
                    _ => Instruction::with4(
                        Code::EVEX_Vinsertps_xmm_xmm_xmmm32_imm8,
                        part,
                        part,
                        element,
                        (at as u32) << 4,
                    ),
                });
                if quarter > 0 && (at + 1 == in_quarter || lane + 1 == count) {
                    let insert = Code::EVEX_Vinsertf32x4_zmm_k1z_zmm_xmmm128_imm8;
                    self.put(Instruction::with4(insert, vector, vector, part, quarter as u32));
                }
            }
        }
    }

    fn load_bools(&mut self, to: Vector, span: Span, index: Option<(Vector, Indexing)>) {
        let (elements, zero) = (self.elements(span, index), self.temporary());
        if span.count == 1 || (index.is_none() && span.stride == 0) {
            let byte = self.element(elements, 0);
            self.put(Instruction::with2(Code::Movzx_r32_rm8, R11D, byte));
            self.put(Instruction::with1(Code::Neg_rm64, R11));
            self.put(Instruction::with2(Code::Mov_rm64_r64, slot(LANES), R11));
            return self.put(Instruction::with2(self.code(codes::BROADCAST), self.vector(to), slot(LANES)));
        }
        let bytes = match elements {
            Elements::Strided(first, 1) if span.count == self.lane_count() => first,
            _ => {
                for lane in 0..span.count {
                    let byte = self.element(elements, lane);
                    self.transfer(slot(LANES + lane), byte, 1);
                }
                slot(LANES)
            }
        };
        self.put(Instruction::with2(self.code(codes::WIDEN_BYTES), self.vector(to), bytes));
        self.apply_binary(Opcode::Xor, zero, zero, Operand::Register(zero));
        self.apply_binary(Opcode::SubBits, to, zero, Operand::Register(to));
    }

    /// Only a store with an index folds.
    pub fn store_span(&mut self, span: Span, mut from: Vector, index: Option<(Vector, Indexing)>, fold: Option<Fold>) {
        let (is_whole, temporary) = (span.count == self.lane_count(), self.temporary());
        let bytes = match span.element {
            Element::Lane => self.lane_size(),
            Element::Bool => {
                let ones = self.intern(&|_| 1);
                self.apply_binary(Opcode::And, temporary, from, Operand::Memory(ones));
                from = temporary;
                1
            }
            Element::Single => {
                self.put(Instruction::with2(
                    self.code(codes::NARROW_FLOATS),
                    self.low_half(temporary),
                    self.vector(from),
                ));
                return self
                    .narrowly(|this| this.store_span(Span { element: Element::Lane, ..span }, temporary, index, fold));
            }
        };
        let is_dense = index.is_none() && span.stride == bytes as isize;
        if index.is_none() && span.count == 1 && bytes > 1 {
            let first = self.memory(span.start);
            return self.put(Instruction::with2(self.code(codes::STORE_FIRST), first, XMM0 + from as u32));
        }
        if is_dense && span.count > 1 && (self.is_avx512 || (is_whole && bytes > 1)) {
            let code =
                if bytes == 1 { codes::NARROW_TO_BYTES[usize::from(self.is_wide)] } else { self.code(codes::STORE) };
            let mask = (!is_whole).then(|| self.first_lanes(span.count));
            let store = Instruction::with2(code, self.memory(span.start), self.vector(from));
            return self.put(if let Some(mask) = mask { under(mask, store) } else { store });
        }
        self.spill(LANES, from);
        let elements = self.elements(span, index);
        for lane in 0..span.count {
            let (element, value) = (self.element(elements, lane), slot(LANES + lane * self.lane_size()));
            match fold {
                Some(fold) => self.fold_into(element, value, fold),
                None => self.transfer(element, value, bytes),
            }
        }
    }

    fn fold_into(&mut self, total: MemoryOperand, value: MemoryOperand, fold: Fold) {
        let sum = XMM0 + self.temporary() as u32;
        match fold {
            Fold::Any => {
                self.put(Instruction::with2(Code::Movzx_r32_rm8, R11D, value));
                self.put(Instruction::with2(Code::Or_rm8_r8, total, R11L));
            }
            Fold::IntegerSum => {
                self.put(Instruction::with2(Code::Mov_r64_rm64, R11, value));
                self.put(Instruction::with2(Code::Add_rm64_r64, total, R11));
            }
            Fold::Sum | Fold::Dot => {
                self.put(Instruction::with2(self.code(codes::LOAD_FIRST), sum, total));
                self.put(Instruction::with3(self.code(codes::ADD_FIRST), sum, sum, value));
                self.put(Instruction::with2(self.code(codes::STORE_FIRST), total, sum));
            }
            _ => unreachable!("a scatter only adds"),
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
