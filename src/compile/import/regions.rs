//! Walks graphs: calls are inlined, and branches and loops get bodies of their own. What is the same in
//! every step of a loop is moved out in front of it.

use smallvec::SmallVec;

use super::bodies::{Bound, Inner, RegionCall, outer};
use super::builder::{Builder, lengths};
use super::primitives::can_fail;
use crate::compile::coverage::Event;
use crate::compile::program::{Access, Callee, ImportStep, RegionKind, Role};
use crate::error::{Result, Site, error};
use crate::graph::{Control, Graph, Node, Scan, Var, While};
use crate::ir::{Scalar, Type, Types};

/// The value of each variable of a graph, as far as it has been imported. A complex one has two: its parts.
struct Values<'a, T> {
    graph: &'a Graph,
    parts: Vec<SmallVec<[T; 1]>>,
}

impl<'a, T: Clone> Values<'a, T> {
    fn new(graph: &'a Graph) -> Self {
        Self { graph, parts: vec![SmallVec::new(); graph.types.len()] }
    }

    fn set(&mut self, vars: &[Var], values: impl IntoIterator<Item = T>) {
        let mut values = values.into_iter();
        for &var in vars {
            self.parts[var] = values.by_ref().take(count_parts(self.graph, &[var])).collect();
        }
    }

    fn read(&self, vars: &[Var]) -> Vec<T> {
        vars.iter().flat_map(|&var| &self.parts[var]).cloned().collect()
    }
}

fn count_parts(graph: &Graph, vars: &[Var]) -> usize {
    vars.len() + vars.iter().filter(|&&var| graph.types[var].dtype.is_complex()).count()
}

impl Builder {
    pub fn inline(&mut self, graph: &Graph, args: Vec<Access>) -> Result<Vec<Access>> {
        let mut values = self.constants_of(graph, |constant| constant)?;
        values.set(&graph.inputs, args);
        for node in &graph.nodes {
            let results = self.import_node(graph, node, &values.read(&node.operands))?;
            values.set(&node.results, results);
        }
        Ok(values.read(&graph.outputs))
    }

    fn constants_of<'a, T: Clone>(&mut self, graph: &'a Graph, value: impl Fn(Access) -> T) -> Result<Values<'a, T>> {
        let mut values = Values::new(graph);
        for (var, constant) in &graph.constants {
            let array = constant.on_host().ok_or_else(|| error!(Transform, "a captured tensor has no data"))?;
            let parts = array.parts().iter().map(|part| self.constant(part).map(&value));
            values.set(&[*var], parts.collect::<Result<SmallVec<[T; 1]>>>()?);
        }
        Ok(values)
    }

    fn import_node(&mut self, graph: &Graph, node: &Node, args: &[Access]) -> Result<Vec<Access>> {
        let outer = self.site;
        let batch_dims = outer.map_or(0, |site| site.batch_dims);
        self.site = node.site.map(|site| Site { batch_dims: site.batch_dims + batch_dims, ..site }).or(outer);
        let types: Types = node.results.iter().flat_map(|&var| graph.types[var].parts()).collect();
        let has_complex = args.len() > node.operands.len() || types.len() > node.results.len();
        let whole = |vars: &[Var]| vars.iter().map(|&var| graph.types[var].clone()).collect::<Vec<_>>();
        let results = match (node.op.primitive(), node.op.control()) {
            (_, Some(control)) => self.control(control, args, &types),
            (primitive, _) if node.op.effects().must_run() || (primitive.is_none() && !types.is_empty()) => {
                let call = self.call(Callee::Effect(node.op.clone()), args, true);
                Ok(types.iter().enumerate().map(|(at, ty)| self.result(call, at, ty.dtype, lengths(ty))).collect())
            }
            (Some(primitive), _) if has_complex => {
                self.complex(primitive, &whole(&node.operands), &whole(&node.results), args)
            }
            (Some(primitive), _) => self.primitive(primitive, args, types),
            // What only observes gradients has had its turn.
            (None, None) => Ok(vec![]),
        };
        if self.records_steps
            && let Ok(results) = &results
        {
            self.record_step(graph, node, args, results);
        }
        self.site = outer;
        results
    }

    /// Leaves out what cannot be run a second time, and the calls whose operations are steps of their own.
    fn record_step(&mut self, graph: &Graph, node: &Node, operands: &[Access], results: &[Access]) {
        let is_region = matches!(node.op.control(), Some(Control::Cond { .. } | Control::Scan(_) | Control::While(_)));
        if (is_region || node.op.primitive().is_some()) && !node.op.effects().must_run() {
            let dtypes = node.operands.iter().map(|&var| graph.types[var].dtype).collect();
            let (op, operands, results) = (node.op.clone(), operands.to_vec(), results.to_vec());
            self.program.import_steps.push(ImportStep { op, dtypes, operands, results, site: self.site });
        }
    }

    fn control(&mut self, control: &Control, args: &[Access], types: &[Type]) -> Result<Vec<Access>> {
        match control {
            Control::Call { forward, .. } => self.inline(forward, args.to_vec()),
            Control::Checkpoint(body) => {
                let outer = std::mem::replace(&mut self.scope, self.program.nodes.len() + 1);
                let results = self.inline(body, args.to_vec());
                self.scope = outer;
                results
            }
            Control::Cond { then, otherwise } => self.cond([then, otherwise], args, types),
            Control::Scan(scan) => self.scan(scan, args, types),
            Control::While(while_loop) => self.while_loop(while_loop, args, types),
        }
    }

    fn cond(&mut self, branches: [&Graph; 2], args: &[Access], types: &[Type]) -> Result<Vec<Access>> {
        if let Some(predicate) = self.program.scalar(&args[0]) {
            return self.inline(branches[usize::from(predicate == Scalar::Bool(false))], args[1..].to_vec());
        }
        let mut call = RegionCall::new(self, RegionKind::Cond);
        call.pass(&args[0], Role::Shared);
        for branch in branches {
            let mut body = call.body();
            let outputs = call.import(&mut body, branch, outer(&args[1..]))?;
            call.finish(body, outputs)?;
        }
        call.results(0, types)
    }

    fn scan(&mut self, scan: &Scan, args: &[Access], types: &[Type]) -> Result<Vec<Access>> {
        let length = scan.length.get().expect("sizes are static");
        let (captures, rest) = args.split_at(count_parts(&scan.body, &scan.body.inputs[..scan.captures]));
        let (carries, xs) = rest.split_at(count_parts(&scan.body, &scan.body.outputs[..scan.carries]));
        if length == 0 {
            let ys = types[carries.len()..].iter().map(|ty| self.empty(ty));
            return carries.iter().cloned().map(Ok).chain(ys).collect();
        }
        if length == 1 {
            let entries = xs.iter().map(|x| x.with_axes(x.axes[1..].iter().copied()));
            let results = self.inline(&scan.body, captures.iter().chain(carries).cloned().chain(entries).collect())?;
            return Ok(results.iter().zip(types).map(|(result, ty)| result.expand(lengths(ty))).collect());
        }
        let mut call = RegionCall::new(self, RegionKind::Scan { length, reverse: scan.reverse });
        let mut body = call.body();
        let mut inputs = outer(captures);
        for (group, role) in [(carries, Role::Carry), (xs, Role::Stacked)] {
            let passed: Vec<_> = group.iter().map(|arg| call.pass(arg, role)).collect();
            inputs.extend(call.inputs(&mut body, &passed)?);
        }
        let outputs = call.import(&mut body, &scan.body, inputs)?;
        call.finish(body, outputs)?;
        call.results(0, types)
    }

    /// The test runs once in front of the loop, and then at the end of each step, where it fuses with the step.
    fn while_loop(&mut self, while_loop: &While, args: &[Access], types: &[Type]) -> Result<Vec<Access>> {
        let While { test, step, back, captures } = while_loop;
        let (state, adjoints) = args.split_at(count_parts(step, &step.inputs));
        let goes_on = self.inline(test, state.to_vec())?.remove(0);
        let (captures, carries) = state.split_at(count_parts(step, &step.inputs[..*captures]));

        let mut call = RegionCall::new(self, RegionKind::While);
        call.pass(&goes_on, Role::Carry);
        let carries: Vec<_> = carries.iter().map(|carry| call.pass(carry, Role::Carry)).collect();
        let adjoints: Vec<_> = adjoints.iter().map(|adjoint| call.pass(adjoint, Role::Adjoint)).collect();

        let mut body = call.body();
        let inputs = [outer(captures), call.inputs(&mut body, &carries)?].concat();
        let next = call.import(&mut body, step, inputs)?;
        let goes_on = call.import(&mut body, test, [outer(captures), next.clone()].concat())?;
        call.finish(body, [goes_on, next].concat())?;
        let Some(back) = back else { return call.results(1, types) };

        let mut body = call.body();
        let inputs = [outer(captures), call.inputs(&mut body, &carries)?, call.inputs(&mut body, &adjoints)?].concat();
        let outputs = call.import(&mut body, back, inputs)?;
        call.finish(body, outputs)?;
        call.results(0, types)
    }
}

impl RegionCall<'_> {
    /// Adds the operations of a graph to the body, or to the enclosing program where they can go in front.
    fn import(&mut self, body: &mut Inner, graph: &Graph, inputs: Vec<Bound>) -> Result<Vec<Bound>> {
        let mut values = self.outer.constants_of(graph, Bound::Outer)?;
        values.set(&graph.inputs, inputs);
        for node in &graph.nodes {
            let operands = values.read(&node.operands);
            let as_outer = |operand: &Bound| if let Bound::Outer(value) = operand { Some(value.clone()) } else { None };
            let invariant: Option<Vec<_>> = operands.iter().map(as_outer).collect();
            match invariant.filter(|_| self.may_go_in_front(graph, node)) {
                Some(operands) => {
                    Event::LoopInvariant.count_if(!operands.is_empty());
                    values.set(&node.results, outer(&self.outer.import_node(graph, node, &operands)?));
                }
                None => {
                    let operands = self.inside(body, operands)?;
                    let results = body.builder.import_node(graph, node, &operands)?;
                    values.set(&node.results, results.into_iter().map(Bound::Inner));
                }
            }
        }
        Ok(values.read(&graph.outputs))
    }

    /// A scan takes a step for sure. A `while_loop` may take none, so what goes in front must not fail or hang,
    /// and a branch gives up only what costs nothing.
    fn may_go_in_front(&self, graph: &Graph, node: &Node) -> bool {
        let may_go = match (&self.region.kind, node.op.primitive()) {
            (RegionKind::Scan { .. }, _) => true,
            (RegionKind::While, Some(primitive)) => !can_fail(primitive, graph.types[node.results[0]].dtype),
            (_, primitive) => primitive.is_some() && node.operands.is_empty(),
        };
        may_go && !node.op.effects().must_run()
    }
}
