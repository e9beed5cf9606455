//! Graphs as files. The book's page on file formats describes the bytes.

mod decode;
mod encode;
mod envelope;
mod limits;
mod operation;
mod options;
#[cfg(test)]
mod tests;
mod wire;

pub use options::GraphOptions;

use std::io::Write;
use std::panic::Location;
use std::path::Path;

use super::file;
use crate::error::Result;
use crate::graph::Graph;
use encode::Encoder;

impl Graph {
    /// The graph as a file would hold it, with its bodies, constants and dynamic sizes.
    /// The same graph always gives the same bytes.
    ///
    /// A custom function is saved as its name and its forward graph: it will run and map after loading,
    /// but has no derivative then. Nor has a tensor that had a hook.
    ///
    /// # Errors
    /// If the graph holds what cannot be saved, such as a callback. The error gives the path to it.
    ///
    /// ```
    /// use gradstack::{Graph, prelude::*};
    ///
    /// let graph = trace(Tensor::square).call(&Tensor::fake([2], DType::F64));
    /// let loaded = Graph::from_bytes(&graph.to_bytes()?)?;
    /// assert_eq!(loaded.run(&[tensor![2.0, 3.0]])?, [tensor![4.0, 9.0]]);
    /// # Ok::<(), gradstack::Error>(())
    /// ```
    #[track_caller]
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.to_bytes_with(&GraphOptions::default())
    }

    /// As [`to_bytes`](Self::to_bytes), with options.
    #[track_caller]
    pub fn to_bytes_with(&self, options: &GraphOptions) -> Result<Vec<u8>> {
        let location = Location::caller();
        let mut encoder = Encoder::new(self, options);
        let bytes = encoder
            .encode(self)
            .map_err(|error| error.within(format_args!("cannot save `{}`", encoder.path())).at(location))?;
        for path in encoder.dropped_hooks() {
            options.report_dropped_hook(path);
        }
        Ok(bytes)
    }

    /// The path to the first thing that saving would refuse, such as `graph.nodes[2](scan).body.nodes[0](callback)`.
    /// It writes nothing and reports no hook.
    pub fn find_unsavable(&self, options: &GraphOptions) -> Option<String> {
        let mut encoder = Encoder::new(self, options);
        encoder.encode(self).err().map(|_| encoder.path())
    }

    /// Writes [`to_bytes`](Self::to_bytes) to a file, which is replaced only once the new one is complete.
    #[track_caller]
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.save_with(path, &GraphOptions::default())
    }

    /// As [`save`](Self::save), with options.
    #[track_caller]
    pub fn save_with(&self, path: impl AsRef<Path>, options: &GraphOptions) -> Result<()> {
        let bytes = self.to_bytes_with(options)?;
        file::replace(path.as_ref(), |writer| Ok(writer.write_all(&bytes)?))
    }

    /// Loads what [`to_bytes`](Self::to_bytes) gave. It runs no code and trusts nothing: the operands and
    /// shapes of every node are checked, in bounded time and memory.
    ///
    /// # Errors
    /// Of kind `Format`, for damage, a newer version, or a graph past the limits of size and nesting.
    #[track_caller]
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::from_bytes_with(bytes, &GraphOptions::default())
    }

    /// As [`from_bytes`](Self::from_bytes), with options.
    #[track_caller]
    pub fn from_bytes_with(bytes: &[u8], options: &GraphOptions) -> Result<Self> {
        let location = Location::caller();
        decode::decode(bytes, options).map_err(|error| error.within("loading a graph").at(location))
    }

    /// Reads a file that [`save`](Self::save) wrote, with the checks of [`from_bytes`](Self::from_bytes).
    #[track_caller]
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, &GraphOptions::default())
    }

    /// As [`load`](Self::load), with options.
    #[track_caller]
    pub fn load_with(path: impl AsRef<Path>, options: &GraphOptions) -> Result<Self> {
        file::read(path.as_ref(), |mut reader, length| decode::decode(&envelope::read(&mut reader, length)?, options))
    }
}
