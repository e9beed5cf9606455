//! Gives each output, and each first carry of a loop, a node to itself, which can be computed right where it is
//! wanted. The copies that this takes fuse like any other node.
//!
//! A large input that is only written to, or handed on, gets no such copy. The planner may then leave it where it is.

use rustc_hash::FxHashSet;

use crate::coverage::Event;
use crate::program::{Access, Callee, Kind, Program, Region, RegionKind, Role};
use crate::thresholds::Thresholds;

pub fn copy_at_boundaries(program: &mut Program, thresholds: &Thresholds) {
    // A function may return a view of what it was given.
    let may_stay = |program: &Program, _, output: &Access| {
        !program.nodes[output.node].is_computed() && !program.is_result_of_region(output)
    };
    copy_in(program, &may_stay, thresholds);
}

type MayStay<'a> = &'a dyn Fn(&Program, usize, &Access) -> bool;

fn copy_in(program: &mut Program, may_stay: MayStay, thresholds: &Thresholds) {
    for callee in &mut program.callees {
        if let Callee::Region(region) = callee {
            copy_in_bodies(region, thresholds);
        }
    }
    if program.callees.iter().any(|callee| matches!(callee, Callee::Region(_))) {
        program.replace_nodes(|program, _, mut node| {
            let Some(region) = program.region(&node) else { return program.push(node) };
            let is_written_in_place = |at: usize| {
                let result = region.fed_by(0).iter().position(|&carry| carry == at);
                node.args[at].count() > thresholds.max_entries
                    && result.and_then(|result| region.origin(result)).is_some()
                    && program.origin(&node.args[at]).is_some()
            };
            let carries = (0..node.args.len()).filter(|&at| matches!(region.roles[at], Role::Carry | Role::Adjoint));
            for at in carries.filter(|&at| !is_written_in_place(at)).collect::<Vec<_>>() {
                node.args[at] = program.push_copy(node.args[at].clone());
            }
            program.push(node)
        });
    }

    let mut claimed = FxHashSet::default();
    for at in 0..program.outputs.len() {
        let output = program.outputs[at].clone();
        let node = &program.nodes[output.node];
        let can_be_placed = node.is_computed() || matches!(node.kind, Kind::Result(_));
        // An update that merges dimensions can be made in the place of what splits them again.
        let splits_update =
            node.write().is_some() && node.count() > thresholds.max_entries && output.splits_all_of(&node.shape);
        let is_free =
            can_be_placed && (output.is_permutation_of(&node.shape) || splits_update) && claimed.insert(output.node);
        if !is_free && !may_stay(program, at, &output) {
            Event::OutputCopied.count();
            let copy = program.push_copy(output.squeeze());
            program.outputs[at] = Access::whole(copy.node, &output.shape());
        }
    }
}

fn copy_in_bodies(region: &mut Region, thresholds: &Thresholds) {
    let is_branch = matches!(region.kind, RegionKind::Cond);
    for body in 0..region.bodies.len() {
        let carries = region.fed_by(body);
        let is_handed_on = |body: &Program, at: usize, output: &Access| {
            let node = &body.nodes[output.node];
            let Kind::Input(input) = node.kind else { return false };
            let may_stay = match carries.get(at) {
                Some(&carry) => input == carry || (carries.contains(&input) && node.bytes() >= thresholds.large_bytes),
                None => is_branch && node.count() > thresholds.max_entries,
            };
            may_stay && *output == Access::whole(output.node, &node.shape)
        };
        copy_in(&mut region.bodies[body], &is_handed_on, thresholds);
    }
}
