//! Adds nodes to a program, sharing common subexpressions and simplifying on the way.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::smallvec;

use super::access::{Access, Axis, Id, squeezed};
use super::layout::Strided;
use super::passes::simplify::{Liberty, Shortcut, evaluate, shortcut, small_exponent};
use super::program::{Args, Call, Callee, Function, Kind, Node, Program};
use crate::cpu::{self, Array};
use crate::error::{Result, Site};
use crate::ir::{Binary, Comparison, DType, Dims, Primitive, Scalar, Type, Types, Unary, known, sizes};

/// Constants up to this size are computed while compiling.
const LARGEST_FOLDED: usize = 4096;

#[derive(Default)]
pub(super) struct Builder {
    pub program: Program,
    pub liberty: Liberty,
    /// Whether the back end has loops of its own for matrix products.
    pub emits_products: bool,
    /// Where the operation that is being added came from.
    pub site: Option<Site>,
    /// Nodes of different scopes are never shared, so that a checkpoint really recomputes.
    pub scope: usize,
    pub identity_matrices: FxHashSet<Id>,
    /// The factors of each matrix product, whoever computes it.
    pub products: FxHashMap<Id, Args>,
    /// By the hash of their scope and contents, which is much smaller than these.
    nodes: FxHashMap<u64, Id>,
    calls: FxHashMap<(usize, Primitive, Args), Id>,
    generated: FxHashMap<Primitive, Access>,
}

/// The lengths of a type. Graphs with dynamic sizes are not compiled.
pub(super) fn lengths(ty: &Type) -> &[usize] {
    known(&ty.shape).expect("sizes are static")
}

impl Builder {
    pub fn new(liberty: Liberty, emits_products: bool) -> Self {
        Self { liberty, emits_products, ..Self::default() }
    }

    /// A builder for a body of this program.
    pub fn nested(&self) -> Self {
        Self::new(self.liberty, self.emits_products)
    }

    pub fn may_assume(&self) -> bool {
        self.liberty == Liberty::Assumptions
    }

    pub fn finish(mut self, outputs: Vec<Access>) -> Program {
        self.program.outputs = outputs;
        self.program.remove_dead_nodes();
        self.program
    }

    /// A node that is never shared.
    pub fn push(&mut self, kind: Kind, dtype: DType, shape: &[usize], args: Args) -> Access {
        self.program.nodes.push(Node { kind, dtype, shape: squeezed(shape), args, pinned: false });
        Access::whole(self.program.nodes.len() - 1, shape)
    }

    pub fn node(&mut self, kind: Kind, dtype: DType, shape: &[usize], args: Args) -> Access {
        let hash = FxBuildHasher.hash_one((self.scope, &kind, squeezed(shape), &args));
        let is_same = |node: &Node| node.kind == kind && node.args == args && node.shape == squeezed(shape);
        if let Some(&id) = self.nodes.get(&hash).filter(|&&id| is_same(&self.program.nodes[id])) {
            return Access::whole(id, shape);
        }
        self.nodes.insert(hash, self.program.nodes.len());
        self.push(kind, dtype, shape, args)
    }

    /// Has an assumption that stands for an error checked even if its value goes unused.
    pub fn pin_assumption(&mut self, checked: &Access) {
        let node = &mut self.program.nodes[checked.node];
        node.pinned |= node.kind == Kind::Map(Function::Assume);
    }

    pub fn input(&mut self, dtype: DType, shape: &[usize]) -> Access {
        let input = self.push(Kind::Input(self.program.inputs.len()), dtype, shape, smallvec![]);
        self.program.inputs.push(input.node);
        input
    }

    pub fn full(&mut self, value: Scalar, shape: &[usize]) -> Access {
        self.node(Kind::Scalar(value), value.dtype(), &[], smallvec![]).expand(shape)
    }

    /// A number with the dtype and shape of `like`.
    pub fn number(&mut self, value: f64, like: &Access) -> Access {
        self.full(Scalar::F64(value).cast(self.program.dtype(like)), &like.shape())
    }

    pub fn constant(&mut self, array: &Array) -> Result<Access> {
        if array.layout().distinct_count() == 1 {
            return Ok(self.full(array.first(), array.shape()));
        }
        self.program.constants.push(array.row_major()?.into_owned());
        Ok(self.push(Kind::Constant(self.program.constants.len() - 1), array.dtype(), array.shape(), smallvec![]))
    }

    pub fn empty(&mut self, dtype: DType, shape: &[usize]) -> Result<Access> {
        self.constant(&Array::unfilled(dtype, shape)?)
    }

    pub fn iota(&mut self, len: usize) -> Result<Access> {
        self.generated(&Primitive::Iota(len.into()), DType::I64, &[len])
    }

    /// The result of a primitive without operands: a constant, if it is small.
    pub fn generated(&mut self, primitive: &Primitive, dtype: DType, shape: &[usize]) -> Result<Access> {
        if let Some(access) = self.generated.get(primitive) {
            return Ok(access.clone());
        }
        let access = if shape.iter().product::<usize>() <= LARGEST_FOLDED {
            self.constant(&cpu::run(primitive, &mut [], &[Type::new(dtype, sizes(shape))])?[0])?
        } else {
            self.eager_one(primitive, &[], dtype, shape)
        };
        if matches!(primitive, Primitive::Eye(..)) && access.count() > 1 && self.liberty >= Liberty::Zeros {
            self.identity_matrices.insert(access.node);
        }
        self.generated.insert(primitive.clone(), access.clone());
        Ok(access)
    }

    /// The values, if they are known now.
    pub fn known(&self, access: &Access) -> Option<Array> {
        let node = &self.program.nodes[access.node];
        match node.kind {
            Kind::Scalar(value) => Some(Array::full(value, &access.shape())),
            Kind::Constant(at) => {
                let layout = Strided::row_major(at, &node.shape).view(access).layout;
                Some(self.program.constants[at].with_layout(layout))
            }
            _ => None,
        }
    }

    pub fn is_zero(&self, access: &Access) -> bool {
        self.program.scalar(access).is_some_and(|value| value.to_bits() == 0)
    }

    /// An elementwise function of arguments of one shape. Along an axis where all of them are
    /// broadcast, it is computed once.
    pub fn map(&mut self, function: Function, dtype: DType, args: &[&Access]) -> Access {
        if let Some(simpler) = self.simplified(function, dtype, args) {
            return simpler;
        }
        spanning(args, args[0].axes.len(), |mut args, shape| {
            if matches!(function, Function::Binary(Binary::Add | Binary::Mul)) {
                args.sort_by_key(|arg| arg.node);
            }
            let folded = self.folded(function, dtype, shape, &args);
            folded.unwrap_or_else(|| self.node(Kind::Map(function), dtype, shape, args))
        })
    }

    fn simplified(&mut self, function: Function, dtype: DType, args: &[&Access]) -> Option<Access> {
        let scalars: Vec<_> = args.iter().map(|arg| self.program.scalar(arg)).collect();
        if function == Function::Binary(Binary::Pow)
            && let Some(exponent) = scalars[1].and_then(small_exponent)
        {
            return Some(self.power(args[0], exponent));
        }
        match shortcut(function, dtype, &scalars, self.liberty)? {
            Shortcut::Known(value) => Some(self.full(value, &args[0].shape())),
            Shortcut::Arg(at) => Some(args[at].clone()),
            Shortcut::ZeroQuotient => None,
        }
    }

    fn power(&mut self, base: &Access, exponent: u32) -> Access {
        if exponent == 1 {
            return base.clone();
        }
        let (a, b) = (self.power(base, exponent / 2), self.power(base, exponent.div_ceil(2)));
        self.binary(Binary::Mul, &a, &b)
    }

    fn folded(&mut self, function: Function, dtype: DType, shape: &[usize], args: &Args) -> Option<Access> {
        let arrays = args.iter().map(|arg| self.known(arg).filter(|_| arg.count() <= LARGEST_FOLDED));
        let values = evaluate(function, dtype, shape, arrays.collect::<Option<_>>()?)?;
        self.constant(&values).ok()
    }

    pub fn unary(&mut self, function: Unary, x: &Access) -> Access {
        self.map(Function::Unary(function), self.program.dtype(x), &[x])
    }

    pub fn binary(&mut self, function: Binary, a: &Access, b: &Access) -> Access {
        self.map(Function::Binary(function), self.program.dtype(a), &[a, b])
    }

    pub fn compare(&mut self, comparison: Comparison, a: &Access, b: &Access) -> Access {
        self.map(Function::Compare(comparison), DType::Bool, &[a, b])
    }

    pub fn select(&mut self, mask: &Access, then: &Access, otherwise: &Access) -> Access {
        self.map(Function::Select, self.program.dtype(then), &[mask, then, otherwise])
    }

    /// `x`, on the assumption that it lies strictly between two numbers.
    pub fn assume_between(&mut self, low: f64, x: &Access, high: f64) -> Access {
        let (low, high) = (self.number(low, x), self.number(high, x));
        let (above, below) = (self.compare(Comparison::Lt, &low, x), self.compare(Comparison::Lt, x, &high));
        let holds = self.binary(Binary::And, &above, &below);
        self.map(Function::Assume, self.program.dtype(x), &[x, &holds])
    }

    /// Leaves a primitive to its eager kernel.
    pub fn eager(&mut self, primitive: &Primitive, args: &[Access], results: Types, can_fail: bool) -> Vec<Access> {
        let key = (self.scope, primitive.clone(), Args::from(args));
        let node = match self.calls.get(&key) {
            Some(&node) => node,
            None => self.push_call(Callee::Primitive(primitive.clone(), results.clone()), args, can_fail),
        };
        self.calls.insert(key, node);
        self.results(node, &results)
    }

    /// As `eager`, for a primitive that has one result and cannot fail.
    pub fn eager_one(&mut self, primitive: &Primitive, args: &[Access], dtype: DType, shape: &[usize]) -> Access {
        self.eager(primitive, args, smallvec![Type::new(dtype, sizes(shape))], false).remove(0)
    }

    pub fn call(&mut self, callee: Callee, args: &[Access], results: &[Type], pinned: bool) -> Vec<Access> {
        let node = self.push_call(callee, args, pinned);
        self.results(node, results)
    }

    fn push_call(&mut self, callee: Callee, args: &[Access], pinned: bool) -> Id {
        self.program.calls.push(Call { callee, site: self.site });
        let node = self.push(Kind::Call(self.program.calls.len() - 1), DType::Bool, &[], args.into()).node;
        self.program.nodes[node].pinned = pinned;
        node
    }

    fn results(&mut self, call: Id, types: &[Type]) -> Vec<Access> {
        let result = |(at, ty): (usize, &Type)| {
            self.node(Kind::Result(at), ty.dtype, lengths(ty), smallvec![Access::whole(call, &[])])
        };
        types.iter().enumerate().map(result).collect()
    }
}

/// Builds a node over only those of the first `kept` axes along which some argument moves, and broadcasts
/// it along the rest. The arguments keep their later axes, but for those of size 1.
pub(super) fn spanning(args: &[&Access], kept: usize, build: impl FnOnce(Args, &[usize]) -> Access) -> Access {
    let all = &args[0].axes;
    let spans = |&at: &usize| args.iter().any(|arg| arg.axes[at].moves()) || (at >= kept && all[at].size > 1);
    let axes: Dims = (0..all.len()).filter(spans).collect();
    let shape: Dims = axes.iter().filter(|&&at| at < kept).map(|&at| all[at].size).collect();
    let node = build(args.iter().map(|arg| arg.pick(&axes)).collect(), &shape);
    let axis = |at: usize| {
        axes.iter().position(|&axis| axis == at).map_or(Axis::broadcast(all[at].size), |own| node.axes[own])
    };
    node.with_axes((0..kept).map(axis))
}
