//! Weak floats: those that come from Rust's numbers, masks and integers alone.
//!
//! Such a float is computed in the widest precision, and takes that of the first other float that it meets. Weakness is
//! a flag on the handle that the user holds. `bind` turns it into casts, so no level, rule, graph or kernel sees one. A
//! transform carries the flags of arguments and results in their trees: see `tree::with_leaves`.

use super::Tensor;
use crate::ir::DType;

impl Tensor {
    /// Whether this float comes from Rust's numbers, masks and integers alone, as `mask * 0.5` does. It then takes the
    /// precision of the tensor that it meets. [`to_dtype`](Self::to_dtype) gives it one of its own.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let halves = Tensor::arange(0..2) * 0.5;
    /// assert!(halves.is_weak() && halves.dtype() == DType::F64);
    /// assert_eq!(halves + tensor![1.0_f32, 1.0], tensor![1.0_f32, 1.5]);
    /// ```
    #[inline]
    pub fn is_weak(&self) -> bool {
        self.is_weak
    }

    /// The same tensor, weak if that is asked for and its dtype can be.
    #[inline]
    pub(crate) fn weak_if(mut self, is_weak: bool) -> Self {
        self.is_weak = is_weak && can_be_weak(self.dtype());
        self
    }

    /// The same tensor, with a precision of its own.
    #[inline]
    pub(crate) fn strong(self) -> Self {
        self.weak_if(false)
    }

    /// Whether it decides the precision of what it meets.
    #[inline]
    pub(crate) fn has_precision(&self) -> bool {
        !self.is_weak && self.dtype().is_differentiable()
    }

    /// The dtype that this tensor takes beside another.
    #[inline]
    pub(crate) fn dtype_beside(&self, other: &Self) -> DType {
        match self.is_weak && other.has_precision() {
            true if self.dtype().is_complex() => other.dtype().to_complex(),
            true => other.dtype().to_real(),
            false => self.dtype(),
        }
    }
}

fn can_be_weak(dtype: DType) -> bool {
    dtype.is_differentiable() && dtype.accumulated_in() == dtype
}
