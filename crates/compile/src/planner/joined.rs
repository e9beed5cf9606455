//! The result of blocks gets its layout from the kernel that writes a block's part of it.

use super::body::{Draft, Scheduler};
use super::shared::Joined;
use crate::ir::{DType, Dims, Layout, sort_by_key};
use crate::plan::Strided;

impl Joined {
    /// Where a part lies. At first that is a layout like this one.
    pub fn part<S: Scheduler>(&mut self, draft: &mut Draft<S>, dtype: DType, like: &Layout) -> Strided {
        let (_, cursor) = self.made.get_or_insert_with(|| {
            let (mut shape, mut strides, dim) = (like.shape.clone(), like.strides.clone(), self.dim.unwrap_or(0));
            let size = self.dim.map(|dim| std::mem::replace(&mut shape[dim], self.size));
            if size.is_none() {
                shape.insert(0, self.size);
                strides.insert(0, 0);
            }
            // Each part is one piece of memory, unless its kernel runs along the dimension that is cut.
            let mut order: Dims = (0..shape.len()).collect();
            sort_by_key(&mut order, |&at| (at != dim || strides[at] == 1, -strides[at].abs()));
            let whole = draft.outer_buffer(dtype, Layout::packed(&shape, order.into_iter()));
            let cursor = draft.cursor(&whole, dim, size, size.unwrap_or(1));
            (whole, cursor)
        });
        cursor.part.clone()
    }
}
