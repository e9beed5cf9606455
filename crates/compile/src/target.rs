//! What the shared stages ask of a processor, before they hand it kernels through `planner::Scheduler`.

use crate::ir::DType;
use crate::program::Program;
use crate::thresholds::Thresholds;

pub trait Target {
    fn thresholds(&self) -> &Thresholds;

    /// The dtype of a total that takes its terms one after another, and of a factorisation that is written out.
    fn accumulator(&self, dtype: DType) -> DType;

    /// The dtype that holds these values and lets them share a kernel with an index.
    fn beside_index(&self, dtype: DType) -> DType;

    /// Whether a matrix product becomes a kernel of the compiler's. Otherwise it is left to its eager kernel.
    fn fuses_product(&self, sides: &Sides) -> bool;

    /// Whether eager code has kernels of its own, which may be quicker than the compiler's.
    fn has_eager_kernels(&self) -> bool;

    /// Whether one thread is quick enough to take a block of a large array through several kernels by itself.
    fn runs_blocks(&self) -> bool;

    /// The smallest batch that may be cut into shards.
    fn min_sharded_batch(&self) -> usize;

    /// How to cut the batch of a loop or branch, if that gains.
    fn shard_size(&self, batch: &BatchStats) -> Option<ShardSize>;

    /// The class of each node.
    fn kernel_classes(&self, program: &Program) -> Vec<KernelClass>;

    /// Whether a value of this dtype is exact in the registers of such a kernel. If not, only storing it rounds it.
    fn holds_exactly(&self, class: KernelClass, dtype: DType) -> bool;
}

/// Nodes of different classes never share a kernel. What the number means is the target's own affair.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct KernelClass(pub usize);

/// The sizes of a sum of products, seen as a batch of matrix products.
pub struct Sides {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
}

/// What a loop or branch does along a batch.
#[derive(Default)]
pub struct BatchStats {
    pub examples: usize,
    /// Whether it waits for the examples of this batch, under a guard.
    pub is_guarded: bool,
    pub has_loop: bool,
    pub has_product: bool,
    /// Whether it calls an eager kernel.
    pub has_call: bool,
    /// The smallest dtype among its numbers, unless it has only masks.
    pub narrowest: Option<DType>,
    /// The bytes of the largest value of one example, in one step.
    pub largest: usize,
    /// The bytes of the results that are sums over the examples. Each shard has its own copy of them.
    pub summed_bytes: usize,
    /// Operations for the whole batch, in one step of each loop, and in all of them.
    pub work: f64,
    pub total_work: f64,
    /// Operations in one step that belong to no example, and that each shard would repeat.
    pub shared_work: f64,
}

pub struct ShardSize {
    pub examples: usize,
    /// Whether the shards are worth running at once.
    pub is_parallel: bool,
}
