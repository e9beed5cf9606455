//! Opening and replacing files, with errors that name them.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, ErrorKind, Read};
use std::panic::Location;
use std::path::Path;

use super::draft::Draft;
use crate::error::{Cause, Error, Result, ensure, error};

/// Gives `parse` the file and its length in bytes.
#[track_caller]
pub(super) fn read<T>(path: &Path, parse: impl FnOnce(BufReader<File>, u64) -> Result<T>) -> Result<T> {
    let location = Location::caller();
    let attempt = || {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        ensure!(metadata.is_file(), Io, "it is not a regular file");
        parse(BufReader::new(file), metadata.len())
    };
    attempt().map_err(|error| error.within(format_args!("reading {}", path.display())).at(location))
}

/// Lets `fill` write a new file beside `path`, which takes its place once it is whole and on the disk.
#[track_caller]
pub(super) fn replace(path: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
    let location = Location::caller();
    let attempt = || -> Result<()> {
        let draft = Draft::new(path)?;
        let mut writer = BufWriter::new(&draft.file);
        fill(&mut writer)?;
        writer.into_inner().map_err(io::Error::from)?;
        draft.publish()
    };
    attempt().map_err(|error| error.within(format_args!("writing {}", path.display())).at(location))
}

pub(super) fn cut_off(detail: impl Display) -> Error {
    Error::from(Cause::CutOff).detailed(detail)
}

/// Tells bad contents, such as an early end or a broken compressed stream, from a failure of the system.
pub(super) fn read_error(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => Cause::CutOff.into(),
        ErrorKind::InvalidData | ErrorKind::InvalidInput => error!(Format, "the file is damaged: {error}"),
        _ => error.into(),
    }
}

pub(super) fn take_array<const N: usize>(reader: &mut dyn Read) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes).map_err(read_error)?;
    Ok(bytes)
}

/// Memory grows with what arrives, not with the `length` that was promised.
pub(super) fn take_bytes(reader: &mut dyn Read, length: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let found = reader.take(length).read_to_end(&mut bytes).map_err(read_error)?;
    if found as u64 == length { Ok(bytes) } else { Err(cut_off(format_args!("{found} of {length} bytes are there"))) }
}
