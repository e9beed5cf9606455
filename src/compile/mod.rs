//! From a graph to an executable.
//!
//! `import` rewrites a graph as a `program` of a few kinds of node. The `passes` fuse these into groups,
//! lower each to a `kernel`, and arrange kernels and eager calls in a `plan`, which a `backend` runs.

mod access;
mod backend;
mod builder;
mod import;
mod kernel;
mod layout;
mod passes;
mod plan;
mod program;
#[cfg(all(test, target_arch = "x86_64"))]
mod tests;

pub use backend::Backend;

use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::cpu::Array;
use crate::error::Result;
use crate::graph::Graph;
use crate::ir::known;
use crate::tensor::{GeneratorState, Level, Takes, Tensor};
use backend::{Library, Stop, execute};
use builder::Builder;
use passes::simplify::Liberty;
use plan::{Plan, Signature};

/// A compiled graph.
pub(crate) struct Executable {
    graph: Arc<Graph>,
    backend: Backend,
    /// It may assume that indices are in range, that pivots are not zero and so on, and checks that as it runs.
    hopeful: Plan,
    /// For data that refutes the hopeful plan. It assumes nothing, and fails as eager code does.
    cautious: OnceLock<Plan>,
}

impl Graph {
    /// Whether running the graph on these inputs would reach nothing but kernels, so that compiled code can
    /// stand in for it. The graph's own sizes and constants must have passed `is_compilable`.
    pub(crate) fn runs_on_kernels(&self, inputs: &[Tensor]) -> bool {
        inputs.iter().all(|input| input.as_array().is_some())
            && !Level::any(|interpreter| self.ops().any(|op| interpreter.takes(op) != Takes::No))
    }

    /// Whether its sizes are static, and what it captured is plain data.
    pub(crate) fn is_compilable(&self) -> bool {
        let bodies = self.nodes.iter().filter_map(|node| node.op.control()).flat_map(|control| control.bodies());
        self.types.iter().all(|ty| known(&ty.shape).is_some())
            && self.constants.iter().all(|(_, constant)| constant.as_array().is_some())
            && bodies.into_iter().all(|(_, body)| body.is_compilable())
    }
}

fn compile(graph: &Graph, backend: Backend, liberty: Liberty) -> Result<(Plan, Backend)> {
    let program = Builder::new(liberty, backend != Backend::Interpreter).import(graph)?;
    let mut library = Library::new(backend, liberty);
    let (plan, _) = plan::plan(program, Signature::Function, &mut library)?;
    Ok((plan, library.finish()))
}

impl Executable {
    /// The graph must be compilable.
    pub fn new(graph: Arc<Graph>, backend: Option<Backend>) -> Result<Self> {
        let liberty = if graph.effects().can_be_repeated() { Liberty::Assumptions } else { Liberty::Zeros };
        Self::with_liberty(graph, backend, liberty)
    }

    /// As `new`, keeping every NaN and infinity that eager code would give.
    pub fn exact(graph: Arc<Graph>) -> Result<Self> {
        Self::with_liberty(graph, None, Liberty::None)
    }

    fn with_liberty(graph: Arc<Graph>, backend: Option<Backend>, liberty: Liberty) -> Result<Self> {
        let (hopeful, backend) = compile(&graph, Backend::resolve(backend)?, liberty)?;
        Ok(Self { graph, backend, hopeful, cautious: OnceLock::new() })
    }

    /// Runs on plain tensors of the graph's input types.
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        assert!(inputs.iter().map(Tensor::ty).eq(self.graph.input_types().map(|ty| ty.by_ref())), "the inputs fit");
        let arrays = || inputs.iter().map(|input| Array::clone(input.as_array().expect("the inputs are plain")));
        let generator = GeneratorState::current();
        let mut outcome = execute(&self.hopeful, arrays());
        if let Err(Stop::Refuted) = outcome {
            generator.restore();
            outcome = execute(self.cautious()?, arrays());
        }
        match outcome {
            Ok(results) => Ok(results.into_iter().map(Tensor::from_array).collect()),
            Err(Stop::Failed(error)) => Err(error),
            Err(Stop::Refuted) => unreachable!("the cautious plan assumes nothing"),
        }
    }

    fn cautious(&self) -> Result<&Plan> {
        if let Some(plan) = self.cautious.get() {
            return Ok(plan);
        }
        let (plan, _) = compile(&self.graph, self.backend, Liberty::Zeros)?;
        Ok(self.cautious.get_or_init(|| plan))
    }
}

/// The optimised plan, one step a line.
impl fmt::Display for Executable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "plan for {}, with {} bytes of scratch memory:", self.backend, self.hopeful.scratch_bytes)?;
        self.hopeful.print(f, 1)
    }
}
