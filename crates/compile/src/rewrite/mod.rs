//! Rewrites of a whole program.

mod accumulate;
mod batch;
mod blocks;
mod boundaries;
mod concat;
mod crop;
mod paddings;
mod recompute;
mod rematerialise;
mod separate;
mod shards;
mod stack;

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
pub const PASSES: [Pass; 14] = [
    Pass { name: "scatters", apply: |program, target, _| in_each_body(program, target, accumulate::scatter_onto_terms) },
    Pass { name: "paddings", apply: |program, target, _| in_each_body(program, target, paddings::share_paddings) },
    Pass { name: "insides", apply: |program, target, _| in_each_body(program, target, paddings::read_inside_paddings) },
    Pass { name: "crop", apply: |program, target, _| in_each_body(program, target, crop::crop_to_what_is_read) },
    Pass { name: "stack", apply: |program, target, _| in_each_body(program, target, stack::stack_products) },
    Pass { name: "shards", apply: shards::cut_batches },
    Pass {
        name: "accumulate",
        apply: |program, target, _| in_each_body(program, target, accumulate::accumulate_products),
    },
    Pass::PRUNE,
    Pass { name: "rematerialise", apply: |program, target, _| rematerialise::rematerialise(program, target) },
    Pass { name: "blocks", apply: blocks::cut_into_blocks },
    Pass { name: "concat", apply: |program, target, _| in_each_body(program, target, concat::leave_uncopied) },
    Pass {
        name: "recompute",
        apply: |program, target, _| in_each_body(program, target, recompute::recompute_broadcasts),
    },
    Pass::PRUNE,
    Pass { name: "boundaries", apply: |program, target, _| boundaries::copy_at_boundaries(program, target.thresholds().large_bytes) },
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
