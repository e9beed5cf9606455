//! The portable back end. Each instruction is a vectorised loop over a tile of lanes.

use std::slice;

use super::eager_kernel;
use crate::compile::kernel::{Fold, Inst, Kernel, Opcode, Place, Rounding, true_bits};
use crate::cpu::math::Float;
use crate::cpu::vectorized;
use crate::ir::Comparison;

/// Lanes in a register: enough to hide the decoding, and few enough for the registers to stay in a cache.
const TILE: usize = 128;

/// A kernel's instructions, each with the register that it writes.
pub(super) struct Interpreted {
    /// Their arguments are registers too.
    steps: Vec<(Inst, usize)>,
    constants: Vec<(u64, usize)>,
    /// With their accumulators.
    reductions: Vec<((Fold, u32, bool), usize)>,
    registers: usize,
}

impl Interpreted {
    /// A register is used again after the last reader of its value. Constants and accumulators keep theirs.
    pub fn new(kernel: &Kernel) -> Self {
        let mut last_readers = vec![0; kernel.insts.len()];
        kernel.insts.iter().enumerate().for_each(|(at, inst)| inst.for_each_arg(|arg| last_readers[arg] = at));
        let mut this = Self { steps: vec![], constants: vec![], reductions: vec![], registers: 0 };
        let (mut assigned, mut free) = (Vec::with_capacity(last_readers.len()), vec![]);
        for (at, &inst) in kernel.insts.iter().enumerate() {
            let is_permanent = matches!(inst, Inst::Const(_) | Inst::Reduce { .. });
            let register = free.pop_if(|_| !is_permanent).unwrap_or(this.registers);
            this.registers = this.registers.max(register + 1);
            assigned.push(register);
            let mut step = inst;
            step.args_mut().for_each(|arg| *arg = assigned[*arg as usize] as u32);
            match inst {
                Inst::Const(bits) => this.constants.push((bits, register)),
                Inst::Reduce { fold, place, add, .. } => this.reductions.push(((fold, place, add), register)),
                Inst::Store { .. } | Inst::Require(_) => free.push(register),
                Inst::Load { .. } | Inst::Apply(..) => {}
            }
            this.steps.extend((!matches!(inst, Inst::Const(_))).then_some((step, register)));
            inst.for_each_arg(|arg| {
                if last_readers[arg] == at && !matches!(kernel.insts[arg], Inst::Const(_)) {
                    last_readers[arg] = 0;
                    free.push(assigned[arg]);
                }
            });
        }
        this
    }

    /// # Safety
    /// As for `Routine::run`.
    pub unsafe fn run(&self, kernel: &Kernel, pointers: Vec<*mut u8>) -> bool {
        if kernel.is_wide {
            Machine::<f64>::new(self, kernel, pointers).level(0)
        } else {
            Machine::<f32>::new(self, kernel, pointers).level(0)
        }
    }
}

/// One run of a kernel. Each stream's pointer reaches all its places throughout the loops that are not entered.
struct Machine<'a, T> {
    program: &'a Interpreted,
    kernel: &'a Kernel,
    pointers: Vec<*mut u8>,
    registers: Vec<T>,
    /// The lanes in a register.
    width: usize,
    /// The lanes in use in this pass.
    lanes: usize,
}

impl<'a, T: Float> Machine<'a, T> {
    fn new(program: &'a Interpreted, kernel: &'a Kernel, pointers: Vec<*mut u8>) -> Self {
        let width = kernel.loops[kernel.lane].size.min(TILE);
        let registers = vec![T::ZERO; program.registers * width];
        let mut machine = Self { program, kernel, pointers, registers, width, lanes: width };
        program.constants.iter().for_each(|&(bits, register)| machine.fill(register, bits));
        machine
    }

    fn fill(&mut self, register: usize, bits: u64) {
        self.registers[register * self.width..][..self.width].fill(T::ZERO.with_bits(bits));
    }

    fn level(&mut self, depth: usize) -> bool {
        let reductions = if depth == self.kernel.first_reduced() { &self.program.reductions[..] } else { &[] };
        reductions.iter().for_each(|&((fold, ..), register)| self.fill(register, fold.identity(self.kernel.is_wide)));
        let held = if depth < self.kernel.loops.len() {
            self.sweep(depth)
        } else {
            vectorized(
                #[inline(always)]
                || self.pass(),
            )
        };
        reductions.iter().for_each(|&(reduction, register)| self.finish(reduction, register));
        held
    }

    fn sweep(&mut self, depth: usize) -> bool {
        let (size, is_lane) = (self.kernel.loops[depth].size, depth == self.kernel.lane);
        let (step, mut done) = (if is_lane { self.width } else { 1 }, 0);
        let mut held = true;
        while held && done < size {
            if is_lane {
                self.lanes = step.min(size - done);
            }
            held = self.level(depth + 1);
            self.advance(depth, step as isize);
            done += step;
        }
        self.advance(depth, -(done as isize));
        held
    }

    fn advance(&mut self, depth: usize, entries: isize) {
        for (pointer, stream) in self.pointers.iter_mut().zip(&self.kernel.streams) {
            *pointer = pointer.wrapping_offset(stream.strides[depth] * entries);
        }
    }

    /// Stores an accumulator, after folding its lanes pairwise if they run along a reduced loop.
    fn finish(&mut self, (fold, place, add): (Fold, u32, bool), register: usize) {
        let (memory, is_reduced) = (self.memory(place), self.kernel.loops[self.kernel.lane].is_reduced);
        let totals = &mut self.registers[register * self.width..][..self.width];
        let mut lanes = if is_reduced { self.width } else { self.lanes };
        while is_reduced && lanes > 1 {
            let (low, high) = totals[..lanes].split_at_mut(lanes.div_ceil(2));
            lanes = low.len();
            accumulate(fold, low, high);
        }
        memory.store(&totals[..lanes], add);
    }

    #[inline(always)]
    fn memory(&self, place: u32) -> Memory {
        let Place { stream, offset } = self.kernel.places[place as usize];
        let (start, stream) = (self.pointers[stream].wrapping_offset(offset), &self.kernel.streams[stream]);
        Memory { start, stride: stream.strides[self.kernel.lane], is_bool: stream.is_bool }
    }

    #[inline(always)]
    fn pass(&mut self) -> bool {
        let (file, width, lanes) = (self.registers.as_mut_ptr(), self.width, self.lanes);
        // SAFETY: the register exists, and is not the one that the instruction writes.
        let read = |register: u32| unsafe { slice::from_raw_parts(file.add(register as usize * width), lanes) };
        for &(inst, register) in &self.program.steps {
            // SAFETY: the register exists, and is none of the instruction's arguments.
            let out = unsafe { slice::from_raw_parts_mut(file.add(register * width), lanes) };
            match inst {
                Inst::Const(_) => {}
                Inst::Load { place } => self.memory(place).load(out),
                Inst::Apply(opcode, [a, b, c]) => apply(opcode, out, read(a), read(b), read(c)),
                Inst::Store { place, value, add } => self.memory(place).store(read(value), add),
                Inst::Reduce { fold, value, factor: None, .. } => accumulate(fold, out, read(value)),
                Inst::Reduce { value, factor: Some(factor), .. } => {
                    for ((sum, a), b) in out.iter_mut().zip(read(value)).zip(read(factor)) {
                        *sum = a.mul_add(*b, *sum);
                    }
                }
                Inst::Require(mask) if read(mask).iter().all(|lane| lane.has_sign_bit()) => {}
                Inst::Require(_) => return false,
            }
        }
        true
    }
}

/// The elements that the lanes in use stand for.
struct Memory {
    start: *mut u8,
    /// In bytes.
    stride: isize,
    is_bool: bool,
}

impl Memory {
    #[inline(always)]
    fn load<T: Float>(&self, out: &mut [T]) {
        let (count, is_dense) = (out.len(), self.stride == size_of::<T>() as isize);
        let at = |lane: usize| self.start.wrapping_offset(lane as isize * self.stride);
        // SAFETY: there is an element for each lane in use: see `Machine`.
        unsafe {
            match self.stride {
                _ if self.is_bool => out.iter_mut().enumerate().for_each(|(lane, x)| *x = mask(*at(lane) != 0)),
                0 => out.fill(*self.start.cast()),
                _ if is_dense => out.copy_from_slice(slice::from_raw_parts(self.start.cast(), count)),
                _ => out.iter_mut().enumerate().for_each(|(lane, x)| *x = *at(lane).cast()),
            }
        }
    }

    #[inline(always)]
    fn store<T: Float>(&self, values: &[T], add: bool) {
        let lanes =
            values.iter().enumerate().map(|(lane, &x)| (self.start.wrapping_offset(lane as isize * self.stride), x));
        // SAFETY: as in `load`, and nothing else uses these elements.
        unsafe {
            if self.is_bool {
                lanes.for_each(|(at, x)| *at = x.has_sign_bit().into());
            } else if add {
                lanes.for_each(|(at, x)| *at.cast() = *at.cast::<T>() + x);
            } else if self.stride == size_of::<T>() as isize {
                self.start.cast::<T>().copy_from_nonoverlapping(values.as_ptr(), values.len());
            } else {
                lanes.for_each(|(at, x)| *at.cast() = x);
            }
        }
    }
}

#[inline(always)]
fn mask<T: Float>(holds: bool) -> T {
    T::ZERO.with_bits(if holds { true_bits(size_of::<T>() == 8) } else { 0 })
}

#[inline(always)]
fn integer<T: Float>(lane: T) -> i64 {
    lane.into_scalar().to_bits().cast_signed()
}

#[inline(always)]
fn accumulate<T: Float>(fold: Fold, totals: &mut [T], values: &[T]) {
    macro_rules! each {
        ($combine:expr) => {
            for (total, &value) in totals.iter_mut().zip(values) {
                *total = $combine(*total, value);
            }
        };
    }
    match fold {
        Fold::Sum => each!(T::add),
        Fold::Product => each!(T::mul),
        Fold::Max => each!(T::larger),
        Fold::Min => each!(T::smaller),
        Fold::Any => each!(T::or),
        Fold::All => each!(T::and),
    }
}

#[inline(always)]
fn apply<T: Float>(opcode: Opcode, out: &mut [T], a: &[T], b: &[T], c: &[T]) {
    macro_rules! each {
        (|$a:ident, $b:pat_param, $c:pat_param| $formula:expr) => {
            for (((out, &$a), &$b), &$c) in out.iter_mut().zip(a).zip(b).zip(c) {
                *out = $formula;
            }
        };
    }
    match opcode {
        Opcode::Add => each!(|a, b, _| a + b),
        Opcode::Sub => each!(|a, b, _| a - b),
        Opcode::Mul => each!(|a, b, _| a * b),
        Opcode::Div => each!(|a, b, _| a / b),
        Opcode::MulAdd => each!(|a, b, c| a.mul_add(b, c)),
        Opcode::Min => each!(|a, b, _| b.at_most(a)),
        Opcode::Max => each!(|a, b, _| b.at_least(a)),
        Opcode::Sqrt => each!(|a, _, _| a.sqrt()),
        Opcode::Round(Rounding::ToEven) => each!(|a, _, _| a.round_ties_even()),
        Opcode::Round(Rounding::Down) => each!(|a, _, _| a.floor()),
        Opcode::Round(Rounding::Up) => each!(|a, _, _| a.ceil()),
        Opcode::Round(Rounding::ToZero) => each!(|a, _, _| a.trunc()),
        Opcode::Compare(Comparison::Eq) => each!(|a, b, _| mask(a.equals(b))),
        Opcode::Compare(Comparison::Ne) => each!(|a, b, _| mask(!a.equals(b))),
        Opcode::Compare(Comparison::Lt) => each!(|a, b, _| mask(a.is_below(b))),
        Opcode::Compare(Comparison::Le) => each!(|a, b, _| mask(a <= b)),
        Opcode::Select => each!(|a, b, c| T::select(a.has_sign_bit(), b, c)),
        Opcode::And => each!(|a, b, _| a.and(b)),
        Opcode::Or => each!(|a, b, _| a.or(b)),
        Opcode::Xor => each!(|a, b, _| a.xor(b)),
        Opcode::AddBits => each!(|a, b, _| a.add_bits(b)),
        Opcode::SubBits => each!(|a, b, _| a.sub_bits(b)),
        Opcode::ShiftLeft(count) => each!(|a, _, _| a.shift_left(count.into())),
        Opcode::ShiftRight(count) => each!(|a, _, _| a.shift_right(count.into())),
        Opcode::EqualIntegers => each!(|a, b, _| mask(integer(a) == integer(b))),
        Opcode::GreaterInteger => each!(|a, b, _| mask(integer(a) > integer(b))),
        Opcode::Mend(..) if !b.iter().any(|lane| lane.has_sign_bit()) => out.copy_from_slice(c),
        Opcode::Call(function, dtype) | Opcode::Mend(function, dtype) => {
            let inputs = [a, b, c].map(|arg| arg.as_ptr().cast());
            // SAFETY: the registers are equally long, their lanes are as wide as the dtype, and `out` is apart.
            unsafe { eager_kernel(function, dtype).run(out.len(), out.as_mut_ptr().cast(), inputs) };
        }
    }
}
