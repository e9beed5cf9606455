//! Tensors in NumPy's `.npy` and `.npz` and in safetensors, and the options of graph files.
//!
//! A reader trusts nothing: what it cannot read is an [`ErrorKind::Format`](crate::ErrorKind::Format) error
//! that names the cause. Integers of any width become `i64`, and 16-bit floats become `f32`.
//! A writer replaces its file only once the new one is complete, and never one that is read-only.
//!
//! ```
//! use gradstack::{io, prelude::*};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("x.npy");
//! io::write_npy(&path, &tensor![[1.0, 2.0], [3.0, 4.0]])?;
//! assert_eq!(io::read_npy(&path)?.shape(), [2, 2]);
//! # Ok::<(), gradstack::Error>(())
//! ```

mod archive;
mod draft;
mod elements;
mod entry;
mod file;
mod graph;
mod names;
mod npy;
mod npy_header;
mod npz;
mod safetensors;
mod structure;
mod values;

pub use self::safetensors::{
    list_safetensors, read_safetensors, read_safetensors_like, read_safetensors_named, write_safetensors,
};
pub use entry::Entry;
pub use graph::GraphOptions;
pub use names::state_dict;
pub use npy::{read_npy, write_npy};
pub use npz::{list_npz, read_npz, read_npz_like, read_npz_named, write_npz};
