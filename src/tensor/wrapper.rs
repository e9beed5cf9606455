//! What `bind` needs of a user's own tensor type.

use super::{Level, Op, Repr, Tensor, Tensors, bind_all};

pub(crate) trait Wrapped: Send + Sync + 'static {
    fn inner(&self) -> Vec<Tensor>;
    fn dense(&self) -> Tensor;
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
    pub(super) fn wraps_tensor_of(&self, level: &Level) -> bool {
        let is_inside = |inner: &Tensor| inner.layers().any(|x| level.owns(x) || x.wraps_tensor_of(level));
        self.wrapped().is_some_and(|wrapper| wrapper.inner().iter().any(is_inside))
    }
}

/// Runs an operation of which at least one operand is a wrapper.
pub(super) fn dispatch(op: &Op, args: Tensors) -> Tensors {
    bind_all(op, args.into_iter().map(Tensor::into_dense).collect())
}
