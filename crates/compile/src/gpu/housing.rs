//! Where the temporaries of a plan lie: in one block of scratch memory, unless the device allows none so large.

use super::launch::Plan;
use super::packing::{items, pack};
use super::processor::{Processor, RUN_BYTES};
use crate::coverage::Event;
use crate::kernel::BufferId;
use crate::plan::{Liveness, Storage};

pub struct Block {
    pub bytes: usize,
    pub offsets: Vec<(BufferId, usize)>,
}

pub struct Housing {
    pub blocks: Vec<Block>,
    /// The arguments and results that are copied into the first block, or out of it, with their offsets there.
    /// A kernel that finds its buffers in a table is given no other memory.
    pub guests: Vec<(BufferId, usize)>,
}

impl Housing {
    pub fn of(plan: &Plan, in_tables: &[BufferId], gpu: &Processor) -> Self {
        let mut whole = Block { bytes: plan.scope.scratch_bytes, offsets: plan.scope.scratch.clone() };
        let room = gpu.limits.max_allocation.min(gpu.tuning.max_scratch_block);
        if in_tables.is_empty() && whole.bytes > room {
            Event::ScratchInBlocks.count();
            return Self { blocks: in_blocks(plan, room), guests: vec![] };
        }
        let mut guests: Vec<(BufferId, usize)> = vec![];
        for owner in in_tables.iter().map(|&buffer| Liveness::owner(&plan.buffers, buffer)) {
            if plan.buffers[owner].storage != Storage::Scratch && guests.iter().all(|&(guest, _)| guest != owner) {
                guests.push((owner, whole.bytes));
                whole.bytes = whole.bytes.saturating_add(plan.buffers[owner].bytes().next_multiple_of(RUN_BYTES));
            }
        }
        Self { blocks: Vec::from_iter((whole.bytes > 0).then_some(whole)), guests }
    }
}

/// What is larger than the room is a block by itself.
fn in_blocks(plan: &Plan, room: usize) -> Vec<Block> {
    let is_temporary = |buffer| plan.scope.scratch.iter().any(|&(own, _)| own == buffer);
    let mut left = items(&plan.scope.steps, &plan.buffers, &is_temporary);
    left.retain(|item| is_temporary(item.buffers[0]));
    let alone =
        left.extract_if(.., |item| item.bytes.saturating_mul(item.buffers.len()) > room).flat_map(|item| item.buffers);
    let mut blocks: Vec<Block> =
        alone.map(|buffer| Block { bytes: plan.buffers[buffer].bytes(), offsets: vec![(buffer, 0)] }).collect();
    while !left.is_empty() {
        let packed = pack(left, room);
        blocks.push(Block { bytes: packed.bytes, offsets: packed.offsets });
        left = packed.rest;
    }
    blocks
}
