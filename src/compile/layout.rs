//! Where a node's elements lie in a buffer.

use std::ops::Range;

use super::access::Access;
use crate::cpu::{Array, Layout};
use crate::ir::Dims;

pub(super) const CACHE_LINE: usize = 64;

/// An index into `Plan::buffers`.
pub(super) type BufferId = usize;

#[derive(Clone)]
pub(super) struct Strided {
    pub buffer: BufferId,
    pub layout: Layout,
}

impl Strided {
    pub fn row_major(buffer: BufferId, shape: &[usize]) -> Self {
        Self { buffer, layout: Layout::row_major(shape) }
    }

    /// The part that `access` shows of the node that lies here.
    pub fn view(&self, access: &Access) -> Self {
        let Layout { strides, offset, .. } = &self.layout;
        let start: isize = access.start.iter().zip(strides).map(|(&index, stride)| index as isize * stride).sum();
        let steps = access.axes.iter().map(|axis| if axis.moves() { axis.step * strides[axis.dim] } else { 0 });
        Self { buffer: self.buffer, layout: Layout::new(&access.shape(), steps.collect(), offset + start) }
    }

    /// These elements, if the buffer starts `shift` elements after the first of `array`.
    pub fn of(&self, array: &Array, shift: isize) -> Array {
        let offset = array.layout().offset + shift + self.layout.offset;
        array.with_layout(Layout { offset, ..self.layout.clone() })
    }
}

/// Whether both step alike along each dimension that has more than one entry.
pub(super) fn same_strides(a: &Layout, b: &Layout) -> bool {
    a.dims().zip(b.dims()).all(|((size, a), (_, b))| size <= 1 || a == b)
}

/// The offsets of the lowest element and of the one after the highest.
pub(super) fn span(layout: &Layout) -> Range<isize> {
    let reaches = || layout.dims().map(|(size, stride)| (size as isize - 1) * stride);
    let (down, up): (isize, isize) =
        (reaches().map(|reach| reach.min(0)).sum(), reaches().map(|reach| reach.max(0)).sum());
    if layout.count() == 0 { 0..0 } else { layout.offset + down..layout.offset + up + 1 }
}

/// A layout without gaps that has the dimensions in the order of this one's, but for one that goes innermost.
pub(super) fn packed_like(layout: &Layout, innermost: Option<usize>) -> Layout {
    let mut order: Dims = (0..layout.shape.len()).collect();
    order.sort_by_key(|&dim| (Some(dim) == innermost, layout.strides[dim] != 0, -layout.strides[dim].abs()));
    Layout::packed(&layout.shape, order.into_iter())
}
