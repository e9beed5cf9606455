//! Traced programs as data, with their loops and branches.

mod absence;
mod control;
mod devices;
mod footprint;
mod liveness;
mod print;
mod query;
mod replay;
mod uses;

pub(crate) use control::{Control, Scan, While};
pub(crate) use liveness::Needs;
pub(crate) use query::{Query, chosen, either};

use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use crate::error::Site;
use crate::ir::{Effects, Symbols, Type};
use crate::tensor::{Op, Tensor, Wrapping};

/// A traced program over flat leaves, made by [`trace`](crate::trace).
///
/// `Display` prints it, one operation a line.
///
/// ```
/// use gradstack::prelude::*;
///
/// let graph = trace(grad(Tensor::sin)).call(&Tensor::fake([], DType::F64));
/// assert!(graph.ops().any(|op| op.name() == "cos"));
/// assert_eq!(graph.run(&[Tensor::scalar(0.0)])?, [Tensor::scalar(1.0)]);
/// # Ok::<(), gradstack::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Graph {
    /// The type of each variable. One is defined once: as an input, a constant or a node's result.
    pub(crate) types: Vec<Type>,
    pub(crate) inputs: Vec<Var>,
    /// What the function captured. In a body, these are plain tensors.
    pub(crate) constants: Vec<(Var, Tensor)>,
    /// In program order.
    pub(crate) nodes: Vec<Node>,
    pub(crate) outputs: Vec<Var>,
    /// The positions of the outputs that are weak floats. A body has none.
    pub(crate) weak_outputs: Vec<usize>,
    /// The table of the dynamic sizes, if this graph declared any. Its bodies use the same ones.
    pub(crate) symbols: Option<Arc<Symbols>>,
    /// Where the traced function's arguments and results were wrappers around these inputs and outputs.
    pub(crate) wrappings: [Wrapping; 2],
    /// For each variable, the last node that reads it. Filled by the first run.
    pub(crate) last_uses: OnceLock<Vec<usize>>,
    pub(crate) answers: query::Answers,
}

// A run, even one that fails, changes nothing in a graph.
impl std::panic::UnwindSafe for Graph {}
impl std::panic::RefUnwindSafe for Graph {}

/// An index into `Graph::types`.
pub(crate) type Var = usize;
pub(crate) type Vars = SmallVec<[Var; 3]>;

#[derive(Clone)]
pub(crate) struct Node {
    pub op: Op,
    pub operands: Vars,
    pub results: Vars,
    pub site: Option<Site>,
    /// What a file kept of the site.
    pub saved_location: Option<Arc<str>>,
}

impl Node {
    /// The line of the program that made this node, as text.
    pub fn location(&self) -> Option<String> {
        self.site.map(|site| site.location.to_string()).or(self.saved_location.as_deref().map(String::from))
    }
}

impl Graph {
    pub(crate) fn add_variable(&mut self, ty: Type) -> Var {
        self.types.push(ty);
        self.types.len() - 1
    }

    pub(crate) fn input_types(&self) -> impl ExactSizeIterator<Item = &Type> {
        self.inputs.iter().map(|&var| &self.types[var])
    }

    pub(crate) fn output_types(&self) -> impl ExactSizeIterator<Item = &Type> {
        self.outputs.iter().map(|&var| &self.types[var])
    }

    pub(crate) fn effects(&self) -> Effects {
        self.nodes.iter().map(|node| node.op.effects()).collect()
    }
}
