//! A kernel on its way to a launch, and what it reads and writes.

use crate::gpu::nest::{Homes, Nest, Placed};
use crate::gpu::processor::Processor;
use crate::ir::{Binary, Unary};
use crate::kernel::{BufferId, Function, Inst, Kernel};
use crate::plan::{Buffers, Liveness};
use crate::program::{Access, Elementwise};

pub struct Context<'a> {
    pub homes: &'a Homes,
    pub buffers: &'a Buffers,
    pub gpu: &'a Processor,
}

#[derive(Clone)]
pub struct Stage {
    pub placed: Placed,
    /// Those of the steps whose work it does.
    pub notes: Vec<usize>,
}

impl Context<'_> {
    /// The buffer in whose memory a place lies.
    pub fn owner(&self, place: &Access) -> BufferId {
        Liveness::owner(self.buffers, self.homes[place.node].storage.buffer)
    }

    /// Whether one stage may write what the other reads or writes.
    pub fn conflict(&self, a: &Stage, b: &Stage) -> bool {
        self.writes_to_what_is_used(a, b) || self.writes_to_what_is_used(b, a)
    }

    pub fn writes_to_what_is_used(&self, writer: &Stage, user: &Stage) -> bool {
        let mut written = writer.accesses().filter(|(inst, _)| inst.writes());
        written.any(|(_, place)| user.accesses().any(|(_, other)| self.may_meet(place, other)))
    }

    pub fn may_meet(&self, a: &Access, b: &Access) -> bool {
        if a.node == b.node { !a.is_apart_from(b) } else { self.owner(a) == self.owner(b) }
    }
}

impl Stage {
    pub fn accesses(&self) -> impl Iterator<Item = (Inst, &Access)> {
        [&self.placed.kernel].into_iter().chain(&self.placed.epilogue).flat_map(Kernel::accesses)
    }

    pub fn nest(&self, context: &Context) -> Nest {
        Nest::new(&self.placed, context.homes)
    }

    /// Whether each point only sets or adds to elements at known places.
    pub fn is_map(&self) -> bool {
        let is_plain = |inst: &Inst| !matches!(inst, Inst::Reduce { .. } | Inst::Store { index: Some(_), .. });
        self.placed.kernel.insts.iter().all(is_plain)
    }
}

/// About how many instructions of a thread one point takes.
pub fn cost(kernel: &Kernel) -> usize {
    let of_function = |function: Elementwise| match function {
        Elementwise::Unary(
            Unary::Neg | Unary::Abs | Unary::Sign | Unary::Relu | Unary::AsDerivative | Unary::AsValue,
        ) => 1,
        Elementwise::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::And | Binary::Or) => 1,
        Elementwise::Binary(Binary::Maximum | Binary::Minimum | Binary::StrongMul | Binary::StrongMulBoth) => 3,
        Elementwise::Binary(Binary::Div | Binary::StrongDiv) | Elementwise::Unary(Unary::Sqrt) => 10,
        Elementwise::Unary(_) | Elementwise::Binary(_) | Elementwise::Derivative(..) => 30,
        _ => 1,
    };
    let of_inst = |inst: &Inst| match inst {
        Inst::Const(_) => 0,
        Inst::Apply(typed, _) => {
            if let Function::Map(function) = typed.function {
                of_function(function)
            } else {
                1
            }
        }
        _ => 3,
    };
    kernel.insts.iter().map(of_inst).sum()
}
