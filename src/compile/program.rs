//! The compiler's own form of a program: a few kinds of node, which read each other through views.

use smallvec::SmallVec;

use super::access::{Access, Id};
use crate::cpu::Array;
use crate::error::Site;
use crate::ir::{Binary, Comparison, DType, Dims, Family, Primitive, Reduction, Scalar, Types, Unary};
use crate::tensor::Op;

/// Nodes come after their operands.
#[derive(Default)]
pub(super) struct Program {
    pub nodes: Vec<Node>,
    pub inputs: Vec<Id>,
    pub outputs: Vec<Access>,
    /// Row-major.
    pub constants: Vec<Array>,
    pub calls: Vec<Call>,
}

pub(super) type Args = SmallVec<[Access; 2]>;

#[derive(Clone)]
pub(super) struct Node {
    pub kind: Kind,
    pub dtype: DType,
    /// No dimension has size 1, and only constants are empty.
    pub shape: Dims,
    pub args: Args,
    /// It runs even if nothing reads it, since it has an effect or can fail.
    pub pinned: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Input(usize),
    Scalar(Scalar),
    /// An index into `Program::constants`.
    Constant(usize),
    /// Memory that updates will fill.
    Blank,
    /// An elementwise function of arguments that have the node's shape.
    Map(Function),
    /// Reduces the product of one or two arguments along the axes that follow the node's own.
    Reduce(Reduction),
    /// A sum of products of two arguments that is large enough for a matrix product's loops.
    Product,
    /// `(base, value)`, where the value is put into, or added to, the part that `place` shows.
    /// The value may also come as the two factors of a `Product`.
    Update {
        place: Box<Access>,
        add: bool,
    },
    /// An index into `Program::calls`. Its values are the `Result` nodes that read it.
    Call(usize),
    Result(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Function {
    Copy,
    Unary(Unary),
    Binary(Binary),
    Derivative(Family, u8),
    Compare(Comparison),
    Select,
    /// Between `i64` and `f64`.
    Cast(DType),
    /// `(x, holds) -> x`. Where `holds` is false, the run is given up for one that assumes nothing.
    Assume,
}

/// Work that is not fused.
pub(super) struct Call {
    pub callee: Callee,
    pub site: Option<Site>,
}

pub(super) enum Callee {
    /// An eager kernel, and the types of its results.
    Primitive(Primitive, Types),
    /// A draw or a callback.
    Effect(Op),
    /// `(predicate, operands..)`.
    Cond { then: Program, otherwise: Program },
    /// As `graph::While`.
    While { test: Program, step: Program, back: Option<Box<Program>>, captures: usize },
    /// `(carries.., xs.., captures..) -> (carries.., ys..)`.
    Scan { body: Program, steps: Steps },
}

#[derive(Clone, Copy)]
pub(super) struct Steps {
    pub length: usize,
    pub reverse: bool,
    pub carries: usize,
    pub xs: usize,
}

impl Node {
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn fuses(&self) -> bool {
        matches!(self.kind, Kind::Map(_) | Kind::Reduce(_) | Kind::Update { .. }) && !self.is_product()
    }

    pub fn is_product(&self) -> bool {
        matches!((&self.kind, self.args.len()), (Kind::Product, _) | (Kind::Update { .. }, 3))
    }

    /// Whether a kernel of the compiler's writes it, so that its layout is open to choice.
    pub fn is_computed(&self) -> bool {
        self.fuses() || self.is_product()
    }
}

impl Program {
    pub fn dtype(&self, access: &Access) -> DType {
        self.nodes[access.node].dtype
    }

    /// The value of every element, if that is one known number.
    pub fn scalar(&self, access: &Access) -> Option<Scalar> {
        match self.nodes[access.node].kind {
            Kind::Scalar(value) => Some(value),
            _ => None,
        }
    }

    /// Whether it must run even if nothing reads its outputs.
    pub fn is_pinned(&self) -> bool {
        self.nodes.iter().any(|node| node.pinned)
    }

    /// Drops the nodes that neither an output nor a pinned node depends on.
    pub fn remove_dead_nodes(&mut self) {
        let mut live: Vec<bool> = self.nodes.iter().map(|node| node.pinned).collect();
        self.inputs.iter().chain(self.outputs.iter().map(|output| &output.node)).for_each(|&id| live[id] = true);
        for (id, node) in self.nodes.iter().enumerate().rev() {
            if live[id] {
                node.args.iter().for_each(|arg| live[arg.node] = true);
            }
        }
        let count_live = |count: &mut usize, &live| Some(std::mem::replace(count, *count + usize::from(live)));
        let renumbered: Vec<Id> = live.iter().scan(0, count_live).collect();
        let mut is_live = live.into_iter();
        self.nodes.retain(|_| is_live.next() == Some(true));
        let reads = self.nodes.iter_mut().flat_map(|node| &mut node.args).chain(&mut self.outputs);
        reads.map(|access| &mut access.node).chain(&mut self.inputs).for_each(|id| *id = renumbered[*id]);
    }
}

impl Callee {
    pub fn is_scan(&self) -> bool {
        matches!(self, Self::Scan { .. })
    }

    /// Whether it writes to its first operand in place, if nothing else holds that.
    pub fn updates_operand(&self) -> bool {
        matches!(self, Self::Primitive(Primitive::Update { .. } | Primitive::Scatter { .. }, _))
    }
}

impl Function {
    /// The eager kernel that computes it.
    pub fn primitive(self) -> Option<Primitive> {
        Some(match self {
            Self::Unary(function) => Primitive::Unary(function),
            Self::Binary(function) => Primitive::Binary(function),
            Self::Derivative(family, order) => Primitive::Derivative(family, order),
            Self::Compare(comparison) => Primitive::Compare(comparison),
            Self::Select => Primitive::Select,
            Self::Cast(dtype) => Primitive::Cast(dtype),
            Self::Copy | Self::Assume => return None,
        })
    }
}
