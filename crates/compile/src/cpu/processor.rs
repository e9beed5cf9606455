//! The CPU that a program is compiled for, and its thresholds. Each follows from a property that its comment names.

use crate::audit::Audit;
use crate::thresholds::{Thresholds, thresholds};

#[derive(Clone, Copy)]
pub struct Cpu {
    pub vector_bytes: usize,
    pub registers: usize,
    /// Whether the back end has loops of its own for matrix products.
    pub emits_products: bool,
    pub shared: Thresholds,
    pub tuning: Tuning,
}

/// The vector registers as one kernel sees them.
#[derive(Clone, Copy)]
pub struct Vectors {
    pub lanes: usize,
    pub registers: usize,
}

/// The bytes of a lane in a wide kernel, and in another.
pub fn lane_bytes(is_wide: bool) -> usize {
    if is_wide { 8 } else { 4 }
}

impl Cpu {
    pub fn new(vector_bytes: usize, registers: usize, emits_products: bool, audit: Audit) -> Self {
        Self { vector_bytes, registers, emits_products, shared: audit.thresholds(), tuning: Tuning::new(audit.shrink) }
    }

    pub fn vectors(&self, is_wide: bool) -> Vectors {
        Vectors { lanes: self.vector_bytes / lane_bytes(is_wide), registers: self.registers }
    }
}

thresholds! {
    Tuning;

    // Memory, in bytes.

    first_cache: usize = 32 << 10, or [256, 1024, 4096];
    /// Entries that lie a multiple of this apart compete for one set of a cache, so a line is left between them.
    conflicting_stride: usize = 1024, or [64, 256];

    // Products and sums.

    /// A product whose sides are all longer than this is left to `faer`, which blocks for each cache.
    max_fused_product_side: usize = 256, or [2, 6, 12];
    max_sum_in_product: usize = 256, or [2, 5, 16];
    max_sum_beside_scatter: usize = 512, or [2, 16];

    // Shards of a batch, each of which runs a loop or branch by itself.

    /// Vectors in a shard that waits for its slowest example, and in one that need not.
    max_waiting_shard: usize = 4, or [1, 2];
    max_shard: usize = 64, or [1, 2, 3];
    /// One that need not wait reads and writes stacks, in runs that must be long enough for the prefetcher.
    min_streaming_shard: usize = 16, or [1, 2];
    /// A batch is cut into this many shards before they get wider than one vector.
    wanted_shards: usize = 8, or [2, 3];
    /// With more operations than this for one example in one step, each kernel is worth threads of its own.
    max_work_in_shard: usize = 100_000, or [1000];
    /// With this many, an example of a batch that does not fill a vector gets a shard to itself.
    min_work_alone: usize = 256, or [1, 20];
    /// Each shard may repeat this many operations in a step for nothing: they take about as long as its kernels' loops.
    max_repeated_work: usize = 4096, or [usize::MAX, usize::MAX, 0];

    // Schedules. Costs are in cycles, for two vector units, two loads and one store a cycle.

    element_cost: f64 = 0.8, or [0.01, 10.0];
    across_lanes_cost: f64 = 8.0, or [0.0, 100.0];
    /// Kernels with fewer passes than this run on one thread.
    min_divided: f64 = 10_000.0, or [0.0, 50.0];
    /// How much of an operand stays in the second-level cache while others pass through.
    cached_vectors: usize = 8192, or [4, 64];
    /// An operand is copied into a better layout only if each element is read this often.
    min_reuse: f64 = 3.0, or [0.0, 1.0];
    max_interleaved: usize = 4, or [1, 2, 3];

    // Threads. Waking one takes some microseconds.

    /// The fewest instructions that are worth a task.
    task_work: f64 = 30_000.0, or [4.0, 30.0, 300.0];
    /// How many tasks get accumulators of their own where their additions to memory could meet.
    private_copies: usize = 16, or [2, 4, 8];
    /// With this many results, a sum has work for all threads without being cut, and copies of them would fill a cache.
    many_results: usize = 24 << 10, or [2, 16, 100];
    /// Up to this many tasks cut one loop. More are four times as long each, and cut up to three.
    few_tasks: usize = 16, or [2, 4];
}

// The rest only tune code that small programs reach too.

// Memory, in bytes.

pub const CACHE_LINE: usize = 64;
pub const PAGE: usize = 4096;
/// The processor's own prefetcher follows strides below this.
pub const MAX_FOLLOWED_STRIDE: usize = 512;
/// How many passes ahead a line is asked for, and how many lines a pass may ask for: there are ten fill buffers.
pub const PREFETCH_DISTANCE: usize = 6;
pub const MAX_PREFETCHED: usize = 8;
/// A map over short rows asks this far ahead, if it walks this many runs of memory at once, and has this many points.
pub const PREFETCHED_BYTES: isize = 384;
pub const MIN_PREFETCHED_RUNS: usize = 5;
pub const MIN_PREFETCHED_POINTS: usize = 4096;

// Schedules. Costs are in cycles, for two vector units, two loads and one store a cycle.

pub const ARITHMETIC_COST: f64 = 0.4;
/// For a vector of adjacent elements, and for one element on its own.
pub const VECTOR_COST: f64 = 0.5;
/// What a store of one element costs, against a load.
pub const SCATTERED_STORE: f64 = 1.5;
/// To enter and leave the innermost loop.
pub const LOOP_COST: f64 = 4.0;
/// What it costs, as a factor, if the threads' parts of an array lie in short strips between each other.
pub const INTERLEAVED_THREADS: f64 = 1.5;
/// Independent instructions that keep the vector units busy: two a cycle, for four or five cycles.
pub const WANTED_IN_FLIGHT: usize = 10;
/// A pass with fewer instructions than this is interleaved whatever its chains, to spread the loop's own cost.
pub const SHORT_PASS: usize = 40;
/// A longer loop body would fall out of the processor's cache of decoded instructions.
pub const MAX_PASS: usize = 2000;
pub const MAX_TRANSPOSING_PASS: usize = 200;
/// A value in memory is worth a free register if it is read again within this many instructions.
pub const SOON: usize = 12;

// Threads. Waking one takes some microseconds.

pub const TASKS_PER_THREAD: usize = 8;
/// Enough for 64 threads. Tasks do not depend on the number of threads, so a profile can tell what more would gain.
pub const MAX_TASKS: usize = 128;
/// A scatter may have this many private copies of its target, and beyond that one for this many tasks' worth of work.
pub const FEW_COPIES: usize = 4;
/// Shards may repeat shared work until that is one part in this many of the examples' own.
pub const REPEATED_SHARE: f64 = 8.0;
/// Instructions that a call of an eager kernel is worth, for each lane.
pub const CALL_WORK: usize = 40;
/// The same for a load or store with an index.
pub const INDEXED_WORK: usize = 3;
/// For a whole vector: a division or a square root, and a load or store.
pub const DIVISION_WORK: usize = 10;
pub const MEMORY_WORK: usize = 2;
/// The same for an array that is beyond the second cache.
pub const FAR_MEMORY_WORK: usize = 12;
/// For threads, a chunk of a sum may be this many times shorter than accuracy asks for.
pub const MAX_CHUNK_SHORTENING: usize = 8;
/// A product that is only a little too long is not worth the second kernel that sums its chunks.
pub const MIN_CHUNKS_OF_PRODUCT: usize = 4;
/// Instructions that it is worth to fold the lanes of a vector into one, which wait for each other.
pub const ACROSS_LANES_WORK: usize = 24;
