//! The thresholds of the stages that all processors share. Those of one processor are in its own folder.
//!
//! A threshold that decides which code a program gets lists other values, which tests use so that small programs take
//! the paths of large ones. Any of those must give the same results, but for rounding. The real values are held against
//! the benchmarks, and `benches/sizes.rs` looks for the cliffs that they could make.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// Declares a struct of thresholds.
macro_rules! thresholds {
    ($Struct:ident; $($(#[$doc:meta])* $name:ident: $T:ty = $real:expr, or [$($shrunk:expr),*];)*) => {
        #[derive(Clone, Copy)]
        pub struct $Struct {
            $($(#[$doc])* pub $name: $T,)*
        }

        impl $Struct {
            pub const REAL: Self = Self { $($name: $real,)* };

            /// The real values, or else those that a seed chooses.
            pub fn new(shrink: Option<u64>) -> Self {
                match shrink {
                    None => Self::REAL,
                    Some(seed) => Self {
                        $($name: $crate::thresholds::choose(seed, stringify!($name), &[$real, $($shrunk),*]),)*
                    },
                }
            }
        }
    };
}
pub(crate) use thresholds;

/// The choice for one threshold does not depend on which others there are.
pub(crate) fn choose<T: Copy>(seed: u64, name: &str, values: &[T]) -> T {
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((seed, name));
    values[(hash % values.len() as u64) as usize]
}

thresholds! {
    Thresholds;

    // Import.

    /// Constants up to this many elements are computed while compiling, which takes microseconds.
    max_folded: usize = 4096, or [0, 4, 40];
    /// From this many elements on, an integer function's own vectorised loop beats a call for each vector.
    max_called_on_integers: usize = 1024, or [0, 16];
    /// Sums with fewer terms than this in all take a microsecond, and stay in the order in which they were written.
    min_reordered: f64 = 4096.0, or [0.0, 16.0, 100.0];
    /// The search for an order is quadratic in the number of factors.
    max_factors: usize = 8, or [2, 4];
    /// Factorisations up to this order are written out. Their code grows as its cube.
    max_written_order: usize = 12, or [0, 2, 3];
    /// A batch of this many matrices repays a longer compilation.
    large_batch: usize = 64, or [2, 8];
    max_written_order_in_batch: usize = 16, or [2, 4];
    max_written_columns: usize = 16, or [1, 4];
    /// A scatter of at most this many entries becomes selections, each of which reads all of the base.
    max_selected_entries: usize = 4, or [0, 2];
    /// A scatter that may add more terms than this to one place adds them in the target's accumulator.
    max_narrow_scatter: usize = 1024, or [2, 16];
    /// A wide copy of a larger base does not stay in a cache.
    max_widened: usize = 1 << 20, or [0, 64];
    /// From this many elements on, a map is not worth a copy of an operand whose dimensions are merged.
    min_unmerged: usize = 1 << 16, or [2, 16];
    /// A part of an array is small if it is at most one in this many of its elements.
    small_part: usize = 8, or [2, 4];
    /// A sum of fewer products than this gains more from fusing than from a matrix product's loops,
    min_product_depth: usize = 8, or [2, 4];
    /// and so does a product with fewer rows or columns than this.
    min_product_width: usize = 4, or [2, 3];
    /// A given matrix whose sides are this long is read from memory in strips, unless the library's product packs it.
    /// That pays from `min_packed_uses` rows of the other factor on.
    min_packed_side: usize = 2048, or [6, 16];
    min_packed_uses: usize = 32, or [4];
    /// A longer running sum or product of adjacent terms is left to its eager kernel, and does not become a loop.
    max_running_loop: usize = 128, or [usize::MAX, 20];

    // Compositions, for a target that has no eager kernels.

    /// A stage of a Fourier transform costs each entry as many multiplications as its radix. A larger prime factor makes
    /// the transform a convolution.
    max_radix: usize = 31, or [2, 4];
    /// A scatter that sets more entries than this finds the last writer of each place by sorting.
    max_scatter_in_order: usize = 1024, or [2, 8];

    // Sums, whose error grows with the terms that are added one after another.

    /// The most terms that are added up in a row. Longer sums are trees of such chunks.
    max_sum: usize = 64, or [2, 3, 8];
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
    /// The same again for a shard of at most `max_thin_shard` examples, whose work is shared out along its other loops.
    max_thin_shard: usize = 0, or [];
    max_entries_in_thin_shard: usize = 4, or [];
    max_terms_in_thin_shard: usize = 16, or [];
    /// A larger group gains nothing more, and the tables that compile it would outgrow the caches.
    max_group: usize = 4096, or [1, 3, 12];
    /// A value is computed again by each reader if it has this many times the elements of what it is made from.
    min_recomputed_growth: usize = 4, or [1, 2];
    /// Fusion may keep this many more bytes alive than the program as written does.
    epoch_bytes: usize = 8 << 20, or [64, 512, 4096];

    /// From this many bytes on, a value is slow to store and to read again, and kernels take only related ones together.
    large_bytes: usize = 512 << 10, or [16, 64, 512];

    // Blocks of large arrays, each of which runs a chain of kernels by itself.

    /// The bytes of its largest value that a block aims at. A chain is cut if that value has eight times as many.
    block_bytes: usize = 256 << 10, or [4, 16, 64];
    /// A chain is cut into a multiple of this, so that as many threads share it evenly.
    min_blocks: usize = 16, or [2, 2, 3];
    /// The fewest adjacent elements in a block, and the fewest rows for which it reads the other factor of a product.
    min_block_run: usize = 64, or [1, 2];
    /// From this many bytes on, memory counts for more than time: a value that is made from much smaller ones is
    /// computed again by each block that reads it, and a chain is cut even into a few blocks.
    huge_bytes: usize = 16 << 20, or [32, 256];
    /// A sum of at most this many products is computed again in about the time that memory takes to keep it.
    max_grown_depth: usize = 128, or [2];

    // Concatenations that are never copied. Each segment of a kernel is code of its own.

    /// A smaller array is copied in about the time that another segment takes.
    min_concat: usize = 512, or [2, 8, 32];
    max_concat_parts: usize = 16, or [2, 4];
    /// Concatenations of concatenations, to this depth, need more segments than a kernel may have.
    max_concat_depth: usize = 8, or [1, 2];
    /// Enough for a stencil that wraps around in three dimensions.
    max_segments: usize = 27, or [2, 4, 9];

    // Shards of a batch, each of which runs a loop or branch by itself.

    /// Each dimension that is tried as the batch costs a walk through the whole loop.
    max_tried_batches: usize = 8, or [1, 3];

    // Plans.

    /// Compiling the body of an eager loop takes about as long as replaying it this many times.
    min_compiled_steps: usize = 64, or [1, 2, 3];
    /// Compiling a composite operation takes about as long as this much of its work does eagerly: see `Cost`.
    min_compiled_work: usize = 1 << 19, or [1 << 10, 9 << 10, 20 << 10];
    /// How many of the plans that assume the most are never tried.
    skipped_plans: usize = 0, or [0, 0, 0, 1, 2];
}

/// The cofactors of a matrix up to this order are differences of two products at most.
pub const MAX_WRITTEN_COMPLEX_ORDER: usize = 3;

/// Unrolled sums of more terms than this are split in halves.
pub const MAX_CHAIN: usize = 16;

/// Fewer lines than this are transformed by another algorithm, which rounds otherwise.
pub const MIN_FOURIER_LINES: usize = 8;

/// The steps that a loop of unknown length is taken to have.
pub const EXPECTED_STEPS: usize = 10;
