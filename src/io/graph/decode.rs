//! From bytes to a graph. A file holds no result types: the shape rules give them, and so check each node.

use std::sync::Arc;

use super::encode::{DENSE, EARLIER, FAKE, WEAK_OUTPUT};
use super::limits::Budget;
use super::operation::take_primitive;
use super::wire::Reader;
use super::{GraphOptions, envelope};
use crate::control::operation;
use crate::error::{ErrorKind, Result, ensure, error};
use crate::graph::{Control, Graph, Node, Scan, Var, Vars, While};
use crate::io::elements::Layout;
use crate::ir::{Symbols, Type, Types, known};
use crate::tensor::{Op, Repr, Tensor};

pub(super) fn decode(bytes: &[u8], options: &GraphOptions) -> Result<Graph> {
    let reader = Reader { rest: envelope::open(bytes)?, budget: Budget::new(Symbols::new()) };
    let keeps_locations = options.keeps_locations().unwrap_or(true);
    let mut decoder = Decoder { reader, options, keeps_locations, constants: Vec::new() };
    decoder.contents().map_err(|error| error.with_kind(ErrorKind::Format))
}

struct Decoder<'a> {
    reader: Reader<'a>,
    options: &'a GraphOptions,
    keeps_locations: bool,
    constants: Vec<Tensor>,
}

impl Decoder<'_> {
    fn contents(&mut self) -> Result<Graph> {
        let symbols = self.reader.budget.symbols.clone();
        let _symbols = symbols.enter();
        let names: Vec<String> = self.reader.take()?;
        names.iter().try_for_each(|name| symbols.declare(name).map(drop))?;
        let graph = self.graph(0)?;
        ensure!(self.reader.rest.is_empty(), Format, "{} bytes follow the graph", self.reader.rest.len());
        self.reader.budget.check_signature(&graph)?;
        Ok(Graph { symbols: (!names.is_empty()).then_some(symbols), ..graph })
    }

    /// No count is trusted with an allocation: lists grow as their entries arrive and are charged for.
    fn graph(&mut self, nesting: usize) -> Result<Graph> {
        self.reader.budget.charge_body(nesting)?;
        let mut graph = Graph::default();
        for _ in 0..self.reader.take::<usize>()? {
            let ty = self.reader.take()?;
            let var = self.define(ty, &mut graph)?;
            graph.inputs.push(var);
        }
        for _ in 0..self.reader.take::<usize>()? {
            let constant = self.constant()?;
            let var = self.define(constant.ty().owned(), &mut graph)?;
            graph.constants.push((var, constant));
        }
        for at in 0..self.reader.take::<usize>()? {
            let name = self.reader.take_text()?;
            if name == WEAK_OUTPUT && nesting == 0 {
                graph.weak_outputs.push(self.reader.take()?);
                continue;
            }
            let node = self.node(name, &mut graph, nesting).map_err(|error| error.within(format_args!("node {at}")))?;
            graph.nodes.push(node);
        }
        graph.outputs = self.uses(&graph)?.into_vec();
        let positions = &graph.weak_outputs;
        let are_outputs = positions.is_sorted_by(|a, b| a < b) && positions.last() < Some(&graph.outputs.len());
        ensure!(are_outputs, Format, "the weak outputs are out of order or out of range");
        Ok(graph)
    }

    fn define(&mut self, ty: Type, graph: &mut Graph) -> Result<Var> {
        self.reader.budget.charge_definition(&ty)?;
        Ok(graph.add_variable(ty))
    }

    fn uses(&mut self, graph: &Graph) -> Result<Vars> {
        let mut vars = Vars::new();
        for _ in 0..self.reader.take::<usize>()? {
            let var: Var = self.reader.take()?;
            ensure!(var < graph.types.len(), Format, "variable {var} is used before it is defined");
            self.reader.budget.charge_use(&graph.types[var])?;
            vars.push(var);
        }
        Ok(vars)
    }

    fn constant(&mut self) -> Result<Tensor> {
        let constant = match self.reader.take()? {
            FAKE => Tensor::new(Repr::Fake(self.reader.take()?)),
            DENSE => {
                let ty: Type = self.reader.take()?;
                let shape = known(&ty.shape).ok_or_else(|| error!(Format, "the constant {ty} is dynamic"))?;
                let layout = Layout::plain(ty.dtype.try_into()?, shape);
                let is_there = layout.bytes()? <= self.reader.rest.len() as u128;
                ensure!(is_there, Format, "the file is too short for the constant {ty}");
                layout.read(&mut self.reader.rest)?
            }
            tag => {
                let earlier = self.constants.get(tag - EARLIER).cloned();
                return earlier.ok_or_else(|| error!(Format, "a constant is used before it is stored"));
            }
        };
        self.constants.push(constant.clone());
        Ok(constant)
    }

    fn node(&mut self, name: &str, graph: &mut Graph, nesting: usize) -> Result<Node> {
        let op = self.operation(name, nesting)?;
        self.options.admit(&op)?;
        let operands = self.uses(graph)?;
        let location = self.reader.take_text()?;
        let saved_location = (self.keeps_locations && !location.is_empty()).then(|| location.into());
        let mut node = Node { op, operands, results: Vars::new(), site: None, saved_location };
        self.reader.budget.charge_node(&node, &graph.types)?;
        for ty in result_types(&node, &graph.types)? {
            node.results.push(self.define(ty, graph)?);
        }
        Ok(node)
    }

    fn operation(&mut self, name: &str, nesting: usize) -> Result<Op> {
        let body = |this: &mut Self| this.graph(nesting + 1).map(Arc::new);
        let control = match name {
            "cond" => Control::Cond { then: body(self)?, otherwise: body(self)? },
            "scan" => Control::Scan(Scan {
                length: self.reader.take()?,
                captures: self.reader.take()?,
                carries: self.reader.take()?,
                reverse: self.reader.take()?,
                body: body(self)?,
            }),
            name @ ("while_loop" | "while_vjp") => Control::While(While {
                captures: self.reader.take()?,
                test: body(self)?,
                step: body(self)?,
                back: (name == "while_vjp").then(|| body(self)).transpose()?,
            }),
            "checkpoint" => Control::Checkpoint(body(self)?),
            "call" => Control::Call { name: self.reader.take()?, forward: body(self)? },
            name => return take_primitive(name, &mut self.reader).map(Op::from),
        };
        Ok(operation(control))
    }
}

fn result_types(node: &Node, types: &[Type]) -> Result<Types> {
    let operands = node.operands.iter().map(|&var| &types[var]);
    match (node.op.primitive(), node.op.control()) {
        (Some(primitive), _) => primitive.infer(&operands.map(Type::by_ref).collect::<Vec<_>>()),
        (_, Some(control)) => control.infer(&operands.cloned().collect::<Vec<_>>()),
        (None, None) => Err(error!(Format, "`{}` has no shape rule", node.op.name())),
    }
}
