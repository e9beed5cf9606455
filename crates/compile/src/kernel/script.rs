//! Loops and branches around kernels, which a processor can run as one kernel,
//! without coming back to the plan.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

slotmap::new_key_type! {
    pub struct BufferId;
}

/// An address, as so many bytes into a buffer.
#[derive(Clone, Copy)]
pub struct Base {
    pub buffer: BufferId,
    pub offset: isize,
}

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

/// `K` is a kernel as the processor has scheduled it.
pub enum Statement<K> {
    /// With the addresses that it is given.
    Run(K, Vec<Base>),
    Move(Move),
    Branch {
        flag: Base,
        then: Vec<Self>,
        otherwise: Vec<Self>,
    },
    Loop(Repeat, Vec<Self>),
}

pub struct Script<K> {
    pub statement: Statement<K>,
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

impl<K> Script<K> {
    pub fn new(statement: Statement<K>) -> Self {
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
