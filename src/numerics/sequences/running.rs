//! Running extremes, and running sums of exponentials.

use super::associative::running_totals;
use crate::error::{OrRaise, require};
use crate::ir::Primitive;
use crate::ops::{Dim, operation, resolve_dim};
use crate::tensor::{Tensor, bind, composite};

impl Tensor {
    /// The running [`logsumexp`](Self::logsumexp) along `dim`, however far apart the entries are.
    ///
    /// # Panics
    /// If there is no such dimension, or the dtype is not a float.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(format!("{:.3}", tensor![0.0, 0.0, 1000.0].logcumsumexp(0).slice(s![..2])), "[0.000, 0.693]");
    /// ```
    #[track_caller]
    pub fn logcumsumexp(&self, dim: impl Dim) -> Self {
        operation("logcumsumexp", &[self], || {
            require!(self.dtype().is_float(), DType, "it takes f32 or f64; convert with `to_dtype`");
            composite([self], resolve_dim(dim, self.ndim()).or_raise(), |[x], &dim| {
                running_totals(vec![x.movedim(dim, 0)], &|a, b| vec![a[0].logaddexp(&b[0])])[0].movedim(0, dim)
            })
        })
    }

    /// The largest element so far along `dim`, and its index. The last of a tie wins, and has the derivative. From a
    /// NaN on, the result is NaN.
    ///
    /// # Panics
    /// If there is no such dimension.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1, 3, 2, 3].cummax(0), (tensor![1, 3, 3, 3], tensor![0, 1, 1, 3]));
    /// ```
    #[track_caller]
    pub fn cummax(&self, dim: impl Dim) -> (Self, Self) {
        operation("cummax", &[self], || self.records(resolve_dim(dim, self.ndim()).or_raise(), true))
    }

    /// As [`cummax`](Self::cummax), for the smallest element.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![2, 3, 1].cummin(0), (tensor![2, 2, 1], tensor![0, 0, 2]));
    /// ```
    #[track_caller]
    pub fn cummin(&self, dim: impl Dim) -> (Self, Self) {
        operation("cummin", &[self], || self.records(resolve_dim(dim, self.ndim()).or_raise(), false))
    }

    fn records(&self, dim: usize, largest: bool) -> (Self, Self) {
        let places = bind(Primitive::CumulativeArg { dim, largest }, [self.clone()]);
        (self.gather(dim, &places), places)
    }
}
