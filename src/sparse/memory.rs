//! Lists whose length comes from a shape, which may be absurd. Where `Vec` would abort, these give an error.

use crate::error::{Cause, Result};

/// Makes room for `more` elements.
pub(super) fn reserve<T>(list: &mut Vec<T>, more: usize) -> Result<()> {
    let count = list.len().saturating_add(more);
    list.try_reserve(more).map_err(|_| Cause::OutOfMemory { count, size: size_of::<T>() }.into())
}

pub(super) fn with_capacity<T>(count: usize) -> Result<Vec<T>> {
    let mut list = vec![];
    reserve(&mut list, count).map(|()| list)
}

pub(super) fn filled<T: Clone>(value: T, count: usize) -> Result<Vec<T>> {
    let mut list = with_capacity(count)?;
    list.resize(count, value);
    Ok(list)
}

/// Asks whether there is room for this many indices, ahead of work that spreads them over many lists.
pub(super) fn ensure_room(indices: usize) -> Result<()> {
    // Hidden, or the compiler would drop an allocation that nothing reads.
    with_capacity::<usize>(indices).map(|list| drop(std::hint::black_box(list)))
}
