//! Gives each output, and each first carry of a loop, a node to itself, which can be computed right where it is
//! wanted. The copies that this takes fuse like any other node.

use rustc_hash::FxHashSet;

use crate::coverage::Event;
use crate::program::{Access, Callee, Kind, Program, Role};

pub fn copy_at_boundaries(program: &mut Program) {
    // A function may return a view of what it was given.
    let may_stay = |program: &Program, _, output: &Access| {
        !program.nodes[output.node].is_computed() && !program.is_result_of_region(output)
    };
    copy_in(program, &may_stay);
}

type MayStay<'a> = &'a dyn Fn(&Program, usize, &Access) -> bool;

fn copy_in(program: &mut Program, may_stay: MayStay) {
    if program.callees.iter().any(|callee| matches!(callee, Callee::Region(_))) {
        program.replace_nodes(|program, _, mut node| {
            let roles = program.region(&node).map_or(vec![], |region| region.roles.clone());
            for (arg, _) in
                node.args.iter_mut().zip(roles).filter(|(_, role)| matches!(role, Role::Carry | Role::Adjoint))
            {
                *arg = program.push_copy(arg.clone());
            }
            program.push(node)
        });
    }

    let mut claimed = FxHashSet::default();
    for at in 0..program.outputs.len() {
        let output = program.outputs[at].clone();
        let node = &program.nodes[output.node];
        let can_be_placed = node.is_computed() || matches!(node.kind, Kind::Result(_));
        let is_free = can_be_placed && output.is_permutation_of(&node.shape) && claimed.insert(output.node);
        if !is_free && !may_stay(program, at, &output) {
            Event::OutputCopied.count();
            let copy = program.push_copy(output.squeeze());
            program.outputs[at] = Access::whole(copy.node, &output.shape());
        }
    }

    for callee in &mut program.callees {
        let Callee::Region(region) = callee else { continue };
        for body in 0..region.bodies.len() {
            let carries = region.fed_by(body);
            let is_unchanged = |body: &Program, at: usize, output: &Access| {
                let node = &body.nodes[output.node];
                carries.get(at).is_some_and(|&carry| node.kind == Kind::Input(carry))
                    && *output == Access::whole(output.node, &node.shape)
            };
            copy_in(&mut region.bodies[body], &is_unchanged);
        }
    }
}
