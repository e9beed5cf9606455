//! The processor that a program is compiled for, and every threshold of the compiler.
//!
//! Each threshold follows from a property of the processor, which its comment names. They are held against
//! the benchmarks, and `benches/sizes.rs` looks for the cliffs that they could make.
//!
//! A threshold that decides which code a program gets is a field of `Target`. It lists smaller values that tests use,
//! so that small programs take the paths of large ones. Any of those must give the same results, but for rounding.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use crate::ir::DType;

macro_rules! target {
    ($($(#[$doc:meta])* $name:ident: $T:ty = $real:expr, or [$($shrunk:expr),*];)*) => {
        #[derive(Clone, Copy)]
        pub struct Target {
            pub vector_bytes: usize,
            pub registers: usize,
            /// Whether the back end has loops of its own for matrix products.
            pub emits_products: bool,
            $($(#[$doc])* pub $name: $T,)*
        }

        impl Target {
            pub const fn new(vector_bytes: usize, registers: usize, emits_products: bool) -> Self {
                Self { vector_bytes, registers, emits_products, $($name: $real,)* }
            }

            /// The same processor, with each threshold at a value that the seed chooses.
            pub fn shrunk(self, seed: u64) -> Self {
                Self { $($name: choose(seed, stringify!($name), &[$real, $($shrunk),*]),)* ..self }
            }
        }
    };
}

/// The choice for one threshold does not depend on which others there are.
fn choose<T: Copy>(seed: u64, name: &str, values: &[T]) -> T {
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((seed, name));
    values[(hash % values.len() as u64) as usize]
}

target! {
    // Memory, in bytes.

    first_cache: usize = 32 << 10, or [256, 1024, 4096];
    /// Entries that lie a multiple of this apart compete for one set of a cache, so a line is left between them.
    conflicting_stride: usize = 1024, or [64, 256];
    /// Fusion may keep this much more alive than the program as written does: about a last-level cache.
    epoch_bytes: usize = 8 << 20, or [64, 512, 4096];

    // Import.

    /// Constants up to this many elements are computed while compiling, which takes microseconds.
    max_folded: usize = 4096, or [0, 4, 40];
    /// From this many elements on, an integer function's own vectorised loop beats a call for each vector.
    max_called_on_integers: usize = 1024, or [0, 16];
    /// Sums with fewer terms than this in all take a microsecond, and stay in the order in which they were written.
    min_reordered: f64 = 4096.0, or [0.0, 16.0, 100.0];
    /// The search for an order is quadratic in the number of factors.
    max_factors: usize = 8, or [2, 4];
    /// A product whose sides are all longer than this is left to the library, which blocks for each cache.
    max_fused_product_side: usize = 256, or [2, 6, 12];
    /// Factorisations up to this order are written out. Their code grows as its cube.
    max_written_order: usize = 12, or [0, 2, 3];
    /// A batch of this many matrices repays a longer compilation.
    large_batch: usize = 64, or [2, 8];
    max_written_order_in_batch: usize = 16, or [2, 4];
    max_written_columns: usize = 16, or [1, 4];
    /// A scatter of at most this many entries becomes selections, each of which reads all of the base.
    max_selected_entries: usize = 4, or [0, 2];
    /// An `f32` scatter that may add more terms than this to one place adds them in `f64`.
    max_narrow_scatter: usize = 1024, or [2, 16];
    /// A part of an array is small if it is at most one in this many of its elements.
    small_part: usize = 8, or [2, 4];
    /// A sum of fewer products than this gains more from fusing than from a matrix product's loops,
    min_product_depth: usize = 8, or [2, 4];
    /// and so does a product with fewer rows or columns than this.
    min_product_width: usize = 4, or [2, 3];

    // Sums, whose error grows with the terms that are added one after another.

    /// The most terms that one lane adds up in a row. Longer sums are trees of such chunks.
    max_sum: usize = 64, or [2, 3, 8];
    max_sum_in_product: usize = 256, or [2, 5, 16];
    max_sum_beside_scatter: usize = 512, or [2, 16];
    /// Chunks cut one axis. The other summed axes may have this many entries together.
    max_unchunked: usize = 64, or [1, 3, 8];
    max_unchunked_in_product: usize = 512, or [4, 16, 64];

    // Fusion.

    /// A longer dimension is a loop,
    max_unrolled: usize = 16, or [1, 2, 4, 8];
    /// but for the rows of a tall matrix that are summed. As loops, each would end by folding the lanes of a vector.
    max_unrolled_row: usize = 24, or [4, 9];
    /// A dimension this short is worth unrolling even outside a long one, along which vectors could run.
    tiny: usize = 4, or [1, 2];
    /// The most registers that one node takes, and the most terms of its unrolled sums.
    max_entries: usize = 256, or [4, 16, 64];
    max_terms: usize = 1024, or [8, 64];
    /// The same for a shard of a batch, whose values are in the first cache anyway.
    max_entries_in_shard: usize = 32, or [2, 8];
    max_terms_in_shard: usize = 128, or [4, 16];
    /// A larger group gains nothing more, and the tables that compile it would outgrow the caches.
    max_group: usize = 4096, or [1, 3, 12];
    /// A value is computed again by each reader if it has this many times the elements of what it is made from.
    min_recomputed_growth: usize = 4, or [1, 2];

    // Concatenations that are never copied. Each segment of a kernel is code of its own.

    /// A smaller array is copied in about the time that another segment takes.
    min_concat: usize = 512, or [2, 8, 32];
    max_concat_parts: usize = 16, or [2, 4];
    /// Concatenations of concatenations, to this depth, need more segments than a kernel may have.
    max_concat_depth: usize = 8, or [1, 2];
    /// Enough for a stencil that wraps around in three dimensions.
    max_segments: usize = 27, or [2, 4, 9];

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
    /// Each dimension that is tried as the batch costs a walk through the whole loop.
    max_tried_batches: usize = 8, or [1, 3];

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
    private_copies: usize = 4, or [2];

    // Plans.

    /// Compiling the body of an eager loop takes about as long as replaying it this many times.
    min_compiled_steps: usize = 64, or [1, 2, 3];
    /// How many of the plans that assume the most are never tried.
    skipped_plans: usize = 0, or [0, 0, 0, 1, 2];
}

/// The vector registers as one kernel sees them.
#[derive(Clone, Copy)]
pub struct Vectors {
    pub lanes: usize,
    pub registers: usize,
}

impl Target {
    /// For lanes of 64 bits, or else of 32.
    pub fn vectors(&self, is_wide: bool) -> Vectors {
        Vectors { lanes: self.vector_bytes / if is_wide { 8 } else { 4 }, registers: self.registers }
    }

    pub fn lanes(&self, dtype: DType) -> usize {
        self.vectors(dtype != DType::F32).lanes
    }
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

// Sums, whose error grows with the terms that are added one after another.

/// Unrolled sums of more terms than this are split in halves.
pub const MAX_CHAIN: usize = 16;

// Shards of a batch, each of which runs a loop or branch by itself.

/// The steps that a loop of unknown length is taken to have.
pub const EXPECTED_STEPS: usize = 10;

// Schedules. Costs are in cycles, for two vector units, two loads and one store a cycle.

pub const ARITHMETIC_COST: f64 = 0.4;
/// For a vector of adjacent elements, and for one element on its own.
pub const VECTOR_COST: f64 = 0.5;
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
/// Instructions that a call of an eager kernel is worth, for each lane.
pub const CALL_WORK: usize = 40;
/// Instructions that it is worth to fold the lanes of a vector into one, which wait for each other.
pub const ACROSS_LANES_WORK: usize = 24;
