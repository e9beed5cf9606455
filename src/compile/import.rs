//! From a traced graph to a program. Calls are inlined, and what has no fused form is left to its eager kernel.

use super::access::Access;
use super::builder::{Builder, lengths};
use super::kernel;
use super::program::{Callee, Function, Program};
use crate::error::{Result, Site, error};
use crate::graph::{Control, Graph, Node, Var, While};
use crate::ir::{Binary, Combine, Comparison, DType, Linalg, Primitive, Reduction, Scalar, Type, Types, Unary};

/// The value of each variable of a graph, as far as it has been imported.
pub(super) struct Values(Vec<Option<Access>>);

impl Values {
    pub fn new(graph: &Graph) -> Self {
        Self(vec![None; graph.types.len()])
    }

    pub fn get(&self, var: Var) -> Option<&Access> {
        self.0[var].as_ref()
    }

    pub fn set(&mut self, vars: &[Var], values: impl IntoIterator<Item = Access>) {
        vars.iter().zip(values).for_each(|(&var, value)| self.0[var] = Some(value));
    }

    pub fn read(&self, vars: &[Var]) -> Vec<Access> {
        vars.iter().map(|&var| self.0[var].clone().expect("it was defined earlier")).collect()
    }
}

impl Builder {
    /// The whole of a graph as a program of its own.
    pub fn import(mut self, graph: &Graph) -> Result<Program> {
        let inputs = graph.input_types().map(|ty| self.input(ty.dtype, lengths(ty))).collect();
        let outputs = self.inline(graph, inputs)?;
        Ok(self.finish(outputs))
    }

    pub fn inline(&mut self, graph: &Graph, args: Vec<Access>) -> Result<Vec<Access>> {
        let mut values = self.constants_of(graph)?;
        values.set(&graph.inputs, args);
        for node in &graph.nodes {
            let results = self.import_node(graph, node, &values.read(&node.operands))?;
            values.set(&node.results, results);
        }
        Ok(values.read(&graph.outputs))
    }

    pub fn constants_of(&mut self, graph: &Graph) -> Result<Values> {
        let mut values = Values::new(graph);
        for (var, constant) in &graph.constants {
            let array = constant.as_array().ok_or_else(|| error!(Transform, "a captured tensor has no data"))?;
            values.set(&[*var], [self.constant(array)?]);
        }
        Ok(values)
    }

    pub fn import_node(&mut self, graph: &Graph, node: &Node, args: &[Access]) -> Result<Vec<Access>> {
        let outer = self.site;
        let batch_dims = outer.map_or(0, |site| site.batch_dims);
        self.site = node.site.map(|site| Site { batch_dims: site.batch_dims + batch_dims, ..site }).or(outer);
        let types: Types = node.results.iter().map(|&var| graph.types[var].clone()).collect();
        let results = match (node.op.primitive(), node.op.control()) {
            (_, Some(control)) => self.control(control, args, &types),
            _ if node.op.effects().must_run() => Ok(self.call(Callee::Effect(node.op.clone()), args, &types, true)),
            (Some(primitive), _) => self.primitive(primitive, args, types),
            // What only observes gradients has had its turn.
            (None, None) => Ok(vec![]),
        };
        self.site = outer;
        results
    }

    fn control(&mut self, control: &Control, args: &[Access], types: &[Type]) -> Result<Vec<Access>> {
        let body = |graph: &Graph| self.nested().import(graph);
        let (pinned, callee) = match control {
            Control::Call { forward, .. } => return self.inline(forward, args.to_vec()),
            Control::Checkpoint(body) => {
                let outer = std::mem::replace(&mut self.scope, self.program.nodes.len() + 1);
                let results = self.inline(body, args.to_vec());
                self.scope = outer;
                return results;
            }
            Control::Scan(scan) => return self.scan(scan, args, types),
            Control::Cond { then, otherwise } => {
                if let Some(predicate) = self.program.scalar(&args[0]) {
                    let taken = if predicate == Scalar::Bool(true) { then } else { otherwise };
                    return self.inline(taken, args[1..].to_vec());
                }
                let (then, otherwise) = (body(then)?, body(otherwise)?);
                (then.is_pinned() || otherwise.is_pinned(), Callee::Cond { then, otherwise })
            }
            Control::While(While { test, step, back, captures }) => {
                let (test, step, back) = (body(test)?, body(step)?, back.as_deref().map(body).transpose()?);
                let pinned = [&test, &step].into_iter().chain(&back).any(Program::is_pinned);
                (pinned, Callee::While { test, step, back: back.map(Box::new), captures: *captures })
            }
        };
        Ok(self.call(callee, args, types, pinned))
    }

    fn primitive(&mut self, primitive: &Primitive, args: &[Access], types: Types) -> Result<Vec<Access>> {
        let can_fail = match primitive {
            Primitive::Binary(Binary::Remainder) => types[0].dtype == DType::I64,
            Primitive::Linalg(operation) => matches!(operation, Linalg::Cholesky | Linalg::Solve),
            _ => matches!(primitive, Primitive::Gather(_) | Primitive::Scatter { .. }),
        };
        let is_empty = |ty: &Type| lengths(ty).contains(&0);
        if types.iter().all(is_empty) && !can_fail {
            return types.iter().map(|ty| self.empty(ty.dtype, lengths(ty))).collect();
        }
        let has_elements = matches!(primitive, Primitive::Cat(_)) || args.iter().all(|arg| arg.count() > 0);
        let fused = match primitive {
            _ if !has_elements => None,
            &Primitive::Linalg(operation) => self.small_linalg(operation, args),
            _ => self.fused(primitive, args, types[0].dtype, lengths(&types[0]))?.map(|result| vec![result]),
        };
        let shaped = |(result, ty): (Access, &Type)| result.reshape(lengths(ty)).expect("only sizes of 1 differ");
        Ok(match fused {
            Some(results) => results.into_iter().zip(&types).map(shaped).collect(),
            None => self.eager(primitive, args, types, can_fail),
        })
    }

    /// The result of a primitive in terms of the program's own nodes, up to dimensions of size 1.
    fn fused(
        &mut self,
        primitive: &Primitive,
        args: &[Access],
        dtype: DType,
        shape: &[usize],
    ) -> Result<Option<Access>> {
        let mut map = |function| {
            let args: Vec<_> = args.iter().map(|arg| arg.expand(shape)).collect();
            Ok(self.elementwise(function, dtype, &args))
        };
        Ok(match *primitive {
            Primitive::Unary(function) => return map(Function::Unary(function)),
            Primitive::Derivative(family, order) => return map(Function::Derivative(family, order)),
            Primitive::Binary(function) => return map(Function::Binary(function)),
            Primitive::Compare(comparison) => return map(Function::Compare(comparison)),
            Primitive::Select => return map(Function::Select),
            Primitive::Cast(dtype) => return map(Function::Cast(dtype)),
            Primitive::Detach | Primitive::Active => Some(args[0].clone()),
            Primitive::Full(value, _) => Some(self.full(value, shape)),
            Primitive::Iota(_) | Primitive::Eye(..) | Primitive::SizeOf(_) => {
                Some(self.generated(primitive, dtype, shape)?)
            }

            Primitive::View(ref view) | Primitive::Copy(ref view) => Some(self.view(&args[0], view)),
            Primitive::Update { combine: Combine::Add, .. } if !dtype.is_float() => None,
            Primitive::Update { ref path, combine, .. } => {
                self.update(&args[0], path, &args[1], combine == Combine::Add)
            }
            Primitive::Cat(dim) => Some(self.cat(args, dim)),
            Primitive::Gather(dim) => self.gather(&args[0], &args[1], dim),
            Primitive::Scatter { dim, combine, .. } => self.scatter([&args[0], &args[1], &args[2]], dim, combine)?,

            Primitive::Reduce(..) | Primitive::Contract(_) if dtype == DType::I64 => None,
            Primitive::Reduce(Reduction::ArgMax | Reduction::ArgMin, _) => None,
            Primitive::Reduce(reduction, ref dims) => Some(self.reduce(reduction, &args[0], dims)),
            Primitive::Contract(ref labels) => Some(self.contract(labels, &args[0], &args[1])),

            Primitive::Reserve(_)
            | Primitive::Basis(..)
            | Primitive::IsAbsent
            | Primitive::StrongRecurrence(_)
            | Primitive::StrongContract(..)
            | Primitive::Cumulative(..)
            | Primitive::Recurrence(_)
            | Primitive::Argsort { .. }
            | Primitive::SearchSorted { .. }
            | Primitive::Linalg(_) => None,
        })
    }

    fn elementwise(&mut self, function: Function, dtype: DType, args: &[Access]) -> Option<Access> {
        let (x, from) = (&args[0], self.program.dtype(&args[args.len() - 1]));
        match function {
            Function::Unary(Unary::Square) => Some(self.binary(Binary::Mul, x, x)),
            Function::Cast(_) if dtype == from => Some(x.clone()),
            Function::Cast(DType::Bool) => {
                let zero = self.number(0.0, x);
                Some(self.compare(Comparison::Ne, x, &zero))
            }
            Function::Cast(_) if from == DType::Bool => {
                let [one, zero] = [Scalar::one(dtype), Scalar::zero(dtype)].map(|value| self.full(value, &x.shape()));
                Some(self.select(x, &one, &zero))
            }
            _ => kernel::fuses(function, from, x.count())
                .then(|| self.map(function, dtype, &args.iter().collect::<Vec<_>>())),
        }
    }
}
