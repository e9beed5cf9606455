//! A nest's loops. Each runs its whole passes, and then a shorter copy of its body for what is left.

use std::collections::BTreeMap;

use super::block::{Action, Block, Indices, Source, Value};
use super::isa::{Address, Isa, LINE, Span};
use super::registers;
use crate::cpu::legalize::{Inst, Opcode, identity_bits};
use crate::cpu::processor::{MAX_FOLLOWED_STRIDE, MAX_PREFETCHED, PREFETCH_DISTANCE, PREFETCHED_BYTES};
use crate::cpu::schedule::{Nest, Place};
use crate::ir::{Dims, sort_by};
use crate::program::{Fold, points};

struct Emitter<'a> {
    isa: &'a mut dyn Isa,
    nest: &'a Nest,
    /// For each loop that has been entered, the entries that the present pass covers.
    covered: Dims,
    /// For each stream, how many bytes the present pass lies beyond its pointer.
    ahead: Vec<isize>,
    /// For each instruction, the loops along which its value changes, as bits.
    varies: Vec<u64>,
    reductions: Vec<(Fold, u32, bool)>,
    /// How many accumulators a reduction has along each loop.
    cells: Dims,
    /// How many accumulators have a register to themselves.
    pinned: usize,
    /// Offsets in the workspace.
    counters: usize,
    first_cell: usize,
    first_spill: usize,
    end: usize,
}

/// Each stream starts at the address in a word of the workspace, plus an offset. The nest may use the workspace
/// from `free` on. Gives the end of what it uses.
pub fn emit(isa: &mut dyn Isa, nest: &Nest, starts: &[(usize, isize)], free: usize) -> usize {
    isa.start_nest(nest.is_wide, free);
    for (stream, &(word, offset)) in starts.iter().enumerate() {
        isa.set_pointer(stream, word, offset);
    }
    let mut emitter = Emitter::new(isa, nest, free + size_of::<usize>() * starts.len());
    emitter.level(0);
    emitter.end
}

impl<'a> Emitter<'a> {
    fn new(isa: &'a mut dyn Isa, nest: &'a Nest, counters: usize) -> Self {
        let (mut varies, reductions): (Vec<u64>, Vec<_>) =
            (Vec::with_capacity(nest.insts.len()), nest.reductions().collect());
        for &inst in nest.insts.iter() {
            let mut loops = match inst {
                Inst::Load { place, .. } => {
                    let strides = &nest.stream(place).strides;
                    strides.iter().rev().fold(0, |loops, &stride| loops << 1 | u64::from(stride != 0))
                }
                Inst::Store { .. } | Inst::Reduce { .. } => u64::MAX,
                Inst::Const(_) | Inst::Apply(..) | Inst::Require(_) => 0,
            };
            inst.for_each_arg(|arg| loops |= varies[arg]);
            varies.push(loops);
        }
        let cells: Dims = nest.loops.iter().map(|each| each.unroll).collect();
        let count = reductions.len() * cells.iter().product::<usize>();
        let has_arithmetic = nest.insts.iter().any(|inst| matches!(inst, Inst::Apply(..)));
        let pinned = count.min((isa.registers() + 1) * if has_arithmetic { 2 } else { 3 } / 4);
        let first_cell = (counters + 8 * nest.loops.len()).next_multiple_of(LINE);
        let first_spill = first_cell + (count - pinned) * isa.vector_bytes();
        let (covered, ahead) = (Dims::from_elem(1, cells.len()), vec![0; nest.streams.len()]);
        Self {
            isa,
            nest,
            covered,
            ahead,
            varies,
            reductions,
            cells,
            pinned,
            counters,
            first_cell,
            first_spill,
            end: first_spill,
        }
    }

    fn block(&mut self, build: fn(&mut Self, &mut Block)) {
        let mut block = Block::default();
        build(self, &mut block);
        self.end = self.end.max(registers::emit(self.isa, &block, self.pinned, self.first_spill));
    }

    fn level(&mut self, depth: usize) {
        let reduces = depth == self.nest.first_reduced() && !self.reductions.is_empty();
        if reduces {
            self.block(Self::start_reductions);
        }
        if depth == self.nest.loops.len() {
            self.block(Self::pass);
        } else {
            self.sweep(depth);
        }
        if reduces {
            self.block(Self::finish_reductions);
        }
    }

    /// The entries of a loop that one copy of the body covers.
    fn unit(&self, depth: usize) -> usize {
        if depth == self.nest.lane { self.isa.lanes() } else { 1 }
    }

    fn sweep(&mut self, depth: usize) {
        let (size, length) = (self.nest.loops[depth].size, self.nest.loops[depth].unroll * self.unit(depth));
        let (passes, rest) = (size / length, size % length);
        self.covered[depth] = length;
        match passes {
            0 => {}
            1 => {
                self.level(depth + 1);
                self.look_ahead(depth, length as isize);
            }
            _ => self.repeat(depth, passes, length),
        }
        if rest > 0 {
            self.covered[depth] = rest;
            self.level(depth + 1);
        }
        self.look_ahead(depth, -((passes * length) as isize));
    }

    fn look_ahead(&mut self, depth: usize, entries: isize) {
        for (ahead, stream) in self.ahead.iter_mut().zip(&self.nest.streams) {
            *ahead += entries * stream.strides[depth];
        }
    }

    fn repeat(&mut self, depth: usize, passes: usize, length: usize) {
        let is_repeated = |at: usize| self.nest.loops[at].size >= 2 * self.nest.loops[at].unroll * self.unit(at);
        let counter = (depth + 1..self.nest.loops.len()).any(is_repeated).then_some(self.counters + 8 * depth);
        self.isa.set_counter(counter, passes);
        let (top, before) = (self.isa.label(), self.ahead.clone());
        self.level(depth + 1);
        self.look_ahead(depth, length as isize);
        for (stream, (now, before)) in
            self.ahead.iter().zip(&before).enumerate().filter(|(_, (now, before))| now != before)
        {
            self.isa.advance(stream, now - before);
        }
        self.ahead = before;
        self.isa.count_down(counter, top);
    }

    /// The copies of the body that the present pass interleaves along the first loops. Each has an index
    /// for every loop, counted in units. Neighbours differ along the lanes.
    fn copies(&self, loops: usize) -> Vec<Dims> {
        let count = |at: usize| if at < loops { self.covered[at].div_ceil(self.unit(at)) } else { 1 };
        let mut copies: Vec<Dims> = points(&(0..self.covered.len()).map(count).collect::<Dims>()).collect();
        let lane = self.nest.lane;
        sort_by(&mut copies, |a, b| (&a[..lane], &a[lane + 1..]).cmp(&(&b[..lane], &b[lane + 1..])));
        copies
    }

    fn active_lanes(&self, copy: &[usize]) -> usize {
        (self.covered[self.nest.lane] - copy[self.nest.lane] * self.isa.lanes()).min(self.isa.lanes())
    }

    fn span(&self, place: u32, copy: &[usize]) -> Span {
        let Place { stream: at, offset } = self.nest.places[place as usize];
        let stream = &self.nest.streams[at];
        let within: isize =
            (0..copy.len()).map(|depth| (copy[depth] * self.unit(depth)) as isize * stream.strides[depth]).sum();
        let start = Address::Stream(at, offset + self.ahead[at] + within);
        Span { start, stride: stream.strides[self.nest.lane], count: self.active_lanes(copy), element: stream.element }
    }

    fn load(&self, block: &mut Block, span: Span) -> Value {
        let is_whole = self.isa.is_dense(span) && span.count == self.isa.lanes();
        block.value(if is_whole { Source::Memory(span.start) } else { Source::Elements(span) })
    }

    fn constant(&mut self, block: &mut Block, bits: u64) -> Value {
        block.value(Source::Memory(self.isa.constant(&|_| bits)))
    }

    /// The accumulator of a reduction for one copy of the body.
    fn cell(&self, block: &mut Block, reduction: usize, copy: &[usize]) -> Value {
        let cell = self.cells.iter().zip(copy).fold(reduction, |cell, (count, at)| cell * count + at);
        block.value(match cell.checked_sub(self.pinned) {
            Some(slot) => Source::Memory(Address::Workspace(self.first_cell + slot * self.isa.vector_bytes())),
            None => Source::Pinned(cell),
        })
    }

    fn set_cell(&self, block: &mut Block, cell: Value, value: Value) {
        match block.sources[cell] {
            Source::Memory(start) => {
                block.push(Action::Store(registers::whole(self.isa, start)), &[value]);
            }
            _ if value == cell => {}
            _ => _ = block.push_over(Some(cell), Action::Copy, &[value]),
        }
    }

    fn start_reductions(&mut self, block: &mut Block) {
        for at in 0..self.reductions.len() {
            let identity = self.constant(block, identity_bits(self.reductions[at].0, self.nest.is_wide));
            for copy in points(&self.cells) {
                let cell = self.cell(block, at, &copy);
                self.set_cell(block, cell, identity);
            }
        }
    }

    fn finish_reductions(&mut self, block: &mut Block) {
        let (lane, first) = (self.nest.lane, self.nest.first_reduced());
        for (at, (fold, place, add)) in self.reductions.clone().into_iter().enumerate() {
            for mut copy in self.copies(first) {
                let (mut total, mut span) = (self.cell(block, at, &copy), self.span(place, &copy));
                if lane >= first {
                    for vector in 1..self.cells[lane] {
                        copy[lane] = vector;
                        let other = self.cell(block, at, &copy);
                        total = block.fold(fold, total, other);
                    }
                    (total, span.count) = (self.across_lanes(block, fold, total), 1);
                }
                self.store(block, span, total, add.then_some(Fold::Sum));
            }
        }
    }

    /// Folds all lanes into each.
    fn across_lanes(&mut self, block: &mut Block, fold: Fold, mut total: Value) -> Value {
        for distance in (0..self.isa.lanes().ilog2()).rev().map(|bit| 1 << bit) {
            let swapped = block.push(Action::SwapLanes(distance), &[total]);
            total = block.fold(fold, total, swapped);
        }
        total
    }

    /// The body, with its copies interleaved instruction by instruction.
    fn pass(&mut self, block: &mut Block) {
        let copies = self.copies(self.covered.len());
        self.prefetch(&copies);
        self.prefetch_runs(&copies);
        let mut values: Vec<Value> = Vec::with_capacity(self.nest.insts.len() * copies.len());
        let mut reductions = 0;
        for (at, &inst) in self.nest.insts.iter().enumerate() {
            let varies = self.varies[at];
            for (index, copy) in copies.iter().enumerate() {
                let agrees =
                    |other: &Dims| (0..copy.len()).all(|depth| varies >> depth & 1 == 0 || other[depth] == copy[depth]);
                let arg = |reg: u32| values[reg as usize * copies.len() + index];
                let value = match (copies[..index].iter().position(agrees), inst) {
                    (Some(earlier), _) => values[at * copies.len() + earlier],
                    (None, Inst::Const(bits)) => self.constant(block, bits),
                    (None, Inst::Load { place, index: None, .. }) => self.load(block, self.span(place, copy)),
                    (None, Inst::Load { place, index: Some(index), .. }) => {
                        block.push(Action::Gather(self.span(place, copy), self.indices(place, index)), &[arg(index)])
                    }
                    (None, Inst::Apply(opcode, args)) => {
                        block.push(Action::Apply(opcode, self.active_lanes(copy)), &args.map(arg))
                    }
                    (None, Inst::Require(mask)) => block.push(Action::Require(self.active_lanes(copy)), &[arg(mask)]),
                    (None, Inst::Store { place, index: None, value, fold }) => {
                        self.store(block, self.span(place, copy), arg(value), fold)
                    }
                    (None, Inst::Store { place, index: Some(index), value, fold }) => scatter(
                        block,
                        self.span(place, copy),
                        self.indices(place, index),
                        [value, index].map(arg),
                        fold,
                    ),
                    (None, Inst::Reduce { value, factor, .. }) => {
                        self.accumulate(block, reductions, copy, arg(value), factor.map(arg))
                    }
                };
                values.push(value);
            }
            reductions += usize::from(matches!(inst, Inst::Reduce { .. }));
        }
    }

    /// Asks for the lines that a later pass will read, where the innermost loop takes strides too long for
    /// the processor to follow.
    fn prefetch(&mut self, copies: &[Dims]) {
        let (nest, innermost) = (self.nest, self.covered.len() - 1);
        let mut lines = BTreeMap::new();
        for inst in
            nest.insts.iter().filter(|_| innermost != nest.lane && nest.loops[innermost].size > 4 * PREFETCH_DISTANCE)
        {
            let &Inst::Load { place, index: None, .. } = inst else { continue };
            for copy in copies {
                let Address::Stream(stream, offset) = self.span(place, copy).start else { continue };
                let stride = nest.streams[stream].strides[innermost];
                if stride.unsigned_abs() >= MAX_FOLLOWED_STRIDE {
                    lines.insert(
                        (stream, (offset - self.ahead[stream]) / LINE as isize),
                        offset + PREFETCH_DISTANCE as isize * stride,
                    );
                }
            }
        }
        for (&(stream, _), &offset) in lines.iter().filter(|_| lines.len() <= MAX_PREFETCHED) {
            self.isa.prefetch(Address::Stream(stream, offset));
        }
    }

    /// Asks for the next lines of each run of memory, where rows are too short and too many for the processor to follow.
    fn prefetch_runs(&mut self, copies: &[Dims]) {
        for place in self.nest.prefetched_runs() {
            for copy in copies {
                let Address::Stream(stream, offset) = self.span(place, copy).start else { continue };
                self.isa.prefetch(Address::Stream(stream, offset + PREFETCHED_BYTES));
            }
        }
    }

    fn indices(&self, place: u32, index: u32) -> Indices {
        let indexing = self.nest.stream(place).indexing.expect("the place is indexed");
        Indices { indexing, are_shared: self.varies[index as usize] >> self.nest.lane & 1 == 0 }
    }

    fn store(&self, block: &mut Block, span: Span, mut value: Value, fold: Option<Fold>) -> Value {
        if let Some(fold) = fold {
            let old = self.load(block, span);
            value = block.fold(fold, old, value);
        }
        block.push(Action::Store(span), &[value])
    }

    fn accumulate(
        &mut self,
        block: &mut Block,
        reduction: usize,
        copy: &[usize],
        value: Value,
        factor: Option<Value>,
    ) -> Value {
        let (fold, cell, active) =
            (self.reductions[reduction].0, self.cell(block, reduction, copy), self.active_lanes(copy));
        let has_idle_lanes = active < self.isa.lanes() && self.nest.loops[self.nest.lane].is_reduced;
        let total = match factor {
            Some(factor) if !has_idle_lanes => {
                block.push_over(Some(cell), Action::Apply(Opcode::MulAdd, active), &[value, factor, cell])
            }
            _ => {
                let mut term = factor.map_or(value, |factor| block.apply(Opcode::Mul, &[value, factor]));
                if has_idle_lanes {
                    let mask = block
                        .value(Source::Memory(self.isa.constant(&|lane| if lane < active { u64::MAX } else { 0 })));
                    let identity = self.constant(block, identity_bits(fold, self.nest.is_wide));
                    term = block.apply(Opcode::Select, &[mask, term, identity]);
                }
                block.fold(fold, cell, term)
            }
        };
        self.set_cell(block, cell, total);
        total
    }
}

/// Lanes that share their index, and do not meet, move as one vector.
fn scatter(block: &mut Block, span: Span, indices: Indices, [value, index]: [Value; 2], fold: Option<Fold>) -> Value {
    let indices = Indices { are_shared: indices.are_shared && (span.stride != 0 || span.count == 1), ..indices };
    match fold.filter(|_| indices.are_shared) {
        Some(fold) => {
            let old = block.push(Action::Gather(span, indices), &[index]);
            let new = block.fold(fold, old, value);
            block.push(Action::Scatter(span, indices, None), &[new, index])
        }
        None => block.push(Action::Scatter(span, indices, fold), &[value, index]),
    }
}
