//! Loops and branches around nests, which a back end can run without coming back to the plan.

use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use crate::compile::schedule::{Base, BufferId, Nest};

/// A change to the addresses of buffers.
#[derive(Clone, Copy)]
pub enum Move {
    /// Has a cursor start here. The base may be the cursor's own.
    Point(BufferId, Base),
    Swap(BufferId, BufferId),
}

/// How often a loop's body runs.
#[derive(Clone, Copy)]
pub enum Repeat {
    Times(usize),
    /// For as long as the `bool` here is true.
    While(Base),
}

pub enum Statement {
    /// With the start of each stream.
    Run(Arc<Nest>, Vec<Base>),
    Move(Move),
    Branch {
        flag: Base,
        then: Vec<Statement>,
        otherwise: Vec<Statement>,
    },
    Loop(Repeat, Vec<Statement>),
}

pub struct Script {
    pub statement: Statement,
    /// All that it names.
    pub buffers: IndexSet<BufferId, FxBuildHasher>,
}

impl Move {
    pub fn buffers(self) -> [BufferId; 2] {
        match self {
            Self::Point(cursor, base) => [cursor, base.buffer],
            Self::Swap(a, b) => [a, b],
        }
    }
}

impl Script {
    pub fn new(statement: Statement) -> Self {
        let (mut buffers, mut pending) = (IndexSet::default(), vec![&statement]);
        while let Some(statement) = pending.pop() {
            match statement {
                Statement::Run(_, starts) => buffers.extend(starts.iter().map(|start| start.buffer)),
                Statement::Move(change) => buffers.extend(change.buffers()),
                Statement::Branch { flag, then, otherwise } => {
                    buffers.insert(flag.buffer);
                    pending.extend(then.iter().chain(otherwise));
                }
                Statement::Loop(repeat, body) => {
                    buffers.extend(if let Repeat::While(flag) = repeat { Some(flag.buffer) } else { None });
                    pending.extend(body);
                }
            }
        }
        Self { statement, buffers }
    }
}
