//! The number of steps of a `for_loop`.

use crate::ir::Size;
use crate::tensor::Tensor;

pub(super) use sealed::Count;

mod sealed {
    use super::{Size, Tensor};

    pub enum Count {
        Known(Size),
        Computed(Tensor),
    }
}

/// A `usize`, a [`Size`], or a scalar `i64` tensor.
#[diagnostic::on_unimplemented(note = "a number of steps is a `usize`, a `Size`, or a scalar `i64` tensor")]
pub trait Steps {
    #[doc(hidden)]
    fn count(self) -> Count;
}

impl Steps for usize {
    fn count(self) -> Count {
        Count::Known(self.into())
    }
}

impl Steps for Size {
    fn count(self) -> Count {
        Count::Known(self)
    }
}

impl Steps for Tensor {
    fn count(self) -> Count {
        Count::Computed(self)
    }
}

impl Steps for &Tensor {
    fn count(self) -> Count {
        Count::Computed(self.clone())
    }
}
