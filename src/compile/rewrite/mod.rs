//! Rewrites of a whole program.

mod accumulate;
mod batch;
mod boundaries;
mod pieces;
mod recompute;
mod separate;
mod tiles;

use super::import::Trust;
use super::program::{Callee, Program};
use super::target::Target;

/// A rewrite, which must not change what a program gives.
#[derive(Clone, Copy)]
pub struct Pass {
    pub name: &'static str,
    pub apply: fn(&mut Program, &Target, Trust),
}

impl Pass {
    pub const PRUNE: Self = Self { name: "prune", apply: |program, _, _| program.prune() };
}

/// In the order in which they run.
pub const PASSES: [Pass; 6] = [
    Pass { name: "tiles", apply: tiles::cut_batches },
    Pass {
        name: "accumulate",
        apply: |program, target, _| in_each_body(program, target, accumulate::accumulate_products),
    },
    Pass { name: "pieces", apply: |program, target, _| in_each_body(program, target, pieces::leave_in_pieces) },
    Pass {
        name: "recompute",
        apply: |program, target, _| in_each_body(program, target, recompute::recompute_broadcasts),
    },
    Pass::PRUNE,
    Pass { name: "boundaries", apply: |program, _, _| boundaries::copy_at_boundaries(program) },
];

pub fn rewrite(mut program: Program, target: &Target, trust: Trust) -> Program {
    for pass in PASSES {
        (pass.apply)(&mut program, target, trust);
    }
    program
}

fn in_each_body(program: &mut Program, target: &Target, rewrite: fn(&mut Program, &Target)) {
    rewrite(program, target);
    for body in program.callees.iter_mut().flat_map(Callee::bodies_mut) {
        in_each_body(body, target, rewrite);
    }
}
