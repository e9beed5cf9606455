//! The compiler's own form of a program: a few kinds of node, which read each other through views.

mod access;
mod classes;
mod cuts;
mod origin;
mod pieces;
mod print;
mod prune;
mod region;
mod simplify;
mod verify;

pub use access::{Access, Axes, Axis, Id, points, squeezed};
pub use classes::{Classes, DisjointSets};
pub use cuts::Cut;
pub use pieces::Found;
pub use region::{Join, Region, RegionKind, Role, Sharding};
pub use simplify::{Shortcut, evaluate, shortcut};

use smallvec::SmallVec;

use crate::eager::Array;
use crate::error::Site;
use crate::ir::{
    Binary, Category, Comparison, DType, Dims, Family, Layout, Precision, Primitive, Scalar, Types, Unary,
};

/// Nodes come after their operands.
#[derive(Clone, Default)]
pub struct Program {
    pub nodes: Vec<Node>,
    pub outputs: Vec<Access>,
    /// Row-major.
    pub constants: Vec<Array>,
    pub callees: Vec<Callee>,
    /// Empty, unless the import is being checked and nothing has been pruned yet.
    pub import_steps: Vec<ImportStep>,
}

/// The place of an operation in a table that is kept by whoever imports a graph, and that the compiler never sees.
pub type OpNumber = usize;

/// An operation of the graph, with the views that stand for the parts of its operands and results.
#[derive(Clone)]
pub struct ImportStep {
    pub op: OpNumber,
    /// Of the whole operands.
    pub dtypes: Vec<DType>,
    pub operands: Vec<Access>,
    pub results: Vec<Access>,
    pub site: Option<Site>,
}

pub type Args = SmallVec<[Access; 2]>;

#[derive(Clone)]
pub struct Node {
    pub kind: Kind,
    pub dtype: DType,
    /// No dimension has size 1, and only inputs and constants are empty.
    pub shape: Dims,
    pub args: Args,
    /// It runs even if nothing reads it, since it has an effect or can fail.
    pub pinned: bool,
    /// In a shard of a batch, the dimension of its extent along which the examples lie.
    pub examples: Option<usize>,
    pub site: Option<Site>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// The argument at this position. One that is not read has no node.
    Input(usize),
    Scalar(Scalar),
    /// An index into `Program::constants`.
    Constant(usize),
    /// 0, 1, 2 and so on along its one dimension, however long a shard makes that.
    Positions,
    /// Memory that updates will fill.
    Undef,
    /// A function of arguments that have the node's shape.
    Map(Elementwise),
    /// Folds one argument, or what `times` makes of two, along the axes that follow the node's own.
    Reduce {
        fold: Fold,
        times: Elementwise,
    },
    /// A sum of products of two arguments that is large enough for a matrix product's loops.
    Product,
    /// `(source, index)`. The source has one more axis than the node, and the index chooses along it.
    /// An index that is out of range deoptimises the run.
    Gather,
    /// The first argument, with a part of it written to.
    Update(Box<Write>),
    /// An array that is never put together: each argument stands at its place.
    Concat(Box<Concat>),
    /// An index into `Program::callees`. Its values are the `Result` nodes that read it.
    Call(usize),
    Result(usize),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Write {
    /// A view of the update's own node, with the axes of the value.
    pub place: Access,
    /// Whether the value is added to what is there.
    pub add: bool,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Concat {
    /// Views of the node itself, with the axes of each argument. Where they meet, the first counts.
    pub places: Vec<Access>,
    /// What stands everywhere else.
    pub rest: Scalar,
}

/// What the arguments of an update are, after the base.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Value,
    /// The two factors of a `Product`.
    Product,
    /// `(value, index)`. The place has one more axis, and the index chooses along it, as for `Gather`.
    /// Where two entries meet, the later one wins or is added later.
    Indexed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Elementwise {
    Copy,
    Unary(Unary),
    Binary(Binary),
    Derivative(Family, u8),
    Compare(Comparison),
    Select,
    /// Between numbers.
    Cast(DType),
    /// `(x, holds) -> x`. Where `holds` is false, the run deoptimises: it is given up for one that assumes less.
    Assume,
    /// A copy that makes the promise of `Primitive::Active`.
    Active,
    IsAbsent,
    /// A strong function of derivatives as the ordinary one, but for the entries that are known to be absent.
    Unmasked(Binary),
    /// `Unary::AsValue`, for what unmasked functions gave. A NaN deoptimises the run.
    CheckedValue,
}

/// An associative way to join two elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fold {
    Sum,
    /// A sum of products in a kernel. It starts from 0 and not from -0, as those of the eager kernels do.
    Dot,
    Product,
    /// These two give NaN if any element is NaN.
    Max,
    Min,
    /// The minimum of floats of which none is NaN.
    Least,
    Any,
    All,
    IntegerSum,
    IntegerMax,
    IntegerMin,
}

/// Work that is not fused.
#[derive(Clone)]
pub enum Callee {
    /// An eager kernel, and the types of its results.
    Primitive(Primitive, Types),
    /// A draw or a callback.
    Effect {
        op: OpNumber,
        name: Box<str>,
    },
    Region(Region),
}

impl Node {
    pub fn new(kind: Kind, dtype: DType, shape: &[usize], args: Args) -> Self {
        Self { kind, dtype, shape: squeezed(shape), args, pinned: false, examples: None, site: None }
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// Its own elements, or the terms that it folds.
    pub fn elements_visited(&self) -> usize {
        if matches!(self.kind, Kind::Reduce { .. }) { self.args[0].count() } else { self.count() }
    }

    pub fn bytes(&self) -> usize {
        self.count().saturating_mul(self.dtype.size_in_bytes())
    }

    pub fn write(&self) -> Option<&Write> {
        if let Kind::Update(write) = &self.kind { Some(write) } else { None }
    }

    pub fn is_product(&self) -> bool {
        self.kind == Kind::Product || self.write().is_some_and(|write| write.source == Source::Product)
    }

    pub fn is_indexed(&self) -> bool {
        self.kind == Kind::Gather || self.write().is_some_and(|write| write.source == Source::Indexed)
    }

    /// Whether a kernel of the compiler's writes it, so that its layout is open to choice.
    pub fn is_computed(&self) -> bool {
        matches!(self.kind, Kind::Map(_) | Kind::Reduce { .. } | Kind::Product | Kind::Gather | Kind::Update(_))
    }

    /// Whether it has a turn in the order of groups.
    pub fn is_grouped(&self) -> bool {
        self.is_computed() || matches!(self.kind, Kind::Call(_) | Kind::Concat(_))
    }

    pub fn fuses(&self) -> bool {
        self.is_computed() && !self.is_product()
    }

    /// The sizes of all the dimensions that it runs over: its own, and then those that a reduction
    /// removes, or those of an update's value.
    pub fn extent(&self) -> Dims {
        match self.kind {
            Kind::Reduce { .. } | Kind::Product => self.args[0].shape(),
            Kind::Update(_) => self.shape.iter().copied().chain(self.args[1].shape()).collect(),
            _ => self.shape.clone(),
        }
    }

    /// Where the axes of an argument start in the extent.
    pub fn first_axis(&self, arg: usize) -> usize {
        if matches!(self.kind, Kind::Update(_)) && arg > 0 { self.shape.len() } else { 0 }
    }
}

impl Program {
    /// Adds a node, and gives all of it.
    pub fn push(&mut self, node: Node) -> Access {
        let whole = Access::whole(self.nodes.len(), &node.shape);
        self.nodes.push(node);
        whole
    }

    /// A new node with the elements of a view that has no axis of size 1.
    pub fn push_copy(&mut self, of: Access) -> Access {
        let Node { dtype, site, .. } = self.nodes[of.node];
        let (examples, shape) = (self.examples(&of), of.shape());
        self.push(Node {
            examples,
            site,
            ..Node::new(Kind::Map(Elementwise::Copy), dtype, &shape, [of].into_iter().collect())
        })
    }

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

    /// The values, if they are known now.
    pub fn known(&self, access: &Access) -> Option<Array> {
        let node = &self.nodes[access.node];
        match node.kind {
            Kind::Scalar(value) => Some(Array::full(value, &access.shape())),
            Kind::Constant(at) => {
                let whole = Layout { offset: self.constants[at].layout().offset, ..Layout::row_major(&node.shape) };
                Some(self.constants[at].with_layout(access.layout_in(&whole)))
            }
            _ => None,
        }
    }

    /// The axis of a view along which the examples of a shard lie.
    pub fn examples(&self, access: &Access) -> Option<usize> {
        let node = &self.nodes[access.node];
        access.aligned_axis(node.examples?, *node.shape.get(node.examples?)?)
    }

    pub fn callee(&self, node: &Node) -> Option<&Callee> {
        if let Kind::Call(at) = node.kind { Some(&self.callees[at]) } else { None }
    }

    pub fn region(&self, node: &Node) -> Option<&Region> {
        if let Some(Callee::Region(region)) = self.callee(node) { Some(region) } else { None }
    }

    /// The node that computes this one. For a result, that is its call.
    pub fn producer(&self, id: Id) -> Id {
        if matches!(self.nodes[id].kind, Kind::Result(_)) { self.nodes[id].args[0].node } else { id }
    }

    pub fn is_result_of_region(&self, access: &Access) -> bool {
        let node = &self.nodes[access.node];
        matches!(node.kind, Kind::Result(_)) && self.region(&self.nodes[node.args[0].node]).is_some()
    }

    /// Whether it must run even if nothing reads its outputs.
    pub fn is_pinned(&self) -> bool {
        self.nodes.iter().any(|node| node.pinned)
    }

    /// Whether any node passes the test, here or in a body.
    pub fn any_node(&self, test: &dyn Fn(&Node) -> bool) -> bool {
        self.nodes.iter().any(test) || self.callees.iter().flat_map(Callee::bodies).any(|body| body.any_node(test))
    }

    /// That of its least precise node, here or in a body.
    pub fn coarsest_precision(&self) -> Precision {
        let of_bodies = self.callees.iter().flat_map(Callee::bodies).map(Self::coarsest_precision);
        self.nodes.iter().map(|node| node.dtype.precision()).chain(of_bodies).min().unwrap_or(Precision::Double)
    }

    /// How often each node is read, by others or as an output.
    pub fn read_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.nodes.len()];
        for arg in self.nodes.iter().flat_map(|node| &node.args).chain(&self.outputs) {
            counts[arg.node] += 1;
        }
        counts
    }

    /// Takes the nodes out, and hands them to `replace` in order, with their old numbers. It adds what it
    /// likes, and gives the view that stands for the node from then on.
    pub fn replace_nodes(&mut self, mut replace: impl FnMut(&mut Self, Id, Node) -> Access) {
        let mut replacements: Vec<Access> = Vec::with_capacity(self.nodes.len());
        for (id, mut node) in std::mem::take(&mut self.nodes).into_iter().enumerate() {
            for arg in &mut node.args {
                *arg = arg.through(&replacements[arg.node]);
            }
            replacements.push(replace(self, id, node));
        }
        for output in &mut self.outputs {
            *output = output.through(&replacements[output.node]);
        }
    }
}

impl Callee {
    pub fn bodies(&self) -> &[Program] {
        if let Self::Region(region) = self { &region.bodies } else { &[] }
    }

    pub fn bodies_mut(&mut self) -> &mut [Program] {
        if let Self::Region(region) = self { &mut region.bodies } else { &mut [] }
    }
}

impl Elementwise {
    pub const TIMES: Self = Self::Binary(Binary::Mul);

    /// The eager kernel that computes it.
    pub fn primitive(self) -> Option<Primitive> {
        Some(match self {
            Self::Unary(function) => Primitive::Unary(function),
            Self::IsAbsent => Primitive::IsAbsent,
            Self::CheckedValue => Primitive::Unary(Unary::AsValue),
            Self::Binary(function) | Self::Unmasked(function) => Primitive::Binary(function),
            Self::Derivative(family, order) => Primitive::Derivative(family, order),
            Self::Compare(comparison) => Primitive::Compare(comparison),
            Self::Select => Primitive::Select,
            Self::Cast(dtype) => Primitive::Cast(dtype),
            Self::Copy | Self::Assume | Self::Active => return None,
        })
    }
}

impl Fold {
    /// What an update that adds does to elements of this dtype.
    pub fn addition(dtype: DType) -> Self {
        match dtype.category() {
            Category::Bool => Self::Any,
            Category::Integer => Self::IntegerSum,
            Category::Float | Category::Complex => Self::Sum,
        }
    }

    pub fn binary(self) -> Binary {
        match self {
            Self::Sum | Self::Dot | Self::IntegerSum => Binary::Add,
            Self::Product => Binary::Mul,
            Self::Max | Self::IntegerMax => Binary::Maximum,
            Self::Min | Self::Least | Self::IntegerMin => Binary::Minimum,
            Self::Any => Binary::Or,
            Self::All => Binary::And,
        }
    }

    /// The element that changes nothing. For a sum of floats that is -0, since -0 + 0 is 0.
    pub fn identity(self, dtype: DType) -> Scalar {
        let identity = match self {
            Self::Sum => Scalar::F64(-0.0),
            Self::Dot => Scalar::F64(0.0),
            Self::Product => Scalar::F64(1.0),
            Self::Max => Scalar::F64(f64::NEG_INFINITY),
            Self::Min | Self::Least => Scalar::F64(f64::INFINITY),
            Self::Any => return Scalar::Bool(false),
            Self::All => return Scalar::Bool(true),
            Self::IntegerSum => return Scalar::I64(0),
            Self::IntegerMax => return Scalar::I64(i64::MIN),
            Self::IntegerMin => return Scalar::I64(i64::MAX),
        };
        identity.cast(dtype)
    }
}
