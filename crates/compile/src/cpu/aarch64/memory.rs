//! Loads and stores of lanes: tails, strides, indices, masks and `f32`s in wide lanes.
//!
//! NEON has no masked or indexed access. Adjacent elements move together, and the others one by one.

use super::assembler::{Assembler, CHOSEN, DATA, FAR, Memory, STOP, TEMPORARY};
use super::encode::{self, Condition, Data, Direction};
use crate::cpu::emit::{Address, Span, Vector};
use crate::cpu::legalize::Opcode;
use crate::cpu::schedule::{Element, Indexing};
use crate::program::Fold;

/// Where the element of each lane is.
#[derive(Clone, Copy)]
struct Elements {
    first: Memory,
    stride: isize,
    /// Whether each lane counts from its own register of `CHOSEN`.
    are_chosen: bool,
}

impl Elements {
    fn of(self, lane: usize) -> Memory {
        let Memory(base, offset) = self.first;
        Memory(if self.are_chosen { CHOSEN[lane] } else { base }, offset + lane as isize * self.stride)
    }
}

impl Assembler {
    /// Stops the entry unless the first lanes are in range, and puts the addresses of their entries into `CHOSEN`.
    pub fn follow_indices(&mut self, stream: usize, index: Vector, Indexing { size, stride }: Indexing, count: usize) {
        let (index, pointer) = (self.read(index), self.pointer(stream));
        self.set(FAR, size as isize);
        self.set(DATA, stride);
        for (lane, &entry) in CHOSEN[..count].iter().enumerate() {
            self.put(encode::extract(entry, index, lane));
            // Without its sign, a negative index is too large as well.
            self.put(encode::compare(entry, FAR, 0));
            self.jump_if(Condition::NotBelow, STOP);
            self.put(encode::multiply_add(entry, entry, DATA, pointer));
        }
    }

    fn elements(&mut self, span: Span, index: Option<(Vector, Indexing)>) -> Elements {
        let start = match (span.start, index) {
            (Address::Stream(stream, offset), Some((index, indexing))) => {
                self.follow_indices(stream, index, indexing, span.count);
                Address::Chosen(offset)
            }
            (start, _) => start,
        };
        Elements { first: self.memory(start), stride: span.stride, are_chosen: index.is_some() }
    }

    /// Moves elements of `size` bytes, which lie packed at the start of the vector.
    fn transfer_lanes(&mut self, direction: Direction, vector: Vector, size: usize, elements: Elements, count: usize) {
        let are_adjacent = !elements.are_chosen && elements.stride == size as isize;
        let together = if are_adjacent { 1 << count.ilog2() } else { 1 };
        self.transfer(direction, Data::Start(vector, together * size), elements.of(0));
        for lane in together..count {
            self.transfer_lane(direction, vector, size, lane, elements.of(lane));
        }
    }

    fn transfer_lane(&mut self, direction: Direction, vector: Vector, size: usize, lane: usize, element: Memory) {
        let Memory(mut address, offset) = element;
        if offset != 0 {
            self.add(FAR, address, offset);
            address = FAR;
        }
        self.put(encode::transfer_lane(direction, vector, size, lane, address));
    }

    /// Makes lanes of packed elements.
    fn unpack(&mut self, vector: Vector, element: Element) {
        match element {
            Element::Lane => {}
            Element::Single => self.with_one_source(encode::FCVTL, vector, vector),
            Element::Bool => {
                for power in 0..self.lane_size().ilog2() {
                    self.put(encode::widen(1 << power, vector, vector));
                }
                self.with_one_source(encode::NEG, vector, vector);
            }
        }
    }

    /// Gives a register with the lanes as packed elements.
    fn pack(&mut self, vector: Vector, element: Element) -> Vector {
        match element {
            Element::Lane => return self.read(vector),
            Element::Single => self.with_one_source(encode::FCVTN, TEMPORARY, vector),
            Element::Bool => {
                self.with_one_source(encode::NEG, TEMPORARY, vector);
                self.narrow_to(1, TEMPORARY, TEMPORARY);
            }
        }
        TEMPORARY
    }

    fn load_for_all_lanes(&mut self, to: Vector, element: Element, memory: Memory) {
        let data = Data::Start(self.written(to), element.bytes(self.is_wide));
        self.transfer(Direction::Load, data, memory);
        self.unpack(to, element);
        self.unspread |= 1 << to;
    }

    pub fn load_span(&mut self, to: Vector, span: Span, index: Option<(Vector, Indexing)>) {
        let elements = self.elements(span, index);
        if span.stride == 0 && index.is_none() {
            return self.load_for_all_lanes(to, span.element, elements.first);
        }
        let to = self.written(to);
        self.transfer_lanes(Direction::Load, to, span.element.bytes(self.is_wide), elements, span.count);
        self.unpack(to, span.element);
    }

    pub fn store_span(&mut self, span: Span, from: Vector, index: Option<(Vector, Indexing)>) {
        let (elements, packed) = (self.elements(span, index), self.pack(from, span.element));
        self.transfer_lanes(Direction::Store, packed, span.element.bytes(self.is_wide), elements, span.count);
    }

    /// Lanes take turns, since they may have chosen the same element.
    pub fn fold_into(&mut self, span: Span, from: Vector, index: (Vector, Indexing), fold: Fold) {
        let opcode = match fold {
            Fold::Sum | Fold::Dot => Opcode::Add,
            Fold::IntegerSum => Opcode::AddBits,
            Fold::Any => Opcode::Or,
            _ => unreachable!("a scatter only adds"),
        };
        let elements = self.elements(span, Some(index));
        for lane in 0..span.count {
            self.load_for_all_lanes(TEMPORARY, span.element, elements.of(lane));
            self.apply_binary(opcode, TEMPORARY, TEMPORARY, from);
            let packed = self.pack(TEMPORARY, span.element);
            self.transfer_lane(Direction::Store, packed, span.element.bytes(self.is_wide), lane, elements.of(lane));
        }
    }
}
