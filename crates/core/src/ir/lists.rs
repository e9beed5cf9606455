//! Short lists, such as shapes and the orders of dimensions.

use std::cmp::Ordering;

use smallvec::SmallVec;

/// `SmallVec::from_slice`, without the call to `memcpy` that costs more than copying a shape does.
#[inline(always)]
pub fn short_list<T: bytemuck::Pod>(items: &[T]) -> SmallVec<[T; 4]> {
    if items.len() > 4 {
        return SmallVec::from_slice(items);
    }
    let padded = std::array::from_fn(|at| items.get(at).copied().unwrap_or(T::zeroed()));
    SmallVec::from_buf_and_len(padded, items.len())
}

/// A stable sort. All callers share one copy of the standard library's, which takes long to compile.
pub fn sort_by<T>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) {
    let swaps = swaps_that_sort(items.len(), &|a, b| compare(&items[a], &items[b]));
    for (place, &other) in swaps.iter().enumerate() {
        items.swap(place, other);
    }
}

/// As `sort_by`, by ascending `key`.
pub fn sort_by_key<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    sort_by(items, |a, b| key(a).cmp(&key(b)));
}

/// For each place in turn, the one to swap it with. A list that is in order needs none.
fn swaps_that_sort(count: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> SmallVec<[usize; 8]> {
    if (1..count).all(|at| compare(at - 1, at).is_le()) {
        return SmallVec::new();
    }
    let mut sources: SmallVec<[usize; 8]> = (0..count).collect();
    sources.sort_by(|&a, &b| compare(a, b));
    for place in 0..count {
        // An item that stood at an earlier place has gone to where that place's own item was.
        while sources[place] < place {
            sources[place] = sources[sources[place]];
        }
    }
    sources
}

#[cfg(test)]
mod tests {
    use super::sort_by_key;

    #[test]
    fn it_sorts_as_the_standard_library_does() {
        for (count, factor) in (0..60_usize).flat_map(|count| [1, 7, 12].map(|factor| (count, factor))) {
            let mut found: Vec<_> = (0..count).map(|at| (at * factor % 13, at)).collect();
            let mut expected = found.clone();
            sort_by_key(&mut found, |item| item.0);
            expected.sort_by_key(|item| item.0);
            assert_eq!(found, expected);
        }
    }
}
