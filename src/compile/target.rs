//! The processor that a program is compiled for, and every threshold of the compiler.
//!
//! Each threshold follows from a property of the processor, which its comment names. They are held against
//! the benchmarks, and `benches/sizes.rs` looks for the cliffs that they could make.

use crate::ir::DType;

#[derive(Clone, Copy)]
pub struct Target {
    pub vector_bytes: usize,
    pub registers: usize,
    /// Whether the back end has loops of its own for matrix products.
    pub emits_products: bool,
}

/// The vector registers as one kernel sees them.
#[derive(Clone, Copy)]
pub struct Vectors {
    pub lanes: usize,
    pub registers: usize,
}

impl Target {
    /// For lanes of 64 bits, or else of 32.
    pub fn vectors(self, is_wide: bool) -> Vectors {
        Vectors { lanes: self.vector_bytes / if is_wide { 8 } else { 4 }, registers: self.registers }
    }

    pub fn lanes(self, dtype: DType) -> usize {
        self.vectors(dtype != DType::F32).lanes
    }
}

// Memory, in bytes.

pub const CACHE_LINE: usize = 64;
pub const PAGE: usize = 4096;
pub const FIRST_CACHE: usize = 32 << 10;
/// Entries that lie a multiple of this apart compete for one set of a cache, so a line is left between them.
pub const CONFLICTING_STRIDE: usize = 1024;
/// The processor's own prefetcher follows strides below this.
pub const LONGEST_FOLLOWED_STRIDE: usize = 512;
/// How many passes ahead a line is asked for, and how many lines a pass may ask for: there are ten fill buffers.
pub const PREFETCH_DISTANCE: usize = 6;
pub const MOST_PREFETCHED: usize = 8;
/// Fusion may keep this much more alive than the program as written does: about a last-level cache.
pub const EPOCH_BYTES: usize = 8 << 20;

// Import.

/// Constants up to this many elements are computed while compiling, which takes microseconds.
pub const LARGEST_FOLDED: usize = 4096;
/// From this many elements on, an integer function's own vectorised loop beats a call for each vector.
pub const LARGEST_CALLED_ON_INTEGERS: usize = 1024;
/// Sums with fewer terms than this in all take a microsecond, and stay in the order in which they were written.
pub const LEAST_REORDERED: f64 = 4096.0;
/// The search for an order is quadratic in the number of factors.
pub const MOST_FACTORS: usize = 8;
/// A product whose sides are all longer than this is left to the library, which blocks for each cache.
pub const WIDEST_PRODUCT: usize = 256;
/// Factorisations up to this order are written out. Their code grows as its cube.
pub const LARGEST_WRITTEN_ORDER: usize = 12;
/// A batch of this many matrices repays a longer compilation.
pub const LARGE_BATCH: usize = 64;
pub const LARGEST_WRITTEN_ORDER_IN_BATCH: usize = 16;
pub const MOST_WRITTEN_COLUMNS: usize = 16;
/// A scatter of at most this many entries becomes selections, each of which reads all of the base.
pub const MOST_SELECTED_ENTRIES: usize = 4;
/// An `f32` scatter that may add more terms than this to one place adds them in `f64`.
pub const LONGEST_SINGLE_SCATTER: usize = 1024;
/// A part of an array is small if it is at most one in this many of its elements.
pub const SMALL_PART: usize = 8;

// Sums, whose error grows with the terms that are added one after another.

/// The most terms that one lane adds up in a row. Longer sums are trees of such chunks.
pub const LONGEST_SUM: usize = 64;
pub const LONGEST_SUM_IN_PRODUCT: usize = 256;
pub const LONGEST_SUM_BESIDE_SCATTER: usize = 512;
/// Chunks cut one axis. The other summed axes may have this many entries together.
pub const MOST_UNCHUNKED: usize = 64;
pub const MOST_UNCHUNKED_IN_PRODUCT: usize = 512;
/// Unrolled sums of more terms than this are split in halves.
pub const LONGEST_CHAIN: usize = 16;

// Fusion.

/// A longer dimension is a loop,
pub const LONGEST_UNROLLED: usize = 16;
/// but for the rows of a tall matrix that are summed. As loops, each would end by folding the lanes of a vector.
pub const LONGEST_UNROLLED_ROW: usize = 24;
/// A dimension this short is worth unrolling even outside a long one, along which vectors could run.
pub const TINY: usize = 4;
/// The most registers that one node takes, and the most terms of its unrolled sums.
pub const MOST_ENTRIES: usize = 256;
pub const MOST_TERMS: usize = 1024;
/// The same for a tile of a batch, whose values are in the first cache anyway.
pub const MOST_ENTRIES_IN_TILE: usize = 32;
pub const MOST_TERMS_IN_TILE: usize = 128;
/// A larger group gains nothing more, and the tables that compile it would outgrow the caches.
pub const LARGEST_GROUP: usize = 4096;
/// A value is computed again by each reader if it has this many times the elements of what it is made from.
pub const LEAST_RECOMPUTED_GROWTH: usize = 4;

// Arrays in pieces. Each box of a kernel is code of its own.

/// A smaller array is copied in about the time that another box takes.
pub const LEAST_PIECEWISE: usize = 512;
pub const MOST_PIECES: usize = 16;
/// Enough for a stencil that wraps around in three dimensions.
pub const MOST_BOXES: usize = 27;

// Tiles of a batch, each of which runs a loop or branch by itself.

/// Vectors in a tile that waits for its slowest example, and in one that need not.
pub const WIDEST_WAITING_TILE: usize = 4;
pub const WIDEST_TILE: usize = 64;
/// One that need not wait reads and writes stacks, in runs that must be long enough for the prefetcher.
pub const NARROWEST_STREAMING_TILE: usize = 16;
/// A batch is cut into this many tiles before they get wider than one vector.
pub const WANTED_TILES: usize = 8;
/// With more operations than this for one example in one step, each kernel is worth threads of its own.
pub const MOST_WORK_IN_TILE: usize = 100_000;
/// The steps that a loop of unknown length is taken to have.
pub const EXPECTED_STEPS: usize = 10;

// Schedules. Costs are in cycles, for two vector units, two loads and one store a cycle.

pub const ARITHMETIC_COST: f64 = 0.4;
/// For a vector of adjacent elements, and for one element on its own.
pub const VECTOR_COST: f64 = 0.5;
pub const ELEMENT_COST: f64 = 0.8;
pub const ACROSS_LANES_COST: f64 = 8.0;
/// To enter and leave the innermost loop.
pub const LOOP_COST: f64 = 4.0;
/// What it costs, as a factor, if the threads' parts of an array lie in short strips between each other.
pub const INTERLEAVED_THREADS: f64 = 1.5;
/// Kernels with fewer passes than this run on one thread.
pub const LEAST_DIVIDED: f64 = 10_000.0;
/// How much of an operand stays in the second-level cache while others pass through.
pub const CACHED_VECTORS: usize = 8192;
/// An operand is copied into a better layout only if each element is read this often.
pub const LEAST_REUSE: f64 = 3.0;
/// Independent instructions that keep the vector units busy: two a cycle, for four or five cycles.
pub const WANTED_IN_FLIGHT: usize = 10;
pub const MOST_INTERLEAVED: usize = 4;
/// A pass with fewer instructions than this is interleaved whatever its chains, to spread the loop's own cost.
pub const SHORT_PASS: usize = 40;
/// A longer loop body would fall out of the processor's cache of decoded instructions.
pub const LONGEST_PASS: usize = 2000;
pub const LONGEST_TRANSPOSING_PASS: usize = 200;
/// A value in memory is worth a free register if it is read again within this many instructions.
pub const SOON: usize = 12;

// Threads. Waking one takes some microseconds.

/// The fewest instructions that are worth a task.
pub const TASK_WORK: f64 = 30_000.0;
pub const TASKS_PER_THREAD: usize = 8;
/// Instructions that a call of an eager kernel is worth, for each lane.
pub const CALL_WORK: usize = 40;
/// Instructions that it is worth to fold the lanes of a vector into one, which wait for each other.
pub const ACROSS_LANES_WORK: usize = 24;
/// How many tasks get accumulators of their own where their additions to memory could meet.
pub const PRIVATE_COPIES: usize = 4;
