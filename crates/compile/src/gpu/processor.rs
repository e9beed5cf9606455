//! The GPU that a program is compiled for, and its thresholds.

use crate::audit::Audit;
use crate::thresholds::{Thresholds, thresholds};

/// What a driver tells of its device.
#[derive(Clone, Copy)]
pub struct Limits {
    pub multiprocessors: usize,
    /// For one block.
    pub max_threads: usize,
    pub shared_bytes: usize,
    /// For one kernel.
    pub argument_bytes: usize,
    pub memory_bytes: usize,
    pub max_allocation: usize,
    pub has_f64: bool,
    /// Atomic operations on 64 bits.
    pub has_wide_atomics: bool,
    /// Asking opens the library, so only a large product does.
    pub has_library: fn() -> bool,
}

#[derive(Clone, Copy)]
pub struct Processor {
    pub limits: Limits,
    pub shared: Thresholds,
    pub tuning: Tuning,
}

impl Processor {
    pub fn new(mut limits: Limits, audit: Audit) -> Self {
        let tuning = Tuning::new(audit.shrink);
        if audit.shrink.is_some() {
            // A seed then gives the same plan on every device.
            limits.multiprocessors = 2;
        }
        limits.shared_bytes = limits.shared_bytes.min(MAX_SHARED);
        limits.argument_bytes = limits.argument_bytes.min(tuning.max_argument_bytes);
        Self { limits, shared: for_threads(audit.thresholds()), tuning }
    }

    /// The side of a square block. A product deals its tile out to such a square.
    pub fn edge(&self) -> usize {
        floor_power(self.tuning.threads.min(self.limits.max_threads).isqrt())
    }

    /// The threads of a block on the grid.
    pub fn threads(&self) -> usize {
        self.edge().pow(2)
    }

    /// The threads whose accesses to neighbouring elements become one.
    pub fn warp(&self) -> usize {
        (2 * self.edge()).min(self.threads())
    }

    /// The threads that it takes to fill the device.
    pub fn full(&self) -> usize {
        self.limits.multiprocessors * self.tuning.threads_to_fill
    }

    /// How many buffers a kernel can take, each as memory and an offset, after its workspace and one number.
    pub fn max_buffers(&self) -> usize {
        self.limits.argument_bytes / 16 - 1
    }
}

/// The shared thresholds, where threads want others than vectors do. Those that an audit has shrunk stay.
fn for_threads(mut chosen: Thresholds) -> Thresholds {
    let real = Thresholds::new(None);
    macro_rules! replace {
        ($($name:ident: $own:expr,)*) => {
            $(if chosen.$name == real.$name { chosen.$name = $own })*
        };
    }
    replace! {
        // A larger matrix is the work of a block, and not of one thread.
        max_written_order: 4,
        max_written_order_in_batch: 4,
        max_called_on_integers: usize::MAX,
        // The schedule of a sum keeps its chains short.
        max_unchunked: usize::MAX,
        max_unchunked_in_product: usize::MAX,
        max_thin_shard: 8,
        epoch_bytes: 1 << 30,
    }
    chosen
}

/// The greatest power of two that is at most `n`, or 1.
pub fn floor_power(n: usize) -> usize {
    1 << n.max(1).ilog2()
}

thresholds! {
    Tuning;

    // The grid.

    threads: usize = 256, or [4, 16, 16];
    /// For each multiprocessor.
    threads_to_fill: usize = 1024, or [2, 16, 128];
    /// Fewer chunks of a sum do not repay the launch that folds them.
    min_chunks: usize = 8, or [2, 2];
    /// A thread that has more terms of a sum adds them in two stages, since the error grows with the chain.
    max_chain: usize = 256, or [2, 8];
    /// One thread takes this many stores that may meet in order. More become atomic, unless threads are plenty.
    max_stores_in_order: usize = 16, or [1, 4];
    /// Offsets and counts up to this, and sums of two, fit an `int`.
    max_narrow_index: usize = 1 << 30, or [1 << 30, 0];
    /// An operand is copied into a better layout only if each element is read this often.
    min_reuse: usize = 3, or [1, 2];
    /// From this many multiplications on, cuBLAS is quicker than our tiles.
    min_library_product: usize = 1 << 26, or [0, 256];
    /// A chunk of a product's sums has at least so many terms.
    min_product_chunk: usize = 128, or [2, 8];

    // Fusion after planning.

    /// A smaller stage of a stencil runs in one block with its neighbours, and is not worth more code.
    min_inlined: usize = 16384, or [0, 0];
    /// Instructions that it is worth not to write an element and read it again.
    inlining_budget: usize = 200, or [20, 2000];

    // Steps in one block.

    /// The most points in a step of a loop that one block runs, and in another step that joins its neighbours.
    max_points_in_loop: usize = 16384, or [0, 8, 64];
    max_points_in_chain: usize = 1024, or [0, 16];
    lone_threads: usize = 1024, or [4, 16];
    /// Shared memory for temporaries, as far as the device has it.
    max_on_chip: usize = usize::MAX, or [0, 64, 512];
    /// The steps of a `while_loop` that there is room to keep at first.
    history_steps: usize = 64, or [1, 2];

    // Shards of a batch, each of which is a block.

    /// The examples of a shard, if each has at most `few_numbers` in its largest value, and its threads.
    wide_shard: usize = 64, or [2, 4, 16];
    few_numbers: usize = 16, or [2, 64];
    /// With more operations for one example in one step, a batch needs to fill the device to be cut. With more that all
    /// examples share, it never is.
    max_work_in_shard: usize = 100_000, or [1000];

    // Limits of devices, which tests lower.

    max_argument_bytes: usize = 4096, or [4096, 64, 128];
    max_scratch_block: usize = usize::MAX, or [usize::MAX, 256];
}

/// The most shared memory that a CUDA kernel may declare. No more is used elsewhere, so that one text serves all.
const MAX_SHARED: usize = 48 << 10;

/// The bytes that one instruction can move, and the alignment of every buffer but a cursor.
pub const RUN_BYTES: usize = 16;

/// The least that the memory gives at once.
pub const SECTOR_BYTES: usize = 32;

/// Shared memory in which the threads of a sum meet.
pub const MEETING_BYTES: usize = 8 << 10;

/// The most instructions that steps may have together to share a kernel, so that kernels compile side by side.
pub const MAX_JOINED_INSTS: usize = 4096;
