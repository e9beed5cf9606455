//! Work whose size comes from a shape, which may be absurd. Where `Vec` would abort, this gives an error.

use crate::error::{Result, with_room};

/// Asks whether there is room for this many indices, ahead of work that spreads them over many lists.
pub(super) fn ensure_room(indices: usize) -> Result<()> {
    // Hidden, or the compiler would drop an allocation that nothing reads.
    with_room::<usize>(indices).map(|list| drop(std::hint::black_box(list)))
}
