//! Users' own tensor types.

use std::any::Any;

use indexmap::IndexMap;

use crate::error::{OrRaise, Result, raise, require, short_type_name};
use crate::ir::{DType, Primitive, Type, Unary};
use crate::ops::resolve_shape;
use crate::tensor::{Op, Repr, Tensor, Wrapped};
use crate::tree::{self, Tree};

/// A type of the user's that can stand in for a [`Tensor`]: see [`Tensor::wrap`].
///
/// `#[derive(Tree)]` flattens it to named inner tensors and metadata, and rebuilds it. `grad`, `vmap`,
/// `trace` and `jit` work through it, and its handler decides what is computed.
///
/// ```
/// use gradstack::{Op, Result, Wrapper, prelude::*};
///
/// /// A vector that is stored as its logarithm.
/// #[derive(Tree)]
/// struct LogSpace {
///     log: Tensor,
/// }
///
/// impl Wrapper for LogSpace {
///     fn shape(&self) -> Vec<usize> {
///         self.log.shape().to_vec()
///     }
///     fn dtype(&self) -> DType {
///         self.log.dtype()
///     }
///     fn to_dense(&self) -> Tensor {
///         self.log.exp()
///     }
///     fn dispatch(&self, op: &Op, _: &[Tensor]) -> Result<Option<Vec<Tensor>>> {
///         Ok((op.name() == "log").then(|| vec![self.log.clone()]))
///     }
/// }
///
/// let tiny = Tensor::wrap(LogSpace { log: tensor![-1000.0] });
/// assert_eq!(tiny.log(), tensor![-1000.0]);
/// assert_eq!(tiny + 1.0, tensor![1.0]);
/// ```
pub trait Wrapper: Tree {
    /// The shape of the tensor that this stands for.
    fn shape(&self) -> Vec<usize>;

    /// The dtype of the tensor that this stands for.
    fn dtype(&self) -> DType;

    /// The tensor that this stands for. Operations that `dispatch` declines run on it.
    fn to_dense(&self) -> Tensor;

    /// The results of a primitive that has this value among its operands, or `None` to decline it.
    ///
    /// Like a mode, it sees the primitives that the transforms above it have made.
    fn dispatch(&self, op: &Op, args: &[Tensor]) -> Result<Option<Vec<Tensor>>>;

    /// A value like this one that stands for `dense`. It lets a view or a write that `dispatch` declined
    /// keep this type. With `None`, for a result that the type cannot hold, the result stays dense.
    #[expect(unused_variables, reason = "the argument is named for those who write their own")]
    fn rewrap(&self, dense: &Tensor) -> Option<Self> {
        None
    }
}

struct Erased<W> {
    value: W,
    /// It stands for a derivative with no absent entry, so whatever it computes is cleared of -0.
    is_derivative: bool,
}

impl<W: Wrapper> Wrapped for Erased<W> {
    fn name(&self) -> String {
        short_type_name::<W>()
    }

    fn inner(&self) -> Vec<Tensor> {
        self.value.leaves()
    }

    fn inner_names(&self) -> Vec<String> {
        tree::paths(&self.value)
    }

    fn around(&self, inner: Vec<Tensor>) -> Box<dyn Wrapped> {
        Box::new(Self { value: tree::with_leaves(&self.value, inner), ..*self })
    }

    fn into_tensor(self: Box<Self>) -> Tensor {
        Tensor::new(Repr::Wrapper(self.ty(), self))
    }

    fn has_metadata_of(&self, other: &dyn Wrapped) -> bool {
        let is_same =
            |other: &Self| self.is_derivative == other.is_derivative && self.value.same_structure(&other.value);
        (other as &dyn Any).downcast_ref().is_some_and(is_same)
    }

    fn dense(&self) -> Tensor {
        let (dense, ty) = (self.value.to_dense(), self.ty());
        require!(
            dense.ty() == ty.by_ref(),
            Shape,
            "{}::to_dense gave {}, but the wrapper is {ty}",
            self.name(),
            dense.ty()
        );
        if self.is_derivative { dense.into_derivative() } else { dense }
    }

    fn rewrap(&self, dense: &Tensor) -> Option<Tensor> {
        self.value.rewrap(dense).map(|value| Box::new(Self { value, ..*self }).into_tensor())
    }

    fn dispatch(&self, op: &Op, args: &[Tensor]) -> Result<Option<Vec<Tensor>>> {
        let marked = |is_derivative| Box::new(Self { value: self.value.map_leaves(Tensor::clone), is_derivative });
        Ok(match op.primitive() {
            Some(Primitive::Unary(Unary::AsDerivative)) => Some(vec![marked(true).into_tensor()]),
            Some(Primitive::Unary(Unary::AsValue)) => Some(vec![marked(false).into_tensor()]),
            Some(Primitive::IsAbsent) => Some(vec![Tensor::zeros(&self.ty().shape, DType::Bool)]),
            // A handler knows nothing of absent entries, and its arithmetic may give -0.
            primitive if self.is_derivative || primitive.is_some_and(|primitive| primitive.unmasked().is_some()) => {
                self.value.dispatch(op, args)?.map(|results| results.into_iter().map(Tensor::into_derivative).collect())
            }
            _ => self.value.dispatch(op, args)?,
        })
    }
}

impl<W: Wrapper> Erased<W> {
    fn ty(&self) -> Type {
        Type { dtype: self.value.dtype(), shape: resolve_shape(self.value.shape()).or_raise() }
    }
}

impl Tensor {
    /// A tensor that is backed by the user's own type.
    ///
    /// To differentiate or map by its inner tensors, pass the value itself as a tree and wrap it inside.
    pub fn wrap(value: impl Wrapper) -> Self {
        Box::new(Erased { value, is_derivative: false }).into_tensor()
    }

    /// The value behind this tensor, if it is a wrapper of this type that no transform has wrapped.
    pub fn as_wrapper<W: Wrapper>(&self) -> Option<&W> {
        (self.wrapped()? as &dyn Any).downcast_ref().map(|Erased { value, .. }| value)
    }

    /// A wrapper's inner tensors, by their paths in its tree. `None` for any other tensor.
    pub fn inner_tensors(&self) -> Option<IndexMap<String, Tensor>> {
        self.wrapped().map(|wrapper| wrapper.inner_names().into_iter().zip(wrapper.inner()).collect())
    }

    /// A wrapper of the same type, with `f` applied to each inner tensor and its name, in order.
    ///
    /// # Panics
    /// If this is no wrapper, or the new one has another shape.
    #[track_caller]
    pub fn map_inner(&self, mut f: impl FnMut(&str, &Tensor) -> Tensor) -> Self {
        let Some(wrapper) = self.wrapped() else { raise!(Value, "map_inner: this {} is no wrapper", self.ty()) };
        let inner = wrapper.inner_names().into_iter().zip(wrapper.inner()).map(|(name, inner)| f(&name, &inner));
        let mapped = wrapper.around(inner.collect()).into_tensor();
        let (before, after) = (self.sizes(), mapped.sizes());
        require!(
            before == after,
            Shape,
            "map_inner: the {} had the shape {before:?}, but now has {after:?}",
            wrapper.name()
        );
        mapped
    }
}
