//! The CPU's answers to the shared stages.

use super::legalize::needs_wide_lanes;
use super::processor::{Cpu, REPEATED_SHARE, lane_bytes};
use crate::coverage::Event;
use crate::ir::DType;
use crate::program::Program;
use crate::target::{BatchStats, KernelClass, ShardSize, Sides, Target};
use crate::thresholds::Thresholds;

impl Target for Cpu {
    fn thresholds(&self) -> &Thresholds {
        &self.shared
    }

    /// As the eager kernels have it.
    fn accumulator(&self, dtype: DType) -> DType {
        dtype.accumulated_in()
    }

    /// An index needs wide lanes.
    fn beside_index(&self, dtype: DType) -> DType {
        if dtype.is_float() { DType::F64 } else { DType::I64 }
    }

    fn fuses_product(&self, &Sides { rows, columns, depth }: &Sides) -> bool {
        self.emits_products && rows.min(columns).min(depth) <= self.tuning.max_fused_product_side
    }

    fn has_eager_kernels(&self) -> bool {
        true
    }

    fn runs_blocks(&self) -> bool {
        true
    }

    fn min_sharded_batch(&self) -> usize {
        2
    }

    /// A shard's lanes are its examples. It has whole vectors, few enough to stay in the first cache. That does not
    /// depend on the number of threads.
    fn shard_size(&self, batch: &BatchStats) -> Option<ShardSize> {
        let tuning = &self.tuning;
        let lanes = self.vectors(batch.narrowest.is_none_or(needs_wide_lanes)).lanes;
        let is_parallel = batch.total_work / self.vectors(true).lanes as f64 >= 2.0 * tuning.task_work;
        if batch.examples < self.vectors(true).lanes {
            // Too few to fill a vector. If each has work for its own lanes, it need not wait for the others.
            let work = batch.work / batch.examples as f64;
            let is_middling = (tuning.min_work_alone as f64..=tuning.max_work_in_shard as f64).contains(&work);
            let gains = batch.is_guarded && batch.has_loop && is_middling && batch.shared_work <= work;
            return gains.then_some(ShardSize { examples: 1, is_parallel });
        }
        let vectors = batch.examples.div_ceil(lanes);
        let widest = if batch.is_guarded { tuning.max_waiting_shard } else { tuning.max_shard };
        let cached = tuning.first_cache / (2 * lanes * batch.largest.max(1));
        let narrowest = if batch.is_guarded { 1 } else { tuning.min_streaming_shard.min(vectors / 2) };
        let mut shard = (vectors / tuning.wanted_shards).max(narrowest).min(widest).min(cached).max(1);
        if batch.has_product {
            // Each shard reads all of a shared matrix.
            shard = shard.max(tuning.max_waiting_shard.min(vectors / 2));
        }
        let most_copies_of_sums = (self.shared.epoch_bytes / batch.summed_bytes.max(1)).max(2);
        shard = shard.max(vectors.div_ceil(most_copies_of_sums));

        // Each shard repeats the work that belongs to no example, on one thread.
        let shared_work = batch.shared_work - tuning.max_repeated_work as f64;
        if shared_work > 0.0 {
            let most_shards = (batch.work / (REPEATED_SHARE * shared_work)) as usize;
            Event::SharedWorkSpared.count_if(most_shards < vectors.div_ceil(shard));
            if most_shards < tuning.wanted_shards.min(vectors.div_ceil(shard)) {
                return None;
            }
            shard = shard.max(vectors.div_ceil(most_shards));
        }

        let gains = batch.is_guarded || (batch.has_loop && vectors >= 2 * shard);
        let is_light = batch.work / batch.examples as f64 <= tuning.max_work_in_shard as f64;
        (gains && batch.work > 0.0 && is_light).then_some(ShardSize { examples: shard * lanes, is_parallel })
    }

    /// The class is the bytes of a lane. A mask is as wide as what it was made from, and one that comes from memory
    /// takes the width of most of the program's floats.
    fn kernel_classes(&self, program: &Program) -> Vec<KernelClass> {
        let floats = program.nodes.iter().map(|node| node.dtype).filter(|dtype| dtype.is_float());
        let is_mostly_wide = 2 * floats.clone().filter(|&dtype| needs_wide_lanes(dtype)).count() >= floats.count();
        let mut is_wide: Vec<bool> = Vec::with_capacity(program.nodes.len());
        for node in &program.nodes {
            let operands = node.args.iter().map(|arg| program.dtype(arg)).filter(|_| node.is_computed());
            let numbers = operands.chain([node.dtype]).filter(|&dtype| dtype != DType::Bool);
            let computed_masks = node.args.iter().filter(|arg| program.nodes[arg.node].fuses());
            let by_masks = || computed_masks.map(|arg| is_wide[arg.node]).max();
            is_wide.push(numbers.map(needs_wide_lanes).max().or_else(by_masks).unwrap_or(is_mostly_wide));
        }
        is_wide.into_iter().map(|is_wide| KernelClass(lane_bytes(is_wide))).collect()
    }

    /// A float that is narrower than its lane is converted on its way in and out.
    fn holds_exactly(&self, KernelClass(lane_bytes): KernelClass, dtype: DType) -> bool {
        !dtype.is_float() || dtype.size_in_bytes() == lane_bytes
    }
}
