//! Where a node's elements lie in a buffer.

use std::ops::Range;

use crate::ir::{DType, Dims, Layout, sort_by_key};
use crate::kernel::{Base, BufferId};
use crate::program::Access;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Strided {
    pub buffer: BufferId,
    pub layout: Layout,
}

impl Strided {
    /// The part that `access` shows of the node that lies here.
    pub fn view(&self, access: &Access) -> Self {
        Self { buffer: self.buffer, layout: access.layout_in(&self.layout) }
    }

    /// Where the first element is.
    pub fn base(&self, dtype: DType) -> Base {
        Base { buffer: self.buffer, offset: self.layout.offset * dtype.size_in_bytes().cast_signed() }
    }

    pub fn is_at(&self, other: &Self) -> bool {
        (self.buffer, self.layout.offset) == (other.buffer, other.layout.offset)
            && same_strides(&self.layout, &other.layout)
    }
}

/// Whether both step alike along each dimension that has more than one entry.
pub fn same_strides(a: &Layout, b: &Layout) -> bool {
    a.dims().zip(b.dims()).all(|((size, a), (_, b))| size <= 1 || a == b)
}

/// The offsets of the lowest element and of the one after the highest.
pub fn span(layout: &Layout) -> Range<isize> {
    let reaches = || layout.dims().map(|(size, stride)| (size as isize - 1) * stride);
    let (down, up): (isize, isize) =
        (reaches().map(|reach| reach.min(0)).sum(), reaches().map(|reach| reach.max(0)).sum());
    if layout.count() == 0 { 0..0 } else { layout.offset + down..layout.offset + up + 1 }
}

/// A layout without gaps that has the dimensions in the order of this one's, but for one that goes innermost.
pub fn packed_like(layout: &Layout, innermost: Option<usize>) -> Layout {
    let mut order: Dims = (0..layout.shape.len()).collect();
    sort_by_key(&mut order, |&dim| (Some(dim) == innermost, layout.strides[dim] != 0, -layout.strides[dim].abs()));
    Layout::packed(&layout.shape, order.into_iter())
}
