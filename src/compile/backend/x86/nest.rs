//! A kernel's loops. Each runs its whole passes, and then a shorter copy of its body for what is left.

use std::collections::BTreeMap;

use iced_x86::{Code, Instruction};

use super::assembler::{Address, Assembler, COUNTER, slot};
use super::block::{Action, Block, Source, Value};
use super::vectors::Span;
use super::{LINE, registers, workspace};
use crate::compile::access::points;
use crate::compile::kernel::{Fold, Inst, Kernel, Opcode, Place};
use crate::ir::Dims;

/// In bytes, in passes and in lines.
const LONGEST_FOLLOWED_STRIDE: usize = 512;
const PREFETCH_DISTANCE: usize = 6;
const MOST_PREFETCHED: usize = 8;

struct Nest<'a> {
    asm: &'a mut Assembler,
    kernel: &'a Kernel,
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

/// Emits a function. Gives its position and the bytes of workspace that it needs, if it has an encoding.
pub(super) fn emit(asm: &mut Assembler, kernel: &Kernel) -> Option<(usize, usize)> {
    (asm.is_wide, asm.is_sound) = (kernel.is_wide, true);
    let entry = asm.position;
    asm.enter(kernel.streams.len());
    let mut nest = Nest::new(asm, kernel);
    nest.level(0);
    let end = nest.end;
    asm.leave();
    asm.is_sound.then_some((entry, end))
}

impl<'a> Nest<'a> {
    fn new(asm: &'a mut Assembler, kernel: &'a Kernel) -> Self {
        let (mut varies, reductions): (Vec<u64>, Vec<_>) =
            (Vec::with_capacity(kernel.insts.len()), kernel.reductions().collect());
        for &inst in kernel.insts.iter() {
            let mut loops = match inst {
                Inst::Load { place } => {
                    let strides = &kernel.streams[kernel.places[place as usize].stream].strides;
                    strides.iter().rev().fold(0, |loops, &stride| loops << 1 | u64::from(stride != 0))
                }
                Inst::Store { .. } | Inst::Reduce { .. } => u64::MAX,
                Inst::Const(_) | Inst::Apply(..) | Inst::Require(_) => 0,
            };
            inst.for_each_arg(|arg| loops |= varies[arg]);
            varies.push(loops);
        }
        let cells: Dims = kernel.loops.iter().map(|each| each.unroll).collect();
        let count = reductions.len() * cells.iter().product::<usize>();
        let has_arithmetic = kernel.insts.iter().any(|inst| matches!(inst, Inst::Apply(..)));
        let pinned = count.min(asm.registers() * if has_arithmetic { 2 } else { 3 } / 4);
        let counters = workspace::POINTERS + 8 * kernel.streams.len();
        let first_cell = (counters + 8 * kernel.loops.len()).next_multiple_of(LINE);
        let first_spill = first_cell + (count - pinned) * asm.vector_bytes();
        let (covered, ahead) = (Dims::from_elem(1, cells.len()), vec![0; kernel.streams.len()]);
        Self {
            asm,
            kernel,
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
        self.end = self.end.max(registers::emit(self.asm, &block, self.pinned, self.first_spill));
    }

    fn level(&mut self, depth: usize) {
        let reduces = depth == self.kernel.first_reduced() && !self.reductions.is_empty();
        if reduces {
            self.block(Self::start_reductions);
        }
        if depth == self.kernel.loops.len() {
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
        if depth == self.kernel.lane { self.asm.lanes() } else { 1 }
    }

    fn sweep(&mut self, depth: usize) {
        let (size, length) = (self.kernel.loops[depth].size, self.kernel.loops[depth].unroll * self.unit(depth));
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
        self.ahead
            .iter_mut()
            .zip(&self.kernel.streams)
            .for_each(|(ahead, stream)| *ahead += entries * stream.strides[depth]);
    }

    fn repeat(&mut self, depth: usize, passes: usize, length: usize) {
        let is_repeated = |at: usize| self.kernel.loops[at].size >= 2 * self.kernel.loops[at].unroll * self.unit(at);
        let counter = (depth + 1..self.kernel.loops.len()).any(is_repeated).then(|| slot(self.counters + 8 * depth));
        self.asm.put(Instruction::with2(Code::Mov_r64_imm64, COUNTER, passes as u64));
        counter.into_iter().for_each(|slot| self.asm.put(Instruction::with2(Code::Mov_rm64_r64, slot, COUNTER)));
        let (top, before) = (self.asm.position, self.ahead.clone());
        self.level(depth + 1);
        self.look_ahead(depth, length as isize);
        for (stream, (now, before)) in
            self.ahead.iter().zip(&before).enumerate().filter(|(_, (now, before))| now != before)
        {
            self.asm.advance(stream, now - before);
        }
        self.ahead = before;
        self.asm.put(
            counter
                .map_or(Instruction::with1(Code::Dec_rm64, COUNTER), |slot| Instruction::with1(Code::Dec_rm64, slot)),
        );
        self.asm.jump(Code::Jne_rel32_64, top);
    }

    /// The copies of the body that the present pass interleaves along the first loops. Each has an index
    /// for every loop, counted in units. Neighbours differ along the lanes.
    fn copies(&self, loops: usize) -> Vec<Dims> {
        let count = |at: usize| if at < loops { self.covered[at].div_ceil(self.unit(at)) } else { 1 };
        let mut copies: Vec<Dims> = points(&(0..self.covered.len()).map(count).collect::<Dims>()).collect();
        let lane = self.kernel.lane;
        copies.sort_by(|a, b| (&a[..lane], &a[lane + 1..]).cmp(&(&b[..lane], &b[lane + 1..])));
        copies
    }

    fn active_lanes(&self, copy: &[usize]) -> usize {
        (self.covered[self.kernel.lane] - copy[self.kernel.lane] * self.asm.lanes()).min(self.asm.lanes())
    }

    fn span(&self, place: u32, copy: &[usize]) -> Span {
        let Place { stream: at, offset } = self.kernel.places[place as usize];
        let stream = &self.kernel.streams[at];
        let within: isize =
            (0..copy.len()).map(|depth| (copy[depth] * self.unit(depth)) as isize * stream.strides[depth]).sum();
        let start = Address::Stream(at, offset + self.ahead[at] + within);
        Span {
            start,
            stride: stream.strides[self.kernel.lane],
            count: self.active_lanes(copy),
            is_bool: stream.is_bool,
        }
    }

    fn load(&self, block: &mut Block, span: Span) -> Value {
        let is_whole = self.asm.is_dense(span) && span.count == self.asm.lanes();
        block.value(if is_whole { Source::Memory(span.start) } else { Source::Elements(span) })
    }

    fn constant(&mut self, block: &mut Block, bits: u64) -> Value {
        block.value(Source::Memory(self.asm.constant(|_| bits)))
    }

    /// The accumulator of a reduction for one copy of the body.
    fn cell(&self, block: &mut Block, reduction: usize, copy: &[usize]) -> Value {
        let cell = self.cells.iter().zip(copy).fold(reduction, |cell, (count, at)| cell * count + at);
        block.value(match cell.checked_sub(self.pinned) {
            Some(slot) => Source::Memory(Address::Workspace(self.first_cell + slot * self.asm.vector_bytes())),
            None => Source::Pinned(cell),
        })
    }

    fn set_cell(&self, block: &mut Block, cell: Value, value: Value) {
        match block.sources[cell] {
            Source::Memory(start) => {
                let span =
                    Span { start, stride: self.asm.lane_bytes() as isize, count: self.asm.lanes(), is_bool: false };
                block.push(Action::Store(span), &[value]);
            }
            _ if value == cell => {}
            _ => _ = block.push_over(Some(cell), Action::Copy, &[value]),
        }
    }

    fn start_reductions(&mut self, block: &mut Block) {
        for at in 0..self.reductions.len() {
            let identity = self.constant(block, self.reductions[at].0.identity(self.kernel.is_wide));
            for copy in points(&self.cells) {
                let cell = self.cell(block, at, &copy);
                self.set_cell(block, cell, identity);
            }
        }
    }

    fn finish_reductions(&mut self, block: &mut Block) {
        let (lane, first) = (self.kernel.lane, self.kernel.first_reduced());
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
                self.store(block, span, total, add);
            }
        }
    }

    /// Folds all lanes into each.
    fn across_lanes(&mut self, block: &mut Block, fold: Fold, mut total: Value) -> Value {
        let is_wide = self.kernel.is_wide;
        for distance in (0..self.asm.lanes().ilog2()).rev().map(|bit| 1 << bit) {
            let words = |lane: usize| {
                let other = (lane ^ distance) as u64;
                if is_wide { (2 * other) | (2 * other + 1) << 32 } else { other }
            };
            let indices = block.value(Source::Memory(self.asm.constant(words)));
            let swapped = block.push(Action::Permute, &[indices, total]);
            total = block.fold(fold, total, swapped);
        }
        total
    }

    /// The body, with its copies interleaved instruction by instruction.
    fn pass(&mut self, block: &mut Block) {
        let copies = self.copies(self.covered.len());
        self.prefetch(&copies);
        let mut values: Vec<Value> = Vec::with_capacity(self.kernel.insts.len() * copies.len());
        let mut reductions = 0;
        for (at, &inst) in self.kernel.insts.iter().enumerate() {
            let varies = self.varies[at];
            for (index, copy) in copies.iter().enumerate() {
                let agrees =
                    |other: &Dims| (0..copy.len()).all(|depth| varies >> depth & 1 == 0 || other[depth] == copy[depth]);
                let arg = |reg: u32| values[reg as usize * copies.len() + index];
                let value = match (copies[..index].iter().position(agrees), inst) {
                    (Some(earlier), _) => values[at * copies.len() + earlier],
                    (None, Inst::Const(bits)) => self.constant(block, bits),
                    (None, Inst::Load { place }) => self.load(block, self.span(place, copy)),
                    (None, Inst::Apply(opcode, args)) => {
                        block.push(Action::Apply(opcode, self.active_lanes(copy)), &args.map(arg))
                    }
                    (None, Inst::Require(mask)) => block.push(Action::Require(self.active_lanes(copy)), &[arg(mask)]),
                    (None, Inst::Store { place, value, add }) => {
                        self.store(block, self.span(place, copy), arg(value), add)
                    }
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
        let (kernel, innermost) = (self.kernel, self.covered.len() - 1);
        let mut lines = BTreeMap::new();
        for inst in kernel
            .insts
            .iter()
            .filter(|_| innermost != kernel.lane && kernel.loops[innermost].size > 4 * PREFETCH_DISTANCE)
        {
            let &Inst::Load { place } = inst else { continue };
            for copy in copies {
                let Address::Stream(stream, offset) = self.span(place, copy).start else { continue };
                let stride = kernel.streams[stream].strides[innermost];
                if stride.unsigned_abs() >= LONGEST_FOLLOWED_STRIDE {
                    lines.insert(
                        (stream, (offset - self.ahead[stream]) / LINE as isize),
                        offset + PREFETCH_DISTANCE as isize * stride,
                    );
                }
            }
        }
        for (&(stream, _), &offset) in lines.iter().filter(|_| lines.len() <= MOST_PREFETCHED) {
            let line = self.asm.memory(Address::Stream(stream, offset));
            self.asm.put(Instruction::with1(Code::Prefetcht0_m8, line));
        }
    }

    fn store(&self, block: &mut Block, span: Span, mut value: Value, add: bool) -> Value {
        if add {
            let old = self.load(block, span);
            value = block.apply(Opcode::Add, &[old, value]);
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
        let has_idle_lanes = active < self.asm.lanes() && self.kernel.loops[self.kernel.lane].is_reduced;
        let total = match factor {
            Some(factor) if !has_idle_lanes => {
                block.push_over(Some(cell), Action::Apply(Opcode::MulAdd, active), &[value, factor, cell])
            }
            _ => {
                let mut term = factor.map_or(value, |factor| block.apply(Opcode::Mul, &[value, factor]));
                if has_idle_lanes {
                    let mask = block.value(Source::Memory(self.asm.first_lanes(active)));
                    let identity = self.constant(block, fold.identity(self.kernel.is_wide));
                    term = block.apply(Opcode::Select, &[mask, term, identity]);
                }
                block.fold(fold, cell, term)
            }
        };
        self.set_cell(block, cell, total);
        total
    }
}
