//! The call of a branch or loop under construction: its arguments, and what its bodies capture.

use rustc_hash::FxHashMap;

use super::builder::{Builder, lengths};
use crate::error::Result;
use crate::ir::{Type, sizes};
use crate::program::{Access, Callee, Region, RegionKind, Role};

/// A value as a body knows it: one of the enclosing program, which it captures when it has to, or its own.
#[derive(Clone)]
pub enum Bound {
    Outer(Access),
    Inner(Access),
}

pub fn outer(values: &[Access]) -> Vec<Bound> {
    values.iter().cloned().map(Bound::Outer).collect()
}

/// An argument of the call, unless it is empty, and the type in which a body sees it.
pub struct Passed {
    position: Option<usize>,
    ty: Type,
}

/// A body under construction.
pub struct Inner {
    pub builder: Builder,
    /// How it sees the views of the enclosing program that it has captured.
    captured: FxHashMap<Access, Access>,
}

/// The call of a branch or loop, under construction.
pub struct RegionCall<'a> {
    pub outer: &'a mut Builder,
    pub region: Region,
    args: Vec<Access>,
    /// The position of each capture among the arguments.
    captures: FxHashMap<Access, usize>,
}

impl<'a> RegionCall<'a> {
    pub fn new(outer: &'a mut Builder, kind: RegionKind) -> Self {
        Self {
            outer,
            region: Region { kind, roles: vec![], bodies: vec![] },
            args: vec![],
            captures: FxHashMap::default(),
        }
    }

    pub fn body(&self) -> Inner {
        Inner { builder: self.outer.nested(), captured: FxHashMap::default() }
    }

    pub fn pass(&mut self, arg: &Access, role: Role) -> Passed {
        let shape = &arg.shape()[usize::from(role == Role::Stacked)..];
        let ty = Type::new(self.outer.program.dtype(arg), sizes(shape));
        let position = (arg.count() > 0).then_some(self.args.len());
        if position.is_some() {
            self.args.push(arg.squeeze());
            self.region.roles.push(role);
        }
        Passed { position, ty }
    }

    pub fn inputs(&mut self, body: &mut Inner, passed: &[Passed]) -> Result<Vec<Bound>> {
        let input = |Passed { position, ty }: &Passed| match *position {
            Some(position) => Ok(Bound::Inner(body.builder.input(position, ty.dtype, lengths(ty)))),
            None => self.outer.empty(ty).map(Bound::Outer),
        };
        passed.iter().map(input).collect()
    }

    pub fn inside(&mut self, body: &mut Inner, values: Vec<Bound>) -> Result<Vec<Access>> {
        let inside = |value| match value {
            Bound::Outer(value) => self.capture(body, &value),
            Bound::Inner(value) => Ok(value),
        };
        values.into_iter().map(inside).collect()
    }

    /// Bodies capture whole nodes, so that views of one share its memory. But a view that splits a dimension
    /// is captured as it is, since only then could one of the parts be a batch to be cut into shards.
    fn capture(&mut self, body: &mut Inner, value: &Access) -> Result<Access> {
        let node = &self.outer.program.nodes[value.node];
        if value.count() == 0 {
            return body.builder.empty(&Type::new(node.dtype, sizes(&value.shape())));
        }
        let (captured, view_of_captured) = if value.splits_dimension() && !self.outer.bases.contains(&value.node) {
            value.as_view_of_distinct()
        } else {
            (Access::whole(value.node, &node.shape), value.clone())
        };
        if !body.captured.contains_key(&captured) {
            let (dtype, shape) = (node.dtype, captured.shape());
            // Only what is unrolled gains from being known, and a constant cannot be cut into shards.
            let is_short = shape.iter().all(|&size| size <= self.outer.thresholds.max_unrolled);
            let inside = match self.outer.known(&captured).filter(|_| is_short) {
                Some(array) => body.builder.constant(&array)?,
                None => {
                    if !self.captures.contains_key(&captured) {
                        self.captures.insert(captured.clone(), self.args.len());
                        self.pass(&captured, Role::Shared);
                    }
                    body.builder.input(self.captures[&captured], dtype, &shape)
                }
            };
            if self.outer.bases.contains(&value.node) {
                body.builder.bases.insert(inside.node);
            }
            body.captured.insert(captured.clone(), inside);
        }
        Ok(view_of_captured.through(&body.captured[&captured]))
    }

    pub fn finish(&mut self, mut body: Inner, outputs: Vec<Bound>) -> Result<()> {
        let outputs = self.inside(&mut body, outputs)?;
        let with_elements = outputs.iter().filter(|output| output.count() > 0).map(Access::squeeze);
        self.region.bodies.push(body.builder.finish(with_elements.collect()));
        Ok(())
    }

    /// Makes the call, and gives its results from position `first` on.
    pub fn results(self, first: usize, types: &[Type]) -> Result<Vec<Access>> {
        let pinned = self.region.bodies.iter().any(|body| body.is_pinned());
        let call = self.outer.call(Callee::Region(self.region), &self.args, pinned);
        let mut positions = first..;
        let result = |ty: &Type| match lengths(ty).contains(&0) {
            true => self.outer.empty(ty),
            false => Ok(self.outer.result(call, positions.next().unwrap_or_default(), ty.dtype, lengths(ty))),
        };
        types.iter().map(result).collect()
    }
}
