//! The body of a scan, with the work that is the same in every step moved out in front of it.

use rustc_hash::FxHashMap;

use crate::compile::access::{Access, Id};
use crate::compile::builder::{Builder, lengths};
use crate::compile::import::Values;
use crate::compile::program::{Callee, Steps};
use crate::error::Result;
use crate::graph::{Scan, Var};
use crate::ir::{Dims, Type, Types};

/// A body under construction, and the values of the enclosing program that it reads.
struct Body {
    builder: Builder,
    varying: Values,
    /// For a node of the enclosing program, all of it as the body sees it.
    captured: FxHashMap<Id, Access>,
    captures: Vec<Access>,
}

impl Body {
    fn read(&mut self, vars: &[Var], outer: &Builder, invariant: &Values) -> Result<Vec<Access>> {
        let read = |&var: &Var| match self.varying.get(var) {
            Some(value) => Ok(value.clone()),
            None => self.capture(outer, &invariant.read(&[var])[0]),
        };
        vars.iter().map(read).collect()
    }

    fn capture(&mut self, outer: &Builder, value: &Access) -> Result<Access> {
        let node = &outer.program.nodes[value.node];
        if !self.captured.contains_key(&value.node) {
            let whole = Access::whole(value.node, &node.shape);
            let inside = match outer.known(&whole) {
                Some(array) => self.builder.constant(&array)?,
                None => {
                    self.captures.push(whole);
                    self.builder.input(node.dtype, &node.shape)
                }
            };
            if outer.identity_matrices.contains(&value.node) {
                self.builder.identity_matrices.insert(inside.node);
            }
            self.captured.insert(value.node, inside);
        }
        Ok(value.through(&self.captured[&value.node]))
    }
}

impl Builder {
    pub fn scan(&mut self, scan: &Scan, args: &[Access], types: &[Type]) -> Result<Vec<Access>> {
        let Scan { body: ref graph, captures, carries, reverse, .. } = *scan;
        let length = scan.length.get().expect("sizes are static");
        if length == 0 {
            let ys = types[carries..].iter().map(|ty| self.empty(ty.dtype, lengths(ty)));
            return args[captures..][..carries].iter().cloned().map(Ok).chain(ys).collect();
        }

        let mut invariant = self.constants_of(graph)?;
        invariant.set(&graph.inputs[..captures], args.iter().cloned());
        let mut builder = self.nested();
        builder.site = self.site;
        let mut body = Body { builder, varying: Values::new(graph), captured: FxHashMap::default(), captures: vec![] };
        // What is empty is the same in every step.
        for &var in &graph.inputs[captures..] {
            let (dtype, shape) = (graph.types[var].dtype, lengths(&graph.types[var]));
            match shape.contains(&0) {
                true => invariant.set(&[var], [self.empty(dtype, shape)?]),
                false => body.varying.set(&[var], [body.builder.input(dtype, shape)]),
            }
        }
        for node in &graph.nodes {
            if node.op.effects().must_run() || node.operands.iter().any(|&var| body.varying.get(var).is_some()) {
                let operands = body.read(&node.operands, self, &invariant)?;
                body.varying.set(&node.results, body.builder.import_node(graph, node, &operands)?);
            } else {
                invariant.set(&node.results, self.import_node(graph, node, &invariant.read(&node.operands))?);
            }
        }
        let outputs = body.read(&graph.outputs, self, &invariant)?;
        let program = body.builder.finish(with_elements(&outputs, 0));

        let (initial, xs) = args[captures..].split_at(carries);
        let (initial, xs) = (with_elements(initial, 0), with_elements(xs, 1));
        let steps = Steps { length, reverse, carries: initial.len(), xs: xs.len() };
        let is_empty = |ty: &Type| lengths(ty).contains(&0);
        let filled: Types = types.iter().filter(|ty| !is_empty(ty)).cloned().collect();
        let (operands, pinned) = ([initial, xs, body.captures].concat(), program.is_pinned());
        let mut results = self.call(Callee::Scan { body: program, steps }, &operands, &filled, pinned).into_iter();
        let result = |ty: &Type| match is_empty(ty) {
            true => self.empty(ty.dtype, lengths(ty)),
            false => Ok(results.next().expect("it was among the call's results")),
        };
        types.iter().map(result).collect()
    }
}

/// The values that are not empty, without their axes of size 1 from `first` on.
fn with_elements(values: &[Access], first: usize) -> Vec<Access> {
    let squeeze = |x: &Access| {
        let stays = |&at: &usize| at < first || x.axes[at].size != 1;
        x.pick(&(0..x.axes.len()).filter(stays).collect::<Dims>())
    };
    values.iter().filter(|x| x.count() > 0).map(squeeze).collect()
}
