//! Branches and loops: calls that run programs of their own.

use super::Program;
use crate::ir::Dims;

/// Each body sees the arguments of the call as its inputs, at their positions. No argument, output or result
/// is empty, or has an axis of size 1.
#[derive(Clone)]
pub struct Region {
    pub kind: RegionKind,
    /// One for each argument.
    pub roles: Vec<Role>,
    pub bodies: Vec<Program>,
}

#[derive(Clone)]
pub enum RegionKind {
    /// The first argument chooses the first body, or else the second. Their outputs are the results.
    Cond,
    /// The body gives the next carries, and then entries that are stacked. The results are the last carries,
    /// and the stacks. The length is at least 2.
    Scan { length: usize, reverse: bool },
    /// The first body gives the next carries, for as long as the first carry is true. The last are the results.
    ///
    /// A second body is the backward pass. It sees the carries that each step started from, last step first, and
    /// gives the next adjoints. The last adjoints are then the results.
    While,
    /// The first body runs on each shard of a batch. A second one, if there is one, runs on the last instead.
    Shards(Sharding),
}

#[derive(Clone)]
pub struct Sharding {
    pub count: usize,
    /// The examples in each shard but the last, and in the last.
    pub size: usize,
    pub last_size: usize,
    /// One for each result.
    pub joins: Vec<Join>,
    pub is_parallel: bool,
    /// Whether the shards are blocks of large arrays, and not examples that run a loop or branch in step.
    pub are_blocks: bool,
}

/// How the outputs of the shards become one result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Join {
    Along(usize),
    Stacked,
    /// Each is added to those before it, so the shards take turns.
    Summed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Every run of a body sees all of it.
    Shared,
    Carry,
    Adjoint,
    /// Each step of a scan, or each shard, sees one entry along axis 0.
    Stacked,
    /// Each shard sees its own part along this axis.
    Split(usize),
}

impl Sharding {
    /// The size of the whole batch.
    pub fn examples(&self) -> usize {
        (self.count - 1) * self.size + self.last_size
    }
}

impl Region {
    /// The arguments that the first outputs of a body replace, in order.
    pub fn fed_by(&self, body: usize) -> Dims {
        let role = if body == 0 { Role::Carry } else { Role::Adjoint };
        (0..self.roles.len()).filter(|&at| self.roles[at] == role).collect()
    }

    /// Whether the result at this position is a scan's stack.
    pub fn is_stacked(&self, result: usize) -> bool {
        matches!(self.kind, RegionKind::Scan { .. })
            && result >= self.roles.iter().filter(|&&role| role == Role::Carry).count()
    }

    /// Whether the outputs of a body stand for the results, position by position.
    pub fn gives_results(&self, body: usize) -> bool {
        !matches!(self.kind, RegionKind::While) || body + 1 == self.bodies.len()
    }

    /// Whether the first argument decides what runs.
    pub fn is_conditional(&self) -> bool {
        matches!(self.kind, RegionKind::Cond | RegionKind::While)
    }

    pub fn name(&self) -> String {
        match &self.kind {
            RegionKind::Cond => "cond".into(),
            RegionKind::Scan { length, .. } => format!("scan of {length} steps"),
            RegionKind::While => "while_loop".into(),
            RegionKind::Shards(Sharding { count, size, are_blocks: true, .. }) => format!("{count} blocks of {size}"),
            RegionKind::Shards(Sharding { count, size, .. }) => {
                format!("{count} × {size} examples, each shard on its own")
            }
        }
    }
}
