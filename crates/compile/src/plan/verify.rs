//! What every plan must satisfy. Memory safety rests on it, so it is verified in release builds too.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::{Action, Launch, Liveness, Plan, Scope, Step, Storage};
use crate::error::{Result, ensure};
use crate::ir::sort_by_key;
use crate::kernel::BufferId;

impl<L: Launch> Plan<L> {
    pub fn verify(&self) -> Result<()> {
        let mut filled =
            self.buffers.iter().filter(|(_, buffer)| buffer.storage == Storage::Given).map(|(id, _)| id).collect();
        self.verify_bounds()?;
        self.verify_scratch(&self.scope)?;
        self.verify_steps(&self.scope.steps, &mut filled)?;
        let is_there = |buffer| filled.contains(&buffer) && self.buffers[buffer].storage != Storage::Scratch;
        ensure!(self.outputs.iter().all(|output| is_there(output.buffer)), Value, "an output does not outlast the run");
        Ok(())
    }

    /// Nothing is read before it is written, or after it is released.
    fn verify_steps(&self, steps: &[Step<L>], filled: &mut FxHashSet<BufferId>) -> Result<()> {
        for Step { action, .. } in steps {
            for (buffer, is_written) in action.uses() {
                let owner = Liveness::owner(&self.buffers, buffer);
                ensure!(
                    !is_written || self.buffers[owner].storage != Storage::Given,
                    Value,
                    "a step writes to an argument"
                );
                ensure!(is_written || filled.contains(&owner), Value, "a step reads {buffer:?}, which holds nothing");
                filled.insert(owner);
            }
            match action {
                Action::Release(buffer) => _ = filled.remove(buffer),
                Action::Shards(shards) => {
                    shards.kinds.iter().try_for_each(|shard| self.verify_scratch(&shard.scope))?
                }
                _ => {}
            }
            action.bodies().into_iter().try_for_each(|(_, body)| self.verify_steps(body, filled))?;
        }
        Ok(())
    }

    /// Buffers that are alive together share no scratch memory.
    fn verify_scratch(&self, scope: &Scope<L>) -> Result<()> {
        let lives = Liveness::of(&scope.steps, &self.buffers).spans;
        let mut placed = scope.scratch.clone();
        sort_by_key(&mut placed, |&(buffer, _)| lives[buffer].0);
        // The latest buffers in each stretch of memory, by their start: where they end, and until when they live.
        let mut taken: BTreeMap<usize, (usize, usize)> = BTreeMap::new();
        for (buffer, start) in placed {
            let (end, (first, last)) = (start + self.buffers[buffer].bytes(), lives[buffer]);
            ensure!(end <= scope.scratch_bytes, Value, "{buffer:?} lies outside the scratch memory");
            while let Some((&other, &(_, until))) = taken.range(..end).next_back().filter(|(_, other)| other.0 > start)
            {
                ensure!(until < first, Value, "{buffer:?} shares its memory with a buffer that is alive");
                taken.remove(&other);
            }
            taken.insert(start, (end, last));
        }
        Ok(())
    }
}
