//! Tracing: operations are recorded in a graph instead of being run.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::Flat;
use crate::error::{OrRaise, Site};
use crate::graph::{Graph, Node, Var};
use crate::ir::Type;
use crate::tensor::{
    Interpreter, Level, Op, OpKind, Payload, Repr, StealGuard, Takes, Tensor, Tensors, lock, result_types,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// The user's `trace`. It records what modes do, as `Jit` does.
    Graph,
    Jit,
    /// The code of a higher-order operation. Modes see it when it runs.
    Body,
    /// `linearize`, which records only what depends on the inputs; the rest runs at once.
    Tangents,
}

struct Trace {
    purpose: Purpose,
    builder: Mutex<Builder>,
}

#[derive(Default)]
struct Builder {
    graph: Graph,
    /// By address. The graph keeps each constant alive, so no address comes twice.
    constants: HashMap<usize, Var>,
}

/// Records `f` on inputs of these types. What it captures becomes constants, of whatever level.
pub(crate) fn trace(purpose: Purpose, inputs: Vec<Type>, f: Flat) -> Graph {
    trace_with_level(purpose, inputs, &mut |_, args| f(args))
}

type WithLevel<'a> = &'a mut dyn FnMut(&Arc<Level>, Vec<Tensor>) -> Vec<Tensor>;

pub(super) fn trace_with_level(purpose: Purpose, inputs: Vec<Type>, f: WithLevel) -> Graph {
    let _steal_guard = StealGuard::new();
    Level::scope(Trace { purpose, builder: Mutex::default() }, |level, trace| {
        let (inputs, args) = inputs.into_iter().map(|ty| lock(&trace.builder).define(level, ty)).unzip();
        let results: Vec<_> = f(level, args).into_iter().map(Tensor::into_dense).collect();
        let mut builder = std::mem::take(&mut *lock(&trace.builder));
        let outputs = results.into_iter().map(|result| builder.variable(level, result)).collect();
        Graph { inputs, outputs, ..builder.graph }
    })
}

/// Whether the calling function is being captured: by `trace` or `jit`, or as the body of a branch,
/// loop or checkpoint. Its tensors have no values then.
///
/// ```
/// use gradstack::{is_tracing, prelude::*};
///
/// assert!(!is_tracing());
/// trace(|x: &Tensor| { assert!(is_tracing()); x.sin() }).call(&tensor![1.0]);
/// ```
pub fn is_tracing() -> bool {
    Level::any(|interpreter| interpreter.is_tracing())
}

impl Builder {
    fn define(&mut self, level: &Arc<Level>, ty: Type) -> (Var, Tensor) {
        let var = self.graph.add_variable(ty.clone());
        (var, level.wrap(ty, Payload::Var(var)))
    }

    fn variable(&mut self, level: &Level, tensor: Tensor) -> Var {
        let constant = match level.unwrap(tensor) {
            Ok(Payload::Var(var)) => return var,
            Ok(_) => unreachable!("a level has one kind of payload"),
            Err(constant) => constant.strong(),
        };
        if let Repr::Tracer(tracer) = constant.repr()
            && !tracer.level.is_alive()
        {
            tracer.out_of_reach().raise();
        }
        *self.constants.entry(constant.address()).or_insert_with(|| {
            let var = self.graph.add_variable(constant.ty().owned());
            self.graph.constants.push((var, constant));
            var
        })
    }
}

impl Interpreter for Trace {
    fn name(&self) -> &'static str {
        match self.purpose {
            Purpose::Graph | Purpose::Body => "trace",
            Purpose::Jit => "jit",
            Purpose::Tangents => "linearize",
        }
    }

    fn is_tracing(&self) -> bool {
        self.purpose != Purpose::Tangents
    }

    fn records(&self) -> bool {
        true
    }

    fn takes(&self, _: &Op) -> Takes {
        match self.purpose {
            Purpose::Tangents => Takes::No,
            purpose => Takes::Records { after_modes: purpose != Purpose::Body },
        }
    }

    fn process(&self, level: &Arc<Level>, op: &Op, args: Tensors) -> Tensors {
        let (op, types) = match &op.0 {
            OpKind::Primitive(primitive) => (op.clone(), result_types(primitive, &args).or_raise()),
            OpKind::HigherOrder(operation) => operation.clone().record(&args),
        };
        let builder = &mut *lock(&self.builder);
        let operands = args.into_iter().map(|arg| builder.variable(level, arg)).collect();
        let (results, tensors) = types.into_iter().map(|ty| builder.define(level, ty)).unzip();
        let site = Some(Site::here().in_users_code());
        builder.graph.nodes.push(Node { op, operands, results, site, saved_location: None });
        tensors
    }
}

/// A traced closure. The tensors of outer levels that it captured are the first inputs of its graph.
pub(crate) struct Body {
    pub graph: Graph,
    pub captures: Vec<Tensor>,
}

impl Body {
    pub fn trace(inputs: Vec<Type>, f: Flat) -> Self {
        let mut graph = trace(Purpose::Body, inputs, f);
        let captured = graph.constants.extract_if(.., |(_, constant)| !constant.has_data());
        let (vars, captures): (Vec<_>, _) = captured.unzip();
        graph.inputs.splice(..0, vars);
        Self { graph, captures }
    }

    /// Runs the closure again, on what it captured and `args`.
    pub fn call(&self, args: Vec<Tensor>) -> Vec<Tensor> {
        self.graph.replay(self.captures.iter().cloned().chain(args).collect())
    }
}
