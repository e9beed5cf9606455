//! Steps that call an eager kernel or a callback, or run plans of their own.

use super::planner::{Planner, Signature, plan};
use super::{Action, Home, Scan, Task};
use crate::compile::access::{Access, Id};
use crate::compile::layout::{Strided, same_strides};
use crate::compile::passes::unroll::LONGEST_UNROLLED;
use crate::compile::program::{Call, Callee, Kind, Program, Steps};
use crate::cpu::Layout;
use crate::error::Result;
use crate::ir::Dims;

impl Planner<'_> {
    pub fn call(&mut self, id: Id, Call { callee, site }: Call) -> Result<()> {
        let args = &self.program.nodes[id].args;
        let mut function = |program| Ok::<_, crate::Error>(plan(program, Signature::Function, self.library)?.0);
        let (mut operands, mut layouts) = (None, vec![]);
        let task = match callee {
            Callee::Primitive(primitive, types) => Task::Primitive(primitive, types),
            Callee::Effect(op) => Task::Effect(op),
            Callee::Cond { then, otherwise } => Task::Cond { then: function(then)?, otherwise: function(otherwise)? },
            Callee::While { test, step, back, captures } => {
                let back = back.map(|back| function(*back)).transpose()?;
                Task::While { test: function(test)?, step: function(step)?, back, captures }
            }
            Callee::Scan { body, steps } => {
                let (scan, arranged) = self.scan(body, steps, args)?;
                (operands, layouts) = (Some(arranged), scan.result_layouts());
                Task::Scan(scan)
            }
        };
        let operands = operands.unwrap_or_else(|| args.iter().map(|arg| self.exposed(arg)).collect());
        let mut results = vec![];
        for &(result, _) in &self.fusion.readers[id] {
            let Kind::Result(at) = self.program.nodes[result].kind else { continue };
            let shape = &self.program.nodes[result].shape;
            let layout = layouts.get(at).and_then(|layout| layout.reshape(shape));
            self.store(result, layout.unwrap_or_else(|| Layout::row_major(shape)), Home::Result);
            results.resize(results.len().max(at + 1), None);
            results[at] = Some(self.plan.buffers.len() - 1);
        }
        self.step(Action::Call { task: Box::new(task), operands, results, site });
        Ok(())
    }

    fn scan(&mut self, body: Program, steps: Steps, args: &[Access]) -> Result<(Scan, Vec<Strided>)> {
        // Eager kernels are quickest on row-major arrays, and fused loops with the batch innermost.
        let is_fused = !body.nodes.iter().any(|node| matches!(node.kind, Kind::Call(_)));
        let preferred = |shape: &[usize]| {
            let mut order: Dims = (0..shape.len()).collect();
            order.sort_by_key(|&dim| is_fused && shape[dim] > LONGEST_UNROLLED);
            Layout::packed(shape, order.into_iter())
        };
        let (mut operands, mut inputs) = (vec![], vec![]);
        for (at, arg) in args.iter().enumerate() {
            let is_stacked = (steps.carries..steps.carries + steps.xs).contains(&at);
            let wanted = preferred(&arg.shape());
            let is_usable = is_stacked
                || same_strides(&self.located(arg).layout, &wanted)
                || (at >= steps.carries && wanted.is_row_major());
            let arg = if is_usable { arg.clone() } else { self.copied(arg, wanted) };
            let operand = self.exposed(&arg);
            let Layout { shape, strides, .. } = &operand.layout;
            let first = usize::from(is_stacked);
            inputs.push(Layout::new(&shape[first..], strides[first..].into(), 0));
            operands.push(operand);
        }
        let outputs = body.outputs.iter().map(|output| preferred(&output.shape())).collect();
        let (body, has_independent_tiles) = plan(body, Signature::Step { steps, inputs, outputs }, self.library)?;
        Ok((Scan { body, steps, has_independent_tiles }, operands))
    }
}

impl Scan {
    /// The layouts of the last carries, and of the stacked outputs.
    fn result_layouts(&self) -> Vec<Layout> {
        let mut layouts: Vec<Layout> = self.body.outputs.iter().map(|output| output.layout.clone()).collect();
        for layout in &mut layouts[self.steps.carries..] {
            layout.strides.insert(0, layout.count() as isize);
            layout.shape.insert(0, self.steps.length);
        }
        layouts
    }
}
