//! A step of a plan: nests that do not depend on each other, and so can share a launch.

use std::fmt;

use super::driver::Gemm;
use super::nest::{Nest, Placed, Touch};
use crate::kernel::{Base, BufferId};
use crate::plan::{self, Reach};

pub type Plan = plan::Plan<Launch>;
pub type Step = plan::Step<Launch>;
pub type Action = plan::Action<Launch>;

#[derive(Default)]
pub struct Launch {
    /// What the planner made, until its body is arranged and it becomes a nest.
    pub placed: Option<Placed>,
    pub nests: Vec<Nest>,
}

/// What the host sends to the device for one step.
pub enum Dispatch {
    Kernels(Vec<KernelCall>),
    /// With the addresses of the two factors and of the result.
    Library(Gemm, [Base; 3]),
}

pub struct KernelCall {
    /// An index into the plan's kernels.
    pub kernel: usize,
    pub blocks: usize,
    pub threads: usize,
    pub buffers: Vec<BufferId>,
    /// Where in the workspace it finds the offsets of its buffers, if they are too many to be arguments.
    pub table: Option<usize>,
}

impl Launch {
    pub fn touches(&self) -> impl Iterator<Item = Touch> {
        self.nests.iter().flat_map(Nest::touches)
    }
}

impl plan::Launch for Launch {
    type Native = Dispatch;

    fn uses(&self) -> Vec<(BufferId, bool)> {
        self.touches().map(|touch| (touch.buffer, touch.is_write)).collect()
    }

    fn reaches(&self) -> Vec<Reach> {
        let reach = |touch: Touch| {
            let ((lowest, highest), element_bytes) = (touch.bounds(), touch.dtype.size_in_bytes());
            let [lowest, highest] = [lowest, highest].map(|offset| offset * element_bytes as i128);
            Reach { start: Base { buffer: touch.buffer, offset: 0 }, element_bytes, lowest, highest }
        };
        self.touches().map(reach).collect()
    }
}

/// The loops of the first nests, outermost first. A reduced one follows a `+`.
impl fmt::Display for Launch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 3;
        let spell = |nest: &Nest| {
            let loops =
                nest.loops.iter().map(|each| format!("{}{}", if each.is_reduced { "+" } else { "" }, each.size));
            format!("[{}]", loops.collect::<Vec<_>>().join(", "))
        };
        f.write_str(&self.nests.iter().take(SHOWN).map(spell).collect::<Vec<_>>().join(" "))?;
        if self.nests.len() > SHOWN { write!(f, " and {} more", self.nests.len() - SHOWN) } else { Ok(()) }
    }
}
