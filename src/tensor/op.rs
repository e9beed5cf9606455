//! Operations: a primitive, or a higher-order operation that carries code and its own rules.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use super::operands::result_types;
use super::{GradientHook, Tensor, Tensors, types_of};
use crate::error::{Error, ErrorKind, Result};
use crate::ir::{Effects, Primitive, Size, Types};

/// A primitive with its attributes, as graphs hold them and modes see them.
///
/// It is opaque, since the set of primitives may change.
#[derive(Clone)]
pub struct Op(pub(crate) OpKind);

// An operation never changes.
impl std::panic::UnwindSafe for Op {}
impl std::panic::RefUnwindSafe for Op {}

#[derive(Clone)]
pub(crate) enum OpKind {
    Primitive(Primitive),
    HigherOrder(Arc<dyn HigherOrder>),
}

/// How an operation's results relate to the storage of its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Aliasing {
    /// The results are new values.
    Fresh,
    /// The result shows elements of an operand, and may share its storage.
    View {
        /// The position of that operand.
        operand: usize,
    },
    /// The result is an operand, written to.
    Write {
        /// The position of that operand.
        operand: usize,
    },
}

/// An operation that carries code. Each rule runs below the level that asks for it.
pub(crate) trait HigherOrder: Any + Send + Sync {
    fn name(&self) -> &str;

    /// Runs on operands that no level owns.
    fn evaluate(&self, args: Vec<Tensor>) -> Vec<Tensor>;

    /// Whether `evaluate` decides where each result lies. Otherwise they all follow the operands to their GPU.
    fn places_results(&self) -> bool {
        false
    }

    /// The form that a graph keeps, and the types of the results.
    fn record(self: Arc<Self>, args: &[Tensor]) -> (Op, Types);

    /// The results and their tangents. `None` is a zero.
    fn jvp(self: Arc<Self>, primals: Vec<Tensor>, tangents: Vec<Option<Tensor>>) -> (Vec<Tensor>, Vec<Option<Tensor>>);

    /// `tracked` tells which operands need a cotangent.
    fn vjp(self: Arc<Self>, primals: Vec<Tensor>, tracked: Vec<bool>) -> Reversed;

    /// The results, and which of them are batched. A batch dimension is always dimension 0.
    fn vmap(self: Arc<Self>, batch: &Batch, args: Vec<Tensor>, batched: Vec<bool>) -> (Vec<Tensor>, Vec<bool>);

    /// The same operation, with no write and perhaps no view in its code.
    fn functionalize(self: Arc<Self>, remove_views: bool) -> Op;

    /// The same operation, with each size in its attributes and bodies replaced.
    fn resize(self: Arc<Self>, resize: &dyn Fn(Size) -> Result<Size>) -> Result<Op>;

    fn effects(&self) -> Effects;

    /// Runs a branch, loop or checkpoint that holds a callback with results. `None`, with nothing run, for any other.
    fn run_repeatably(self: Arc<Self>, _args: &[Tensor]) -> Option<Repeatable> {
        None
    }

    /// Its bodies as data, if it has any: see `Op::control`.
    fn data(&self) -> Option<&dyn Any> {
        None
    }

    /// For a hook, what to do with its operands' gradients. The first `grad` that meets it keeps it.
    fn gradient_hook(&self) -> Option<&GradientHook> {
        None
    }
}

/// One run of an operation.
pub(crate) struct Repeatable {
    pub results: Vec<Tensor>,
    /// The operation for the same operands, with what its callbacks gave in that run in place of them.
    pub again: Box<dyn FnMut(Vec<Tensor>) -> Vec<Tensor>>,
}

/// Takes away the sum so far of an operand's cotangent, if it has one.
pub(crate) type TakeSum<'a> = &'a mut dyn FnMut(usize) -> Option<Tensor>;

pub(crate) trait PullBack: Send + Sync {
    /// Takes the cotangents of the results to those of the operands. One is present, unless it is a collective.
    ///
    /// What it gives to an operand includes the sum that it took. So it can add to a few entries in place,
    /// where a cotangent of its own would be as large as the operand.
    fn pull_back(&self, cotangents: Vec<Option<Tensor>>, take_sum: TakeSum) -> Vec<Option<Tensor>>;

    /// The same with 0 for what is absent, as a user sees a gradient, if that saves a pass over the results.
    fn giving_values(&self) -> Option<Pullback> {
        None
    }
}

pub(crate) type Pullback = Box<dyn PullBack>;

impl<F: Fn(Vec<Option<Tensor>>) -> Vec<Option<Tensor>> + Send + Sync> PullBack for F {
    fn pull_back(&self, cotangents: Vec<Option<Tensor>>, _: TakeSum) -> Vec<Option<Tensor>> {
        self(cotangents)
    }
}

pub(crate) struct Reversed {
    pub results: Vec<Tensor>,
    /// Which results have a derivative.
    pub tracked: Vec<bool>,
    pub pullback: Pullback,
}

/// What the batching rules know of their `vmap`.
#[derive(Clone)]
pub(crate) struct Batch {
    pub size: Size,
    /// The index of the first example: not 0 in the later chunks of a batch.
    pub first: usize,
    pub randomness: super::Randomness,
    /// Inside a branch or a loop, which examples are really there. The others copy one that is.
    pub active: Option<Tensor>,
}

impl From<Primitive> for Op {
    #[inline]
    fn from(primitive: Primitive) -> Self {
        Self(OpKind::Primitive(primitive))
    }
}

impl Op {
    pub(crate) fn higher_order(operation: Arc<dyn HigherOrder>) -> Self {
        Self(OpKind::HigherOrder(operation))
    }

    #[inline]
    pub(crate) fn primitive(&self) -> Option<&Primitive> {
        match &self.0 {
            OpKind::Primitive(primitive) => Some(primitive),
            OpKind::HigherOrder(_) => None,
        }
    }

    #[inline]
    pub(crate) fn effects(&self) -> Effects {
        match &self.0 {
            OpKind::Primitive(primitive) => primitive.effects(),
            OpKind::HigherOrder(operation) => operation.effects(),
        }
    }

    /// Checks what a user's handler gave against the shape rule.
    pub(super) fn check_results(&self, args: &[Tensor], results: Vec<Tensor>) -> Result<Tensors> {
        let Some(primitive) = self.primitive() else { return Ok(results.into()) };
        let (expected, found) = (result_types(primitive, args)?, types_of(&results));
        let same_shapes = expected.iter().map(|ty| &ty.shape).eq(found.iter().map(|ty| &ty.shape));
        let kind = if same_shapes { ErrorKind::DType } else { ErrorKind::Shape };
        let misfit = || Error::new(kind, format!("it gave {found:?} for `{self}`, which must give {expected:?}"));
        if *expected == *found { Ok(results.into()) } else { Err(misfit()) }
    }

    /// The name, such as `sin`, `contract` or `scan`.
    pub fn name(&self) -> &str {
        match &self.0 {
            OpKind::Primitive(primitive) => primitive.public_name(),
            OpKind::HigherOrder(operation) => operation.name(),
        }
    }

    /// The names and printed values of the attributes, such as `("dims", "[0]")` for a sum.
    pub fn attributes(&self) -> Vec<(&'static str, String)> {
        self.primitive().map(Primitive::attributes).unwrap_or_default()
    }

    /// The printed value of one attribute.
    pub fn attribute(&self, name: &str) -> Option<String> {
        self.attributes().into_iter().find(|attribute| attribute.0 == name).map(|attribute| attribute.1)
    }

    /// How the results relate to the storage of the operands.
    pub fn aliasing(&self) -> Aliasing {
        match (self.is_view(), self.is_mutation()) {
            (true, _) => Aliasing::View { operand: 0 },
            (_, true) => Aliasing::Write { operand: 0 },
            _ => Aliasing::Fresh,
        }
    }

    /// Whether the result may share the storage of the first operand.
    pub fn is_view(&self) -> bool {
        self.primitive().is_some_and(Primitive::is_view)
    }

    /// Whether the operation writes to its first operand, which is also its result.
    pub fn is_mutation(&self) -> bool {
        self.primitive().is_some_and(Primitive::is_mutation)
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let attributes: Vec<_> = self.attributes().iter().map(|(name, value)| format!("{name}={value}")).collect();
        f.write_str(self.name())?;
        if attributes.is_empty() { Ok(()) } else { write!(f, "{{{}}}", attributes.join(", ")) }
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
