//! Reading and writing entries by index: by numbers, and by tensors of indices.

use super::args::resolve_shape;
use super::operand::Value;
use super::viewing::{Cuts, Viewable, run};
use super::{Dim, IntoShape, Operand, operation};
use crate::error::{OrRaise, require};
use crate::ir::{Combine, DType, Primitive, Scalar, Shape, Size, SliceDim, View, element_count};
use crate::tensor::{Cost, Tensor, bind, composite, composite_of_list, listed};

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

mod sealed {
    use super::Tensor;

    pub trait Position {
        fn entry_of(self, x: &Tensor) -> Tensor;
    }
}

/// What [`Tensor::at`] takes: an integer, or a tensor of them. Negative counts from the end.
#[diagnostic::on_unimplemented(
    note = "`at` takes an integer or an i64 tensor; for a range use `slice(s![..])`, and for several tensors `index`"
)]
pub trait Position: sealed::Position {}

impl<D: Dim> Position for D {}
impl<D: Dim> sealed::Position for D {
    #[inline]
    fn entry_of(self, x: &Tensor) -> Tensor {
        x.clone().selected(0, self.signed())
    }
}

impl Position for &Tensor {}
impl sealed::Position for &Tensor {
    fn entry_of(self, x: &Tensor) -> Tensor {
        x.take(0, self)
    }
}

impl Position for Tensor {}
impl sealed::Position for Tensor {
    fn entry_of(self, x: &Tensor) -> Tensor {
        x.take(0, &self)
    }
}

impl Tensor {
    /// NumPy's `x[i, j, ..]`: the indices broadcast together, and their dimensions replace one leading dimension for
    /// each of them.
    ///
    /// # Panics
    /// If there are no indices or more than dimensions; if they are not i64, do not broadcast, or are out of range.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[1, 2], [3, 4]].index(&[&tensor![0, -1], &tensor![1, 0]]), tensor![2, 3]);
    /// ```
    #[track_caller]
    pub fn index(&self, indices: &[&Self]) -> Self {
        operation("index", &[&[self], indices].concat(), || {
            let operands = [&[self], indices].concat();
            composite_of_list(Cost::PASSES, &operands, (), |all, ()| {
                listed([all[0].read_at(&all[0].places(&all[1..]))])
            })
            .remove(0)
        })
    }

    /// A copy with `x[i, j, ..] = values`, which broadcast to what [`index`](Self::index) gives. Where a place is
    /// repeated, the last value wins, and only it has a derivative.
    ///
    /// # Panics
    /// As [`index`](Self::index) does, or if the values do not broadcast or would promote the dtype.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1, 2, 3].index_put(&[&tensor![0, -1]], 9), tensor![9, 2, 9]);
    /// ```
    #[track_caller]
    pub fn index_put(&self, indices: &[&Self], values: impl Operand) -> Self {
        operation("index_put", &[&[self], indices].concat(), || self.put(indices, Value::of(values), Combine::Set))
    }

    /// As [`index_put`](Self::index_put), but adds the values, so that repeated places accumulate.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![0, 0].index_put_add(&[&tensor![1, -1]], tensor![3, 4]), tensor![0, 7]);
    /// ```
    #[track_caller]
    pub fn index_put_add(&self, indices: &[&Self], values: impl Operand) -> Self {
        operation("index_put_add", &[&[self], indices].concat(), || self.put(indices, Value::of(values), Combine::Add))
    }

    fn put(&self, indices: &[&Self], values: Value, combine: Combine) -> Self {
        let values = values.into_elements(self.dtype());
        let steps = |all: &[&Self], combine: &Combine| {
            listed([all[0].written_at(&all[0].places(&all[2..]), Value::of(all[1]), *combine)])
        };
        composite_of_list(Cost::PASSES, &[&[self, &values], indices].concat(), combine, steps).remove(0)
    }

    /// The entries of dimension `dim` that `index` names. The dimensions of the index replace that one.
    ///
    /// # Panics
    /// If there is no such dimension, or the index is not i64 or is out of range.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![10, 20, 30].take(0, &tensor![[0, -1], [1, 1]]), tensor![[10, 30], [20, 20]]);
    /// ```
    #[track_caller]
    pub fn take(&self, dim: impl Dim, index: &Self) -> Self {
        operation("take", &[self, index], || self.taken(dim.signed(), &index.counted_from_start(self.size(dim))))
    }

    /// As [`take`](Self::take), where an index beyond an end means that end. So -1 means 0.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![10, 20, 30].take_clipped(0, &tensor![-1, 5]), tensor![10, 30]);
    /// ```
    #[track_caller]
    pub fn take_clipped(&self, dim: impl Dim, index: &Self) -> Self {
        operation("take_clipped", &[self, index], || {
            let last = Self::of_operand(self.size(dim)) - 1;
            self.taken(dim.signed(), &index.as_indices().minimum(last).relu())
        })
    }

    /// As [`take`](Self::take), with each index modulo the size.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![10, 20, 30].take_wrapped(0, &tensor![-4, 4]), tensor![30, 20]);
    /// ```
    #[track_caller]
    pub fn take_wrapped(&self, dim: impl Dim, index: &Self) -> Self {
        operation("take_wrapped", &[self, index], || {
            let period = if self.size(dim) == 0 { Size::ONE } else { self.size(dim) };
            self.taken(dim.signed(), &index.as_indices().remainder(period))
        })
    }

    /// As [`take`](Self::take), with `fill` where an index is out of range. It must not promote the dtype.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![10, 20, 30].take_or(0, &tensor![-1, 3], 0), tensor![30, 0]);
    /// ```
    #[track_caller]
    pub fn take_or(&self, dim: impl Dim, index: &Self, fill: impl Operand) -> Self {
        operation("take_or", &[self, index], || self.taken_or(self.position(dim.signed()), index, Value::of(fill)))
    }

    fn taken_or(&self, dim: usize, index: &Self, fill: Value) -> Self {
        let (before, size, after) = (&self.sizes()[..dim], self.sizes()[dim], &self.sizes()[dim + 1..]);
        let index = index.counted_from_start(size);
        let is_outside = index.lt(0) | index.ge(size);
        let found = match size.get() {
            Some(0) => self.new_zeros([before, index.sizes(), after].concat()),
            _ => self.taken(dim.cast_signed(), &is_outside.if_else(0, index)),
        };
        found.masked_fill(&is_outside.with_trailing(after.len()), fill)
    }

    /// The window of these `sizes` that begins at `starts`, which are scalars, one for each leading dimension.
    ///
    /// # Panics
    /// Unless there is an i64 scalar for each size, and a dimension; if the window does not fit.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1, 2, 3, 4].dynamic_slice(&[&Tensor::scalar(1)], [2]), tensor![2, 3]);
    /// ```
    #[track_caller]
    pub fn dynamic_slice(&self, starts: &[&Self], sizes: impl IntoShape) -> Self {
        operation("dynamic_slice", &[self], || {
            let sizes = resolve_shape(sizes).or_raise();
            require!(sizes.len() == starts.len(), Shape, "{} starts need as many sizes, not {sizes:?}", starts.len());
            match self.known_window(starts, &sizes) {
                Some(cuts) => self.clone().with_cuts(cuts),
                None => self.read_at(&self.window(starts, &sizes)),
            }
        })
    }

    /// A copy with `update` in the window that begins at `starts`, as for [`dynamic_slice`](Self::dynamic_slice).
    ///
    /// # Panics
    /// As `dynamic_slice` does, or unless the update has this rank and dtype, and spans the dimensions without a start.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1, 2, 3].dynamic_update_slice(&tensor![8, 9], &[&Tensor::scalar(-2)]), tensor![1, 8, 9]);
    /// ```
    #[track_caller]
    pub fn dynamic_update_slice(&self, update: &Self, starts: &[&Self]) -> Self {
        operation("dynamic_update_slice", &[self, update], || {
            self.require_dtype_of(update);
            let fits =
                update.ndim() == self.ndim() && update.sizes().get(starts.len()..) == self.sizes().get(starts.len()..);
            require!(fits, Shape, "the update must have the tensor's rank, and its sizes where there is no start");
            if starts.is_empty() {
                return update.clone();
            }
            match self.known_window(starts, update.sizes()) {
                Some(cuts) => {
                    self.clone().updated(vec![View::Slice(cuts)], Value::of(update).into_elements(self.dtype()))
                }
                None => self.written_at(&self.window(starts, update.sizes()), Value::of(update), Combine::Set),
            }
        })
    }

    /// Each index, counted from the start of its dimension.
    fn places(&self, indices: &[&Self]) -> Vec<Self> {
        let count = indices.len();
        require!(count > 0, Value, "it needs at least one index");
        require!(count <= self.ndim(), Dim, "there are {count} indices, but only {} dimensions", self.ndim());
        indices.iter().zip(self.sizes()).map(|(index, &size)| index.counted_from_start(size)).collect()
    }

    /// The window as a slice, if the starts are numbers that can be read, and it fits.
    fn known_window(&self, starts: &[&Self], sizes: &[Size]) -> Option<Cuts> {
        let mut cuts = Cuts::from_elem(SliceDim::All, self.ndim());
        for (dim, (start, &len)) in starts.iter().zip(sizes).enumerate() {
            let Scalar::I64(start) = start.on_host().filter(|_| start.ndim() == 0)?.first() else { return None };
            let size = self.sizes().get(dim)?.get()?;
            let first = usize::try_from(if start < 0 { start + size as i64 } else { start }).ok()?;
            cuts[dim] = (first <= size.checked_sub(len.get()?)?).then(|| run(first.into(), len, size.into()))?;
        }
        Some(cuts)
    }

    /// The places of a window, as indices that broadcast to it.
    fn window(&self, starts: &[&Self], sizes: &[Size]) -> Vec<Self> {
        let along = |(dim, start): (usize, Self)| {
            require!(start.ndim() == 0, Shape, "start {dim} is {}, not a scalar; for many, use `vmap`", start.ty());
            require!(!sizes[dim].exceeds(self.sizes()[dim]), Shape, "the window is larger than dimension {dim}");
            (start + Self::iota(sizes[dim])).with_trailing(starts.len() - dim - 1)
        };
        self.places(starts).into_iter().enumerate().map(along).collect()
    }

    /// This tensor with a leading dimension for each of `places` merged into one, and the index into that.
    fn merged_with(&self, places: &[Self]) -> (Self, Self) {
        if let [only] = places {
            return (self.clone(), only.clone());
        }
        let checked =
            places.iter().zip(self.sizes()).enumerate().map(|(dim, (at, &size))| (at.checked(dim, size), size));
        let merged = checked.fold(Self::scalar(0_i64), |merged, (place, size)| merged * size + place);
        (self.flatten(0, places.len() - 1), merged)
    }

    fn read_at(&self, places: &[Self]) -> Self {
        let (rows, index) = self.merged_with(places);
        rows.taken(0, &index)
    }

    fn written_at(&self, places: &[Self], values: Value, combine: Combine) -> Self {
        let (rows, index) = self.merged_with(places);
        let values = values.into_elements(self.dtype()).expand([index.sizes(), &rows.sizes()[1..]].concat());
        let index = rows.spread_index(0, &index.as_vector());
        rows.scattered(0, &index, &values.reshape(index.sizes()), combine).reshape(self.sizes())
    }

    pub(crate) fn taken(&self, dim: isize, index: &Self) -> Self {
        let dim = self.position(dim);
        let shape = [&self.sizes()[..dim], index.sizes(), &self.sizes()[dim + 1..]].concat();
        self.index_select(dim, &index.as_vector()).reshape(shape)
    }

    pub(super) fn as_indices(&self) -> &Self {
        require!(self.dtype() != DType::Bool, DType, "a mask is no index; use `if_else`, or `nonzero` for its places");
        require!(self.dtype() == DType::I64, DType, "indices must be i64; convert them with `to_dtype`");
        self
    }

    /// These indices into `size` entries. One that is out of range stays as the user wrote it, for the error.
    fn counted_from_start(&self, size: Size) -> Self {
        composite([self.as_indices()], size, |[index], &size| {
            let shifted = index + size;
            (index.lt(0) & shifted.ge(0)).if_else(shifted, index)
        })
    }

    /// These indices, or an error that names `dim` unless all are in `0..size`. A gather from zeros is the test.
    pub(crate) fn checked(&self, dim: usize, size: Size) -> Self {
        let shape: Shape = (0..dim).map(|_| Size::ONE).chain([size]).collect();
        self + Self::scalar(0_i64).expand(shape).taken(dim.cast_signed(), self).reshape(self.sizes())
    }

    /// With `count` more dimensions of size 1 at the end, so that it broadcasts against leading dimensions.
    pub(crate) fn with_trailing(&self, count: usize) -> Self {
        self.reshape(self.sizes().iter().copied().chain((0..count).map(|_| Size::ONE)).collect::<Shape>())
    }

    /// An operand as a tensor of its own dtype.
    pub(crate) fn of_operand(operand: impl Operand) -> Self {
        match Value::of(operand) {
            Value::Tensor(tensor) => tensor,
            Value::Number(number) => Self::from_scalar(number),
        }
    }
}
