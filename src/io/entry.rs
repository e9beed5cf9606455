//! What an archive says of one of its entries.

use super::elements::Layout;
use crate::error::Result;
use crate::ir::DType;

/// One entry of an `.npz` or safetensors file, as [`list_npz`](super::list_npz) gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    name: String,
    contents: Result<(DType, Vec<usize>), String>,
}

impl Entry {
    pub(super) fn new(name: String, layout: Result<Layout>) -> Self {
        let described = |layout: Layout| {
            let no_elements = Layout::plain(layout.stored, &[0]).read(&mut std::io::empty())?;
            Ok((no_elements.dtype(), layout.shape))
        };
        Self { name, contents: layout.and_then(described).map_err(|error| error.to_string()) }
    }

    /// The name under which to read it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The dtype that reading it gives, unless it has a [`problem`](Self::problem).
    pub fn dtype(&self) -> Option<DType> {
        self.contents.as_ref().ok().map(|&(dtype, _)| dtype)
    }

    /// Its shape, unless it has a [`problem`](Self::problem).
    pub fn shape(&self) -> Option<&[usize]> {
        self.contents.as_ref().ok().map(|(_, shape)| &shape[..])
    }

    /// Why it cannot be a tensor, if its header tells that: it may hold strings, say, or be no array at all.
    pub fn problem(&self) -> Option<&str> {
        self.contents.as_ref().err().map(String::as_str)
    }
}
