//! What `bind`, `trace` and `jit` need of a user's own tensor type.

use std::any::Any;

use super::{Level, Op, Repr, Tensor};
use crate::error::{Result, ensure};

/// A [`Wrapper`](crate::Wrapper) with its type erased.
pub(crate) trait Wrapped: Any + Send + Sync {
    fn name(&self) -> String;
    fn inner(&self) -> Vec<Tensor>;
    fn inner_names(&self) -> Vec<String>;
    /// The same type and metadata around other inner tensors.
    fn around(&self, inner: Vec<Tensor>) -> Box<dyn Wrapped>;
    fn into_tensor(self: Box<Self>) -> Tensor;
    fn has_metadata_of(&self, other: &dyn Wrapped) -> bool;
    fn dense(&self) -> Tensor;
    fn rewrap(&self, dense: &Tensor) -> Option<Tensor>;
    fn dispatch(&self, op: &Op, args: &[Tensor]) -> Result<Option<Vec<Tensor>>>;
}

impl Tensor {
    #[inline]
    pub(crate) fn wrapped(&self) -> Option<&dyn Wrapped> {
        match self.repr() {
            Repr::Wrapper(_, wrapper) => Some(&**wrapper),
            _ => None,
        }
    }

    /// The ordinary tensor that a wrapper stands for, or else this one.
    pub(crate) fn into_dense(self) -> Self {
        self.wrapped().map(|wrapper| wrapper.dense().into_dense()).unwrap_or(self)
    }

    /// Whether this is a wrapper around tensors of `level`. Its handler must run above that level.
    #[inline]
    pub(super) fn wraps_tensor_of(&self, level: &Level) -> bool {
        let is_inside = |inner: &Tensor| inner.layers().any(|x| level.owns(x) || x.wraps_tensor_of(level));
        self.wrapped().is_some_and(|wrapper| wrapper.inner().iter().any(is_inside))
    }
}

/// Which of a list of tensors are wrappers, and of what kind. A graph holds only what is inside them.
#[derive(Clone, Default)]
pub(crate) struct Wrapping(Vec<Place>);

#[derive(Clone)]
struct Place {
    at: usize,
    /// Its inner tensors are fake.
    template: std::sync::Arc<dyn Wrapped>,
    count: usize,
}

impl Wrapping {
    /// Replaces each wrapper by its inner tensors, to any depth.
    pub fn split(mut tensors: Vec<Tensor>) -> (Vec<Tensor>, Self) {
        let mut places = vec![];
        while let Some((at, wrapper)) = tensors.iter().enumerate().find_map(|(at, x)| Some((at, x.wrapped()?))) {
            let inner = wrapper.inner();
            let template = wrapper.around(inner.iter().map(|x| Tensor::of_type(x.ty().owned())).collect()).into();
            places.push(Place { at, template, count: inner.len() });
            tensors.splice(at..=at, inner);
        }
        (tensors, Self(places))
    }

    pub fn join(&self, mut tensors: Vec<Tensor>) -> Vec<Tensor> {
        for Place { at, template, count } in self.0.iter().rev() {
            let wrapper = template.around(tensors.drain(*at..at + count).collect());
            tensors.insert(*at, wrapper.into_tensor());
        }
        tensors
    }

    /// Splits tensors that must be wrapped as this says. If it says nothing, any stay as they are.
    pub fn split_like(&self, tensors: &[Tensor]) -> Result<Vec<Tensor>> {
        if self.0.is_empty() {
            return Ok(tensors.into());
        }
        let (inner, wrapping) = Self::split(tensors.into());
        ensure!(wrapping == *self, Shape, "the inputs are not wrappers of the types and metadata that were traced");
        Ok(inner)
    }
}

impl PartialEq for Wrapping {
    fn eq(&self, other: &Self) -> bool {
        let same = |(a, b): (&Place, &Place)| a.at == b.at && a.template.has_metadata_of(&*b.template);
        self.0.len() == other.0.len() && self.0.iter().zip(&other.0).all(same)
    }
}
