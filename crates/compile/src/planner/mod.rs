//! From groups and their kernels to a plan: each stored node gets a buffer and a layout, and each kernel a schedule.

mod body;
mod calls;
mod concat;
mod cursors;
mod front;
mod joined;
mod kernels;
mod layouts;
mod memory;
mod notes;
mod regions;
mod shards;
mod shared;
mod updates;
mod value;
mod weights;

pub use body::{Launching, Planner, Scheduler};
pub use memory::scope;
pub use value::Value;

use super::fuse::Groups;
use super::import::lengths;
use super::kernel::Kernels;
use super::plan::{Plan, Storage};
use super::program::{Access, Program};
use crate::error::Result;
use crate::ir::{Layout, Type};
use body::{Draft, Stages};

/// Inputs are row-major. So are the outputs that the plan computes; others may be views.
pub fn plan<S: Scheduler>(
    inputs: &[Type],
    program: &Program,
    groups: &Groups,
    kernels: &Kernels,
    target: &S,
) -> Result<Plan<S::Launch>> {
    let mut draft = Draft::new(*target);
    let inputs: Vec<_> =
        inputs.iter().map(|ty| draft.buffer(ty.dtype, Layout::row_major(lengths(ty)), Storage::Given)).collect();
    let destination = |output: &Access| {
        let is_made = program.nodes[output.node].is_computed() || program.is_result_of_region(output);
        is_made.then(|| draft.buffer(program.dtype(output), Layout::row_major(&output.shape()), Storage::Output))
    };
    let destinations: Vec<_> = program.outputs.iter().map(destination).collect();
    let mut body = draft.body(Stages { program, groups, kernels }, &inputs, &[], &destinations)?;
    let outputs = (0..destinations.len()).map(|at| body.deliver(at, destinations[at].as_ref())).collect();
    let mut steps = body.finish();

    (draft.plan.inputs, draft.plan.outputs) = (inputs.iter().map(|input| input.buffer).collect(), outputs);
    draft.fill_positions()?;
    memory::release_results(&mut steps, &draft.plan);
    draft.plan.scope = memory::scope::<S>(steps, std::mem::take(&mut draft.scratch), &mut draft.plan.buffers)?;
    Ok(draft.plan)
}
