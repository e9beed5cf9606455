//! Reductions by group, and the places of what is not zero. Each result has a size that the data does not change.

use super::{Extent, operation};
use crate::error::{OrRaise, require};
use crate::ir::{DType, Primitive, Size};
use crate::tensor::{Tensor, bind, composite};

/// The number of segments, for ids that fit the rows.
fn segment_count(rows: &Tensor, ids: &Tensor, count: impl Extent) -> Size {
    let count = count.length().size().or_raise();
    let has_one_each = ids.as_indices().ndim() == 1 && rows.sizes().starts_with(ids.sizes());
    require!(has_one_each, Shape, "the ids must be a vector, with an entry for each row");
    count
}

/// The sum of the rows with each id below `count`. One more segment takes those with larger ones, and is dropped.
fn totals(rows: &Tensor, ids: &Tensor, count: Size) -> Tensor {
    let rows = if rows.dtype() == DType::Bool { rows.to_dtype(DType::I64) } else { rows.clone() };
    let zeros = rows.new_zeros([&[count + 1], &rows.sizes()[1..]].concat());
    zeros.index_add(0, &ids.minimum(count), &rows).narrow(0, 0, count)
}

fn extremes(rows: &Tensor, ids: &Tensor, count: impl Extent, largest: bool) -> Tensor {
    let count = segment_count(rows, ids, count);
    bind(Primitive::SegmentExtreme { dim: 0, largest, count }, [rows.clone(), rows.spread_index(0, ids)])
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
            composite([self, ids], segment_count(self, ids, num_segments), |[rows, ids], &count| {
                totals(rows, &ids.lt(0).if_else(count, ids), count)
            })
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
        operation("segment_max", &[self, ids], || extremes(self, ids, num_segments, true))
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
        operation("segment_min", &[self, ids], || extremes(self, ids, num_segments, false))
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
            let fits = self.ndim() == 1 && weights.is_none_or(|weights| weights.sizes() == self.sizes());
            require!(fits, Shape, "it takes a vector, and weights of the same shape");
            let count = length.length().size().or_raise();
            match weights {
                Some(weights) => {
                    composite([weights, self.as_indices()], count, |[x, ids], &count| totals(x, ids, count))
                }
                None => composite([self.as_indices()], count, |[ids], &count| totals(&ids.ones_like(), ids, count)),
            }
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
            if self.ndim() == 0 || self.sizes().contains(&Size::ZERO) {
                return Self::full((size, self.ndim()), fill);
            }
            composite([self], (size, fill), |[x], &(size, fill)| {
                let places = x.detach().not_equal(false).as_vector().first_places(size);
                places.lt(0).unsqueeze(1).if_else(fill, places.unravelled(x.sizes()))
            })
        })
    }

    /// The first `count` places where this vector is true, and then -1. Its running count tells where each goes, and all
    /// others go to one more entry, which is dropped.
    fn first_places(&self, count: Size) -> Self {
        let entries = self.if_else((self.cumsum(0) - 1).minimum(count), count);
        Self::full([count + 1], -1_i64).scatter(0, &entries, &Self::iota(self.size(0))).narrow(0, 0, count)
    }

    /// For each of these places in row-major order, a row of its indices into `shape`.
    fn unravelled(&self, shape: &[Size]) -> Self {
        let (mut rest, mut indices) = (self.clone(), Vec::new());
        for &length in shape[1..].iter().rev() {
            indices.push(rest.remainder(length));
            rest = rest.floor_divide(length);
        }
        indices.push(rest);
        indices.reverse();
        Self::stack(&indices, 1)
    }
}
