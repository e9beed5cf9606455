//! Loading any bytes gives a `Format` error, or a graph that prints, saves, and loads again as itself.
#![no_main]

use gradstack::{ErrorKind, Graph};

/// Makes the length and the checksum right, which would otherwise stop nearly every input.
fn repaired(file: &[u8]) -> Option<Vec<u8>> {
    let contents = file.get(20..file.len().checked_sub(4)?)?;
    let mut bytes = [&file[..12], &(contents.len() as u64).to_le_bytes(), contents].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    Some(bytes)
}

fn load(bytes: &[u8]) {
    match Graph::from_bytes(bytes) {
        Ok(graph) => {
            let saved = graph.to_bytes().expect("what was loaded can be saved");
            let again = Graph::from_bytes(&saved).expect("what was saved can be loaded");
            assert_eq!(again.to_string(), graph.to_string());
        }
        Err(error) => assert_eq!(error.kind(), ErrorKind::Format, "{error}"),
    }
}

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    load(&repaired(file).unwrap_or_else(|| file.to_vec()));
});
