//! The portable back end. Each instruction is a vectorised loop over a block of lanes.

use std::slice;

use crate::cpu::legalize::{Inst, Opcode, Rounding, identity_bits, true_bits};
use crate::cpu::schedule::{Element, Indexing, Nest, Place};
use crate::eager::vectorized;
use crate::ir::Comparison;
use crate::math::Float;
use crate::program::Fold;

/// Lanes in a register: enough to hide the decoding, and few enough for the registers to stay in a cache.
const BLOCK: usize = 128;

/// A nest's instructions, each with the register that it writes.
pub struct Interpreted {
    /// Their arguments are registers too.
    steps: Vec<(Inst, usize)>,
    constants: Vec<(u64, usize)>,
    /// With their accumulators.
    reductions: Vec<((Fold, u32, bool), usize)>,
    registers: usize,
}

impl Interpreted {
    /// A register is used again after the last reader of its value. Constants and accumulators keep theirs.
    pub fn new(nest: &Nest) -> Self {
        let mut last_readers = vec![0; nest.insts.len()];
        for (at, inst) in nest.insts.iter().enumerate() {
            inst.for_each_arg(|arg| last_readers[arg] = at);
        }
        let mut this = Self { steps: vec![], constants: vec![], reductions: vec![], registers: 0 };
        let (mut assigned, mut free) = (Vec::with_capacity(last_readers.len()), vec![]);
        for (at, &inst) in nest.insts.iter().enumerate() {
            let is_permanent = matches!(inst, Inst::Const(_) | Inst::Reduce { .. });
            let register = free.pop_if(|_| !is_permanent).unwrap_or(this.registers);
            this.registers = this.registers.max(register + 1);
            assigned.push(register);
            let mut step = inst;
            for arg in step.args_mut() {
                *arg = assigned[*arg as usize] as u32;
            }
            match inst {
                Inst::Const(bits) => this.constants.push((bits, register)),
                Inst::Reduce { fold, place, add, .. } => this.reductions.push(((fold, place, add), register)),
                Inst::Store { .. } | Inst::Require(_) => free.push(register),
                Inst::Load { .. } | Inst::Apply(..) => {}
            }
            this.steps.extend((!matches!(inst, Inst::Const(_))).then_some((step, register)));
            inst.for_each_arg(|arg| {
                if last_readers[arg] == at && !matches!(nest.insts[arg], Inst::Const(_)) {
                    last_readers[arg] = 0;
                    free.push(assigned[arg]);
                }
            });
        }
        this
    }

    /// # Safety
    /// As for `CompiledKernel::run`.
    pub unsafe fn run(&self, nest: &Nest, pointers: Vec<*mut u8>) -> bool {
        if nest.is_wide {
            Machine::<f64>::new(self, nest, pointers).level(0)
        } else {
            Machine::<f32>::new(self, nest, pointers).level(0)
        }
    }
}

/// One run of a nest. Each stream's pointer reaches all its places throughout the loops that are not entered.
struct Machine<'a, T> {
    program: &'a Interpreted,
    nest: &'a Nest,
    pointers: Vec<*mut u8>,
    registers: Vec<T>,
    /// The lanes in a register.
    width: usize,
    /// The lanes in use in this pass.
    lanes: usize,
}

impl<'a, T: Float> Machine<'a, T> {
    fn new(program: &'a Interpreted, nest: &'a Nest, pointers: Vec<*mut u8>) -> Self {
        let width = nest.loops[nest.lane].size.min(BLOCK);
        let registers = vec![T::ZERO; program.registers * width];
        let mut machine = Self { program, nest, pointers, registers, width, lanes: width };
        for &(bits, register) in &program.constants {
            machine.fill(register, bits);
        }
        machine
    }

    fn fill(&mut self, register: usize, bits: u64) {
        self.registers[register * self.width..][..self.width].fill(T::ZERO.with_bits(bits));
    }

    fn level(&mut self, depth: usize) -> bool {
        let reductions = if depth == self.nest.first_reduced() { &self.program.reductions[..] } else { &[] };
        for &((fold, ..), register) in reductions {
            self.fill(register, identity_bits(fold, self.nest.is_wide));
        }
        let held = if depth < self.nest.loops.len() {
            self.sweep(depth)
        } else {
            vectorized(
                #[inline(always)]
                || self.pass(),
            )
        };
        for &(reduction, register) in reductions {
            self.finish(reduction, register);
        }
        held
    }

    fn sweep(&mut self, depth: usize) -> bool {
        let (size, is_lane) = (self.nest.loops[depth].size, depth == self.nest.lane);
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
        for (pointer, stream) in self.pointers.iter_mut().zip(&self.nest.streams) {
            *pointer = pointer.wrapping_offset(stream.strides[depth] * entries);
        }
    }

    /// Stores an accumulator, after folding its lanes pairwise if they run along a reduced loop.
    fn finish(&mut self, (fold, place, add): (Fold, u32, bool), register: usize) {
        let (memory, is_reduced) = (self.memory(place), self.nest.loops[self.nest.lane].is_reduced);
        let totals = &mut self.registers[register * self.width..][..self.width];
        let mut lanes = if is_reduced { self.width } else { self.lanes };
        while is_reduced && lanes > 1 {
            let (low, high) = totals[..lanes].split_at_mut(lanes.div_ceil(2));
            lanes = low.len();
            accumulate(fold, low, high);
        }
        memory.store(&totals[..lanes], None, add.then_some(Fold::Sum));
    }

    #[inline(always)]
    fn memory(&self, place: u32) -> Memory {
        let Place { stream, offset } = self.nest.places[place as usize];
        let (start, stream) = (self.pointers[stream].wrapping_offset(offset), &self.nest.streams[stream]);
        Memory { start, stride: stream.strides[self.nest.lane], element: stream.element, indexing: stream.indexing }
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
                Inst::Load { place, index: Some(index), .. } | Inst::Store { place, index: Some(index), .. }
                    if !self.memory(place).has_entries(read(index)) =>
                {
                    return false;
                }
                Inst::Load { place, index, .. } => self.memory(place).load(out, index.map(read)),
                Inst::Apply(opcode, [a, b, c]) => apply(opcode, out, read(a), read(b), read(c)),
                Inst::Store { place, index, value, fold } => {
                    self.memory(place).store(read(value), index.map(read), fold)
                }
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
    element: Element,
    indexing: Option<Indexing>,
}

impl Memory {
    fn has_entries<T: Float>(&self, indices: &[T]) -> bool {
        let size = self.indexing.map_or(0, |indexing| indexing.size as i64);
        indices.iter().all(|&index| (0..size).contains(&integer(index)))
    }

    #[inline(always)]
    fn is_dense<T>(&self, indices: Option<&[T]>) -> bool {
        self.element == Element::Lane && self.stride == size_of::<T>() as isize && indices.is_none()
    }

    #[inline(always)]
    fn address<T: Float>(&self, lane: usize, indices: Option<&[T]>) -> *mut u8 {
        let chosen =
            indices.zip(self.indexing).map_or(0, |(indices, along)| integer(indices[lane]) as isize * along.stride);
        self.start.wrapping_offset(lane as isize * self.stride + chosen)
    }

    /// # Safety
    /// The address is that of an element.
    #[inline(always)]
    unsafe fn read<T: Float>(&self, address: *mut u8) -> T {
        // SAFETY: the caller vouches for it.
        unsafe {
            match self.element {
                Element::Lane => *address.cast(),
                Element::Bool => mask(*address != 0),
                Element::Single => T::ZERO.lit((*address.cast::<f32>()).into()),
            }
        }
    }

    /// Indices must be in range.
    #[inline(always)]
    fn load<T: Float>(&self, out: &mut [T], indices: Option<&[T]>) {
        // SAFETY: there is an element for each lane in use: see `Machine`.
        unsafe {
            if self.is_dense(indices) {
                out.copy_from_slice(slice::from_raw_parts(self.start.cast(), out.len()));
            } else if self.stride == 0 && indices.is_none() {
                out.fill(self.read(self.start));
            } else {
                for (lane, x) in out.iter_mut().enumerate() {
                    *x = self.read(self.address(lane, indices));
                }
            }
        }
    }

    /// Indices must be in range.
    #[inline(always)]
    fn store<T: Float>(&self, values: &[T], indices: Option<&[T]>, fold: Option<Fold>) {
        // SAFETY: as in `load`, and nothing else uses these elements.
        unsafe {
            if self.is_dense(indices) {
                let elements = slice::from_raw_parts_mut(self.start.cast(), values.len());
                return if let Some(fold) = fold {
                    accumulate(fold, elements, values)
                } else {
                    elements.copy_from_slice(values)
                };
            }
            for (lane, &value) in values.iter().enumerate() {
                let address = self.address(lane, indices);
                let new = match fold {
                    None => value,
                    Some(Fold::Any) => value.or(self.read(address)),
                    Some(Fold::IntegerSum) => value.add_bits(self.read(address)),
                    Some(_) => value + self.read(address),
                };
                match self.element {
                    Element::Lane => *address.cast() = new,
                    Element::Bool => *address = new.has_sign_bit().into(),
                    Element::Single => *address.cast() = f64::from_bits(bits(new)) as f32,
                }
            }
        }
    }
}

#[inline(always)]
fn mask<T: Float>(holds: bool) -> T {
    T::ZERO.with_bits(if holds { true_bits(size_of::<T>() == 8) } else { 0 })
}

#[inline(always)]
fn bits<T: Float>(lane: T) -> u64 {
    lane.into_scalar().to_bits()
}

#[inline(always)]
fn integer<T: Float>(lane: T) -> i64 {
    if size_of::<T>() == 8 { bits(lane).cast_signed() } else { (bits(lane) as i32).into() }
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
        Fold::Sum | Fold::Dot => each!(T::add),
        Fold::Product => each!(T::mul),
        Fold::Max => each!(T::larger),
        Fold::Min => each!(T::smaller),
        Fold::Least => each!(T::at_most),
        Fold::IntegerSum => each!(T::add_bits),
        Fold::IntegerMax => each!(|a, b| if integer(b) > integer(a) { b } else { a }),
        Fold::IntegerMin => each!(|a, b| if integer(b) < integer(a) { b } else { a }),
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
        Opcode::MulHalves => each!(|a, b, _| a.with_bits(u64::from(bits(a) as u32) * u64::from(bits(b) as u32))),
        Opcode::ShiftLeft(count) => each!(|a, _, _| a.shift_left(count.into())),
        Opcode::ShiftRight(count) => each!(|a, _, _| a.shift_right(count.into())),
        Opcode::EqualIntegers => each!(|a, b, _| mask(integer(a) == integer(b))),
        Opcode::GreaterInteger => each!(|a, b, _| mask(integer(a) > integer(b))),
        Opcode::SlowPath(..) if !b.iter().any(|lane| lane.has_sign_bit()) => out.copy_from_slice(c),
        Opcode::Call(..) | Opcode::SlowPath(..) => {
            let inputs =
                [a, if matches!(opcode, Opcode::SlowPath(..)) { c } else { b }, c].map(|arg| arg.as_ptr().cast());
            // SAFETY: the registers are equally long, their lanes are as wide as the dtype, and `out` is apart.
            unsafe { opcode.eager_kernel().run(out.len(), out.as_mut_ptr().cast(), inputs) };
        }
    }
}
