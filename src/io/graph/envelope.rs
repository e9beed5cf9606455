//! What surrounds the contents of a graph file: a magic number, a version, a length and a checksum.

use std::io::Read;

use super::limits::MAX_CONTENT_BYTES;
use crate::error::{Result, ensure};
use crate::io::file::{take_array, take_bytes};

const MAGIC: [u8; 8] = *b"GRADSTAK";
const VERSION: u32 = 1;
const HEADER_BYTES: usize = MAGIC.len() + size_of::<u32>() + size_of::<u64>();
const CHECKSUM_BYTES: usize = size_of::<u32>();

pub(super) fn seal(mut contents: Vec<u8>) -> Result<Vec<u8>> {
    let length = contents.len() as u64;
    check_length(length)?;
    contents.splice(..0, [&MAGIC[..], &VERSION.to_le_bytes(), &length.to_le_bytes()].concat());
    contents.extend(crc32fast::hash(&contents).to_le_bytes());
    Ok(contents)
}

/// The contents, if all around them is in order.
pub(super) fn open(bytes: &[u8]) -> Result<&[u8]> {
    check_header(bytes, bytes.len() as u64)?;
    let (covered, checksum) = bytes.split_at(bytes.len() - CHECKSUM_BYTES);
    let is_intact = crc32fast::hash(covered).to_le_bytes() == checksum;
    ensure!(is_intact, Format, "the file is damaged: its checksum does not match");
    Ok(&covered[HEADER_BYTES..])
}

/// All bytes of a file. Only its header is read before it is known to be a graph of a possible size.
pub(super) fn read(reader: &mut dyn Read, file_bytes: u64) -> Result<Vec<u8>> {
    let header: [u8; HEADER_BYTES] = take_array(reader)?;
    check_header(&header, file_bytes)?;
    take_bytes(&mut header.chain(reader), file_bytes)
}

fn check_header(mut header: &[u8], file_bytes: u64) -> Result<()> {
    ensure!(take_array(&mut header)? == MAGIC, Format, "it is not a graph file: its magic number is wrong");
    let version = u32::from_le_bytes(take_array(&mut header)?);
    ensure!(version > 0, Format, "the file is damaged: there is no version 0");
    ensure!(
        version <= VERSION,
        Format,
        "the file has version {version}, which is newer than version {VERSION}; update gradstack"
    );
    let length = u64::from_le_bytes(take_array(&mut header)?);
    check_length(length)?;
    let expected = length + (HEADER_BYTES + CHECKSUM_BYTES) as u64;
    ensure!(
        file_bytes == expected,
        Format,
        "the file is cut off or damaged: it has {file_bytes} bytes, not {expected}"
    );
    Ok(())
}

pub(super) fn check_length(length: u64) -> Result<()> {
    ensure!(length <= MAX_CONTENT_BYTES, Format, "{length} bytes are past the limit of {MAX_CONTENT_BYTES}");
    Ok(())
}
