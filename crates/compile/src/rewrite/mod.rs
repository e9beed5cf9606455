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
mod scatters;
mod separate;
mod shards;
mod squeeze;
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

/// A pass that takes the program and each body by itself.
macro_rules! in_each_body {
    ($name:literal, $rewrite:path) => {
        Pass { name: $name, apply: |program, target, _| in_each_body(program, target, $rewrite) }
    };
}

/// In the order in which they run.
pub const PASSES: [Pass; 15] = [
    in_each_body!("scatters", scatters::scatter_onto_terms),
    in_each_body!("checks", scatters::check_before_scatters),
    in_each_body!("paddings", paddings::share_paddings),
    in_each_body!("insides", paddings::read_inside_paddings),
    in_each_body!("crop", crop::crop_to_what_is_read),
    in_each_body!("stack", stack::stack_products),
    Pass { name: "shards", apply: shards::cut_batches },
    in_each_body!("accumulate", accumulate::accumulate_products),
    Pass::PRUNE,
    Pass { name: "rematerialise", apply: |program, target, _| rematerialise::rematerialise(program, target) },
    Pass { name: "blocks", apply: blocks::cut_into_blocks },
    in_each_body!("concat", concat::leave_uncopied),
    in_each_body!("recompute", recompute::recompute_broadcasts),
    Pass::PRUNE,
    Pass {
        name: "boundaries",
        apply: |program, target, _| boundaries::copy_at_boundaries(program, target.thresholds()),
    },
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
