//! NumPy's `.npz`: a zip archive of `.npy` files.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::path::Path;

use indexmap::IndexMap;
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::archive::{Archive, owned};
use super::entry::Entry;
use super::file::{self, read_error, take_bytes};
use super::names::named_arrays;
use super::npy::{read_array, read_header, write_array};
use super::structure::Structure;
use crate::cpu::Array;
use crate::error::{Error, Result, ensure, error};
use crate::tensor::Tensor;
use crate::tree::Tree;

/// In bytes, for the name of a member and for the archive's comment.
const MAX_TEXT: usize = u16::MAX as usize;
/// A tree's [`Structure`] follows this in the comment, which NumPy does not show. One that is too long for that is
/// the last member, under this name.
const STRUCTURE: &str = "gradstack.structure";
/// The most bytes that Deflate makes of one: a match of 258 takes two bits.
const MAX_INFLATION: u64 = 1032;

/// Reads the arrays that `numpy.savez` or `numpy.savez_compressed` wrote, by name and in order.
///
/// # Errors
/// If the archive is damaged, or as [`read_npy`](super::read_npy) for any of its arrays, which is named.
/// [`read_npz_named`] reads the others.
#[track_caller]
pub fn read_npz(path: impl AsRef<Path>) -> Result<IndexMap<String, Tensor>> {
    Npz::open(path.as_ref(), &mut Npz::read_all)
}

/// The entries of an archive in order, from their headers alone. Those that can be no tensor are listed too.
///
/// # Errors
/// If the file cannot be read, or is no archive.
///
/// ```
/// use gradstack::{io, prelude::*};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("run.npz");
/// # io::write_npz(&path, &tensor![1.0, 2.0])?;
/// let entries = io::list_npz(&path)?;
/// let readable = entries.iter().filter(|entry| entry.problem().is_none());
/// let arrays = io::read_npz_named(&path, readable.map(io::Entry::name))?;
/// assert_eq!(Some(arrays[0].shape()), entries[0].shape());
/// # Ok::<(), gradstack::Error>(())
/// ```
#[track_caller]
pub fn list_npz(path: impl AsRef<Path>) -> Result<Vec<Entry>> {
    Npz::open(path.as_ref(), &mut |archive| Ok(archive.entries()))
}

/// Reads only the arrays of these names, in this order. `layers[1].bias` and `layers.1.bias` each find the other too.
///
/// # Errors
/// If one is missing, or as [`read_npz`] for these arrays.
#[track_caller]
pub fn read_npz_named(
    path: impl AsRef<Path>,
    names: impl IntoIterator<Item: AsRef<str>>,
) -> Result<IndexMap<String, Tensor>> {
    let names = owned(names);
    Npz::open(path.as_ref(), &mut |archive| archive.read_named(&names))
}

/// As [`read_safetensors_like`](super::read_safetensors_like), with its errors, for an `.npz` archive.
#[track_caller]
pub fn read_npz_like<T: Tree>(path: impl AsRef<Path>, like: &T) -> Result<T> {
    Npz::open(path.as_ref(), &mut |archive| archive.read_like(like))
}

/// Writes the leaves of a tree for `numpy.load`, named as by [`write_safetensors`](super::write_safetensors).
///
/// # Errors
/// As [`write_npy`](super::write_npy), or if two leaves have the same path, or a path has a NUL or more than
/// 65,531 bytes.
#[track_caller]
pub fn write_npz(path: impl AsRef<Path>, tree: &impl Tree) -> Result<()> {
    file::replace(path.as_ref(), |writer| write_archive(&named_arrays(tree)?, &Structure::of(tree)?, writer))
}

/// An archive, and the length of its file.
struct Npz(ZipArchive<BufReader<File>>, u64);

impl Npz {
    #[track_caller]
    fn open<T>(path: &Path, read: &mut dyn FnMut(&mut Self) -> Result<T>) -> Result<T> {
        file::read(path, |reader, length| read(&mut Self(ZipArchive::new(reader).map_err(archive_error)?, length)))
    }

    /// How many members there are before that of the structure, if there is one.
    fn count(&self) -> usize {
        let last = self.0.len().checked_sub(1);
        last.filter(|&last| self.0.name_for_index(last) == Some(STRUCTURE)).unwrap_or(self.0.len())
    }

    fn name(&self, at: usize) -> String {
        let file_name = self.0.name_for_index(at).unwrap_or_default();
        file_name.strip_suffix(".npy").unwrap_or(file_name).into()
    }

    fn parse<T>(&mut self, at: usize, parse: fn(&mut dyn Read, u64) -> Result<T>) -> Result<T> {
        let mut entry = self.0.by_index(at).map_err(archive_error)?;
        // An archive can lie about how much it holds.
        let growth = if entry.compression() == CompressionMethod::Stored { 1 } else { MAX_INFLATION };
        let length = entry.size().min(entry.compressed_size().min(self.1).saturating_mul(growth));
        parse(&mut entry, length)
    }
}

impl Archive for Npz {
    const FORMAT: &str = "npz";

    fn entries(&mut self) -> Vec<Entry> {
        (0..self.count()).map(|at| Entry::new(self.name(at), self.parse(at, read_header))).collect()
    }

    fn names(&self) -> Vec<String> {
        (0..self.count()).map(|at| self.name(at)).collect()
    }

    fn read(&mut self, at: usize) -> Result<Tensor> {
        self.parse(at, read_entry).map_err(|error| error.within(format_args!("`{}`", self.name(at))))
    }

    fn structure(&mut self) -> Result<Structure> {
        if self.count() < self.0.len() {
            return self.parse(self.count(), |member, length| {
                let json = take_bytes(member, length)?;
                check_end(member).and_then(|()| Structure::from_json(&json))
            });
        }
        self.0.comment().strip_prefix(STRUCTURE.as_bytes()).map_or(Ok(Structure::default()), Structure::from_json)
    }
}

fn read_entry(entry: &mut dyn Read, length: u64) -> Result<Tensor> {
    let tensor = read_array(entry, length)?;
    check_end(entry).map(|()| tensor)
}

/// The checksum is compared when the end is reached.
fn check_end(entry: &mut dyn Read) -> Result<()> {
    let surplus = io::copy(&mut entry.take(1), &mut io::sink()).map_err(read_error)?;
    ensure!(surplus == 0, Format, "it holds more data than its header says");
    Ok(())
}

fn archive_error(error: ZipError) -> Error {
    match error {
        ZipError::Io(error) => read_error(error),
        _ => error!(Format, "it is cut off, damaged or not a .npz archive: {error}"),
    }
}

fn write_archive(arrays: &IndexMap<String, Array>, structure: &Structure, writer: impl Write + Seek) -> Result<()> {
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    let mut archive = ZipWriter::new(writer);
    for (name, array) in arrays {
        archive.start_file(member_name(name)?, options).map_err(io::Error::from)?;
        write_array(array, &mut archive)?;
    }
    match structure.to_json() {
        Some(json) if STRUCTURE.len() + json.len() <= MAX_TEXT => archive.set_comment([STRUCTURE, &json].concat()),
        Some(json) => {
            archive.start_file(STRUCTURE, options).map_err(io::Error::from)?;
            archive.write_all(json.as_bytes())?;
        }
        None => {}
    }
    archive.finish().map_err(io::Error::from)?;
    Ok(())
}

/// `zip` panics at a name that is too long, and Python ends one at a NUL.
fn member_name(path: &str) -> Result<String> {
    let name = format!("{path}.npy");
    ensure!(name.len() <= MAX_TEXT, Value, "the path `{path:.40}..` is too long for the format; rename a key");
    ensure!(!name.contains('\0'), Value, "the path {path:?} has a NUL, at which NumPy would end it; rename a key");
    Ok(name)
}
