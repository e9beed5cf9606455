//! From a graph to bytes.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use super::operation::put_primitive;
use super::wire::{Writer, put};
use super::{GraphOptions, envelope};
use crate::error::{Result, error};
use crate::function::loaded_function;
use crate::graph::{Control, Graph, Node, Scan, Var, Vars, While};
use crate::io::elements::{Layout, write_elements};
use crate::ir::{Symbols, Type};
use crate::tensor::{GradientHook, OpKind, Repr, Tensor};

/// How a constant is stored. `EARLIER + n` is the file's n-th stored constant again.
pub(super) const FAKE: usize = 0;
pub(super) const DENSE: usize = 1;
pub(super) const EARLIER: usize = 2;

/// What stands in a list of nodes, with the position of an output, to mark that as a weak float.
pub(super) const WEAK_OUTPUT: &str = "weak_output";

enum Step {
    Node(usize, String),
    Constant(usize),
    Body(&'static str),
}

pub(super) struct Encoder<'a> {
    writer: Writer,
    options: &'a GraphOptions,
    keeps_locations: bool,
    /// A failure leaves it pointing at the culprit.
    path: Vec<Step>,
    /// The number of each stored constant, by its address.
    constants: HashMap<usize, usize>,
    dropped_hooks: Vec<String>,
}

/// In a file, variables are numbered in the order of their definition.
struct Numbering<'a> {
    types: &'a [Type],
    numbers: Vec<usize>,
    defined: usize,
}

impl Numbering<'_> {
    fn define(&mut self, var: Var, writer: &mut Writer) -> Result<()> {
        self.numbers[var] = self.defined;
        self.defined += 1;
        writer.budget.charge_definition(&self.types[var])
    }

    fn put_uses(&self, vars: &[Var], writer: &mut Writer) -> Result<()> {
        writer.put(&vars.len())?;
        vars.iter().try_for_each(|&var| {
            writer.budget.charge_use(&self.types[var])?;
            writer.put(&self.numbers[var])
        })
    }
}

impl<'a> Encoder<'a> {
    pub fn new(graph: &Graph, options: &'a GraphOptions) -> Self {
        Self {
            writer: Writer::new(graph.symbols.clone().unwrap_or_else(Symbols::new)),
            options,
            keeps_locations: options.keeps_locations().unwrap_or(false),
            path: Vec::new(),
            constants: HashMap::new(),
            dropped_hooks: Vec::new(),
        }
    }

    pub fn encode(&mut self, graph: &Graph) -> Result<Vec<u8>> {
        let _symbols = self.writer.budget.symbols.enter();
        self.writer.budget.check_signature(graph)?;
        self.writer.put(&self.writer.budget.symbols.names())?;
        self.graph(graph, 0)?;
        envelope::seal(std::mem::take(&mut self.writer.bytes))
    }

    pub fn path(&self) -> String {
        let steps = fmt::from_fn(|f| {
            self.path.iter().try_for_each(|step| match step {
                Step::Node(at, name) => write!(f, ".nodes[{at}]({name})"),
                Step::Constant(at) => write!(f, ".constants[{at}]"),
                Step::Body(role) => write!(f, ".{role}"),
            })
        });
        format!("graph{steps}")
    }

    pub fn dropped_hooks(&self) -> &[String] {
        &self.dropped_hooks
    }

    fn inside(&mut self, step: Step, encode: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.path.push(step);
        encode(self)?;
        self.path.pop();
        Ok(())
    }

    fn graph(&mut self, graph: &Graph, nesting: usize) -> Result<()> {
        self.writer.budget.charge_body(nesting)?;
        let mut vars = Numbering { types: &graph.types, numbers: vec![0; graph.types.len()], defined: 0 };
        self.writer.put(&graph.inputs.len())?;
        for &var in &graph.inputs {
            self.writer.put(&graph.types[var])?;
            vars.define(var, &mut self.writer)?;
        }
        self.writer.put(&graph.constants.len())?;
        for (at, (var, constant)) in graph.constants.iter().enumerate() {
            self.inside(Step::Constant(at), |this| this.constant(constant))?;
            vars.define(*var, &mut self.writer)?;
        }
        let hooked = if self.options.drops_hooks() { HashSet::new() } else { hooked_variables(graph) };
        let operations = graph.nodes.iter().filter(|node| hook_of(node).is_none()).count();
        self.writer.put(&(operations + hooked.len() + graph.weak_outputs.len()))?;
        let given = graph.inputs.iter().chain(graph.constants.iter().map(|(var, _)| var));
        given.filter(|var| hooked.contains(var)).try_for_each(|&var| self.barrier(var, &mut vars, nesting))?;
        for (at, node) in graph.nodes.iter().enumerate() {
            self.inside(Step::Node(at, node.op.name().into()), |this| {
                this.node(node, &mut vars, nesting)?;
                let mut results = node.results.iter().filter(|var| hooked.contains(var));
                results.try_for_each(|&var| this.barrier(var, &mut vars, nesting))
            })?;
        }
        for position in &graph.weak_outputs {
            self.writer.put(&(WEAK_OUTPUT.to_owned(), *position))?;
        }
        vars.put_uses(&graph.outputs, &mut self.writer)
    }

    /// Defines a variable again, as a custom function that copies it, so that once loaded it has no derivative.
    /// A hook sees the gradient from all uses, those before it too, so this follows the first definition.
    fn barrier(&mut self, var: Var, vars: &mut Numbering, nesting: usize) -> Result<()> {
        let types = vec![vars.types[var].clone()];
        let identity = Graph { types, inputs: vec![0], outputs: vec![0], ..Graph::default() };
        let op = loaded_function("hook".into(), Arc::new(identity));
        let [operands, results] = [[var]; 2].map(Vars::from_iter);
        self.node(&Node { op, operands, results, site: None, saved_location: None }, vars, nesting)
    }

    fn constant(&mut self, constant: &Tensor) -> Result<()> {
        if let Some(number) = self.constants.get(&constant.address()) {
            return self.writer.put(&(EARLIER + number));
        }
        self.constants.insert(constant.address(), self.constants.len());
        let ty = constant.ty().owned();
        match constant.repr() {
            Repr::Fake(_) => put!(self.writer, &FAKE, &ty),
            Repr::Wrapper(..) => Err(error!(Format, "a wrapper tensor carries code; capture its inner tensors")),
            Repr::Dense(_) | Repr::Device(_) | Repr::Tracer(_) => {
                let array = constant.export()?;
                let bytes =
                    Layout::plain(ty.dtype.try_into()?, array.shape()).bytes()? + self.writer.bytes.len() as u128;
                envelope::check_length(bytes.try_into().unwrap_or(u64::MAX))?;
                self.writer.put(&(DENSE, ty))?;
                write_elements(&array, &mut self.writer.bytes)
            }
        }
    }

    fn node(&mut self, node: &Node, vars: &mut Numbering, nesting: usize) -> Result<()> {
        if let Some(hook) = hook_of(node) {
            let (path, missed) = (self.path(), hook.registrations.iter().filter(|hook| hook.would_be_missed()));
            self.dropped_hooks.extend(missed.map(|hook| format!("{path} ({hook})")));
            return Ok(());
        }
        self.options.admit(&node.op)?;
        match (node.op.primitive(), node.op.control()) {
            (Some(primitive), _) => put_primitive(primitive, &mut self.writer)?,
            (_, Some(control)) => self.control(control, nesting)?,
            (None, None) => {
                return Err(error!(Format, "it runs Rust code, which no file can hold; keep it out of the trace"));
            }
        }
        vars.put_uses(&node.operands, &mut self.writer)?;
        let location = if self.keeps_locations { node.location() } else { None };
        self.writer.put_text(&location.unwrap_or_default())?;
        self.writer.budget.charge_node(node, vars.types)?;
        node.results.iter().try_for_each(|&var| vars.define(var, &mut self.writer))
    }

    fn control(&mut self, control: &Control, nesting: usize) -> Result<()> {
        let writer = &mut self.writer;
        writer.put_text(if let Control::Call { .. } = control { "call" } else { control.name() })?;
        match control {
            Control::Cond { .. } | Control::Checkpoint(_) => Ok(()),
            Control::Scan(Scan { length, captures, carries, reverse, .. }) => {
                put!(writer, length, captures, carries, reverse)
            }
            Control::While(While { captures, .. }) => writer.put(captures),
            Control::Call { name, .. } => writer.put(name),
        }?;
        let mut bodies = control.bodies();
        bodies.try_for_each(|(role, body)| self.inside(Step::Body(role), |this| this.graph(body, nesting + 1)))
    }
}

fn hook_of(node: &Node) -> Option<&GradientHook> {
    let OpKind::HigherOrder(operation) = &node.op.0 else { return None };
    operation.gradient_hook()
}

/// The variables whose gradient would be wrong without the hooks.
fn hooked_variables(graph: &Graph) -> HashSet<Var> {
    let hooks = graph.nodes.iter().filter_map(|node| Some((node, hook_of(node)?)));
    let missed = hooks.filter(|(_, hook)| hook.registrations.iter().any(|hook| hook.would_be_missed()));
    let vars = missed.flat_map(|(node, hook)| &node.operands[..hook.inputs + hook.outputs]).copied();
    vars.filter(|&var| graph.types[var].dtype.is_differentiable()).collect()
}
