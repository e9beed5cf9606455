//! A plan: the steps that run a program, over buffers whose layouts and lives are fixed.
//!
//! Bodies are steps of the same plan, over the same table of addresses. A loop passes its carries on by swapping
//! two addresses, and walks along a stack by moving a cursor, so a step of it allocates nothing.

mod bounds;
mod liveness;
mod print;
mod script;
mod strided;
mod verify;

pub use liveness::Liveness;
pub use script::Scripted;
pub use strided::{Strided, packed_like, span};

use std::fmt::Display;
use std::ops::Range;
use std::panic::Location;

use slotmap::SlotMap;

use crate::eager::Array;
use crate::error::Site;
use crate::ir::{DType, Primitive, Types};
use crate::kernel::{Base, BufferId, Move, Repeat};
use crate::program::OpNumber;

pub type Buffers = SlotMap<BufferId, Buffer>;

/// A kernel as a processor has scheduled it, bound to buffers. It prints as its loops.
pub trait Launch: Display {
    /// A whole step, as the processor runs it without coming back to the plan.
    type Native;

    /// Each buffer, with whether it is written.
    fn uses(&self) -> Vec<(BufferId, bool)>;

    /// All the memory that it can touch.
    fn reaches(&self) -> Vec<Reach>;
}

/// The memory that a launch can touch from one address.
pub struct Reach {
    pub start: Base,
    /// What it takes the size of an element to be.
    pub element_bytes: usize,
    /// The bytes from the start to the lowest element, and to the highest.
    pub lowest: i128,
    pub highest: i128,
}

pub struct Plan<L: Launch> {
    pub buffers: Buffers,
    /// Row-major.
    pub inputs: Vec<BufferId>,
    pub constants: Vec<(BufferId, Array)>,
    pub scope: Scope<L>,
    pub outputs: Vec<Strided>,
    pub notes: Vec<Note>,
}

/// Steps that share one block of scratch memory.
pub struct Scope<L: Launch> {
    pub steps: Vec<Step<L>>,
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

pub struct Step<L: Launch> {
    pub action: Action<L>,
    /// An index into `Plan::notes`, unless the step is mere upkeep.
    pub note: Option<usize>,
    /// The same step as one kernel.
    pub native: Option<Box<L::Native>>,
}

/// What a step does, for people.
pub struct Note {
    pub label: String,
    /// The lines of the user's program that it comes from.
    pub lines: Vec<&'static Location<'static>>,
    pub bytes_written: usize,
}

pub enum Action<L: Launch> {
    Launch(L),
    HostCall(Box<HostCall>),
    /// Frees what a call gave.
    Release(BufferId),
    Move(Move),
    Branch {
        flag: Base,
        then: Vec<Step<L>>,
        otherwise: Vec<Step<L>>,
    },
    Loop(Repeat, Vec<Step<L>>),
    /// Runs `forward` while the flag is true, and keeps what `saved` held before each run. Then it runs `back`
    /// with each of those, the last first.
    WhileVjp {
        flag: Base,
        saved: Vec<BufferId>,
        forward: Vec<Step<L>>,
        back: Vec<Step<L>>,
    },
    Shards(Box<Shards<L>>),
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
    Effect(OpNumber),
}

pub struct Shards<L: Launch> {
    pub count: usize,
    /// The steps of each shard, and perhaps others for the last.
    pub kinds: Vec<Shard<L>>,
    pub is_parallel: bool,
}

pub struct Shard<L: Launch> {
    /// Each cursor, with where it is for the first shard, and the bytes from one shard to the next.
    pub cursors: Vec<(BufferId, Base, isize)>,
    pub scope: Scope<L>,
}

impl<L: Launch> Default for Plan<L> {
    fn default() -> Self {
        let scope = Scope { steps: vec![], scratch: vec![], scratch_bytes: 0 };
        Self { buffers: Buffers::default(), inputs: vec![], constants: vec![], scope, outputs: vec![], notes: vec![] }
    }
}

impl<L: Launch> Scope<L> {
    /// Its scratch memory, with the most that its shards take on this many threads.
    pub fn peak_bytes(&self, threads: usize) -> usize {
        fn of_shards<L: Launch>(steps: &[Step<L>], threads: usize) -> usize {
            let of_step = |step: &Step<L>| match &step.action {
                Action::Shards(shards) => {
                    let each = shards.kinds.iter().map(|shard| shard.scope.peak_bytes(1)).max().unwrap_or(0);
                    each.saturating_mul(if shards.is_parallel { threads.min(shards.count) } else { 1 })
                }
                action => action.bodies().into_iter().map(|(_, body)| of_shards(body, threads)).max().unwrap_or(0),
            };
            steps.iter().map(of_step).max().unwrap_or(0)
        }
        self.scratch_bytes.saturating_add(of_shards(&self.steps, threads))
    }
}

impl Note {
    /// The label of each segment of a kernel but the largest.
    pub const AT_AN_EDGE: &str = "the same, at an edge";
}

impl Buffer {
    pub fn bytes(&self) -> usize {
        self.span.len().saturating_mul(self.dtype.size_in_bytes())
    }
}

impl<L: Launch> From<Action<L>> for Step<L> {
    fn from(action: Action<L>) -> Self {
        Self { action, note: None, native: None }
    }
}

impl<L: Launch> Action<L> {
    /// The lists of steps inside it, each with its role.
    pub fn bodies(&self) -> Vec<(&'static str, &Vec<Step<L>>)> {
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

    pub fn bodies_mut(&mut self) -> Vec<&mut Vec<Step<L>>> {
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
            Self::Launch(launch) => launch.uses(),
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
