//! From groups to kernels: register programs, each of which is one pass through its group's loops.
//!
//! An instruction keeps its dtype and its function, so `exp` is still `exp`. What a processor lacks, it expands itself.

mod function;
mod inst;
mod lower;
mod print;
mod recorder;
mod script;
mod simplify;
mod verify;

pub use function::{Function, Typed};
pub use inst::{Inst, Kernel, Reg};
pub use recorder::Recorder;
pub use script::{Base, BufferId, Move, Repeat, Script, Statement};

use std::fmt;

use super::fuse::Groups;
use super::program::Program;
use crate::error::Result;

pub struct Kernels {
    /// For each group, unless it is a call or a concatenation.
    pub of_group: Vec<Option<Kernel>>,
    /// For each callee, the kernels of its bodies.
    pub bodies: Vec<Vec<Kernels>>,
}

pub fn lower(program: &Program, groups: &Groups) -> Kernels {
    let mut is_output = vec![false; program.nodes.len()];
    for output in &program.outputs {
        is_output[output.node] = true;
    }
    let is_stored = |id: usize| is_output[id] || groups.is_read_elsewhere(id);
    let of_group = groups.groups.iter().map(|group| {
        program.nodes[group.nodes[0]].is_computed().then(|| lower::lower_group(program, groups, group, &is_stored))
    });
    let bodies = program.callees.iter().zip(&groups.bodies);
    let bodies = bodies
        .map(|(callee, groups)| callee.bodies().iter().zip(groups).map(|(body, groups)| lower(body, groups)).collect());
    Kernels { of_group: of_group.collect(), bodies: bodies.collect() }
}

impl Kernels {
    /// These, and then those of the bodies.
    fn all(&self) -> Vec<&Kernel> {
        self.of_group.iter().flatten().chain(self.bodies.iter().flatten().flat_map(Self::all)).collect()
    }

    pub fn verify(&self) -> Result<()> {
        self.all().into_iter().try_for_each(Kernel::verify)
    }
}

impl fmt::Display for Kernels {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.all().into_iter().try_for_each(|kernel| write!(f, "{kernel}"))
    }
}
