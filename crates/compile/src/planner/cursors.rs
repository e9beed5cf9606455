//! Buffers that show one part of another at a time.

use super::body::{Draft, Scheduler};
use super::shared::Cursor;
use crate::ir::Layout;
use crate::plan::{Storage, Strided};

impl<S: Scheduler> Draft<S> {
    /// A cursor whose parts are `step` entries apart along a dimension. They have `size` entries, or lack it.
    pub fn cursor(&mut self, whole: &Strided, dim: usize, size: Option<usize>, step: usize) -> Cursor {
        let (dtype, mut layout) = (self.plan.buffers[whole.buffer].dtype, Layout { offset: 0, ..whole.layout.clone() });
        let stride = layout.strides[dim] * (step * dtype.size_in_bytes()) as isize;
        match size {
            Some(size) => layout.shape[dim] = size,
            None => _ = (layout.shape.remove(dim), layout.strides.remove(dim)),
        }
        Cursor { part: self.buffer(dtype, layout, Storage::Cursor(whole.buffer)), first: whole.base(dtype), stride }
    }
}
