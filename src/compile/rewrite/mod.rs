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

pub fn rewrite(mut program: Program, target: Target, trust: Trust) -> Program {
    // A tile cannot tell which example of the whole batch failed.
    if trust > Trust::Nothing {
        tiles::cut_batches(&mut program, target, trust);
    }
    for_each_body(&mut program, &mut |body| {
        accumulate::accumulate_products(body);
        pieces::leave_in_pieces(body);
        recompute::recompute_broadcasts(body);
    });
    program.prune();
    boundaries::copy_at_boundaries(&mut program);
    program
}

fn for_each_body(program: &mut Program, rewrite: &mut dyn FnMut(&mut Program)) {
    rewrite(program);
    program.callees.iter_mut().flat_map(Callee::bodies_mut).for_each(|body| for_each_body(body, rewrite));
}
