//! From a traced graph to a program. Calls are inlined, and what has no fused form is left to its eager kernel.
//! A complex variable becomes two values, its parts, so a program has none: not among its inputs and outputs either.

mod bodies;
mod builder;
mod contract;
mod derivatives;
mod elementwise;
mod indexing;
mod linalg;
mod order;
mod primitives;
mod regions;
mod running;
mod search;
mod views;

pub use builder::{Speculation, lengths};

use super::program::{Node, Program};
use super::target::Target;
use crate::error::{Result, ensure};
use crate::graph::Graph;
use crate::ir::Type;
use builder::Builder;

/// What is fused takes no memory, so nothing else would stop a kernel from running for days.
const MAX_ELEMENTS: u64 = 1 << 44;

pub fn import(graph: &Graph, target: &Target, speculation: Speculation) -> Result<Program> {
    let mut program = build(graph, Builder::new(*target, speculation))?;
    program.prune();
    let is_too_large = |node: &Node| node.elements_visited() as u64 > MAX_ELEMENTS;
    ensure!(!program.any_node(&is_too_large), Shape, "an operation would visit more than {MAX_ELEMENTS} elements");
    Ok(program)
}

/// The same program before it is pruned, with its `import_steps`.
pub fn import_with_steps(graph: &Graph, target: &Target, speculation: Speculation) -> Result<Program> {
    let mut builder = Builder::new(*target, speculation);
    builder.records_steps = true;
    build(graph, builder)
}

fn build(graph: &Graph, mut builder: Builder) -> Result<Program> {
    builder.is_unmasked = builder.speculation.takes_unmasked_form(graph);
    let input = |(at, ty): (usize, Type)| builder.input(at, ty.dtype, lengths(&ty));
    let inputs = graph.input_types().flat_map(Type::parts).enumerate().map(input).collect();
    let outputs = builder.inline(graph, inputs)?;
    Ok(builder.finish(outputs))
}
