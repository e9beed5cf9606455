//! A plan: the steps that run a program, over buffers whose layouts and lives are fixed.

mod calls;
mod kernels;
mod planner;
mod print;

pub(super) use planner::{Signature, Value, plan};

use std::ops::Range;

use super::backend::Launch;
use super::layout::{BufferId, Strided};
use super::program::Steps;
use crate::cpu::Array;
use crate::error::Site;
use crate::ir::{DType, Primitive, Types};
use crate::tensor::Op;

#[derive(Default)]
pub(super) struct Plan {
    /// The inputs come first, in order.
    pub buffers: Vec<Buffer>,
    pub constants: Vec<(BufferId, Array)>,
    pub steps: Vec<Step>,
    pub outputs: Vec<Strided>,
    pub scratch_bytes: usize,
}

pub(super) struct Buffer {
    pub dtype: DType,
    /// The offsets of its elements. Only what a scan lends to its body can reach below 0.
    pub span: Range<isize>,
    pub home: Home,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Home {
    /// At this offset in the scratch memory. Only kernels see it.
    Scratch(usize),
    /// An array of its own.
    Own,
    /// The array that a call gave.
    Result,
    /// An argument, which the plan may use up.
    Input,
    /// Memory that outlives a run: a constant, or a part of what a scan reads or fills.
    Lent,
}

pub(super) struct Step {
    pub action: Action,
    /// The arrays that it needs to write to.
    pub allocates: Vec<BufferId>,
    /// The arrays that nothing needs after it.
    pub releases: Vec<BufferId>,
}

pub(super) enum Action {
    Launch {
        launch: Launch,
        /// What it computes, for people.
        label: String,
    },
    Call {
        task: Box<Task>,
        operands: Vec<Strided>,
        /// Where each result goes, if it is used.
        results: Vec<Option<BufferId>>,
        site: Option<Site>,
    },
}

/// As `program::Callee`, with a plan for each body.
pub(super) enum Task {
    Primitive(Primitive, Types),
    Effect(Op),
    Cond { then: Plan, otherwise: Plan },
    While { test: Plan, step: Plan, back: Option<Plan>, captures: usize },
    Scan(Scan),
}

pub(super) struct Scan {
    pub body: Plan,
    pub steps: Steps,
    /// Whether the body is one kernel, each of whose tiles can take all steps without the others.
    pub has_independent_tiles: bool,
}

impl Action {
    pub fn buffers(&self) -> Vec<BufferId> {
        match self {
            Self::Launch { launch, .. } => launch.buffers().collect(),
            Self::Call { operands, results, .. } => {
                operands.iter().map(|operand| operand.buffer).chain(results.iter().flatten().copied()).collect()
            }
        }
    }

    /// Whether it would write to this buffer in place, if it held the last reference.
    pub fn updates(&self, buffer: BufferId) -> bool {
        matches!(self, Self::Call { task, operands, .. }
            if matches!(**task, Task::Primitive(Primitive::Update { .. } | Primitive::Scatter { .. }, _))
                && operands[0].buffer == buffer)
    }
}
