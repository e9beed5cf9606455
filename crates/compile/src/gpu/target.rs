//! A GPU's answers to the shared stages.

use super::processor::Processor;
use crate::ir::DType;
use crate::program::Program;
use crate::target::{BatchStats, KernelClass, ShardSize, Sides, Target};
use crate::thresholds::Thresholds;

/// With more work than this many times `max_work_in_shard`, one step of one example is worth the whole grid.
const HEAVIEST: usize = 32;

impl Target for Processor {
    fn thresholds(&self) -> &Thresholds {
        &self.shared
    }

    /// As on the CPU, where the device can.
    fn accumulator(&self, dtype: DType) -> DType {
        if self.limits.has_f64 { dtype.accumulated_in() } else { dtype }
    }

    fn beside_index(&self, dtype: DType) -> DType {
        dtype
    }

    fn fuses_product(&self, _: &Sides) -> bool {
        true
    }

    fn has_eager_kernels(&self) -> bool {
        false
    }

    fn runs_blocks(&self) -> bool {
        false
    }

    fn min_sharded_batch(&self) -> usize {
        4
    }

    /// With a few numbers for each example, each gets a thread. With more, the threads of a block share a few examples.
    fn shard_size(&self, batch: &BatchStats) -> Option<ShardSize> {
        let tuning = &self.tuning;
        let numbers = batch.largest / batch.narrowest.map_or(1, DType::size_in_bytes);
        let by_numbers = match numbers <= tuning.few_numbers {
            true => tuning.wide_shard,
            false => (2 * tuning.wide_shard / numbers).max(2),
        };
        let most_copies_of_sums = (self.shared.epoch_bytes / batch.summed_bytes.max(1)).max(2);
        let examples = by_numbers.max(batch.examples.div_ceil(most_copies_of_sums));

        // Each shard would read all of a shared matrix, which a product on the grid reads a few times.
        let fills_device = batch.examples / examples >= self.limits.multiprocessors && !batch.has_product;
        let most_work = tuning.max_work_in_shard * if fills_device { HEAVIEST } else { 1 };
        let is_light = batch.work / batch.examples as f64 <= most_work as f64
            && batch.shared_work <= tuning.max_work_in_shard as f64;
        let gains = batch.is_guarded || (batch.has_loop && batch.examples >= 2 * examples);
        (gains && batch.work > 0.0 && is_light && !batch.has_call).then_some(ShardSize { examples, is_parallel: true })
    }

    /// Each register of a thread has its own type.
    fn kernel_classes(&self, program: &Program) -> Vec<KernelClass> {
        vec![KernelClass(0); program.nodes.len()]
    }

    fn holds_exactly(&self, _: KernelClass, _: DType) -> bool {
        true
    }
}
