//! Operations that show a tensor's elements under another shape. They copy nothing, but for a reshape
//! that strides cannot express.

use ndarray::SliceInfoElem;
use smallvec::smallvec;

use super::args::{AxisList, Lengths, resolve_dim};
use super::viewing::{Viewable, range};
use super::{Axes, Dim, Extent, IntoShape, Position, Slicing, operation};
use crate::error::{OrRaise, require};
use crate::ir::{Dims, Shape, Size, SliceDim, View, Window, element_count};
use crate::tensor::Tensor;

impl Tensor {
    /// The length of a dimension, which is symbolic if a trace has left it dynamic.
    ///
    /// # Panics
    /// If there is no such dimension.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(Tensor::zeros([2, 3], DType::F64).size(-1).get(), Some(3));
    /// ```
    #[track_caller]
    pub fn size(&self, dim: impl Dim) -> Size {
        operation("size", &[self], || self.sizes()[self.position(dim.signed())])
    }

    /// The same elements in row-major order, under another shape, which may have one `-1`.
    ///
    /// # Panics
    /// If the shape holds another number of elements.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1, 2, 3, 4].reshape([-1, 2]), tensor![[1, 2], [3, 4]]);
    /// ```
    #[track_caller]
    pub fn reshape(&self, shape: impl IntoShape) -> Self {
        operation("reshape", &[self], || self.clone().reshaped(&shape.lengths()))
    }

    /// Merges the dimensions from `start` to `end`, both included.
    ///
    /// # Panics
    /// If either is out of range, or `start` comes after `end`.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(Tensor::zeros([2, 3, 4], DType::F64).flatten(1, -1).shape(), [2, 12]);
    /// ```
    #[track_caller]
    pub fn flatten(&self, start: impl Dim, end: impl Dim) -> Self {
        operation("flatten", &[self], || {
            let (start, end) = (self.position(start.signed()), self.position(end.signed()));
            require!(start <= end, Dim, "the first dimension, {start}, comes after the last, {end}");
            let mut shape = Shape::from_slice(self.sizes());
            shape[end] = element_count(&shape[start..=end]).or_raise();
            shape.drain(start..end);
            self.clone().with_shape(shape)
        })
    }

    /// Broadcasts to `shape`, where `-1` keeps a size.
    ///
    /// # Panics
    /// If the shape has fewer dimensions, or changes a size that is not 1.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1, 2].expand([2, -1]), tensor![[1, 2], [1, 2]]);
    /// ```
    #[track_caller]
    pub fn expand(&self, shape: impl IntoShape) -> Self {
        operation("expand", &[self], || self.expanded(&shape.lengths()))
    }

    fn expanded(&self, Lengths(lengths): &Lengths) -> Self {
        let sizes = lengths.iter().enumerate().map(|(dim, length)| {
            let own = (dim + self.ndim()).checked_sub(lengths.len()).filter(|_| length.is_open());
            own.map_or_else(|| length.size().or_raise(), |dim| self.sizes()[dim])
        });
        let shape: Shape = sizes.collect();
        if *shape == *self.sizes() { self.clone() } else { self.clone().viewed(View::Expand(shape)) }
    }

    /// Inserts a dimension of size 1, which is dimension `dim` of the result.
    ///
    /// # Panics
    /// If the result has no such dimension.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1, 2].unsqueeze(-1), tensor![[1], [2]]);
    /// ```
    #[track_caller]
    pub fn unsqueeze(&self, dim: impl Dim) -> Self {
        operation("unsqueeze", &[self], || {
            let mut shape = Shape::from_slice(self.sizes());
            shape.insert(resolve_dim(dim, self.ndim() + 1).or_raise(), Size::ONE);
            self.clone().with_shape(shape)
        })
    }

    /// Removes those of `dims` that have size 1; `squeeze(..)` removes all such. A dynamic size stays.
    ///
    /// # Panics
    /// If a dimension is out of range or repeated.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(Tensor::zeros([1, 2, 1], DType::F64).squeeze([0, 1]).shape(), [2, 1]);
    /// ```
    #[track_caller]
    pub fn squeeze(&self, dims: impl Axes) -> Self {
        operation("squeeze", &[self], || self.clone().squeezed(&dims.list().plain_positions(self.ndim())))
    }

    pub(super) fn squeezed(self, dims: &[usize]) -> Self {
        let stays = |&(dim, &size): &(usize, &Size)| size != 1 || !dims.contains(&dim);
        let shape = self.sizes().iter().enumerate().filter(stays).map(|(_, &size)| size).collect();
        self.with_shape(shape)
    }

    /// Reorders the dimensions: dimension `i` of the result is `dims[i]`.
    ///
    /// # Panics
    /// Unless each dimension is named once.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(Tensor::zeros([2, 3, 4], DType::F64).permute([2, 0, 1]).shape(), [4, 2, 3]);
    /// ```
    #[track_caller]
    pub fn permute(&self, dims: impl Axes) -> Self {
        operation("permute", &[self], || self.clone().permuted(dims.list().plain_positions(self.ndim())))
    }

    /// Swaps two dimensions.
    ///
    /// # Panics
    /// If either is out of range.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(Tensor::zeros([2, 3, 4], DType::F64).transpose(0, -1).shape(), [4, 3, 2]);
    /// ```
    #[track_caller]
    pub fn transpose(&self, a: impl Dim, b: impl Dim) -> Self {
        operation("transpose", &[self], || self.clone().transposed(a.signed(), b.signed()))
    }

    /// Swaps the last two dimensions.
    ///
    /// # Panics
    /// If there are fewer than two.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[1, 2]].t(), tensor![[1], [2]]);
    /// ```
    #[track_caller]
    pub fn t(&self) -> Self {
        operation("t", &[self], || self.clone().transposed(-2, -1))
    }

    /// Moves each dimension of `source` to its place in `destination`. The others keep their order.
    ///
    /// # Panics
    /// If a dimension is out of range or repeated, or the two lists differ in length.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(Tensor::zeros([2, 3, 4], DType::F64).movedim(0, -1).shape(), [3, 4, 2]);
    /// ```
    #[track_caller]
    pub fn movedim(&self, source: impl Axes, destination: impl Axes) -> Self {
        operation("movedim", &[self], || self.moved(&source.list(), &destination.list()))
    }

    fn moved(&self, source: &AxisList, destination: &AxisList) -> Self {
        let (from, to) = (source.plain_positions(self.ndim()), destination.plain_positions(self.ndim()));
        require!(from.len() == to.len(), Dim, "the dimensions {from:?} need as many places, not {to:?}");
        let mut dims: Dims = (0..self.ndim()).filter(|dim| !from.contains(dim)).collect();
        for place in 0..self.ndim() {
            if let Some(at) = to.iter().position(|&dim| dim == place) {
                dims.insert(place, from[at]);
            }
        }
        self.clone().permuted(dims)
    }

    /// Entry `index` of the first dimension. For a tensor of indices it is [`take`](Self::take), which copies.
    ///
    /// # Panics
    /// If there is no such entry.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[1, 2], [3, 4]].at(-1), tensor![3, 4]);
    /// assert_eq!(tensor![10, 20, 30].at(&tensor![2, 0]), tensor![30, 10]);
    /// ```
    #[track_caller]
    pub fn at(&self, index: impl Position) -> Self {
        operation("at", &[self], || index.entry_of(self))
    }

    /// Entry `index` of dimension `dim`.
    ///
    /// # Panics
    /// If there is no such dimension or entry.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[1, 2], [3, 4]].select(1, 0), tensor![1, 3]);
    /// ```
    #[track_caller]
    pub fn select(&self, dim: impl Dim, index: impl Dim) -> Self {
        operation("select", &[self], || self.clone().selected(dim.signed(), index.signed()))
    }

    /// `length` entries of dimension `dim`, from `start` on. A negative start counts from the end.
    ///
    /// # Panics
    /// If there is no such dimension, or the entries are out of range.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1, 2, 3, 4].narrow(0, -3, 2), tensor![2, 3]);
    /// ```
    #[track_caller]
    pub fn narrow(&self, dim: impl Dim, start: impl Extent, length: impl Extent) -> Self {
        operation("narrow", &[self], || {
            let dim = self.position(dim.signed());
            let start = start.length().place_in(self.sizes()[dim]).or_raise();
            self.clone().narrowed(dim, start, length.length().size().or_raise())
        })
    }

    /// The part that an [`s![..]`](crate::s) names. Dimensions past its last entry are taken whole.
    ///
    /// # Panics
    /// If it has too many entries, or an index or bound is out of range.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[1, 2, 3], [4, 5, 6]].slice(s![1, ..;2]), tensor![4, 6]);
    /// ```
    #[track_caller]
    pub fn slice(&self, slice: impl Slicing) -> Self {
        self.slice_by(slice.ends())
    }

    // Each rank of `s![..]` has a type of its own, and all share this body.
    #[track_caller]
    fn slice_by(&self, elements: [&[SliceInfoElem]; 2]) -> Self {
        operation("slice", &[self], || self.clone().sliced(elements))
    }

    /// Reverses the order of the entries along `dims`.
    ///
    /// # Panics
    /// If a dimension is out of range or repeated.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[1, 2], [3, 4]].flip(1), tensor![[2, 1], [4, 3]]);
    /// ```
    #[track_caller]
    pub fn flip(&self, dims: impl Axes) -> Self {
        operation("flip", &[self], || {
            let dims = dims.list().plain_positions(self.ndim());
            let cut = |(dim, &size)| if dims.contains(&dim) { range(0, None, -1, size) } else { SliceDim::All };
            self.clone().with_cuts(self.sizes().iter().enumerate().map(cut).collect())
        })
    }

    /// The main diagonal of the last two dimensions, which need not be of one size.
    ///
    /// # Panics
    /// If there are fewer than two dimensions.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[1, 2], [3, 4]].diagonal(), tensor![1, 4]);
    /// ```
    #[track_caller]
    pub fn diagonal(&self) -> Self {
        operation("diagonal", &[self], || self.clone().on_diagonal(0))
    }

    /// The diagonal that lies `offset` above the main one, with rows along `dim1` and columns along
    /// `dim2`. It becomes the last dimension.
    ///
    /// # Panics
    /// If a dimension is out of range, or the two are the same.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[1, 2, 3], [4, 5, 6]].diagonal_at(1, 0, 1), tensor![2, 6]);
    /// ```
    #[track_caller]
    pub fn diagonal_at(&self, offset: isize, dim1: impl Dim, dim2: impl Dim) -> Self {
        operation("diagonal_at", &[self], || {
            let dims = AxisList::of([dim1.signed(), dim2.signed()]).positions(self.ndim());
            self.clone().with_last(&dims).on_diagonal(offset)
        })
    }

    /// Windows of `size` entries along `dim`, `step` apart. Each lies along a new last dimension.
    ///
    /// # Panics
    /// If there is no such dimension, a window does not fit into it, or the step is 0.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1, 2, 3].unfold(0, 2, 1), tensor![[1, 2], [2, 3]]);
    /// ```
    #[track_caller]
    pub fn unfold(&self, dim: impl Dim, size: usize, step: usize) -> Self {
        operation("unfold", &[self], || {
            let dim = self.position(dim.signed());
            let windows = View::Windows(smallvec![Window { size, step, dilation: 1 }]);
            self.clone().with_last(&[dim]).viewed(windows).movedim(-2, dim)
        })
    }
}
