//! The safetensors format: the length of a header, the header in JSON, and the arrays back to back.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use indexmap::IndexMap;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use super::archive::{Archive, owned};
use super::elements::{Layout, Stored, write_elements};
use super::entry::Entry;
use super::file::{self, take_array, take_bytes};
use super::names::named_arrays;
use super::structure::Structure;
use crate::cpu::Array;
use crate::error::{Result, ensure, error};
use crate::ir::{DType, sort_by_key};
use crate::tensor::Tensor;
use crate::tree::Tree;

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
/// Where in the metadata a tree's [`Structure`] is.
const STRUCTURE_KEY: &str = "gradstack.structure";

/// Reads all tensors by name, in the order of their data. [`read_safetensors_named`] reads only some.
///
/// # Errors
/// If the file cannot be read, is damaged, or holds floats of fewer than 16 bits.
#[track_caller]
pub fn read_safetensors(path: impl AsRef<Path>) -> Result<IndexMap<String, Tensor>> {
    Safetensors::open(path.as_ref(), &mut Safetensors::read_all)
}

/// As [`list_npz`](super::list_npz), with its errors, in the order of the data.
#[track_caller]
pub fn list_safetensors(path: impl AsRef<Path>) -> Result<Vec<Entry>> {
    Safetensors::open(path.as_ref(), &mut |file| Ok(file.entries()))
}

/// As [`read_npz_named`](super::read_npz_named), with its errors. The data of the other tensors is not read.
#[track_caller]
pub fn read_safetensors_named(
    path: impl AsRef<Path>,
    names: impl IntoIterator<Item: AsRef<str>>,
) -> Result<IndexMap<String, Tensor>> {
    let names = owned(names);
    Safetensors::open(path.as_ref(), &mut |file| file.read_named(&names))
}

/// Reads a tree with the structure, shapes and dtypes of `like`, whose leaves may be fake.
///
/// A leaf is found under its path, `layers[1].bias`, or under PyTorch's spelling of it, `layers.1.bias`.
/// Other entries that can be no tensor are passed over.
///
/// Integers, `bool`s, `String`s, dtypes and static floats come back as they were written. Any other static field, such
/// as a sparse matrix's pattern, and each variant and length must be in `like` as it was. A file that holds only
/// leaves, such as one from Python, leaves all these to `like`.
///
/// # Errors
/// As [`read_safetensors`], or if a leaf is missing or of another type, the file has a tensor too many, or it was
/// written with another structure.
///
/// ```
/// use gradstack::{io, prelude::*};
///
/// #[derive(Tree)]
/// struct Line {
///     slope: Tensor,
///     offset: Tensor,
/// }
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("line.safetensors");
/// let trained = Line { slope: tensor![2.0, 3.0], offset: Tensor::scalar(1.0) };
/// io::write_safetensors(&path, &trained)?;
///
/// let fresh = trained.map_leaves(Tensor::zeros_like);
/// assert_eq!(io::read_safetensors_like(&path, &fresh)?.slope, trained.slope);
/// # Ok::<(), gradstack::Error>(())
/// ```
#[track_caller]
pub fn read_safetensors_like<T: Tree>(path: impl AsRef<Path>, like: &T) -> Result<T> {
    Safetensors::open(path.as_ref(), &mut |file| file.read_like(like))
}

/// Writes the leaves of a tree, named by their paths in it, such as `layers[1].bias`.
///
/// A key that is a string counts as a field, so a map of tensors keeps its names. A bare tensor is called `tensor`.
/// Static values go into the metadata, for [`read_safetensors_like`]. For PyTorch's names, write the tree's
/// [`state_dict`](super::state_dict).
///
/// # Errors
/// As [`write_npy`](super::write_npy), or if two leaves have the same path, or the header would pass 100 MB.
#[track_caller]
pub fn write_safetensors(path: impl AsRef<Path>, tree: &impl Tree) -> Result<()> {
    file::replace(path.as_ref(), |writer| write_tensors(named_arrays(tree)?, &Structure::of(tree)?, writer))
}

struct Safetensors {
    reader: BufReader<File>,
    /// Where in the file the offsets count from.
    start: u64,
    /// In the order of their data.
    entries: Vec<(String, TensorInfo)>,
    structure: Option<String>,
}

impl Safetensors {
    #[track_caller]
    fn open<T>(path: &Path, read: &mut dyn FnMut(&mut Self) -> Result<T>) -> Result<T> {
        file::read(path, |mut reader, length| {
            let header = read_header(&mut reader, length)?;
            let mut entries: Vec<_> = header.tensors().into_iter().map(|(name, info)| (name, info.clone())).collect();
            sort_by_key(&mut entries, |(name, info)| (info.data_offsets, name.clone()));
            let structure = header.metadata().as_ref().and_then(|metadata| metadata.get(STRUCTURE_KEY)).cloned();
            read(&mut Self { start: reader.stream_position()?, reader, entries, structure })
        })
    }
}

impl Archive for Safetensors {
    const FORMAT: &str = "safetensors";

    fn entries(&mut self) -> Vec<Entry> {
        self.entries.iter().map(|(name, info)| Entry::new(name.clone(), layout(name, info))).collect()
    }

    fn names(&self) -> Vec<String> {
        self.entries.iter().map(|(name, _)| name.clone()).collect()
    }

    fn read(&mut self, at: usize) -> Result<Tensor> {
        let (name, info) = &self.entries[at];
        self.reader.seek(SeekFrom::Start(self.start + info.data_offsets.0 as u64))?;
        layout(name, info)?.read(&mut self.reader).map_err(|error| error.within(format_args!("`{name}`")))
    }

    fn structure(&mut self) -> Result<Structure> {
        self.structure.as_ref().map_or(Ok(Structure::default()), |json| Structure::from_json(json.as_bytes()))
    }
}

fn read_header(reader: &mut dyn Read, length: u64) -> Result<Metadata> {
    let mut reader = reader.take(length);
    let header_bytes = u64::from_le_bytes(take_array(&mut reader)?);
    ensure!(
        header_bytes <= reader.limit().min(MAX_HEADER_BYTES),
        Format,
        "it is cut off or not a safetensors file: it promises a header of {header_bytes} bytes, and holds {length}"
    );
    let header: Metadata = serde_json::from_slice(&take_bytes(&mut reader, header_bytes)?)
        .map_err(|error| error!(Format, "the header is malformed: {error}"))?;
    let (promised, held) = (header.data_len() as u64, reader.limit());
    if promised > held {
        return Err(file::cut_off(format_args!("its header promises {promised} bytes, but it holds {held}")));
    }
    ensure!(promised == held, Format, "the file has {} bytes after its last tensor", held - promised);
    Ok(header)
}

fn layout(name: &str, info: &TensorInfo) -> Result<Layout> {
    let stored = match info.dtype {
        Dtype::BOOL => Stored::Bool,
        Dtype::I8 => Stored::I8,
        Dtype::I16 => Stored::I16,
        Dtype::I32 => Stored::I32,
        Dtype::I64 => Stored::I64,
        Dtype::U8 => Stored::U8,
        Dtype::U16 => Stored::U16,
        Dtype::U32 => Stored::U32,
        Dtype::U64 => Stored::U64,
        Dtype::F16 => Stored::F16,
        Dtype::BF16 => Stored::BF16,
        Dtype::F32 => Stored::F32,
        Dtype::F64 => Stored::F64,
        Dtype::C64 => Stored::C64,
        other => {
            return Err(error!(Format, "`{name}` has the dtype {other:?}; save it with 16 bits or more"));
        }
    };
    Ok(Layout::plain(stored, &info.shape))
}

fn write_tensors(mut arrays: IndexMap<String, Array>, structure: &Structure, writer: &mut dyn Write) -> Result<()> {
    ensure!(!arrays.contains_key("__metadata__"), Value, "the format reserves the name `__metadata__`");
    if let Some((name, _)) = arrays.iter().find(|(_, array)| array.dtype() == DType::C128) {
        return Err(error!(DType, "`{name}` is c128, which the format lacks; convert it to c64, or use `write_npz`"));
    }
    // Widest first, so that each array is aligned for readers that map the file.
    arrays.sort_by_cached_key(|_, array| Reverse(array.dtype().size_in_bytes()));
    let mut header =
        header(&arrays, structure).ok_or_else(|| error!(Shape, "the tensors are too large for one file"))?;
    header.resize(header.len().next_multiple_of(8), b' ');
    ensure!(
        header.len() as u64 <= MAX_HEADER_BYTES,
        Value,
        "the names and static values take {} bytes, and the format allows {MAX_HEADER_BYTES}",
        header.len()
    );
    writer.write_all(&(header.len() as u64).to_le_bytes())?;
    writer.write_all(&header)?;
    arrays.values().try_for_each(|array| write_elements(array, writer))
}

/// `None` if an offset overflows, or the format lacks a dtype.
fn header(arrays: &IndexMap<String, Array>, structure: &Structure) -> Option<Vec<u8>> {
    let (mut entries, mut start) = (Vec::new(), 0_usize);
    for (name, array) in arrays {
        let dtype = match array.dtype() {
            DType::Bool => Dtype::BOOL,
            DType::I64 => Dtype::I64,
            DType::F32 => Dtype::F32,
            DType::F64 => Dtype::F64,
            DType::C64 => Dtype::C64,
            _ => return None,
        };
        let bytes = Layout::plain(array.dtype().try_into().ok()?, array.shape()).bytes().ok()?;
        let end = start.checked_add(bytes.try_into().ok()?)?;
        entries.push((name.clone(), TensorInfo { dtype, shape: array.shape().into(), data_offsets: (start, end) }));
        start = end;
    }
    let metadata = structure.to_json().map(|json| HashMap::from([(STRUCTURE_KEY.into(), json)]));
    serde_json::to_vec(&Metadata::new(metadata, entries).ok()?).ok()
}
