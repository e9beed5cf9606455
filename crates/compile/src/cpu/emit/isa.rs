//! What the emitter needs of an instruction set. Loop nests and register allocation are the same for all.

use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use crate::cpu::legalize::Opcode;
use crate::cpu::schedule::{Element, Indexing};
use crate::eager;
use crate::program::Fold;

/// The number of a vector register.
pub type Vector = usize;

/// The widest vector, which is also a cache line.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(C, align(64))]
pub struct Line(pub [u64; 8]);

pub const LINE: usize = size_of::<Line>();

/// The *workspace* is the memory that a thread lends to emitted code. An instruction set may use this much at
/// its start as it likes. The addresses that the code is given come next.
pub const RESERVED: usize = 40 * LINE;

pub const WORD: usize = size_of::<*mut u8>();

/// Where the address at this position is, of those that an entry is given.
pub fn word(position: usize) -> usize {
    RESERVED + WORD * position
}

#[derive(Clone, Copy)]
pub enum Address {
    Workspace(usize),
    Constant(usize),
    /// This many bytes from a stream's pointer.
    Stream(usize, isize),
    /// This many bytes from the entry that `Isa::choose` chose.
    Chosen(isize),
}

#[derive(Clone, Copy)]
pub enum Operand {
    Register(Vector),
    Memory(Address),
}

/// The elements of a stream that the first `count` lanes stand for.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: Address,
    /// In bytes.
    pub stride: isize,
    pub count: usize,
    pub element: Element,
}

/// What the destination of a multiply-add holds beforehand, and so what its two sources are.
#[derive(Clone, Copy)]
pub enum Overwritten {
    /// The sources are the factors.
    Addend,
    /// The sources are the other factor and the addend, in this order.
    FactorThenAddend,
    AddendThenFactor,
}

/// Where a loop counts its passes: in the workspace, unless it is innermost.
pub type Counter = Option<usize>;

/// A jump whose target is not known yet.
#[must_use]
pub struct Pending(pub usize);

/// What code refers to.
#[derive(Default)]
pub struct Pool {
    pub constants: IndexSet<Line, FxBuildHasher>,
    /// The code holds their addresses.
    pub callees: Vec<Arc<eager::Kernel>>,
}

impl Pool {
    /// A vector with these bits in each lane.
    pub fn constant(&mut self, is_wide: bool, bits: &dyn Fn(usize) -> u64) -> Address {
        let word = |at: usize| if is_wide { bits(at) } else { bits(2 * at) & 0xFFFF_FFFF | bits(2 * at + 1) << 32 };
        Address::Constant(self.constants.insert_full(Line(std::array::from_fn(word))).0)
    }

    /// Gives the address at which the kernel stays.
    pub fn callee(&mut self, kernel: eager::Kernel) -> usize {
        let kernel = Arc::new(kernel);
        let address = Arc::as_ptr(&kernel) as usize;
        self.callees.push(kernel);
        address
    }
}

/// The code of all the entries of an executable.
pub struct Assembled {
    pub code: Vec<u8>,
    pub pool: Pool,
}

/// An assembler. An entry is a function of the workspace and the constants, which gives 0 unless it was stopped.
pub trait Isa {
    fn vector_bytes(&self) -> usize;
    /// How many vector registers, from 0 on, may be allocated.
    fn registers(&self) -> usize;
    fn lane_bytes(&self) -> usize;
    /// If not, only `copy` is given an operand in memory.
    fn has_memory_operands(&self) -> bool;
    /// If not, a multiply-add always overwrites its addend.
    fn can_overwrite_factor(&self) -> bool;

    fn lanes(&self) -> usize {
        self.vector_bytes() / self.lane_bytes()
    }

    /// Whether the lanes are adjacent elements of their own width.
    fn is_dense(&self, span: Span) -> bool {
        span.element == Element::Lane && span.stride == self.lane_bytes() as isize
    }

    // Entries and jumps.

    /// Starts an entry, and gives its position.
    fn enter(&mut self) -> usize;
    /// Ends it, and tells whether every instruction had an encoding.
    fn leave(&mut self) -> bool;
    fn finish(&mut self) -> Assembled;
    /// The present position, as the target of a later jump.
    fn label(&mut self) -> usize;
    fn jump_back(&mut self, label: usize);
    fn jump_forward(&mut self) -> Pending;
    /// Jumps unless the `bool` is true that lies `offset` bytes from the address in this word of the workspace.
    fn jump_unless(&mut self, word: usize, offset: isize) -> Pending;
    fn land(&mut self, jump: Pending);
    fn set_counter(&mut self, counter: Counter, passes: usize);
    /// Counts a pass, and jumps back unless it was the last.
    fn count_down(&mut self, counter: Counter, label: usize);

    // Addresses, which are words of the workspace.

    /// Sets one to another plus an offset.
    fn set_word(&mut self, word: usize, from: usize, offset: isize);
    fn swap_words(&mut self, a: usize, b: usize);
    /// Starts a nest. The words from `pointers` on are free to hold its streams' pointers.
    fn start_nest(&mut self, is_wide: bool, pointers: usize);
    fn set_pointer(&mut self, stream: usize, from: usize, offset: isize);
    fn advance(&mut self, stream: usize, bytes: isize);
    fn prefetch(&mut self, address: Address);
    /// Stops the entry unless the index in the first lane is in range, and moves from a stream's pointer by it.
    fn choose(&mut self, stream: usize, index: Vector, indexing: Indexing);

    // Vectors. A destination may be one of the sources.

    /// A vector with these bits in each lane.
    fn constant(&mut self, bits: &dyn Fn(usize) -> u64) -> Address;
    fn copy(&mut self, to: Vector, from: Operand);
    /// Reads no memory but the span's. The other lanes get anything, and masks there need not be masks.
    fn load(&mut self, to: Vector, span: Span);
    fn store(&mut self, span: Span, from: Vector);
    /// As `load` and `store` for a span of a stream, where each lane has an index of its own.
    fn gather(&mut self, to: Vector, span: Span, index: Vector, indexing: Indexing);
    fn scatter(&mut self, span: Span, from: Vector, index: Vector, indexing: Indexing, fold: Option<Fold>);
    fn unary(&mut self, opcode: Opcode, to: Vector, from: Vector);
    fn binary(&mut self, opcode: Opcode, to: Vector, a: Vector, b: Operand);
    fn mul_add(&mut self, overwritten: Overwritten, to: Vector, first: Vector, second: Operand);
    fn select(&mut self, to: Vector, mask: Vector, then: Operand, otherwise: Vector);
    /// Lane `i` gets lane `i ^ distance`.
    fn swap_lanes(&mut self, to: Vector, from: Vector, distance: usize);
    /// Stops the entry unless the first `count` lanes of the mask are true.
    fn require(&mut self, mask: Vector, count: usize);
    fn jump_unless_any(&mut self, mask: Vector, count: usize) -> Pending;
    /// Runs an eager kernel on the first `count` lanes. No register but `to` changes.
    fn call(&mut self, kernel: eager::Kernel, to: Vector, args: [Vector; 2], count: usize);
}
