//! Emitted nests against the interpreter, in ways that the planner seldom asks for.

use std::ops::Range;

use quickcheck::{Arbitrary, Gen};

use crate::cpu::aarch64;
use crate::cpu::backend::Backend;
use crate::cpu::compiled::Library;
use crate::cpu::emit::{Unit, emit};
use crate::cpu::legalize::{Inst, Opcode};
use crate::cpu::schedule::{Element, Indexing, Loop, Nest, Place, Stream};
use crate::ir::{Comparison, DType, Unary};
use crate::program::{Elementwise, Fold};

/// Around the limits of what instructions hold. They are multiples of 8.
const OFFSETS: [isize; 12] = [0, 8, 248, -256, -264, 264, 4096, 32_760, 65_528, -70_000, 0x100_0008, -0x4321_0FF8];
/// The entries that an index chooses from.
const ENTRIES: usize = 3;

/// The elements of one stream.
#[derive(Clone)]
struct Buffer {
    words: Vec<u64>,
    /// How many bytes in the stream's place lies, since strides may be negative.
    start: isize,
    size: usize,
}

impl Buffer {
    fn numbers(&self) -> Vec<f64> {
        match self.size {
            1 => bytemuck::cast_slice(&self.words).iter().map(|&byte: &u8| byte.into()).collect(),
            4 => bytemuck::cast_slice(&self.words).iter().map(|&single: &f32| single.into()).collect(),
            _ => bytemuck::cast_slice(&self.words).to_vec(),
        }
    }
}

/// A random nest of two loops with its memory.
struct Case {
    dice: Gen,
    nest: Nest,
    insts: Vec<Inst>,
    buffers: Vec<Buffer>,
    numbers: Vec<u32>,
    masks: Vec<u32>,
}

impl Case {
    fn new(seed: u64) -> Self {
        let nest = Nest {
            insts: [].into(),
            is_wide: !seed.is_multiple_of(3),
            loops: vec![],
            lane: 1,
            places: vec![],
            streams: vec![],
        };
        let dice = Gen::from_size_and_seed(100, seed);
        let mut case = Self { dice, nest, insts: vec![], buffers: vec![], numbers: vec![], masks: vec![] };
        for longest in [4, 36] {
            let (size, unroll) = (case.within(1..longest), case.within(1..3));
            case.nest.loops.push(Loop { size, unroll, is_reduced: false });
        }
        for element in [Element::Lane, Element::Bool] {
            case.load(element);
        }
        for _ in 0..case.within(5..120) {
            match (case.within(0..8), case.element()) {
                (0 | 1, element) => case.load(element),
                (2, element) => case.store(element),
                _ => case.apply(),
            }
        }
        case.store(Element::Lane);
        case.nest.insts = case.insts[..].into();
        case
    }

    fn within(&mut self, range: Range<usize>) -> usize {
        range.start + usize::from(u16::arbitrary(&mut self.dice)) % range.len()
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.within(0..choices.len())]
    }

    fn element(&mut self) -> Element {
        self.pick(&[Element::Lane, Element::Bool, if self.nest.is_wide { Element::Single } else { Element::Lane }])
    }

    fn push(&mut self, inst: Inst) -> u32 {
        self.insts.push(inst);
        self.insts.len() as u32 - 1
    }

    /// A new stream, whose lanes are `step` elements apart. Its rows and entries do not overlap.
    fn place(&mut self, element: Element, step: isize, is_indexed: bool) -> u32 {
        let size = match element {
            Element::Bool => 1,
            Element::Lane if self.nest.is_wide => 8,
            Element::Lane | Element::Single => 4,
        };
        let row = size * (step.unsigned_abs() * self.nest.loops[1].size + 1);
        let entry = row * self.nest.loops[0].size;
        let mut buffer = Buffer { words: vec![0; (row + ENTRIES * entry).div_ceil(8)], start: row as isize, size };
        let first = self.within(0..23);
        let eighths = (first..).map(|at| (at * 7 % 23) as f32 / 8.0 - 1.5);
        match size {
            1 => fill(&mut buffer.words, eighths.map(|x| u8::from(x > 0.0))),
            4 => fill(&mut buffer.words, eighths),
            _ => fill(&mut buffer.words, eighths.map(f64::from)),
        }
        let indexing = is_indexed.then_some(Indexing { size: ENTRIES, stride: entry as isize });
        let place = Place { stream: self.buffers.len(), offset: self.pick(&OFFSETS) };
        self.nest.streams.push(Stream { strides: vec![row as isize, step * size as isize], element, indexing });
        self.nest.places.push(place);
        self.buffers.push(buffer);
        place.stream as u32
    }

    /// Now and then, indices that differ by lane or that all lanes share.
    fn index(&mut self) -> Option<u32> {
        if !self.nest.is_wide || self.within(0..3) > 0 {
            return None;
        }
        let step = self.pick(&[0, 1, 1]);
        let place = self.place(Element::Lane, step, false);
        fill(&mut self.buffers[place as usize].words, (0_u64..).map(|at| at * at / 3 % ENTRIES as u64));
        Some(self.push(Inst::Load { place, index: None, dtype: DType::I64 }))
    }

    fn load(&mut self, element: Element) {
        let (index, step) = (self.index(), self.pick(&[0, 0, 1, 1, -1, 3]));
        let place = self.place(element, step, index.is_some());
        let loaded = self.push(Inst::Load { place, index, dtype: DType::F64 });
        if element == Element::Bool { &mut self.masks } else { &mut self.numbers }.push(loaded);
    }

    fn number(&mut self) -> u32 {
        self.pick(&self.numbers.clone())
    }

    fn mask(&mut self) -> u32 {
        self.pick(&self.masks.clone())
    }

    fn store(&mut self, element: Element) {
        let index = self.index();
        // Lanes with indices of their own may meet.
        let step = self.pick(if index.is_some() { &[0, 1, 2] } else { &[1, -1, 2] });
        let place = self.place(element, step, index.is_some());
        let (value, fold) = match element {
            Element::Bool => (self.mask(), Some(Fold::Any)),
            Element::Lane => (self.number(), Some(Fold::Sum)),
            // Back ends agree on a sum only if the value is an `f32` already.
            Element::Single => (self.number(), None),
        };
        let fold = self.pick(&[None, fold]);
        self.push(Inst::Store { place, index, value, fold });
    }

    fn apply(&mut self) {
        use Opcode::*;
        let (function, dtype) =
            (Elementwise::Unary(Unary::Tanh), if self.nest.is_wide { DType::F64 } else { DType::F32 });
        let (a, b, c, mask) = (self.number(), self.number(), self.number(), self.mask());
        let compare = Compare(self.pick(Comparison::ALL));
        let opcode =
            self.pick(&[Add, Sub, Mul, MulAdd, MulAdd, Min, Max, Select, Select, compare, SlowPath(function, dtype)]);
        let args = match opcode {
            MulAdd => [a, b, c],
            Select => [mask, b, c],
            SlowPath(..) => [a, mask, self.push(Inst::Apply(Call(function, dtype), [a; 3]))],
            _ => [a, b, a],
        };
        let result = self.push(Inst::Apply(opcode, args));
        if opcode == compare { &mut self.masks } else { &mut self.numbers }.push(result);
    }

    /// All of its memory after a run, as bits, with any NaN made the same.
    fn run(&self, backend: Backend) -> Vec<u64> {
        let (compiled, mut buffers) = (Library::default().compiled(self.nest.clone()), self.buffers.clone());
        assert_eq!(backend.emit(&[&compiled], &[]), backend);
        let pointer = |(buffer, place): (&mut Buffer, &Place)| {
            buffer.words.as_mut_ptr().cast::<u8>().wrapping_offset(buffer.start - place.offset)
        };
        // SAFETY: each buffer has room for all rows and entries of its stream, and for a row before them.
        assert!(unsafe { compiled.run(buffers.iter_mut().zip(&self.nest.places).map(pointer)) });
        buffers.iter().flat_map(Buffer::numbers).map(|x| if x.is_nan() { f64::NAN } else { x }.to_bits()).collect()
    }
}

fn fill<T: bytemuck::Pod>(words: &mut [u64], values: impl Iterator<Item = T>) {
    for (element, value) in bytemuck::cast_slice_mut(words).iter_mut().zip(values) {
        *element = value;
    }
}

fn seeds() -> Range<u64> {
    0..std::env::var("GRADSTACK_KERNEL_CASES").map_or(150, |count| count.parse().unwrap())
}

#[test]
fn random_nests_leave_memory_as_the_interpreter_does() {
    for seed in seeds() {
        let case = Case::new(seed);
        let expected = case.run(Backend::Interpreter);
        for &backend in Backend::available().iter().filter(|&&backend| backend != Backend::Interpreter) {
            assert!(case.run(backend) == expected, "case {seed} on {backend}");
        }
    }
}

#[test]
fn random_nests_have_an_encoding_for_arm_on_any_processor() {
    for seed in seeds().take(10) {
        let entries = emit(&mut aarch64::Assembler::new(), &[Unit::Nest(&Case::new(seed).nest)]);
        assert!(entries.is_some_and(|entries| entries[0].is_some()), "case {seed}");
    }
}

#[test]
#[cfg(target_arch = "aarch64")]
fn neon_is_the_default_on_arm() {
    assert_eq!(Backend::available(), [Backend::Neon, Backend::Interpreter]);
}

/// Rust offers the convention of Windows on every system.
#[test]
#[cfg(target_arch = "x86_64")]
fn a_caller_on_windows_keeps_its_registers() {
    extern "win64" fn run_nests() {
        for seed in 0..4 {
            Case::new(seed).run(Backend::available()[0]);
        }
    }
    let mut kept: [u64; 16] = std::array::from_fn(|at| at as u64 + 1);
    let before = kept;
    // SAFETY: it is a call by that convention, with the 32 bytes of stack that belong to the callee.
    unsafe {
        std::arch::asm!(
            "sub rsp, 32", "call {}", "add rsp, 32", sym run_nests,
            inout("rsi") kept[0], inout("rdi") kept[1], inout("r12") kept[2], inout("r13") kept[3],
            inout("r14") kept[4], inout("r15") kept[5], inout("xmm6") kept[6], inout("xmm7") kept[7],
            inout("xmm8") kept[8], inout("xmm9") kept[9], inout("xmm10") kept[10], inout("xmm11") kept[11],
            inout("xmm12") kept[12], inout("xmm13") kept[13], inout("xmm14") kept[14], inout("xmm15") kept[15],
            clobber_abi("win64"),
        );
    }
    assert_eq!(kept, before);
}
