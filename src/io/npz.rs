//! NumPy's `.npz`: a zip archive of `.npy` files.

use std::io::{self, Read, Seek, Write};
use std::path::Path;

use indexmap::IndexMap;
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::file::{self, read_error};
use super::names::named_arrays;
use super::npy::{read_array, write_array};
use crate::cpu::Array;
use crate::error::{Error, Result, error};
use crate::tensor::Tensor;
use crate::tree::Tree;

/// Reads the arrays that `numpy.savez` or `numpy.savez_compressed` wrote, by name and in order.
///
/// # Errors
/// If the archive is damaged, or as [`read_npy`](super::read_npy) for any of its arrays, which is named.
#[track_caller]
pub fn read_npz(path: impl AsRef<Path>) -> Result<IndexMap<String, Tensor>> {
    file::read(path.as_ref(), read_archive)
}

/// Writes the leaves of a tree for `numpy.load`, named as by [`write_safetensors`](super::write_safetensors).
///
/// # Errors
/// As [`write_npy`](super::write_npy), or if two leaves have the same path.
#[track_caller]
pub fn write_npz(path: impl AsRef<Path>, tree: &impl Tree) -> Result<()> {
    file::replace(path.as_ref(), |writer| write_archive(&named_arrays(tree)?, writer))
}

fn read_archive(reader: impl Read + Seek, _length: u64) -> Result<IndexMap<String, Tensor>> {
    let mut archive = ZipArchive::new(reader).map_err(archive_error)?;
    let mut tensors = IndexMap::new();
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(archive_error)?;
        let name = entry.name().strip_suffix(".npy").unwrap_or(entry.name()).to_owned();
        let length = entry.size();
        let tensor = read_entry(&mut entry, length).map_err(|error| error.within(format_args!("`{name}`")))?;
        tensors.insert(name, tensor);
    }
    Ok(tensors)
}

fn read_entry(entry: &mut dyn Read, length: u64) -> Result<Tensor> {
    let tensor = read_array(entry, length)?;
    // The checksum is compared when the end is reached.
    let surplus = io::copy(&mut entry.take(1), &mut io::sink()).map_err(read_error)?;
    if surplus == 0 { Ok(tensor) } else { Err(error!(Format, "it holds more data than its header says")) }
}

fn archive_error(error: ZipError) -> Error {
    match error {
        ZipError::Io(error) => read_error(error),
        _ => error!(Format, "it is cut off, damaged or not a .npz archive: {error}"),
    }
}

fn write_archive(arrays: &IndexMap<String, Array>, writer: impl Write + Seek) -> Result<()> {
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    let mut archive = ZipWriter::new(writer);
    for (name, array) in arrays {
        archive.start_file(format!("{name}.npy"), options).map_err(io::Error::from)?;
        write_array(array, &mut archive)?;
    }
    archive.finish().map_err(io::Error::from)?;
    Ok(())
}
