//! Rewrites of a whole program.

mod accumulate;
mod batch;
mod boundaries;
mod concat;
mod recompute;
mod separate;
mod shards;

use super::import::Speculation;
use super::program::{Callee, Program};
use super::target::Target;
use super::thresholds::Thresholds;

/// A rewrite, which must not change what a program gives.
#[derive(Clone, Copy)]
pub struct Pass {
    pub name: &'static str,
    pub apply: fn(&mut Program, &dyn Target, Speculation),
}

impl Pass {
    pub const PRUNE: Self = Self { name: "prune", apply: |program, _, _| program.prune() };
}

/// In the order in which they run.
pub const PASSES: [Pass; 6] = [
    Pass { name: "shards", apply: shards::cut_batches },
    Pass {
        name: "accumulate",
        apply: |program, target, _| in_each_body(program, target, accumulate::accumulate_products),
    },
    Pass { name: "concat", apply: |program, target, _| in_each_body(program, target, concat::leave_uncopied) },
    Pass {
        name: "recompute",
        apply: |program, target, _| in_each_body(program, target, recompute::recompute_broadcasts),
    },
    Pass::PRUNE,
    Pass { name: "boundaries", apply: |program, _, _| boundaries::copy_at_boundaries(program) },
];

pub fn rewrite(mut program: Program, target: &dyn Target, speculation: Speculation) -> Program {
    for pass in PASSES {
        (pass.apply)(&mut program, target, speculation);
    }
    program
}

fn in_each_body(program: &mut Program, target: &dyn Target, rewrite: fn(&mut Program, &Thresholds)) {
    rewrite(program, target.thresholds());
    for body in program.callees.iter_mut().flat_map(Callee::bodies_mut) {
        in_each_body(body, target, rewrite);
    }
}
