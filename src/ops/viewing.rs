//! From the user's arguments to [`View`]s, for tensors and for windows to write through alike.

use ndarray::SliceInfoElem;
use smallvec::SmallVec;

use super::args::{Length, Lengths, resolve_dim};
use crate::error::{OrRaise, raise, require};
use crate::ir::{Dims, Primitive, Shape, Size, SliceDim, View, element_count};
use crate::tensor::{Tensor, bind};

pub(super) type Cuts = SmallVec<[SliceDim; 2]>;

/// Something of which views can be taken. A view that would change nothing is left out.
pub(super) trait Viewable: Sized {
    fn extents(&self) -> &[Size];

    fn viewed(self, view: View) -> Self;

    /// The position of a dimension that may count from the end.
    fn position(&self, dim: isize) -> usize {
        resolve_dim(dim, self.extents().len()).or_raise()
    }

    fn with_shape(self, shape: Shape) -> Self {
        if *shape == *self.extents() { self } else { self.viewed(View::Reshape(shape)) }
    }

    fn reshaped(self, lengths: &Lengths) -> Self {
        let shape = element_count(self.extents()).and_then(|count| lengths.holding(count)).or_raise();
        self.with_shape(shape)
    }

    fn permuted(self, dims: Dims) -> Self {
        if dims.iter().copied().eq(0..self.extents().len()) { self } else { self.viewed(View::Permute(dims)) }
    }

    fn transposed(self, a: isize, b: isize) -> Self {
        let mut dims: Dims = (0..self.extents().len()).collect();
        dims.swap(self.position(a), self.position(b));
        self.permuted(dims)
    }

    fn with_last(self, last: &[usize]) -> Self {
        let others = (0..self.extents().len()).filter(|dim| !last.contains(dim));
        self.permuted(others.chain(last.iter().copied()).collect())
    }

    fn with_cuts(self, cuts: Cuts) -> Self {
        if cuts.iter().all(|&cut| cut == SliceDim::All) { self } else { self.viewed(View::Slice(cuts)) }
    }

    fn with_cut(self, dim: usize, cut: SliceDim) -> Self {
        let mut cuts = Cuts::from_elem(SliceDim::All, self.extents().len());
        cuts[dim] = cut;
        self.with_cuts(cuts)
    }

    fn selected(self, dim: isize, index: isize) -> Self {
        let dim = self.position(dim);
        let cut = entry(index, self.extents()[dim]);
        self.with_cut(dim, cut)
    }

    fn narrowed(self, dim: usize, start: Size, len: Size) -> Self {
        let cut = run(start, len, self.extents()[dim]);
        self.with_cut(dim, cut)
    }

    fn sliced(self, [first, last]: [&[SliceInfoElem]; 2]) -> Self {
        let (ndim, named) = (self.extents().len(), first.iter().chain(last).filter(|e| !e.is_new_axis()).count());
        require!(named <= ndim, Dim, "the slice has entries for {named} dimensions, but there are {ndim}");
        let (mut cuts, mut new_dims) = (Cuts::from_elem(SliceDim::All, ndim), Dims::new());
        let (mut from, mut to) = (0, 0);
        let whole = SliceInfoElem::from(..);
        for element in first.iter().chain(std::iter::repeat_n(&whole, ndim - named)).chain(last) {
            match *element {
                SliceInfoElem::NewAxis => new_dims.push(to),
                SliceInfoElem::Index(index) => cuts[from] = entry(index, self.extents()[from]),
                SliceInfoElem::Slice { start, end, step } => {
                    cuts[from] = range(start, end, step, self.extents()[from]);
                }
            }
            from += usize::from(!element.is_new_axis());
            to += usize::from(!element.is_index());
        }
        let part = self.with_cuts(cuts);
        let mut shape = Shape::from_slice(part.extents());
        for &dim in &new_dims {
            shape.insert(dim, Size::ONE);
        }
        part.with_shape(shape)
    }

    /// The diagonal of the last two dimensions, `offset` places above the main one.
    fn on_diagonal(self, offset: isize) -> Self {
        let &[ref batch @ .., rows, columns] = self.extents() else {
            raise!(Shape, "it takes a matrix or a batch of them");
        };
        let skipped = |size: Size, count: isize| {
            let count = Size::from(count.max(0).unsigned_abs());
            if count.exceeds(size) { size } else { count }
        };
        let (top, left) = (skipped(rows, offset.saturating_neg()), skipped(columns, offset));
        let len = shorter(rows - top, columns - left);
        let mut cuts = Cuts::from_elem(SliceDim::All, batch.len());
        cuts.extend([run(top, len, rows), run(left, len, columns)]);
        self.with_cuts(cuts).viewed(View::Diagonal)
    }
}

impl Viewable for Tensor {
    fn extents(&self) -> &[Size] {
        self.sizes()
    }

    fn viewed(self, view: View) -> Self {
        bind(Primitive::View(view), [self])
    }
}

/// The smaller size. Dynamic sizes can be compared if they differ by a number.
fn shorter(a: Size, b: Size) -> Size {
    let is_at_most = |a: Size, b: Size| b.checked_sub(a).is_ok_and(|gap| gap.get().is_some());
    if is_at_most(a, b) {
        return a;
    }
    require!(is_at_most(b, a), Shape, "it cannot tell which of the sizes {a} and {b} is the smaller");
    b
}

fn place(index: isize, size: Size) -> Size {
    Length::Number(index as i128).place_in(size).or_raise()
}

fn entry(index: isize, size: Size) -> SliceDim {
    let place = place(index, size);
    require!(place != size, Index, "index {index} is out of range for size {size}");
    SliceDim::Index(place)
}

/// `len` neighbours, out of `size`.
pub(super) fn run(start: Size, len: Size, size: Size) -> SliceDim {
    if start == 0 && len == size { SliceDim::All } else { SliceDim::Range { start, len, step: 1 } }
}

/// `ndarray`'s `start..end;step`, where a negative step walks the range from its end.
pub(super) fn range(start: isize, end: Option<isize>, step: isize, size: Size) -> SliceDim {
    require!(step != 0, Value, "the step of a slice cannot be 0");
    let (start, end) = (place(start, size), end.map_or(size, |end| place(end, size)));
    let (span, stride) = (if start.exceeds(end) { Size::ZERO } else { end - start }, step.unsigned_abs());
    let len = match span.get() {
        Some(span) => span.div_ceil(stride).into(),
        None => span.exact_div(stride.into()).or_raise(),
    };
    match step {
        1 => run(start, len, size),
        _ if step < 0 && len != 0 => SliceDim::Range { start: end - 1, len, step },
        _ => SliceDim::Range { start, len, step },
    }
}
