//! Gives each output, and each first carry of a loop, a node to itself, which can be computed right where it is
//! wanted. The copies that this takes fuse like any other node.

use rustc_hash::FxHashSet;

use crate::coverage::Event;
use crate::program::{Access, Callee, Kind, Program, Role};

pub fn copy_at_boundaries(program: &mut Program, large_bytes: usize) {
    // A function may return a view of what it was given.
    let may_stay = |program: &Program, _, output: &Access| {
        !program.nodes[output.node].is_computed() && !program.is_result_of_region(output)
    };
    copy_in(program, &may_stay, large_bytes);
}

type MayStay<'a> = &'a dyn Fn(&Program, usize, &Access) -> bool;

fn copy_in(program: &mut Program, may_stay: MayStay, large_bytes: usize) {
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
        // An update in memory that merges dimensions can be made in the place of what splits them again.
        let splits_update = node.write().is_some() && output.splits_all_of(&node.shape);
        let is_free = can_be_placed && (output.is_permutation_of(&node.shape) || splits_update) && claimed.insert(output.node);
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
                // A large carry that becomes another is handed on as it is.
                let is_carry = |(position, &carry): (usize, &usize)| node.kind == Kind::Input(carry) && (position == at || node.bytes() >= large_bytes);
                at < carries.len() && carries.iter().enumerate().any(is_carry)
                    && *output == Access::whole(output.node, &node.shape)
            };
            copy_in(&mut region.bodies[body], &is_unchanged, large_bytes);
        }
    }
}
