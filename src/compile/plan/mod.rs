//! A plan: the steps that run a program, over buffers whose layouts and lives are fixed.
//!
//! Bodies are steps of the same plan, over the same table of addresses. A loop passes its carries on by swapping
//! two addresses, and walks along a stack by moving a cursor, so a step of it allocates nothing.

mod bounds;
mod launch;
mod liveness;
mod print;
mod verify;

pub use launch::Launch;
pub use liveness::Liveness;

use std::ops::Range;
use std::panic::Location;

use slotmap::SlotMap;

use super::backend::{Move, Native, Repeat};
use super::schedule::{Base, BufferId, Strided};
use crate::cpu::Array;
use crate::error::Site;
use crate::ir::{DType, Primitive, Types};
use crate::tensor::Op;

pub type Buffers = SlotMap<BufferId, Buffer>;

#[derive(Default)]
pub struct Plan {
    pub buffers: Buffers,
    /// Row-major.
    pub inputs: Vec<BufferId>,
    pub constants: Vec<(BufferId, Array)>,
    pub scope: Scope,
    pub outputs: Vec<Strided>,
    pub notes: Vec<Note>,
}

/// Steps that share one block of scratch memory.
#[derive(Default)]
pub struct Scope {
    pub steps: Vec<Step>,
    /// The buffers in that block, with their offsets.
    pub scratch: Vec<(BufferId, usize)>,
    pub scratch_bytes: usize,
}

pub struct Buffer {
    pub dtype: DType,
    /// The offsets of its elements. Only a cursor's can be below 0.
    pub span: Range<isize>,
    pub storage: Storage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    Scratch,
    /// An array that is made for the caller.
    Output,
    /// An argument or a constant, which is only read.
    Given,
    /// The array that a call gave.
    Result,
    /// A part of another buffer, which moves.
    Cursor(BufferId),
}

pub struct Step {
    pub action: Action,
    /// An index into `Plan::notes`, unless the step is mere upkeep.
    pub note: Option<usize>,
    /// The same step as machine code.
    pub native: Option<Box<Native>>,
}

/// What a step does, for people.
pub struct Note {
    pub label: String,
    /// The lines of the user's program that it comes from.
    pub lines: Vec<&'static Location<'static>>,
    pub bytes_written: usize,
}

pub enum Action {
    Launch(Launch),
    HostCall(Box<HostCall>),
    /// Frees what a call gave.
    Release(BufferId),
    Move(Move),
    Branch {
        flag: Base,
        then: Vec<Step>,
        otherwise: Vec<Step>,
    },
    Loop(Repeat, Vec<Step>),
    /// Runs `forward` while the flag is true, and keeps what `saved` held before each run. Then it runs `back`
    /// with each of those, the last first.
    WhileVjp {
        flag: Base,
        saved: Vec<BufferId>,
        forward: Vec<Step>,
        back: Vec<Step>,
    },
    Shards(Box<Shards>),
}

/// Work that leaves compiled code.
pub struct HostCall {
    pub work: Work,
    pub operands: Vec<Strided>,
    /// Where each result goes, if it is used.
    pub results: Vec<Option<BufferId>>,
    pub site: Option<Site>,
}

pub enum Work {
    Primitive(Primitive, Types),
    Effect(Op),
}

pub struct Shards {
    pub count: usize,
    /// The steps of each shard, and perhaps others for the last.
    pub kinds: Vec<Shard>,
    pub is_parallel: bool,
}

pub struct Shard {
    /// Each cursor, with where it is for the first shard, and the bytes from one shard to the next.
    pub cursors: Vec<(BufferId, Base, isize)>,
    pub scope: Scope,
}

impl Buffer {
    pub fn bytes(&self) -> usize {
        self.span.len().saturating_mul(self.dtype.size_in_bytes())
    }
}

impl From<Action> for Step {
    fn from(action: Action) -> Self {
        Self { action, note: None, native: None }
    }
}

impl Action {
    /// The lists of steps inside it, each with its role.
    pub fn bodies(&self) -> Vec<(&'static str, &Vec<Step>)> {
        match self {
            Self::Launch(_) | Self::HostCall(_) | Self::Release(_) | Self::Move(_) => vec![],
            Self::Branch { then, otherwise, .. } => vec![("then", then), ("otherwise", otherwise)],
            Self::Loop(_, body) => vec![("body", body)],
            Self::WhileVjp { forward, back, .. } => vec![("body", forward), ("back", back)],
            Self::Shards(shards) => {
                ["shard", "last shard"].into_iter().zip(shards.kinds.iter().map(|shard| &shard.scope.steps)).collect()
            }
        }
    }

    pub fn bodies_mut(&mut self) -> Vec<&mut Vec<Step>> {
        match self {
            Self::Launch(_) | Self::HostCall(_) | Self::Release(_) | Self::Move(_) => vec![],
            Self::Branch { then: first, otherwise: second, .. }
            | Self::WhileVjp { forward: first, back: second, .. } => {
                vec![first, second]
            }
            Self::Loop(_, body) => vec![body],
            Self::Shards(shards) => shards.kinds.iter_mut().map(|shard| &mut shard.scope.steps).collect(),
        }
    }

    /// The buffers that it uses itself, apart from its bodies, each with whether it writes to it.
    pub fn uses(&self) -> Vec<(BufferId, bool)> {
        match self {
            Self::Launch(launch) => launch.uses().collect(),
            Self::HostCall(call) => {
                let results = call.results.iter().flatten().map(|&result| (result, true));
                call.operands.iter().map(|operand| (operand.buffer, false)).chain(results).collect()
            }
            Self::Branch { flag, .. } | Self::Loop(Repeat::While(flag), _) => vec![(flag.buffer, false)],
            Self::WhileVjp { flag, saved, .. } => {
                saved.iter().chain([&flag.buffer]).map(|&buffer| (buffer, false)).collect()
            }
            Self::Release(_) | Self::Move(_) | Self::Loop(Repeat::Times(_), _) | Self::Shards(_) => vec![],
        }
    }
}
