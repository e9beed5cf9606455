//! What a tree tells about itself as it is walked.

use std::any::Any;
use std::fmt::{self, Debug};

use crate::tensor::Tensor;

/// Receives a tree, depth first. `Box`, `Option` and `Aux` are transparent: they open no container.
pub trait Visitor<'a> {
    /// The next leaf.
    fn leaf(&mut self, leaf: &'a Tensor);

    /// A part of the structure, such as a variant.
    fn structure(&mut self, _value: &dyn Debug) {}

    /// A part of the structure that is a value: an integer, a string, a static field or the like.
    fn value(&mut self, value: &dyn Value) {
        self.structure(value);
    }

    /// A part of the structure that follows from what is inside it: a `Some`, or the keys of a map.
    fn implied(&mut self, value: &dyn Debug) {
        self.structure(value);
    }

    /// A container, whose children follow, each between `enter` and `leave`.
    fn container(&mut self, _children: usize) {}

    /// Goes down into child number `index` of the current container.
    fn enter(&mut self, _index: usize, _step: Step<'a>) {}

    /// Comes back up.
    fn leave(&mut self) {}

    /// The next leaf is a random key.
    fn key(&mut self) {}

    /// The leaves from here to the matching `thaw` have no derivative.
    fn freeze(&mut self) {}

    /// Ends what `freeze` began.
    fn thaw(&mut self) {}
}

impl Visitor<'_> for Vec<Tensor> {
    fn leaf(&mut self, leaf: &Tensor) {
        self.push(leaf.clone());
    }
}

/// How a path spells the way from a container to one of its children.
#[derive(Clone, Copy)]
pub enum Step<'a> {
    /// `.bias`: a field, or a key that is a string.
    Name(&'a str),
    /// `.1`, in a tuple.
    Position,
    /// `[1]`, in a sequence.
    Index,
    /// `[key]`, for any other key.
    Key(&'a dyn Debug),
}

impl<'a> Step<'a> {
    pub(super) fn of_key(key: &'a (impl Any + Debug)) -> Self {
        let any: &dyn Any = key;
        let name = any.downcast_ref::<String>().map(String::as_str).or(any.downcast_ref::<&str>().copied());
        name.map_or(Self::Key(key), Self::Name)
    }
}

/// Spells a path, as in `layers[1].bias`.
pub(super) fn spell(path: &[(usize, Step)]) -> String {
    let text = fmt::from_fn(|f| {
        path.iter().enumerate().try_for_each(|(depth, (index, step))| {
            let dot = if depth == 0 { "" } else { "." };
            match step {
                Step::Name(name) => write!(f, "{dot}{name}"),
                Step::Position => write!(f, "{dot}{index}"),
                Step::Index => write!(f, "[{index}]"),
                Step::Key(key) => write!(f, "[{key:?}]"),
            }
        })
    });
    text.to_string()
}

/// A value that is part of a tree's structure.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be part of a tree's structure",
    note = "a `#[tree(static)]` field or a map's key must be `Clone + PartialEq + Debug + Send + Sync + 'static`"
)]
pub trait Static: Clone + PartialEq + Debug + Send + Sync + 'static {
    /// Equality, under which a value that holds a NaN still equals its copy.
    fn is_same(&self, other: &Self) -> bool {
        let holds_nan = |value: &Self| value.ne(value);
        self == other || (holds_nan(self) && format!("{self:?}") == format!("{other:?}"))
    }
}

impl<T: Clone + PartialEq + Debug + Send + Sync + 'static> Static for T {}

/// A static value without its type.
pub trait Value: Any + Debug {}

impl<T: Any + Debug> Value for T {}
