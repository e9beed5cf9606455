//! The stages that all processors share, in their order.

use crate::error::Result;
use crate::import::Speculation;
use crate::inspect::Inspector;
use crate::ir::Type;
use crate::plan::Plan;
use crate::planner::Scheduler;
use crate::program::Program;
use crate::{fuse, kernel, planner, rewrite};

/// From a program that has been imported, and the types of its inputs, to a plan.
pub fn compile<S: Scheduler>(
    program: Program,
    inputs: &[Type],
    target: &S,
    speculation: Speculation,
    inspector: &mut Inspector,
) -> Result<Plan<S::Launch>> {
    inspector.check("imported", &program, || program.verify());

    let program = rewrite::rewrite(program, target, speculation);
    inspector.check("program", &program, || program.verify());

    let groups = fuse::fuse(&program, target);
    inspector.check("groups", &groups, || groups.verify(&program));

    let kernels = kernel::lower(&program, &groups);
    inspector.check("kernels", &kernels, || kernels.verify());

    let plan = planner::plan(inputs, &program, &groups, &kernels, target)?;
    inspector.check_always("plan", &plan, || plan.verify());
    Ok(plan)
}
