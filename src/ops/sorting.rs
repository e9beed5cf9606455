//! Sorting, and searching in what is sorted. NaN is the largest value, and ties keep their order.

use super::statistics::interpolated;
use super::viewing::Viewable;
use super::{Dim, operation};
use crate::error::{OrRaise, require};
use crate::ir::{Primitive, Size, element_count};
use crate::tensor::{Tensor, bind, composite};

impl Tensor {
    /// The indices that sort this tensor along `dim`. NaN is the largest value, and ties keep their order.
    ///
    /// # Panics
    /// If there is no such dimension.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![3.0, 1.0, 2.0].argsort(0, false), tensor![1, 2, 0]);
    /// ```
    #[track_caller]
    pub fn argsort(&self, dim: impl Dim, descending: bool) -> Self {
        operation("argsort", &[self], || {
            bind(Primitive::Argsort { dim: self.position(dim.signed()), descending }, [self.clone()])
        })
    }

    /// The values in order along `dim`, and the indices that [`argsort`](Self::argsort) gives. Each value
    /// has the derivative of the element at its index, at ties too.
    ///
    /// # Panics
    /// If there is no such dimension.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1, 3, 2].sort(0, true), (tensor![3, 2, 1], tensor![1, 2, 0]));
    /// ```
    #[track_caller]
    pub fn sort(&self, dim: impl Dim, descending: bool) -> (Self, Self) {
        operation("sort", &[self], || {
            let order = self.argsort(dim, descending);
            (self.gather(dim, &order), order)
        })
    }

    /// The first `k` values and indices of [`sort`](Self::sort), descending if `largest`.
    ///
    /// # Panics
    /// If there is no such dimension, or it has fewer than `k` entries.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1, 3, 2].topk(2, 0, true), (tensor![3, 2], tensor![1, 2]));
    /// ```
    #[track_caller]
    pub fn topk(&self, k: usize, dim: impl Dim, largest: bool) -> (Self, Self) {
        operation("topk", &[self], || {
            let size = self.size(dim);
            require!(size.get().is_none_or(|size| k <= size), Value, "k is {k}, but there are {size} entries");
            // A dynamic size is checked when it is known.
            let ranks = Self::iota(if size.get().is_some() { k.into() } else { size }).narrow(0, 0, k);
            self.of_ranks(self.position(dim.signed()), &ranks, largest)
        })
    }

    /// The values and indices that `sort` has at a vector of places.
    pub(super) fn of_ranks(&self, dim: usize, ranks: &Self, descending: bool) -> (Self, Self) {
        let ranks = self.spread_index(dim.cast_signed(), ranks);
        let places = bind(Primitive::ArgSelect { dim, descending }, [self.clone(), ranks]);
        (self.gather(dim, &places), places)
    }

    /// For each of `values`, how many entries of this tensor's ascending last dimension are `<` it, or `<=`
    /// if `right`.
    ///
    /// # Panics
    /// If the dtypes differ, or this tensor is no vector and its leading dimensions are not those of `values`.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1, 3, 5].searchsorted(&tensor![3, 6], false), tensor![1, 3]);
    /// ```
    #[track_caller]
    pub fn searchsorted(&self, values: &Self, right: bool) -> Self {
        operation("searchsorted", &[self, values], || {
            require!(self.ndim() > 0, Shape, "a scalar has no entries to search");
            let rows = if self.ndim() == 1 { values.as_vector() } else { values.clone() };
            bind(Primitive::SearchSorted { right }, [self.clone(), rows]).reshape(values.sizes())
        })
    }

    pub(super) fn as_vector(&self) -> Self {
        self.reshape([element_count(self.sizes()).or_raise()])
    }

    /// The broken line through the points (`xp[i]`, `fp[i]`), at each element. `xp` may ascend or descend; in any
    /// other order it gives NaN. Beyond its ends the line is level. At a knot the slope is that to its right, and at
    /// the rightmost that to its left.
    ///
    /// # Panics
    /// Unless `xp` and `fp` are vectors of one length, which is not 0; if f32 meets f64.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let y = tensor![-1.0, 0.5, 2.0].interp(&tensor![0.0, 1.0, 3.0], &tensor![0.0, 10.0, 20.0]);
    /// assert_eq!(y, tensor![0.0, 5.0, 15.0]);
    /// ```
    #[track_caller]
    pub fn interp(&self, xp: &Self, fp: &Self) -> Self {
        operation("interp", &[self, xp, fp], || {
            let is_table = xp.ndim() == 1 && xp.sizes() == fp.sizes() && xp.size(0) != Size::ZERO;
            require!(is_table, Shape, "the knots and their values must be vectors of one length, and not empty");
            let dtype = [self, xp, fp].map(Self::dtype).into_iter().find(|dtype| dtype.is_float());
            let as_float = |x: &Self| match dtype {
                Some(dtype) if !x.dtype().is_differentiable() => x.to_dtype(dtype),
                _ => x.to_float(),
            };
            let (x, (xp, fp)) = (as_float(&self.as_vector()), ascending(as_float(xp), as_float(fp)));
            composite([&x, &xp, &fp], (), |[x, xp, fp], ()| broken_line(x, xp, fp)).reshape(self.sizes())
        })
    }
}

/// For a vector `x`, and knots that ascend.
fn broken_line(x: &Tensor, xp: &Tensor, fp: &Tensor) -> Tensor {
    let upper = xp.searchsorted(x, true).clamp(1, xp.size(0) - 1);
    let lower = (&upper - 1).relu();
    let [(x0, f0), (x1, f1)] = [lower, upper].map(|knot| (xp.gather(0, &knot), fp.gather(0, &knot)));
    let (is_before, is_past) = (x.lt(&x0), x.gt(&x1) | (x.equal(&x0) & x.equal(&x1)));
    let is_level = &is_before | &is_past;
    // By halves, since the differences may overflow.
    let (offset, width) = (x * 0.5 - &x0 * 0.5, x1 * 0.5 - x0 * 0.5);
    let t = is_level.if_else(0.0, offset) / is_level.if_else(1.0, width);
    let between = interpolated(&f0, &f1, &t);
    is_before.if_else(f0, is_past.if_else(f1, between))
}

/// A table of knots and values, turned round if it descends. Its values are NaN if the knots are in no order.
fn ascending(knots: Tensor, values: Tensor) -> (Tensor, Tensor) {
    let pieces = knots.size(0) - 1;
    let (earlier, later) = (knots.narrow(0, 0, pieces), knots.narrow(0, 1, pieces));
    let is_turned = !earlier.le(&later).all();
    if is_turned.is_known_false() {
        return (knots, values);
    }
    let is_unordered = &is_turned & !earlier.ge(&later).all();
    let [knots, values] = [knots, values].map(|column| is_turned.if_else(column.flip(0), column));
    // A product, so that the derivatives are NaN too.
    let factor = is_unordered.if_else(f64::NAN, Tensor::ones([], knots.dtype()));
    (knots, values * factor)
}
