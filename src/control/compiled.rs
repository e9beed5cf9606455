//! Compiling for eager loops, whose bodies run often enough to pay for it.

use std::sync::Arc;

use crate::compile::Executable;
use crate::error::{OrRaise, Site};
use crate::graph::{Graph, Node};
use crate::ir::Type;
use crate::tensor::{ModeStack, Op, Tensor};

/// Compiling a body takes about as long as replaying it this many times.
pub(super) const LEAST_COMPILED_STEPS: usize = 64;

/// Runs a loop compiled, unless a mode or a transform has to see its operations. It keeps every NaN and
/// infinity that the loop would give uncompiled.
#[track_caller]
pub(super) fn run_compiled(op: Op, args: &[Tensor]) -> Option<Vec<Tensor>> {
    let types: Vec<Type> = args.iter().map(|arg| arg.ty().owned()).collect();
    let results = op.control()?.infer(&types).or_raise();
    let mut graph = Graph { inputs: (0..types.len()).collect(), types, ..Graph::default() };
    graph.outputs = results.into_iter().map(|ty| graph.add_variable(ty)).collect();
    let (operands, results) = (graph.inputs[..].into(), graph.outputs[..].into());
    graph.nodes.push(Node { op, operands, results, site: Some(Site::here()), saved_location: None });
    (ModeStack::is_empty() && graph.is_compilable() && graph.runs_on_kernels(args)).then_some(())?;
    Some(Executable::exact(Arc::new(graph)).and_then(|executable| executable.run(args)).or_raise())
}
