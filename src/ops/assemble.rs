//! Joining tensors, taking them apart, and laying their elements out anew.

use std::borrow::Borrow;

use super::args::resolve_shape;
use super::operand::Value;
use super::viewing::{Cuts, Viewable, run};
use super::{Dim, IntoShape, Operand, operation};
use crate::error::{OrRaise, raise, require, with_room};
use crate::ir::{Combine, Primitive, Shape, Size, SliceDim, View};
use crate::tensor::{Tensor, bind, composite};

/// A list of tensors or of references, as references.
pub(super) fn borrowed(tensors: &[impl Borrow<Tensor>]) -> Vec<&Tensor> {
    tensors.iter().map(Borrow::borrow).collect()
}

fn first_of<'a>(tensors: &[&'a Tensor]) -> &'a Tensor {
    tensors.first().unwrap_or_else(|| raise!(Value, "it needs at least one tensor"))
}

impl Tensor {
    /// Joins tensors along a dimension that they have.
    ///
    /// # Panics
    /// If there are none, there is no such dimension, or they differ in dtype or in another dimension.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(Tensor::cat(&[tensor![1, 2], tensor![3]], 0), tensor![1, 2, 3]);
    /// ```
    #[track_caller]
    pub fn cat(tensors: &[impl Borrow<Self>], dim: impl Dim) -> Self {
        Self::cat_all(&borrowed(tensors), dim.signed())
    }

    #[track_caller]
    fn cat_all(tensors: &[&Self], dim: isize) -> Self {
        operation("cat", &[], || match (first_of(tensors).position(dim), tensors) {
            (_, &[only]) => only.clone(),
            (dim, _) => bind(Primitive::Cat(dim), tensors.iter().copied().cloned()),
        })
    }

    /// Joins tensors along a new dimension, which is dimension `dim` of the result.
    ///
    /// # Panics
    /// If there are none, the result has no such dimension, or they differ in dtype or shape.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(Tensor::stack(&[tensor![1, 2], tensor![3, 4]], 1), tensor![[1, 3], [2, 4]]);
    /// ```
    #[track_caller]
    pub fn stack(tensors: &[impl Borrow<Self>], dim: impl Dim) -> Self {
        Self::stack_all(&borrowed(tensors), dim.signed())
    }

    #[track_caller]
    fn stack_all(tensors: &[&Self], dim: isize) -> Self {
        operation("stack", &[], || {
            let leader = first_of(tensors);
            for (at, tensor) in tensors.iter().enumerate() {
                let (first, other) = (leader.ty(), tensor.ty());
                let dtypes_meet = tensor.dtype_beside(leader) == leader.dtype_beside(tensor);
                require!(other.shape == first.shape, Shape, "tensor 0 is {first}, but tensor {at} is {other}");
                require!(dtypes_meet, DType, "tensor 0 is {first}, but tensor {at} is {other}");
            }
            Self::cat(&tensors.iter().map(|tensor| tensor.unsqueeze(dim)).collect::<Vec<_>>(), dim)
        })
    }

    /// Cuts dimension `dim` into parts of the given sizes.
    ///
    /// # Panics
    /// If there is no such dimension, or the sizes do not add up to its size.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1, 2, 3].split([1, 2], 0), [tensor![1], tensor![2, 3]]);
    /// ```
    #[track_caller]
    pub fn split(&self, sizes: impl IntoShape, dim: impl Dim) -> Vec<Self> {
        operation("split", &[self], || {
            let (sizes, dim) = (resolve_shape(sizes).or_raise(), self.position(dim.signed()));
            let (total, size) = (sizes.iter().fold(Size::ZERO, |total, &len| total + len), self.sizes()[dim]);
            require!(total == size, Shape, "the sizes {sizes:?} add up to {total}, not {size}");
            let starts = sizes.iter().scan(Size::ZERO, |next, &len| Some(std::mem::replace(next, *next + len)));
            starts.zip(&sizes).map(|(start, &len)| self.clone().narrowed(dim, start, len)).collect()
        })
    }

    /// The `N` entries of the first dimension, for a pattern to take apart.
    ///
    /// # Panics
    /// Unless there are that many.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let [position, velocity] = tensor![1.0, 2.0].unpack();
    /// assert_eq!(position + velocity, Tensor::scalar(3.0));
    /// ```
    #[track_caller]
    pub fn unpack<const N: usize>(&self) -> [Self; N] {
        operation("unpack", &[self], || {
            require!(self.size(0) == N, Shape, "the pattern has {N} entries, but the tensor has {}", self.size(0));
            std::array::from_fn(|index| self.at(index))
        })
    }

    /// Each entry of dimension `dim`: the reverse of [`stack`](Self::stack).
    ///
    /// # Panics
    /// If there is no such dimension, or its size is dynamic.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[1, 2], [3, 4]].unbind(1), [tensor![1, 3], tensor![2, 4]]);
    /// ```
    #[track_caller]
    pub fn unbind(&self, dim: impl Dim) -> Vec<Self> {
        operation("unbind", &[self], || {
            let Some(count) = self.size(dim).get() else {
                raise!(Transform, "the number of results cannot be dynamic; use `vmap` or `scan`");
            };
            let mut entries = with_room(count).or_raise();
            entries.extend((0..count).map(|index| self.select(dim, index)));
            entries
        })
    }

    /// Moves the entries of dimension `dim` on by `shift` places. Those that leave one end enter at the other.
    ///
    /// # Panics
    /// If there is no such dimension.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1, 2, 3].roll(1, 0), tensor![3, 1, 2]);
    /// ```
    #[track_caller]
    pub fn roll(&self, shift: isize, dim: impl Dim) -> Self {
        operation("roll", &[self], || {
            let size = self.size(dim);
            let Some(length) = size.get() else {
                return self.index_select(dim, &(Self::iota(size) - shift as i64).remainder(size));
            };
            match shift.checked_rem_euclid(length.cast_signed()).map(isize::unsigned_abs) {
                None | Some(0) => self.clone(),
                Some(moved) => {
                    let rest = length - moved;
                    Self::cat(&[self.narrow(dim, rest, moved), self.narrow(dim, 0, rest)], dim)
                }
            }
        })
    }

    /// Tiles this tensor `repeats[i]` times along dimension `i`. Extra entries add leading dimensions.
    ///
    /// # Panics
    /// If there are fewer entries than dimensions, or one is negative.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1, 2].repeat([1, 2]), tensor![[1, 2, 1, 2]]);
    /// ```
    #[track_caller]
    pub fn repeat(&self, repeats: impl IntoShape) -> Self {
        operation("repeat", &[self], || {
            let repeats = resolve_shape(repeats).or_raise();
            require!(repeats.len() >= self.ndim(), Shape, "{repeats:?} lacks an entry for each dimension");
            let sizes = self.sizes_at_rank(repeats.len());
            let pairs = || repeats.iter().zip(&sizes);
            self.reshape(sizes.iter().flat_map(|&size| [Size::ONE, size]).collect::<Shape>())
                .expand(pairs().flat_map(|(&count, &size)| [count, size]).collect::<Shape>())
                .reshape(pairs().map(|(&count, &size)| count * size).collect::<Shape>())
        })
    }

    /// The shape, with ones in front up to `ndim` dimensions.
    pub(super) fn sizes_at_rank(&self, ndim: usize) -> Shape {
        (self.ndim()..ndim).map(|_| Size::ONE).chain(self.sizes().iter().copied()).collect()
    }

    /// Surrounds this tensor with `value`. `widths` gives the number of entries before and after the last
    /// dimension, then those of the one before it, and so on. A negative width crops.
    ///
    /// # Panics
    /// If the widths are not pairs for existing dimensions, more is cropped than there is, or the value
    /// would promote the dtype.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1, 2, 3].pad([2, -1], 0), tensor![0, 0, 1, 2]);
    /// ```
    #[track_caller]
    pub fn pad(&self, widths: impl AsRef<[isize]>, value: impl Operand) -> Self {
        operation("pad", &[self], || self.padded(widths.as_ref(), Value::of(value).into_elements(self.dtype())))
    }

    fn padded(&self, widths: &[isize], value: Self) -> Self {
        let (pairs, unpaired) = widths.as_chunks();
        require!(unpaired.is_empty(), Value, "the widths {widths:?} are not in pairs");
        require!(pairs.len() <= self.ndim(), Shape, "the widths {widths:?} are for more dimensions than there are");
        let (mut kept, mut place) =
            (Cuts::from_elem(SliceDim::All, self.ndim()), Cuts::from_elem(SliceDim::All, self.ndim()));
        let mut shape = Shape::from_slice(self.sizes());
        let added = |width: isize| Size::from(width.max(0).unsigned_abs());
        let cropped = |width: isize| added(width.saturating_neg());
        for (dim, &[before, after]) in (0..self.ndim()).rev().zip(pairs) {
            let (size, lost) = (shape[dim], cropped(before) + cropped(after));
            require!(!lost.exceeds(size), Shape, "cannot crop {lost} entries from dimension {dim}");
            shape[dim] = added(before) + (size - lost) + added(after);
            kept[dim] = run(cropped(before), size - lost, size);
            place[dim] = run(added(before), size - lost, shape[dim]);
        }
        let inner = self.clone().with_cuts(kept);
        if *shape == *inner.sizes() { inner } else { value.expand(shape).updated(vec![View::Slice(place)], inner) }
    }

    /// This tensor, with `value` for the part that `path` shows.
    pub(super) fn updated(self, path: Vec<View>, value: Self) -> Self {
        bind(Primitive::Update { path, combine: Combine::Set, in_place: false }, [self, value])
    }

    /// Square matrices with the last dimension on their diagonal, and zeros elsewhere.
    ///
    /// # Panics
    /// For a scalar.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1, 2].diag_embed(), tensor![[1, 0], [0, 2]]);
    /// ```
    #[track_caller]
    pub fn diag_embed(&self) -> Self {
        operation("diag_embed", &[self], || self.embedded(0))
    }

    /// Square matrices, with rows along `dim1` and columns along `dim2` of the result, that have the last
    /// dimension `offset` above their diagonal: the reverse of [`diagonal_at`](Self::diagonal_at).
    ///
    /// # Panics
    /// For a scalar, if a dimension is out of range, or if the two are the same.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![7].diag_embed_at(1, 0, 1), tensor![[0, 7], [0, 0]]);
    /// ```
    #[track_caller]
    pub fn diag_embed_at(&self, offset: isize, dim1: impl Dim, dim2: impl Dim) -> Self {
        operation("diag_embed_at", &[self], || self.embedded(offset).movedim([-2, -1], [dim1.signed(), dim2.signed()]))
    }

    fn embedded(&self, offset: isize) -> Self {
        let &[ref batch @ .., len] = self.sizes() else { raise!(Shape, "it takes a vector or a batch of them") };
        let (skipped, mut path) = (Size::from(offset.unsigned_abs()), vec![View::Diagonal]);
        let side = len + skipped;
        if offset != 0 {
            let (top, left) = if offset > 0 { (Size::ZERO, skipped) } else { (skipped, Size::ZERO) };
            let cuts = batch.iter().map(|_| SliceDim::All).chain([run(top, len, side), run(left, len, side)]);
            path.insert(0, View::Slice(cuts.collect()));
        }
        self.new_zeros([batch, &[side, side]].concat()).updated(path, self.clone())
    }

    /// The diagonal matrix of a vector, or the diagonal of a matrix.
    ///
    /// # Panics
    /// For any other rank.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1, 2].diag(), tensor![[1, 0], [0, 2]]);
    /// assert_eq!(tensor![[1, 2], [3, 4]].diag(), tensor![1, 4]);
    /// ```
    #[track_caller]
    pub fn diag(&self) -> Self {
        operation("diag", &[self], || match self.ndim() {
            1 => self.diag_embed(),
            2 => self.diagonal(),
            _ => raise!(Shape, "it takes a vector or a matrix; for batches, use `diag_embed` or `diagonal`"),
        })
    }

    /// Zeroes what lies more than `diagonal` places above the diagonal of the last two dimensions.
    /// What is zeroed has no part in a derivative, even if it is NaN.
    ///
    /// # Panics
    /// If there are fewer than two dimensions.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[1, 2], [3, 4]].tril(0), tensor![[1, 0], [3, 4]]);
    /// ```
    #[track_caller]
    pub fn tril(&self, diagonal: isize) -> Self {
        operation("tril", &[self], || self.triangle(diagonal, |column, edge| column.le(edge)))
    }

    /// Zeroes what lies less than `diagonal` places above the diagonal of the last two dimensions.
    /// What is zeroed has no part in a derivative, even if it is NaN.
    ///
    /// # Panics
    /// If there are fewer than two dimensions.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[1, 2], [3, 4]].triu(1), tensor![[0, 2], [0, 0]]);
    /// ```
    #[track_caller]
    pub fn triu(&self, diagonal: isize) -> Self {
        operation("triu", &[self], || self.triangle(diagonal, |column, edge| column.ge(edge)))
    }

    /// `keeps` compares each column with the column in which the edge meets each row.
    fn triangle(&self, diagonal: isize, keeps: fn(Self, Self) -> Self) -> Self {
        let &[.., rows, columns] = self.sizes() else { raise!(Shape, "it takes a matrix or a batch of them") };
        composite([self], (rows, columns, diagonal, keeps), |[x], &(rows, columns, diagonal, keeps)| {
            let edge = Self::iota(rows).unsqueeze(1) + (diagonal as i64).min(i64::MAX / 2);
            keeps(Self::iota(columns), edge).if_else(x, false)
        })
    }

    /// For each vector, its entries at every point of the grid that all span. Vector `i` runs along
    /// dimension `i`, which is NumPy's `indexing="ij"`.
    ///
    /// # Panics
    /// If a tensor is not a vector.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let grid = Tensor::meshgrid(&[tensor![1, 2], tensor![3, 4]]);
    /// assert_eq!(grid, [tensor![[1, 1], [2, 2]], tensor![[3, 4], [3, 4]]]);
    /// ```
    #[track_caller]
    pub fn meshgrid(vectors: &[impl Borrow<Self>]) -> Vec<Self> {
        let vectors = borrowed(vectors);
        operation("meshgrid", &[], || {
            let length = |vector: &&Self| match vector.sizes() {
                &[length] => length,
                _ => raise!(Shape, "it takes vectors, not {}", vector.ty()),
            };
            let grid: Shape = vectors.iter().map(length).collect();
            vectors.iter().enumerate().map(|(dim, vector)| vector.spread_along(dim, &grid)).collect()
        })
    }

    /// This vector along dimension `dim` of `shape`, and repeated along the others.
    pub(super) fn spread_along(&self, dim: usize, shape: &[Size]) -> Self {
        let mut line = Shape::from_elem(Size::ONE, shape.len());
        line[dim] = shape[dim];
        self.reshape(line).expand(shape)
    }
}
