//! A strided array in a GPU's memory. Once it has been computed, nothing writes to it.

use std::sync::Arc;

use super::device::{Allocation, Gpu};
use super::processor::RUN_BYTES;
use crate::eager::Array;
use crate::error::Result;
use crate::ir::{DType, DeviceId, Layout, Scalar};
use crate::lru::{Footprint, LruCache, Tally};
use crate::plan::span;

/// The numbers that were uploaded last. Eager code keeps using a few, and an upload waits for the device.
static NUMBERS: LruCache<Number, Arc<Allocation>, 64> = LruCache::new();

#[derive(PartialEq)]
struct Number(DeviceId, Scalar);

#[derive(Clone)]
pub struct DeviceArray {
    dtype: DType,
    /// A complex array has two, as on the host. They are boxed to keep every tensor small.
    pub(super) parts: Box<[Part]>,
}

/// Every place that `layout` shows lies in `memory`.
#[derive(Clone)]
pub struct Part {
    pub memory: Arc<Allocation>,
    pub dtype: DType,
    pub layout: Layout,
}

impl Part {
    /// The elements of one run.
    pub fn alignment(&self) -> isize {
        (RUN_BYTES / self.dtype.size_in_bytes()).cast_signed()
    }

    /// Whether a plan can take it as it is.
    pub fn is_plain(&self) -> bool {
        self.layout.is_row_major() && self.layout.offset % self.alignment() == 0
    }

    pub fn with_layout(&self, layout: Layout) -> Self {
        Self { memory: self.memory.clone(), dtype: self.dtype, layout }
    }
}

impl DeviceArray {
    /// Arrays of these dtypes, from the parts of each in turn.
    pub(super) fn joined(parts: Vec<Part>, dtypes: impl Iterator<Item = DType>) -> Vec<Self> {
        let mut parts = parts.into_iter();
        dtypes
            .map(|dtype| Self { dtype, parts: parts.by_ref().take(1 + usize::from(dtype.is_complex())).collect() })
            .collect()
    }

    pub fn device(&self) -> DeviceId {
        self.parts[0].memory.gpu.id()
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.parts[0].layout.shape
    }

    pub fn storage_bytes(&self) -> usize {
        self.parts.iter().map(|part| part.memory.bytes).sum()
    }
}

impl Gpu {
    /// A view that shows elements several times stays such a view.
    pub fn upload(&'static self, array: &Array) -> Result<DeviceArray> {
        let parts = array.parts().iter().map(|part| self.upload_part(part)).collect::<Result<_>>()?;
        Ok(DeviceArray { dtype: array.dtype(), parts })
    }

    fn upload_part(&'static self, part: &Array) -> Result<Part> {
        let (layout, elements) = (part.layout(), span(part.layout()));
        if elements.len() > layout.distinct_count() || elements.is_empty() {
            // Gaps are not worth sending.
            let distinct = part.with_layout(layout.without_repeats()).copied()?;
            let (memory, layout) = (Arc::new(self.filled_with(&distinct)?), distinct.layout().expand(part.shape()));
            return Ok(Part { memory, dtype: part.dtype(), layout });
        }
        let line = part.with_layout(Layout { offset: elements.start, ..Layout::row_major(&[elements.len()]) });
        let number = (elements.len() == 1).then(|| Number(self.id(), line.first()));
        let memory = match number.as_ref().and_then(|number| NUMBERS.get(number)) {
            Some(memory) => memory,
            None => {
                let memory = Arc::new(self.filled_with(&line)?);
                number.into_iter().for_each(|number| NUMBERS.insert(number, memory.clone()));
                memory
            }
        };
        Ok(Part {
            memory,
            dtype: part.dtype(),
            layout: Layout { offset: layout.offset - elements.start, ..layout.clone() },
        })
    }
}

impl Footprint for DeviceArray {
    fn add_to(&self, tally: &mut Tally) {
        self.parts.iter().for_each(|part| part.memory.add_to(tally));
    }
}

impl Footprint for Number {
    fn add_to(&self, _: &mut Tally) {}
}
