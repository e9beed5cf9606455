//! When each buffer is in use.

use slotmap::SparseSecondaryMap;

use super::{Action, Buffers, Launch, Step, Storage};
use crate::kernel::BufferId;
use crate::kernel::Move;

/// For each buffer that has memory of its own, the first and the last moment at which some steps need it.
pub struct Liveness<'a> {
    buffers: &'a Buffers,
    pub spans: SparseSecondaryMap<BufferId, (usize, usize), rustc_hash::FxBuildHasher>,
    now: usize,
    /// Every use so far, in order.
    log: Vec<BufferId>,
    swapped: Vec<[BufferId; 2]>,
}

impl<'a> Liveness<'a> {
    pub fn of<L: Launch>(steps: &[Step<L>], buffers: &'a Buffers) -> Self {
        let mut lives = Self { buffers, spans: SparseSecondaryMap::default(), now: 0, log: vec![], swapped: vec![] };
        lives.walk(steps);
        // After a swap, either may be in the other's memory.
        let mut has_grown = true;
        while std::mem::take(&mut has_grown) {
            for &pair in &lives.swapped {
                let [a, b] = pair.map(|buffer| lives.spans[buffer]);
                has_grown |= a != b;
                for buffer in pair {
                    lives.spans[buffer] = (a.0.min(b.0), a.1.max(b.1));
                }
            }
        }
        lives
    }

    /// The buffer whose memory this one shows.
    pub fn owner(buffers: &Buffers, mut buffer: BufferId) -> BufferId {
        while let Storage::Cursor(whole) = buffers[buffer].storage {
            buffer = whole;
        }
        buffer
    }

    fn touch(&mut self, buffer: BufferId) {
        let owner = Self::owner(self.buffers, buffer);
        let first = self.spans.get(owner).map_or(self.now, |span| span.0);
        self.spans.insert(owner, (first, self.now));
        self.log.push(owner);
    }

    fn walk<L: Launch>(&mut self, steps: &[Step<L>]) {
        for Step { action, .. } in steps {
            self.now += 1;
            let (start, first_use) = (self.now, self.log.len());
            for (buffer, _) in action.uses() {
                self.touch(buffer);
            }
            match action {
                &Action::Move(change) => {
                    for buffer in change.buffers() {
                        self.touch(buffer);
                    }
                    self.swapped.extend(matches!(change, Move::Swap(..)).then_some(change.buffers()));
                }
                Action::Shards(shards) => {
                    for cursor in shards.kinds.iter().flat_map(|shard| &shard.cursors) {
                        self.touch(cursor.0);
                    }
                }
                _ => {}
            }
            for (_, body) in action.bodies() {
                self.walk(body);
            }
            // What comes into a body from before it must last through all its runs.
            for &buffer in &self.log[first_use..] {
                if self.spans[buffer].0 <= start {
                    self.spans[buffer].1 = self.now;
                }
            }
        }
    }
}
