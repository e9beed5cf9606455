//! Where an array's elements lie in its storage, and what each view does to that.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Dims, Size, SliceDim, View, Window, short_list, sort_by};
use crate::error::{Error, Result, error};

pub type Strides = SmallVec<[isize; 4]>;

/// Element `[i, j, ..]` lies at `offset + i * strides[0] + j * strides[1] + ..`, counted in elements.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Layout {
    pub shape: Dims,
    pub strides: Strides,
    pub offset: isize,
}

impl Clone for Layout {
    #[inline]
    fn clone(&self) -> Self {
        Self::new(&self.shape, short_list(&self.strides), self.offset)
    }
}

/// The number in a size, which has to be known by the time that a kernel runs.
pub(crate) fn length(size: Size) -> Result<usize> {
    size.get().ok_or_else(escaped_size)
}

pub(crate) fn escaped_size() -> Error {
    error!(Escaped, "a dynamic size was used outside its trace")
}

fn lengths(sizes: &[Size]) -> Result<Dims> {
    sizes.iter().map(|&size| length(size)).collect()
}

impl Layout {
    #[inline]
    pub fn new(shape: &[usize], strides: Strides, offset: isize) -> Self {
        Self { shape: short_list(shape), strides, offset }
    }

    /// Every place shows the first element of the storage.
    #[inline]
    pub fn uniform(shape: &[usize]) -> Self {
        let strides = [0; 4].get(..shape.len()).map_or_else(|| Strides::from_elem(0, shape.len()), short_list);
        Self::new(shape, strides, 0)
    }

    #[inline]
    pub fn row_major(shape: &[usize]) -> Self {
        Self::packed(shape, 0..shape.len())
    }

    /// Without gaps, and with the dimensions in this order, the outermost first. Others are broadcast.
    #[inline]
    pub fn packed(shape: &[usize], order: impl DoubleEndedIterator<Item = usize>) -> Self {
        let mut layout = Self::uniform(shape);
        let mut stride = 1;
        for dim in order.rev() {
            layout.strides[dim] = stride;
            stride *= shape[dim].max(1) as isize;
        }
        layout
    }

    /// The number of elements shown.
    #[inline]
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The number of elements shown, counting each broadcast dimension as 1.
    #[inline]
    pub fn distinct_count(&self) -> usize {
        self.dims().map(|(len, stride)| if stride == 0 { len.min(1) } else { len }).product()
    }

    /// Each dimension's length and stride.
    #[inline]
    pub fn dims(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    #[inline]
    pub fn is_row_major(&self) -> bool {
        let next = |expected, (len, stride)| (len == 1 || stride == expected).then(|| expected * len as isize);
        self.dims().rev().try_fold(1, next).is_some() || self.count() == 0
    }

    /// From the lowest offset shown to past the highest, unless none is.
    #[inline]
    pub fn reach(&self) -> Option<Range<isize>> {
        assert_eq!(self.shape.len(), self.strides.len());
        let mut reach = self.offset..self.offset.saturating_add(1);
        for (len, stride) in self.dims() {
            let span = stride.saturating_mul(len.checked_sub(1)?.try_into().unwrap_or(isize::MAX));
            reach = reach.start.saturating_add(span.min(0))..reach.end.saturating_add(span.max(0));
        }
        Some(reach)
    }

    /// Whether two places might show one element.
    pub fn may_overlap(&self) -> bool {
        if self.is_row_major() {
            return false;
        }
        let steps = self.dims().filter(|&(len, _)| len > 1).map(|(len, stride)| (stride.unsigned_abs(), len));
        let mut steps: SmallVec<[_; 4]> = steps.collect();
        sort_by(&mut steps, Ord::cmp);
        let reach = |reach, &(stride, len): &(usize, usize)| (stride > reach).then(|| reach + stride * (len - 1));
        steps.iter().try_fold(0, reach).is_none()
    }

    /// The stride along dimension `dim` of a shape of rank `rank` to which this one is broadcast.
    #[inline]
    pub fn broadcast_stride(&self, dim: usize, rank: usize) -> isize {
        match (dim + self.shape.len()).checked_sub(rank) {
            Some(own) if self.shape[own] != 1 => self.strides[own],
            _ => 0,
        }
    }

    /// The same elements, with each broadcast dimension cut to length 1.
    pub fn without_repeats(&self) -> Self {
        let shape = self.dims().map(|(len, stride)| if stride == 0 { len.min(1) } else { len }).collect();
        Self { shape, ..self.clone() }
    }

    /// The layout of a view that the shape rule has passed, or `None` for a reshape that needs a copy.
    pub fn view(&self, view: &View) -> Result<Option<Self>> {
        Ok(Some(match view {
            View::Reshape(shape) => return Ok(self.reshape(&lengths(shape)?)),
            View::Expand(shape) => self.expand(&lengths(shape)?),
            View::Permute(dims) => self.permute(dims),
            View::Slice(cuts) => self.slice(cuts)?,
            View::Diagonal => self.diagonal(),
            View::Windows(windows) => self.windows(windows),
        }))
    }

    pub fn reshape(&self, shape: &[usize]) -> Option<Self> {
        if self.is_row_major() {
            return Some(Self { offset: self.offset, ..Self::row_major(shape) });
        }
        let mut reshaped = Self { offset: self.offset, ..Self::uniform(shape) };
        let mut old = self.dims().rev().filter(|&(len, _)| len != 1);
        // What is left of a run of old dimensions that step as one.
        let (mut left, mut step) = (1, 0);
        for (dim, &len) in shape.iter().enumerate().rev() {
            while left % len != 0 {
                let (old_len, old_stride) = old.next()?;
                if left == 1 {
                    step = old_stride;
                } else if old_stride != step * left as isize {
                    return None;
                }
                left *= old_len;
            }
            reshaped.strides[dim] = step;
            (left, step) = (left / len, step * len as isize);
        }
        Some(reshaped)
    }

    pub fn expand(&self, shape: &[usize]) -> Self {
        let strides = (0..shape.len()).map(|dim| self.broadcast_stride(dim, shape.len()));
        Self::new(shape, strides.collect(), self.offset)
    }

    pub fn permute(&self, dims: &[usize]) -> Self {
        let (shape, strides) = dims.iter().map(|&dim| (self.shape[dim], self.strides[dim])).unzip();
        Self { shape, strides, offset: self.offset }
    }

    pub fn narrow(&self, dim: usize, start: usize, len: usize) -> Self {
        let mut part = self.clone();
        part.shape[dim] = len;
        part.offset += start as isize * self.strides[dim];
        part
    }

    fn push(&mut self, len: usize, stride: isize, step: isize) {
        self.shape.push(len);
        // A step that is never taken can be of any size.
        self.strides.push(if len > 1 { stride * step } else { 0 });
    }

    fn slice(&self, cuts: &[SliceDim]) -> Result<Self> {
        let mut part = Self { offset: self.offset, ..Self::default() };
        for (cut, (size, stride)) in cuts.iter().zip(self.dims()) {
            match *cut {
                SliceDim::All => part.push(size, stride, 1),
                SliceDim::Index(index) => part.offset += length(index)? as isize * stride,
                SliceDim::Range { start, len, step } => {
                    part.push(length(len)?, stride, step);
                    if len != 0 {
                        part.offset += length(start)? as isize * stride;
                    }
                }
            }
        }
        Ok(part)
    }

    pub fn diagonal(&self) -> Self {
        let mut diagonal = self.clone();
        let last = self.shape.len() - 1;
        diagonal.shape.truncate(last);
        diagonal.strides.truncate(last);
        diagonal.strides[last - 1] += self.strides[last];
        diagonal
    }

    fn windows(&self, windows: &[Window]) -> Self {
        let kept = self.shape.len() - windows.len();
        let mut layout = Self::new(&self.shape[..kept], self.strides[..kept].into(), self.offset);
        for (window, (len, stride)) in windows.iter().zip(self.dims().skip(kept)) {
            let span = window.size.checked_sub(1).map_or(0, |gaps| gaps * window.dilation + 1);
            layout.push((len - span) / window.step + 1, stride, window.step as isize);
        }
        for (window, &stride) in windows.iter().zip(&self.strides[kept..]) {
            layout.push(window.size, stride, window.dilation as isize);
        }
        layout
    }
}
