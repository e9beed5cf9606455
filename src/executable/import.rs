//! From a graph to the compiler's program: calls are inlined, and branches and loops get bodies of their own. What is
//! the same in every step of a loop is moved out in front of it.

use gradstack_compile::coverage::Event;
use gradstack_compile::import::{Bound, Builder, Inner, RegionCall, Speculation, can_fail, lengths, outer, pruned};
use gradstack_compile::program::{Access, Callee, ImportStep, OpNumber, Program, RegionKind, Role};
use smallvec::SmallVec;

use crate::error::{Result, Site, error};
use crate::graph::{Control, Graph, Node, Scan, Var, While};
use crate::ir::{Scalar, Type, Types};
use crate::tensor::Op;

pub struct Imported {
    pub program: Program,
    /// The operations that the program names by their number.
    pub ops: Vec<Op>,
}

pub fn import(graph: &Graph, builder: Builder) -> Result<Imported> {
    let Imported { program, ops } = build(graph, builder)?;
    Ok(Imported { program: pruned(program)?, ops })
}

/// The same program before it is pruned, with its `import_steps`.
pub fn import_with_steps(graph: &Graph, mut builder: Builder) -> Result<Imported> {
    builder.records_steps = true;
    build(graph, builder)
}

pub fn takes_unmasked_form(graph: &Graph, speculation: Speculation) -> bool {
    speculation == Speculation::Numbers && graph.checks_its_derivatives()
}

/// The types of a program's inputs. A complex input of the graph is two of them.
pub fn input_types(graph: &Graph) -> Vec<Type> {
    graph.input_types().flat_map(Type::parts).collect()
}

fn build(graph: &Graph, mut builder: Builder) -> Result<Imported> {
    builder.is_unmasked = takes_unmasked_form(graph, builder.speculation);
    let input = |(at, ty): (usize, &Type)| builder.input(at, ty.dtype, lengths(ty));
    let inputs = input_types(graph).iter().enumerate().map(input).collect();
    let mut walk = Walk { ops: vec![] };
    let outputs = walk.inline(&mut builder, graph, inputs)?;
    Ok(Imported { program: builder.finish(outputs), ops: walk.ops })
}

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

fn constants_of<'a, T: Clone>(
    builder: &mut Builder,
    graph: &'a Graph,
    value: impl Fn(Access) -> T,
) -> Result<Values<'a, T>> {
    let mut values = Values::new(graph);
    for (var, constant) in &graph.constants {
        let array = constant.plain_data().ok_or_else(|| error!(Transform, "a captured tensor has no data"))?;
        let parts = array.parts().iter().map(|part| builder.constant(part).map(&value));
        values.set(&[*var], parts.collect::<Result<SmallVec<[T; 1]>>>()?);
    }
    Ok(values)
}

struct Walk {
    ops: Vec<Op>,
}

impl Walk {
    fn number(&mut self, op: &Op) -> OpNumber {
        self.ops.push(op.clone());
        self.ops.len() - 1
    }

    fn inline(&mut self, builder: &mut Builder, graph: &Graph, args: Vec<Access>) -> Result<Vec<Access>> {
        let mut values = constants_of(builder, graph, |constant| constant)?;
        values.set(&graph.inputs, args);
        for node in &graph.nodes {
            let results = self.import_node(builder, graph, node, &values.read(&node.operands))?;
            values.set(&node.results, results);
        }
        Ok(values.read(&graph.outputs))
    }

    fn import_node(
        &mut self,
        builder: &mut Builder,
        graph: &Graph,
        node: &Node,
        args: &[Access],
    ) -> Result<Vec<Access>> {
        let outer = builder.site;
        let batch_dims = outer.map_or(0, |site| site.batch_dims);
        builder.site = node.site.map(|site| Site { batch_dims: site.batch_dims + batch_dims, ..site }).or(outer);
        let types: Types = node.results.iter().flat_map(|&var| graph.types[var].parts()).collect();
        let has_complex = args.len() > node.operands.len() || types.len() > node.results.len();
        let whole = |vars: &[Var]| vars.iter().map(|&var| graph.types[var].clone()).collect::<Vec<_>>();
        let results = match (node.op.primitive(), node.op.control()) {
            (_, Some(control)) => self.control(builder, control, args, &types),
            (primitive, _) if node.op.effects().must_run() || (primitive.is_none() && !types.is_empty()) => {
                let effect = Callee::Effect { op: self.number(&node.op), name: node.op.name().into() };
                let call = builder.call(effect, args, true);
                Ok(types.iter().enumerate().map(|(at, ty)| builder.result(call, at, ty.dtype, lengths(ty))).collect())
            }
            (Some(primitive), _) if has_complex => {
                builder.complex(primitive, &whole(&node.operands), &whole(&node.results), args)
            }
            (Some(primitive), _) => builder.primitive(primitive, args, types),
            // What only observes gradients has had its turn.
            (None, None) => Ok(vec![]),
        };
        if builder.records_steps
            && let Ok(results) = &results
        {
            self.record_step(builder, graph, node, args, results);
        }
        builder.site = outer;
        results
    }

    /// Leaves out what cannot be run a second time, and the calls whose operations are steps of their own.
    fn record_step(
        &mut self,
        builder: &mut Builder,
        graph: &Graph,
        node: &Node,
        operands: &[Access],
        results: &[Access],
    ) {
        let is_region = matches!(node.op.control(), Some(Control::Cond { .. } | Control::Scan(_) | Control::While(_)));
        if (is_region || node.op.primitive().is_some()) && !node.op.effects().must_run() {
            let dtypes = node.operands.iter().map(|&var| graph.types[var].dtype).collect();
            let (op, operands, results) = (self.number(&node.op), operands.to_vec(), results.to_vec());
            builder.program.import_steps.push(ImportStep { op, dtypes, operands, results, site: builder.site });
        }
    }

    fn control(
        &mut self,
        builder: &mut Builder,
        control: &Control,
        args: &[Access],
        types: &[Type],
    ) -> Result<Vec<Access>> {
        match control {
            Control::Call { forward, .. } => self.inline(builder, forward, args.to_vec()),
            Control::Checkpoint(body) => {
                let outer = std::mem::replace(&mut builder.scope, builder.program.nodes.len() + 1);
                let results = self.inline(builder, body, args.to_vec());
                builder.scope = outer;
                results
            }
            Control::Cond { then, otherwise } => self.cond(builder, [then, otherwise], args, types),
            Control::Scan(scan) => self.scan(builder, scan, args, types),
            Control::While(while_loop) => self.while_loop(builder, while_loop, args, types),
        }
    }

    fn cond(
        &mut self,
        builder: &mut Builder,
        branches: [&Graph; 2],
        args: &[Access],
        types: &[Type],
    ) -> Result<Vec<Access>> {
        if let Some(predicate) = builder.program.scalar(&args[0]) {
            return self.inline(builder, branches[usize::from(predicate == Scalar::Bool(false))], args[1..].to_vec());
        }
        let mut call = RegionCall::new(builder, RegionKind::Cond);
        call.pass(&args[0], Role::Shared);
        for branch in branches {
            let mut body = call.body();
            let outputs = self.inline_in_body(&mut call, &mut body, branch, outer(&args[1..]))?;
            call.finish(body, outputs)?;
        }
        call.results(0, types)
    }

    fn scan(&mut self, builder: &mut Builder, scan: &Scan, args: &[Access], types: &[Type]) -> Result<Vec<Access>> {
        let length = scan.length.get().expect("sizes are static");
        let (captures, rest) = args.split_at(count_parts(&scan.body, &scan.body.inputs[..scan.captures]));
        let (carries, xs) = rest.split_at(count_parts(&scan.body, &scan.body.outputs[..scan.carries]));
        if length == 0 {
            let ys = types[carries.len()..].iter().map(|ty| builder.empty(ty));
            return carries.iter().cloned().map(Ok).chain(ys).collect();
        }
        if length == 1 {
            let entries = xs.iter().map(|x| x.with_axes(x.axes[1..].iter().copied()));
            let results =
                self.inline(builder, &scan.body, captures.iter().chain(carries).cloned().chain(entries).collect())?;
            return Ok(results.iter().zip(types).map(|(result, ty)| result.expand(lengths(ty))).collect());
        }
        let mut call = RegionCall::new(builder, RegionKind::Scan { length, reverse: scan.reverse });
        let mut body = call.body();
        let mut inputs = outer(captures);
        for (group, role) in [(carries, Role::Carry), (xs, Role::Stacked)] {
            let passed: Vec<_> = group.iter().map(|arg| call.pass(arg, role)).collect();
            inputs.extend(call.inputs(&mut body, &passed)?);
        }
        let outputs = self.inline_in_body(&mut call, &mut body, &scan.body, inputs)?;
        call.finish(body, outputs)?;
        call.results(0, types)
    }

    /// The test runs once in front of the loop, and then at the end of each step, where it fuses with the step.
    fn while_loop(
        &mut self,
        builder: &mut Builder,
        while_loop: &While,
        args: &[Access],
        types: &[Type],
    ) -> Result<Vec<Access>> {
        let While { test, step, back, captures } = while_loop;
        let (state, adjoints) = args.split_at(count_parts(step, &step.inputs));
        let goes_on = self.inline(builder, test, state.to_vec())?.remove(0);
        let (captures, carries) = state.split_at(count_parts(step, &step.inputs[..*captures]));

        let mut call = RegionCall::new(builder, RegionKind::While);
        call.pass(&goes_on, Role::Carry);
        let carries: Vec<_> = carries.iter().map(|carry| call.pass(carry, Role::Carry)).collect();
        let adjoints: Vec<_> = adjoints.iter().map(|adjoint| call.pass(adjoint, Role::Adjoint)).collect();

        let mut body = call.body();
        let inputs = [outer(captures), call.inputs(&mut body, &carries)?].concat();
        let next = self.inline_in_body(&mut call, &mut body, step, inputs)?;
        let goes_on = self.inline_in_body(&mut call, &mut body, test, [outer(captures), next.clone()].concat())?;
        call.finish(body, [goes_on, next].concat())?;
        let Some(back) = back else { return call.results(1, types) };

        let mut body = call.body();
        let inputs = [outer(captures), call.inputs(&mut body, &carries)?, call.inputs(&mut body, &adjoints)?].concat();
        let outputs = self.inline_in_body(&mut call, &mut body, back, inputs)?;
        call.finish(body, outputs)?;
        call.results(0, types)
    }

    /// Adds the operations of a graph to the body, or to the enclosing program where they can go in front.
    fn inline_in_body(
        &mut self,
        call: &mut RegionCall,
        body: &mut Inner,
        graph: &Graph,
        inputs: Vec<Bound>,
    ) -> Result<Vec<Bound>> {
        let mut values = constants_of(call.outer, graph, Bound::Outer)?;
        values.set(&graph.inputs, inputs);
        for node in &graph.nodes {
            let operands = values.read(&node.operands);
            let as_outer = |operand: &Bound| if let Bound::Outer(value) = operand { Some(value.clone()) } else { None };
            let invariant: Option<Vec<_>> = operands.iter().map(as_outer).collect();
            match invariant.filter(|_| may_go_in_front(&call.region.kind, graph, node)) {
                Some(operands) => {
                    Event::LoopInvariant.count_if(!operands.is_empty());
                    values.set(&node.results, outer(&self.import_node(call.outer, graph, node, &operands)?));
                }
                None => {
                    let operands = call.inside(body, operands)?;
                    let results = self.import_node(&mut body.builder, graph, node, &operands)?;
                    values.set(&node.results, results.into_iter().map(Bound::Inner));
                }
            }
        }
        Ok(values.read(&graph.outputs))
    }
}

/// A scan takes a step for sure. A `while_loop` may take none, so what goes in front must not fail or hang,
/// and a branch gives up only what costs nothing.
fn may_go_in_front(kind: &RegionKind, graph: &Graph, node: &Node) -> bool {
    let may_go = match (kind, node.op.primitive()) {
        (RegionKind::Scan { .. }, _) => true,
        (RegionKind::While, Some(primitive)) => !can_fail(primitive, graph.types[node.results[0]].dtype),
        (_, primitive) => primitive.is_some() && node.operands.is_empty(),
    };
    may_go && !node.op.effects().must_run()
}
