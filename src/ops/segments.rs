//! Reductions by group, and the places of what is not zero. Each result has a size that the data does not change.

use super::{Extent, operation};
use crate::error::{OrRaise, require};
use crate::ir::{DType, Size};
use crate::tensor::Tensor;

/// Rows in groups. One more group than was asked for takes the rows that are dropped.
struct Segments {
    ids: Tensor,
    count: Size,
}

impl Segments {
    fn of(rows: &Tensor, ids: &Tensor, count: impl Extent) -> Self {
        let count = count.length().size().or_raise();
        let has_one_each = ids.as_indices().ndim() == 1 && rows.sizes().starts_with(ids.sizes());
        require!(has_one_each, Shape, "the ids must be a vector, with an entry for each row");
        Self { ids: ids.lt(0).if_else(count, ids.minimum(count)), count }
    }

    fn zeros(&self, rows: &Tensor) -> Tensor {
        rows.new_zeros([&[self.count + 1], &rows.sizes()[1..]].concat())
    }

    fn totals(&self, rows: &Tensor) -> Tensor {
        let rows = if rows.dtype() == DType::Bool { rows.to_dtype(DType::I64) } else { rows.clone() };
        self.zeros(&rows).index_add(0, &self.ids, &rows)
    }

    fn kept(&self, groups: &Tensor) -> Tensor {
        groups.narrow(0, 0, self.count)
    }

    fn extremes(&self, rows: &Tensor, largest: bool) -> Tensor {
        // The last write to a place wins, so writing in order leaves the extreme.
        let (sorted, order) = rows.detach().sort(0, !largest);
        let nothing = match rows.dtype() {
            DType::Bool => Tensor::scalar(!largest),
            DType::I64 => Tensor::scalar(if largest { i64::MIN } else { i64::MAX }),
            float => Tensor::scalar(if largest { f64::NEG_INFINITY } else { f64::INFINITY }).to_dtype(float),
        };
        let extremes = nothing.expand(self.zeros(rows).sizes()).scatter(0, &self.ids.take(0, &order), &sorted);
        if !rows.dtype().is_float() {
            return self.kept(&extremes);
        }
        // The mean of the rows that attain it has the derivative. Taken from the extreme itself, it rounds nothing.
        let attains = rows.equal(extremes.index_select(0, &self.ids)) | rows.isnan();
        let (origin, ties) = (extremes.isfinite().if_else(&extremes, 0.0), self.totals(&attains));
        let excess = self.totals(&attains.if_else(rows - origin.index_select(0, &self.ids), 0.0));
        self.kept(&ties.equal(0).if_else(extremes, origin + excess / ties.maximum(1)))
    }
}

impl Tensor {
    /// For each of `num_segments` groups, the sum of the rows that `ids` puts in it. The ids need no order, and one
    /// that is negative or too large drops its row. A mask counts as i64.
    ///
    /// # Panics
    /// Unless `ids` is an i64 vector with an entry for each row.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1, 2, 4, 8].segment_sum(&tensor![2, 0, 2, -1], 3), tensor![2, 0, 5]);
    /// ```
    #[track_caller]
    pub fn segment_sum(&self, ids: &Self, num_segments: impl Extent) -> Self {
        operation("segment_sum", &[self, ids], || {
            let segments = Segments::of(self, ids, num_segments);
            segments.kept(&segments.totals(self))
        })
    }

    /// As [`segment_sum`](Self::segment_sum), for the largest element, or NaN if there is one. Ties share the slope
    /// equally. An empty segment gives -∞, or the lowest integer.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1.0, 3.0].segment_max(&tensor![0, 0], 2), tensor![3.0, f64::NEG_INFINITY]);
    /// ```
    #[track_caller]
    pub fn segment_max(&self, ids: &Self, num_segments: impl Extent) -> Self {
        operation("segment_max", &[self, ids], || Segments::of(self, ids, num_segments).extremes(self, true))
    }

    /// As [`segment_max`](Self::segment_max), for the smallest element. An empty segment gives ∞, or the largest
    /// integer.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![5, 3, 4].segment_min(&tensor![0, 0, 1], 2), tensor![3, 4]);
    /// ```
    #[track_caller]
    pub fn segment_min(&self, ids: &Self, num_segments: impl Extent) -> Self {
        operation("segment_min", &[self, ids], || Segments::of(self, ids, num_segments).extremes(self, false))
    }

    /// How often each of `0..length` occurs in this vector, or the sum of its `weights`. Larger entries are dropped.
    ///
    /// # Panics
    /// Unless this is an i64 vector without a negative entry, and the weights have its shape.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![0, 2, 2, 7].bincount(None, 3), tensor![1, 0, 2]);
    /// ```
    #[track_caller]
    pub fn bincount(&self, weights: Option<&Self>, length: impl Extent) -> Self {
        operation("bincount", &[self], || {
            let weights = weights.cloned().unwrap_or_else(|| self.ones_like());
            let fits = self.ndim() == 1 && weights.sizes() == self.sizes();
            require!(fits, Shape, "it takes a vector, and weights of the same shape");
            let count = length.length().size().or_raise();
            let segments = Segments { ids: self.as_indices().minimum(count), count };
            segments.kept(&segments.totals(&weights))
        })
    }

    /// The indices of the first `size` elements that are not zero, in row-major order, as i64 of shape `[size, ndim]`.
    /// If there are fewer, the other rows hold `fill`. NaN is not zero.
    ///
    /// # Panics
    /// If `size` is negative.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[0, 5], [7, 0]].nonzero(3, -1), tensor![[0, 1], [1, 0], [-1, -1]]);
    /// ```
    #[track_caller]
    pub fn nonzero(&self, size: impl Extent, fill: i64) -> Self {
        operation("nonzero", &[self], || {
            let size = size.length().size().or_raise();
            let counts = self.detach().not_equal(false).as_vector().cumsum(0);
            if self.ndim() == 0 || counts.size(0) == 0 {
                return Self::full((size, self.ndim()), fill);
            }
            let places = counts.searchsorted(&Self::iota(size), true);
            let (mut rest, mut indices) = (places.clone(), Vec::new());
            for &length in self.sizes()[1..].iter().rev() {
                indices.push(rest.remainder(length));
                rest = rest.floor_divide(length);
            }
            indices.push(rest);
            indices.reverse();
            places.lt(counts.size(0)).unsqueeze(1).if_else(Self::stack(&indices, 1), fill)
        })
    }
}
