//! NumPy's `.npy`: one array.

use std::io::{Read, Write};
use std::path::Path;

use super::elements::{Layout, write_elements};
use super::file::{self, cut_off, take_array, take_bytes};
use super::npy_header;
use crate::cpu::Array;
use crate::error::{Result, ensure, error};
use crate::tensor::Tensor;

const MAGIC: &[u8; 6] = b"\x93NUMPY";
const MAX_HEADER_BYTES: u64 = 1 << 20;
/// NumPy pads the header so that the data starts at a multiple of this.
const ALIGNMENT: usize = 64;

/// Reads an array that `numpy.save` wrote, in either order of dimensions or bytes.
///
/// # Errors
/// If the file cannot be read, is damaged, or holds strings, records or objects.
#[track_caller]
pub fn read_npy(path: impl AsRef<Path>) -> Result<Tensor> {
    file::read(path.as_ref(), |mut reader, length| read_array(&mut reader, length))
}

/// Writes an array for `numpy.load`.
///
/// # Errors
/// If the file cannot be written, or the tensor cannot be read, as [`Tensor::to_vec`] says.
#[track_caller]
pub fn write_npy(path: impl AsRef<Path>, tensor: &Tensor) -> Result<()> {
    file::replace(path.as_ref(), |writer| write_array(&*tensor.export()?, writer))
}

/// `length` is the number of bytes that `reader` is said to hold.
pub(super) fn read_array(reader: &mut dyn Read, length: u64) -> Result<Tensor> {
    read_header(reader, length)?.read(reader)
}

/// Leaves `reader` at the first element.
pub(super) fn read_header(reader: &mut dyn Read, length: u64) -> Result<Layout> {
    let mut reader = reader.take(length);
    let magic = take_array(&mut reader)?;
    ensure!(!magic.starts_with(b"PK"), Format, "it is an archive, not one array; use `read_npz`");
    ensure!(magic == *MAGIC, Format, "it is not a .npy file: its magic number is wrong");
    let header_bytes = match take_array(&mut reader)? {
        [1, 0] => u16::from_le_bytes(take_array(&mut reader)?).into(),
        [2 | 3, 0] => u32::from_le_bytes(take_array(&mut reader)?).into(),
        [major, minor] => return Err(error!(Format, "version {major}.{minor} of .npy is unknown")),
    };
    ensure!(header_bytes <= MAX_HEADER_BYTES, Format, "a header of {header_bytes} bytes is too long");
    let layout = npy_header::parse(&String::from_utf8_lossy(&take_bytes(&mut reader, header_bytes)?))?;
    let (promised, held) = (layout.bytes()?, reader.limit());
    if promised > held.into() {
        let shape = &layout.shape;
        return Err(cut_off(format_args!(
            "its header promises {promised} bytes for the shape {shape:?}, but it holds {held}"
        )));
    }
    Ok(layout)
}

pub(super) fn write_array(array: &Array, writer: &mut dyn Write) -> Result<()> {
    let header = npy_header::print(array.dtype(), array.shape())?;
    let version = [1, 0];
    let start = MAGIC.len() + version.len() + size_of::<u16>();
    let length = (start + header.len() + 1).next_multiple_of(ALIGNMENT) - start;
    writer.write_all(&[&MAGIC[..], &version, &(length as u16).to_le_bytes()].concat())?;
    writeln!(writer, "{header:width$}", width = length - 1)?;
    write_elements(array, writer)
}
