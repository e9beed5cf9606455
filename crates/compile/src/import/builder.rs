//! Adds nodes to a program, sharing common subexpressions and simplifying on the way.

use std::hash::BuildHasher;
use std::rc::Rc;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::smallvec;

use crate::coverage::Event;
use crate::eager::{self, Array};
use crate::error::{Result, Site};
use crate::ir::{Binary, Comparison, DType, Dims, Primitive, Scalar, Type, Types, Unary, known, sizes, sort_by_key};
use crate::program::{
    Access, Args, Axis, Callee, Elementwise, Fold, Id, Kind, Node, Program, Shortcut, evaluate, shortcut, squeezed,
};
use crate::target::Target;
use crate::thresholds::Thresholds;

/// What a program may assume of its data. It checks that as it runs, and deoptimises if it was wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Speculation {
    Nothing,
    /// That no operation fails, as one does for an index that is out of range.
    NoErrors,
    /// Also that numbers are ordinary: pivots are not zero, and derivatives and reordered sums are in range.
    Numbers,
}

/// A target's own way to write a primitive in terms of others, if it has one for these operands.
pub type Compose = fn(&mut Builder, &Primitive, &[Access], &[Type]) -> Result<Option<Vec<Access>>>;

pub struct Builder {
    pub program: Program,
    pub target: Rc<dyn Target>,
    pub compose: Compose,
    /// What that and the merging of dimensions have given, by scope, so that it is not written twice.
    pub composed: FxHashMap<(usize, Primitive, Args), Vec<Access>>,
    pub thresholds: Thresholds,
    pub speculation: Speculation,
    pub records_steps: bool,
    /// Whether strong primitives take their unmasked form.
    pub is_unmasked: bool,
    /// For each node that has been asked about, and those before it, whether a kernel may know one of its elements.
    pub may_be_known: Vec<bool>,
    /// Where the operation that is being added came from.
    pub site: Option<Site>,
    /// Nodes of different scopes are never shared, so that a checkpoint really recomputes.
    pub scope: usize,
    /// The nodes that are the standard basis of a Jacobian.
    pub bases: FxHashSet<Id>,
    /// The nodes that are the position of a guard's donor.
    pub donors: FxHashSet<Id>,
    /// The factors of each matrix product, whoever computes it.
    pub products: FxHashMap<Id, Args>,
    /// By the hash of their scope and contents, which is much smaller than these.
    nodes: FxHashMap<u64, Id>,
    calls: FxHashMap<(usize, Primitive, Args), Id>,
    generated: FxHashMap<Primitive, Access>,
}

/// The lengths of a type. Graphs with dynamic sizes are not compiled.
pub fn lengths(ty: &Type) -> &[usize] {
    known(&ty.shape).expect("sizes are static")
}

impl Builder {
    pub fn new(target: Rc<dyn Target>, speculation: Speculation) -> Self {
        Self {
            program: Program::default(),
            thresholds: *target.thresholds(),
            target,
            compose: |_, _, _, _| Ok(None),
            composed: FxHashMap::default(),
            speculation,
            records_steps: false,
            is_unmasked: false,
            may_be_known: vec![],
            site: None,
            scope: 0,
            bases: FxHashSet::default(),
            donors: FxHashSet::default(),
            products: FxHashMap::default(),
            nodes: FxHashMap::default(),
            calls: FxHashMap::default(),
            generated: FxHashMap::default(),
        }
    }

    /// A builder for a body of this program.
    pub fn nested(&self) -> Self {
        let Self { compose, site, records_steps, is_unmasked, .. } = *self;
        Self { compose, site, records_steps, is_unmasked, ..Self::new(self.target.clone(), self.speculation) }
    }

    pub fn finish(self, outputs: Vec<Access>) -> Program {
        Program { outputs, ..self.program }
    }

    /// A node that is never shared.
    pub fn push(&mut self, kind: Kind, dtype: DType, shape: &[usize], args: Args) -> Access {
        let id = self.program.push(Node { site: self.site, ..Node::new(kind, dtype, shape, args) }).node;
        Access::whole(id, shape)
    }

    pub fn node(&mut self, kind: Kind, dtype: DType, shape: &[usize], args: Args) -> Access {
        let hash = FxBuildHasher.hash_one((self.scope, &kind, dtype, squeezed(shape), &args));
        let is_same = |node: &Node| {
            node.kind == kind && node.dtype == dtype && node.args == args && node.shape == squeezed(shape)
        };
        if let Some(&id) = self.nodes.get(&hash).filter(|&&id| is_same(&self.program.nodes[id])) {
            return Access::whole(id, shape);
        }
        self.nodes.insert(hash, self.program.nodes.len());
        self.push(kind, dtype, shape, args)
    }

    /// Has a check that stands for an error made even if its value goes unused.
    pub fn pin(&mut self, checked: &Access) {
        let node = &mut self.program.nodes[checked.node];
        node.pinned |= node.kind == Kind::Map(Elementwise::Assume) || node.is_indexed();
    }

    pub fn input(&mut self, position: usize, dtype: DType, shape: &[usize]) -> Access {
        self.push(Kind::Input(position), dtype, shape, smallvec![])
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

    pub fn empty(&mut self, ty: &Type) -> Result<Access> {
        self.constant(&Array::unfilled(ty.dtype, lengths(ty))?)
    }

    /// The index along one axis of this shape.
    pub fn positions(&mut self, dtype: DType, shape: &[usize], axis: usize) -> Access {
        if shape[axis] == 1 {
            return self.full(Scalar::zero(dtype), shape);
        }
        let row = self.node(Kind::Positions, dtype, &shape[axis..=axis], smallvec![]);
        row.with_axes((0..shape.len()).map(|at| if at == axis { row.axes[0] } else { Axis::broadcast(shape[at]) }))
    }

    /// The result of a primitive without operands: a constant, if it is small.
    pub fn generated(&mut self, primitive: &Primitive, dtype: DType, shape: &[usize]) -> Result<Access> {
        if let Some(access) = self.generated.get(primitive) {
            return Ok(access.clone());
        }
        let access = if shape.iter().product::<usize>() <= self.thresholds.max_folded {
            self.constant(&eager::run(primitive, &mut [], &[Type::new(dtype, sizes(shape))])?[0])?
        } else {
            self.eager_one(primitive, &[], dtype, shape)
        };
        self.generated.insert(primitive.clone(), access.clone());
        Ok(access)
    }

    /// The values, if they are known now.
    pub fn known(&self, access: &Access) -> Option<Array> {
        self.program.known(access)
    }

    /// Whether adding it changes nothing.
    pub fn is_neutral(&self, access: &Access) -> bool {
        let dtype = self.program.dtype(access);
        self.program.scalar(access) == Some(Fold::addition(dtype).identity(dtype))
    }

    /// An elementwise function of arguments of one shape. Along an axis where all of them are
    /// broadcast, it is computed once.
    pub fn map(&mut self, function: Elementwise, dtype: DType, args: &[&Access]) -> Access {
        let scalars: Vec<_> = args.iter().map(|arg| self.program.scalar(arg)).collect();
        match shortcut(function, dtype, &scalars) {
            Some(Shortcut::Known(value)) => return self.full(value, &args[0].shape()),
            Some(Shortcut::Arg(at)) => return args[at].clone(),
            None if function == Elementwise::Select && args[1] == args[2] => return args[1].clone(),
            None => {}
        }
        match function {
            Elementwise::Cast(_) if let Some(counted) = self.counted_in(dtype, args[0]) => return counted,
            Elementwise::Select if scalars[1..] == [true, false].map(|flag| Some(Scalar::Bool(flag))) => {
                Event::SelectionIsMask.count();
                return args[0].clone();
            }
            Elementwise::Select if let Some(mask) = self.compared_in(dtype, args[0]) => {
                return self.select(&mask, args[1], args[2]);
            }
            _ => {}
        }
        if let Some(finer) = self.shape_of_merged_operand(args) {
            Event::MapBeforeMerging.count();
            let split: Args =
                args.iter().map(|arg| self.resolved(arg.reshape(&finer).expect("it only splits axes"))).collect();
            let result = self.map(function, dtype, &split.iter().collect::<Vec<_>>());
            return self.reshaped(&result, &args[0].shape());
        }
        spanning(args, args[0].axes.len(), |mut args, shape| {
            if matches!(function, Elementwise::Binary(Binary::Add | Binary::Mul)) {
                sort_by_key(&mut args, |arg| arg.node);
            }
            let folded = self.folded(function, dtype, shape, &args);
            folded.unwrap_or_else(|| self.node(Kind::Map(function), dtype, shape, args))
        })
    }

    fn folded(&mut self, function: Elementwise, dtype: DType, shape: &[usize], args: &Args) -> Option<Access> {
        let arrays = args.iter().map(|arg| self.known(arg).filter(|_| arg.count() <= self.thresholds.max_folded));
        let values = evaluate(function, dtype, shape, arrays.collect::<Option<_>>()?)?;
        Event::ConstantFolded.count();
        self.constant(&values).ok()
    }

    pub fn unary(&mut self, function: Unary, x: &Access) -> Access {
        self.map(Elementwise::Unary(function), self.program.dtype(x), &[x])
    }

    pub fn binary(&mut self, function: Binary, a: &Access, b: &Access) -> Access {
        self.map(Elementwise::Binary(function), self.program.dtype(a), &[a, b])
    }

    pub fn compare(&mut self, comparison: Comparison, a: &Access, b: &Access) -> Access {
        self.map(Elementwise::Compare(comparison), DType::Bool, &[a, b])
    }

    pub fn select(&mut self, mask: &Access, then: &Access, otherwise: &Access) -> Access {
        self.map(Elementwise::Select, self.program.dtype(then), &[mask, then, otherwise])
    }

    pub fn cast(&mut self, x: &Access, dtype: DType) -> Access {
        match (self.program.dtype(x), dtype) {
            (from, to) if from == to => x.clone(),
            (_, DType::Bool) => {
                let zero = self.number(0.0, x);
                self.compare(Comparison::Ne, x, &zero)
            }
            (DType::Bool, _) => {
                let [one, zero] = [Scalar::one(dtype), Scalar::zero(dtype)].map(|value| self.full(value, &x.shape()));
                self.select(x, &one, &zero)
            }
            _ => self.map(Elementwise::Cast(dtype), dtype, &[x]),
        }
    }

    /// `x`, on the assumption that a mask of its shape is true.
    pub fn assume(&mut self, x: &Access, holds: &Access) -> Access {
        self.map(Elementwise::Assume, self.program.dtype(x), &[x, holds])
    }

    /// Whether `x` lies strictly between two numbers.
    pub fn is_between(&mut self, low: f64, x: &Access, high: f64) -> Access {
        let (low, high) = (self.number(low, x), self.number(high, x));
        let (above, below) = (self.compare(Comparison::Lt, &low, x), self.compare(Comparison::Lt, x, &high));
        self.binary(Binary::And, &above, &below)
    }

    pub fn assume_between(&mut self, low: f64, x: &Access, high: f64) -> Access {
        let holds = self.is_between(low, x, high);
        self.assume(x, &holds)
    }

    /// Leaves a primitive to its eager kernel.
    pub fn eager(&mut self, primitive: &Primitive, args: &[Access], results: Types, can_fail: bool) -> Vec<Access> {
        let key = (self.scope, primitive.clone(), Args::from(args));
        let node = match self.calls.get(&key) {
            Some(&node) => node,
            None => self.call(Callee::Primitive(primitive.clone(), results.clone()), args, can_fail),
        };
        self.calls.insert(key, node);
        results.iter().enumerate().map(|(at, ty)| self.result(node, at, ty.dtype, lengths(ty))).collect()
    }

    /// As `eager`, for a primitive that has one result and cannot fail.
    pub fn eager_one(&mut self, primitive: &Primitive, args: &[Access], dtype: DType, shape: &[usize]) -> Access {
        self.eager(primitive, args, smallvec![Type::new(dtype, sizes(shape))], false).remove(0)
    }

    pub fn call(&mut self, callee: Callee, args: &[Access], pinned: bool) -> Id {
        self.program.callees.push(callee);
        let node = self.push(Kind::Call(self.program.callees.len() - 1), DType::Bool, &[], args.into()).node;
        self.program.nodes[node].pinned = pinned;
        node
    }

    pub fn result(&mut self, call: Id, position: usize, dtype: DType, shape: &[usize]) -> Access {
        self.node(Kind::Result(position), dtype, shape, smallvec![Access::whole(call, &[])])
    }
}

/// Builds a node over only those of the first `rank` axes along which some argument moves, and broadcasts
/// it along the rest. The arguments keep their later axes, but for those of size 1.
pub fn spanning(args: &[&Access], rank: usize, build: impl FnOnce(Args, &[usize]) -> Access) -> Access {
    let all = &args[0].axes;
    let spans = |&at: &usize| args.iter().any(|arg| arg.axes[at].moves()) || (at >= rank && all[at].size > 1);
    let axes: Dims = (0..all.len()).filter(spans).collect();
    let shape: Dims = axes.iter().filter(|&&at| at < rank).map(|&at| all[at].size).collect();
    let node = build(args.iter().map(|arg| arg.pick(&axes)).collect(), &shape);
    let axis = |at: usize| {
        axes.iter().position(|&axis| axis == at).map_or(Axis::broadcast(all[at].size), |spanned| node.axes[spanned])
    };
    node.with_axes((0..rank).map(axis))
}
