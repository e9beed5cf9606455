//! Compiling for eager loops, whose bodies run often enough to pay for it.
//!
//! Each call traces its loop anew, so compiled code is found again by the structure of the graph. The data that the
//! loop captured is no part of that: it becomes inputs.

use std::sync::Arc;

use super::operation;
use crate::error::{OrRaise, Site};
use crate::executable::{Compiler, Executable};
use crate::graph::{Control, Graph, Node, Scan, Var, While};
use crate::ir::{DType, DeviceId, Effects, Element, Primitive, Scalar, Type};
use crate::lru::{Footprint, LruCache, Tally};
use crate::tensor::{ModeStack, Op, Tensor, device_of};
use gradstack_compile::audit::Audit;
use gradstack_compile::coverage::Event;

static COMPILED: LruCache<Structure, Arc<Executable>, 32, { 32 << 20 }> = LruCache::new();

/// Runs a loop compiled, unless a mode or a transform has to see its operations.
#[track_caller]
pub(super) fn run_compiled(op: Op, args: &[Tensor]) -> Option<Vec<Tensor>> {
    let types: Vec<Type> = args.iter().map(|arg| arg.ty().owned()).collect();
    let results = op.control()?.infer(&types).or_raise();
    let mut graph = Graph { inputs: (0..types.len()).collect(), types, ..Graph::default() };
    graph.outputs = results.into_iter().map(|ty| graph.add_variable(ty)).collect();
    let (operands, results) = (graph.inputs[..].into(), graph.outputs[..].into());
    graph.nodes.push(Node { op, operands, results, site: Some(Site::here()), saved_location: None });
    if !ModeStack::is_empty() || !graph.is_compilable() || !graph.runs_on_kernels(args) {
        return None;
    }

    let (graph, data) = graph.with_data_as_inputs();
    let (graph, inputs) = (Arc::new(graph), [&data, args].concat());
    let device = graph.gpus().into_iter().try_fold(device_of(&inputs).or_raise(), DeviceId::join).or_raise();
    let compile = || {
        Event::EagerLoop.count();
        let compiler = Compiler::new(device, None).or_raise();
        let compiler = if graph.may_be_guarded() { compiler.without_shards() } else { compiler };
        Arc::new(Executable::new(graph.clone(), compiler).or_raise())
    };
    // A callback or a sparse solve equals no other, so its loop would never be found again, and keep what it holds.
    let is_unique = !same_graph(&graph, &graph);
    let executable = if is_unique {
        compile()
    } else {
        COMPILED.get_or_insert_with(Structure(graph.clone(), device, Audit::current()), compile)
    };
    Some(executable.run(&inputs).or_raise())
}

/// A constant that the compiler may simplify with, as in `x.pow(2)`. These are few, so data that happens to
/// be one of them causes few compilations.
fn literal(constant: &Tensor) -> Option<Scalar> {
    let value = constant.on_host().filter(|_| constant.ndim() == 0)?.first();
    let halves = value.parts().map(|part| 2.0 * f64::from_scalar(part));
    halves.iter().all(|halves| halves.fract() == 0.0 && halves.abs() <= 16.0).then_some(value)
}

impl Graph {
    /// Whether the guards in this graph's one loop may lie under a guard outside it, whose mask the loop would capture.
    fn may_be_guarded(&self) -> bool {
        let Node { op, operands, .. } = &self.nodes[0];
        let Some(&(Control::Scan(Scan { captures, .. }) | Control::While(While { captures, .. }))) = op.control()
        else {
            unreachable!("it is a loop")
        };
        let is_mask = |&var: &Var| self.types[var].dtype == DType::Bool && !self.types[var].shape.is_empty();
        operands[..captures].iter().any(is_mask) && self.ops().any(|op| op.primitive() == Some(&Primitive::Active))
    }

    /// The graph with its constants but the literals as its first inputs, and their values. It keeps no hook
    /// or rule of the user's, which compiled code does not run and a cache must not keep alive.
    fn with_data_as_inputs(&self) -> (Self, Vec<Tensor>) {
        let mut graph = Self { last_uses: Default::default(), ..self.clone() };
        let data = graph.constants.extract_if(.., |(_, constant)| literal(constant).is_none());
        let (mut vars, mut values): (Vec<_>, Vec<_>) = data.unzip();
        for mut node in std::mem::take(&mut graph.nodes) {
            if let Some(control) = node.op.control() {
                let first = usize::from(matches!(control, Control::Cond { .. }));
                let (control, data) = control.with_data_as_captures();
                let added = graph.variables_like(&data);
                node.op = operation(control);
                node.operands.insert_from_slice(first, &added);
                vars.extend(added);
                values.extend(data);
            } else if node.op.effects() == Effects::OBSERVES {
                continue;
            }
            graph.nodes.push(node);
        }
        graph.inputs.splice(..0, vars);
        (graph, values)
    }

    fn variables_like(&mut self, values: &[Tensor]) -> Vec<Var> {
        values.iter().map(|value| self.add_variable(value.ty().owned())).collect()
    }
}

impl Control {
    /// Every body takes the data of all, in order, before its other inputs.
    fn with_data_as_captures(&self) -> (Self, Vec<Tensor>) {
        let (bodies, data): (Vec<_>, Vec<_>) = self.bodies().map(|(_, body)| body.with_data_as_inputs()).unzip();
        let mut shared = bodies.into_iter().enumerate().map(|(at, mut body)| {
            let [before, after] = [&data[..at], &data[at + 1..]].map(|others| body.variables_like(&others.concat()));
            body.inputs.splice(data[at].len()..data[at].len(), after);
            body.inputs.splice(..0, before);
            body
        });
        let mut control = self.map_bodies(|_| Ok(shared.next().expect("there is one for each body"))).or_raise();
        let data = data.concat();
        if let Self::Scan(Scan { captures, .. }) | Self::While(While { captures, .. }) = &mut control {
            *captures += data.len();
        }
        (control, data)
    }
}

/// A graph without data, equal to those that compile to the same code and report errors at the same lines.
struct Structure(Arc<Graph>, DeviceId, Audit);

impl Footprint for Structure {
    fn add_to(&self, tally: &mut Tally) {
        self.0.add_to(tally);
    }
}

impl PartialEq for Structure {
    fn eq(&self, other: &Self) -> bool {
        (self.1, self.2) == (other.1, other.2) && same_graph(&self.0, &other.0)
    }
}

fn same_graph(a: &Graph, b: &Graph) -> bool {
    let literal_of = |(var, constant): &(Var, Tensor)| (*var, literal(constant));
    (a.nodes.len(), &a.inputs, &a.outputs, &a.types) == (b.nodes.len(), &b.inputs, &b.outputs, &b.types)
        && a.constants.iter().map(literal_of).eq(b.constants.iter().map(literal_of))
        && a.nodes.iter().zip(&b.nodes).all(|(a, b)| same_node(a, b))
}

fn same_node(a: &Node, b: &Node) -> bool {
    let fields = |Site { location, operation, batch_dims, first_example, backward }| {
        (location, operation, batch_dims, first_example, backward)
    };
    let same_op = || match (a.op.control(), b.op.control()) {
        (Some(a), Some(b)) => same_control(a, b),
        _ => a.op.primitive().is_some() && a.op.primitive() == b.op.primitive(),
    };
    (&a.operands, &a.results, a.site.map(fields)) == (&b.operands, &b.results, b.site.map(fields)) && same_op()
}

fn same_control(a: &Control, b: &Control) -> bool {
    let same_attributes = match (a, b) {
        (Control::Scan(a), Control::Scan(b)) => {
            (a.length, a.captures, a.carries, a.reverse) == (b.length, b.captures, b.carries, b.reverse)
        }
        (Control::While(a), Control::While(b)) => (a.captures, a.back.is_some()) == (b.captures, b.back.is_some()),
        _ => std::mem::discriminant(a) == std::mem::discriminant(b),
    };
    same_attributes && a.bodies().zip(b.bodies()).all(|((_, a), (_, b))| same_graph(a, b))
}
