//! Reading and placing elements by tensors of indices. Indices are i64, and never negative.

use super::viewing::{Cuts, Viewable, run};
use super::{Dim, operation};
use crate::error::{OrRaise, require};
use crate::ir::{Combine, DType, Primitive, Shape, SliceDim, View, element_count};
use crate::tensor::{Tensor, bind};

impl Tensor {
    /// Picks elements along `dim`: for dimension 1, `out[i, j] = self[i, index[i, j]]`.
    ///
    /// # Panics
    /// If there is no such dimension, or the index is not i64, has another rank, is larger in another
    /// dimension or has an entry out of range.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[1, 2], [3, 4]].gather(1, &tensor![[1], [0]]), tensor![[2], [3]]);
    /// ```
    #[track_caller]
    pub fn gather(&self, dim: impl Dim, index: &Self) -> Self {
        operation("gather", &[self, index], || {
            let dim = self.position(dim.signed());
            bind(Primitive::Gather(dim), [self.clone().with_cuts(self.reach(dim, index)), index.clone()])
        })
    }

    /// This tensor with `source` placed along `dim`: for dimension 1, `out[i, index[i, j]] = source[i, j]`.
    /// Where an index is repeated, the last entry wins, and only it has a derivative.
    ///
    /// # Panics
    /// As [`gather`](Self::gather) does, or unless the source has this dtype and the shape of the index.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1, 2, 3].scatter(0, &tensor![2], &tensor![9]), tensor![1, 2, 9]);
    /// ```
    #[track_caller]
    pub fn scatter(&self, dim: impl Dim, index: &Self, source: &Self) -> Self {
        operation("scatter", &[self, index, source], || self.scattered(dim.signed(), index, source, Combine::Set))
    }

    /// As [`scatter`](Self::scatter), but adds the source, so that repeated indices accumulate.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![0, 0].scatter_add(0, &tensor![1, 1], &tensor![3, 4]), tensor![0, 7]);
    /// ```
    #[track_caller]
    pub fn scatter_add(&self, dim: impl Dim, index: &Self, source: &Self) -> Self {
        operation("scatter_add", &[self, index, source], || self.scattered(dim.signed(), index, source, Combine::Add))
    }

    pub(super) fn scattered(&self, dim: isize, index: &Self, source: &Self, combine: Combine) -> Self {
        let dim = self.position(dim);
        let reach = self.reach(dim, index);
        let operands = [self.clone().with_cuts(reach.clone()), index.clone(), source.clone()];
        let part = bind(Primitive::Scatter { dim, combine, in_place: false }, operands);
        if part.sizes() == self.sizes() { part } else { self.clone().updated(vec![View::Slice(reach)], part) }
    }

    /// The part of this tensor that `index` covers in the dimensions other than `dim`.
    pub(super) fn reach(&self, dim: usize, index: &Self) -> Cuts {
        index.require_index();
        require!(index.ndim() == self.ndim(), Shape, "the index must have as many dimensions as the tensor");
        let cuts = self.sizes().iter().zip(index.sizes()).enumerate().map(|(at, (&size, &len))| {
            require!(at == dim || !len.exceeds(size), Shape, "the index is larger than the tensor in dimension {at}");
            if at == dim { SliceDim::All } else { run(0.into(), len, size) }
        });
        cuts.collect()
    }

    fn require_index(&self) {
        require!(self.dtype() == DType::I64, DType, "indices must be i64; convert them with `to_dtype`");
    }

    /// The entries of dimension `dim` that a vector of indices names. A scalar index counts as a vector of one.
    ///
    /// # Panics
    /// If there is no such dimension, or the index is no i64 vector or has an entry out of range.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[1, 2], [3, 4]].index_select(0, &tensor![1, 1]), tensor![[3, 4], [3, 4]]);
    /// ```
    #[track_caller]
    pub fn index_select(&self, dim: impl Dim, index: &Self) -> Self {
        operation("index_select", &[self, index], || self.gather(dim, &self.spread_index(dim.signed(), index)))
    }

    /// This tensor with entry `i` of `source` added to entry `index[i]`, along `dim`. Repeats accumulate.
    ///
    /// # Panics
    /// As [`index_select`](Self::index_select) does, or unless the source has the type of its result.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[0, 0], [0, 0]].index_add(0, &tensor![1], &tensor![[3, 4]]), tensor![[0, 0], [3, 4]]);
    /// ```
    #[track_caller]
    pub fn index_add(&self, dim: impl Dim, index: &Self, source: &Self) -> Self {
        operation("index_add", &[self, index, source], || {
            let index = self.spread_index(dim.signed(), index);
            require!(source.sizes() == index.sizes(), Shape, "the source must have the shape {:?}", index.sizes());
            self.scatter_add(dim, &index, source)
        })
    }

    /// A vector of indices into dimension `dim`, repeated along this tensor's other dimensions.
    pub(super) fn spread_index(&self, dim: isize, index: &Self) -> Self {
        let (dim, mut shape) = (self.position(dim), Shape::from_slice(self.sizes()));
        require!(index.ndim() <= 1, Shape, "the index must be a vector; for one of any rank, use `gather`");
        shape[dim] = element_count(index.sizes()).or_raise();
        index.spread_along(dim, &shape)
    }

    /// For each index, an i64 vector with a 1 in that place, along a new last dimension.
    ///
    /// # Panics
    /// Unless the indices are i64, and in `0..num_classes`.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![2, 0].one_hot(3), tensor![[0, 0, 1], [1, 0, 0]]);
    /// ```
    #[track_caller]
    pub fn one_hot(&self, num_classes: usize) -> Self {
        operation("one_hot", &[self], || {
            let index = self.unsqueeze(-1);
            let zeros = Self::zeros([self.sizes(), &[num_classes.into()]].concat(), DType::I64);
            zeros.scatter(-1, &index, &index.ones_like())
        })
    }
}
