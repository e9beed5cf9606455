//! Views as index arithmetic, so that they vanish into the operations that read through them.

use smallvec::SmallVec;

use crate::ir::{Dims, Layout, sort_by_key};

/// An index into `Program::nodes`.
pub type Id = usize;
pub type Axes = SmallVec<[Axis; 4]>;

/// A view of a node. Its element `[i, j..]` lies `i` steps along the first axis from `start`, and so on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub node: Id,
    /// An index for each dimension of the node.
    pub start: Dims,
    pub axes: Axes,
}

/// A dimension of a view, which walks along dimension `dim` of the node, or stays put if `step` is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    pub size: usize,
    pub dim: usize,
    pub step: isize,
}

impl Axis {
    pub fn new(size: usize, dim: usize, step: isize) -> Self {
        if size <= 1 || step == 0 { Self::broadcast(size) } else { Self { size, dim, step } }
    }

    pub fn broadcast(size: usize) -> Self {
        Self { size, dim: 0, step: 0 }
    }

    pub fn moves(&self) -> bool {
        self.step != 0
    }

    /// Takes every `step`-th entry, `size` times.
    pub fn strided(self, size: usize, step: isize) -> Self {
        Self::new(size, self.dim, self.step.wrapping_mul(step))
    }
}

/// Nodes have no dimensions of size 1.
pub fn squeezed(shape: &[usize]) -> Dims {
    shape.iter().copied().filter(|&size| size != 1).collect()
}

/// Every index into `shape`, in row-major order.
pub fn points(shape: &[usize]) -> impl Iterator<Item = Dims> + use<> {
    let shape = Dims::from_slice(shape);
    (0..shape.iter().product()).map(move |mut rest: usize| {
        let mut point = shape.clone();
        for entry in point.iter_mut().rev() {
            (*entry, rest) = (rest % *entry, rest / *entry);
        }
        point
    })
}

impl Access {
    /// All of a node whose shape is `shape`, without the dimensions of size 1.
    pub fn whole(node: Id, shape: &[usize]) -> Self {
        let mut start = Dims::new();
        let axis = |&size: &usize| {
            start.extend((size != 1).then_some(0));
            Axis::new(size, start.len().saturating_sub(1), 1)
        };
        let axes = shape.iter().map(axis).collect();
        Self { node, start, axes }
    }

    pub fn shape(&self) -> Dims {
        self.axes.iter().map(|axis| axis.size).collect()
    }

    pub fn count(&self) -> usize {
        self.axes.iter().fold(1, |count, axis| count.saturating_mul(axis.size))
    }

    /// The number of elements, counting each broadcast axis as 1.
    pub fn distinct_count(&self) -> usize {
        self.without_repeats().count()
    }

    pub fn without_repeats(&self) -> Self {
        self.with_axes(self.axes.iter().copied().filter(Axis::moves))
    }

    /// This view without its repeats, and how it shows a node that has the elements of that one.
    pub fn as_view_of_distinct(&self) -> (Self, Self) {
        let ones: Dims = self.axes.iter().map(|axis| if axis.moves() { axis.size } else { 1 }).collect();
        (self.without_repeats(), Self::whole(0, &ones).expand(&self.shape()))
    }

    /// Whether several axes share one dimension of the node, as after a reshape, without showing anything twice.
    pub fn splits_dimension(&self) -> bool {
        (0..self.start.len()).any(|dim| self.along(dim).count() > 1) && !self.without_repeats().overlaps()
    }

    pub fn with_axis_moved(&self, from: usize, to: usize) -> Self {
        let mut moved = self.clone();
        let axis = moved.axes.remove(from);
        moved.axes.insert(to, axis);
        moved
    }

    /// Where the elements lie, if the node has this layout.
    pub fn layout_in(&self, node: &Layout) -> Layout {
        let start: isize = self.start.iter().zip(&node.strides).map(|(&index, stride)| index as isize * stride).sum();
        let strides = self.axes.iter().map(|axis| if axis.moves() { axis.step * node.strides[axis.dim] } else { 0 });
        Layout::new(&self.shape(), strides.collect(), node.offset + start)
    }

    pub fn with_axes(&self, axes: impl IntoIterator<Item = Axis>) -> Self {
        Self { node: self.node, start: self.start.clone(), axes: axes.into_iter().collect() }
    }

    /// These axes, in this order. The others stay at their first entry.
    pub fn pick(&self, axes: &[usize]) -> Self {
        self.with_axes(axes.iter().map(|&at| self.axes[at]))
    }

    pub fn squeeze(&self) -> Self {
        self.with_axes(self.axes.iter().copied().filter(|axis| axis.size != 1))
    }

    /// Broadcasts by NumPy's rule.
    pub fn expand(&self, shape: &[usize]) -> Self {
        let added = shape.len() - self.axes.len();
        self.with_axes(shape.iter().enumerate().map(|(at, &size)| match at.checked_sub(added) {
            Some(at) if self.axes[at].size == size => self.axes[at],
            _ => Axis::broadcast(size),
        }))
    }

    /// Moves the start `entries` along an axis.
    pub fn advance(&mut self, axis: Axis, entries: usize) {
        if axis.moves() {
            self.start[axis.dim] = self.start[axis.dim].wrapping_add_signed(axis.step * entries as isize);
        }
    }

    /// Keeps the entries `start..start + len` of an axis.
    pub fn narrow(&self, axis: usize, start: usize, len: usize) -> Self {
        let mut part = self.clone();
        part.advance(self.axes[axis], start);
        part.axes[axis] = self.axes[axis].strided(len, 1);
        part
    }

    /// The entries of an axis from the last to the first.
    pub fn flipped(&self, axis: usize) -> Self {
        let (mut flipped, along) = (self.clone(), self.axes[axis]);
        flipped.advance(along, along.size - 1);
        flipped.axes[axis] = along.strided(along.size, -1);
        flipped
    }

    /// The same elements under another shape, unless that would merge axes that are not in step.
    pub fn reshape(&self, shape: &[usize]) -> Option<Self> {
        let mut from = self.axes.iter().copied().filter(|axis| axis.size != 1);
        let mut rest = Axis::broadcast(1);
        let mut axes = Axes::new();
        for &size in shape {
            while !rest.size.is_multiple_of(size) {
                let next = from.next()?;
                let in_step = rest.dim == next.dim && rest.step == next.step * next.size as isize;
                rest = (rest.size == 1 || in_step).then(|| next.strided(rest.size * next.size, 1))?;
            }
            let inner = rest.size / size;
            axes.push(rest.strided(size, inner as isize));
            rest = rest.strided(inner, 1);
        }
        Some(self.with_axes(axes))
    }

    /// What this view shows of `operand`, which has an axis for each dimension of this view's node.
    pub fn through(&self, operand: &Self) -> Self {
        let follow = |axis: &Axis| match axis.moves() {
            true => operand.axes[axis.dim].strided(axis.size, axis.step),
            false => *axis,
        };
        let mut composed = operand.with_axes(self.axes.iter().map(follow));
        for (&axis, &entries) in operand.axes.iter().zip(&self.start) {
            composed.advance(axis, entries);
        }
        composed
    }

    /// As `through`, for a factor of a sum of products. The summed axes follow this view's.
    pub fn through_product(&self, factor: &Self) -> Self {
        let mut composed = self.through(factor);
        composed.axes.extend_from_slice(&factor.axes[self.start.len()..]);
        composed
    }

    /// The axes that walk along a dimension of the node, with their positions.
    pub fn along(&self, dim: usize) -> impl Iterator<Item = (usize, Axis)> {
        self.axes.iter().copied().enumerate().filter(move |(_, axis)| axis.moves() && axis.dim == dim)
    }

    /// The axis that shows a dimension of this size whole and in order, if no other walks along it.
    pub fn aligned_axis(&self, dim: usize, size: usize) -> Option<usize> {
        let mut along = self.along(dim);
        let (at, axis) = along.next()?;
        (axis == Axis { size, dim, step: 1 } && along.next().is_none()).then_some(at)
    }

    /// Whether it shows each element of a node of this shape once, with only the dimensions reordered.
    pub fn is_permutation_of(&self, shape: &[usize]) -> bool {
        self.count() == shape.iter().product::<usize>()
            && shape.iter().enumerate().all(|(dim, &size)| self.aligned_axis(dim, size).is_some())
    }

    /// Whether it is a reshape of a node of this shape, which can only split dimensions.
    pub fn splits_all_of(&self, shape: &[usize]) -> bool {
        self.count() == shape.iter().product::<usize>()
            && Self::whole(self.node, shape).reshape(&self.shape()).as_ref() == Some(self)
    }

    /// The lowest and the highest index that it shows along a dimension of the node.
    pub fn bounds(&self, dim: usize) -> (isize, isize) {
        let start = self.start[dim].cast_signed();
        self.along(dim).fold((start, start), |(low, high), (_, axis)| {
            let reach = axis.step * (axis.size - 1).cast_signed();
            (low + reach.min(0), high + reach.max(0))
        })
    }

    pub fn lies_in(&self, shape: &[usize]) -> bool {
        let is_within =
            |(dim, &size): (usize, &usize)| matches!(self.bounds(dim), (0.., high) if high < size.cast_signed());
        self.start.len() == shape.len() && (self.count() == 0 || shape.iter().enumerate().all(is_within))
    }

    /// Whether no element of the node is in both views, as far as their bounds show.
    pub fn is_apart_from(&self, other: &Self) -> bool {
        (0..self.start.len())
            .any(|dim| self.bounds(dim).1 < other.bounds(dim).0 || other.bounds(dim).1 < self.bounds(dim).0)
    }

    /// This view in terms of `part`, another view of the same node, if all of it lies there. The result has
    /// a dimension for each axis of `part`, whose steps must be positive and must not overlap.
    pub fn within(&self, part: &Self) -> Option<Self> {
        let mut inner = Self { node: self.node, start: Dims::from_elem(0, part.axes.len()), axes: self.axes.clone() };
        for dim in 0..self.start.len() {
            // An index along this dimension is a number whose digits are the axes of `part`.
            let mut digits: SmallVec<[_; 4]> = part.along(dim).collect();
            sort_by_key(&mut digits, |(_, digit)| -digit.step);
            let mut rest = self.start[dim].checked_sub(part.start[dim])?;
            for &(at, digit) in &digits {
                let unit = usize::try_from(digit.step).ok()?;
                (inner.start[at], rest) = (rest / unit, rest % unit);
            }
            if rest != 0 {
                return None;
            }
            for (position, axis) in self.along(dim) {
                let &(at, digit) = digits.iter().find(|(_, digit)| axis.step % digit.step == 0)?;
                inner.axes[position] = Axis::new(axis.size, at, axis.step / digit.step);
            }
        }
        inner.lies_in(&part.shape()).then_some(inner)
    }

    /// Whether different entries along this axis may be the same element of the node.
    pub fn overlaps_along(&self, axis: usize) -> bool {
        let Axis { size, dim, step } = self.axes[axis];
        if step == 0 {
            return size > 1;
        }
        let mut along: Axes = self.along(dim).map(|(_, axis)| axis).collect();
        sort_by_key(&mut along, |axis| axis.step.abs());
        let mut span = 0;
        along.iter().any(|axis| {
            let collides = axis.step.unsigned_abs() <= span;
            span += axis.step.unsigned_abs() * (axis.size - 1);
            collides
        })
    }

    pub fn overlaps(&self) -> bool {
        (0..self.axes.len()).any(|axis| self.overlaps_along(axis))
    }
}
