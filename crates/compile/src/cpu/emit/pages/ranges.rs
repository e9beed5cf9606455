//! Shares out the offsets of one region of memory.

use std::ops::Range;

/// The ranges that are free, in order. No two touch.
pub struct FreeRanges(Vec<Range<usize>>);

impl FreeRanges {
    pub fn new(length: usize) -> Self {
        Self(std::iter::once(0..length).collect())
    }

    /// The lowest range of this length, so that the pages that were ever written stay few.
    pub fn take(&mut self, length: usize) -> Option<Range<usize>> {
        let at = self.0.iter().position(|free| free.len() >= length)?;
        let start = self.0[at].start;
        self.0[at].start += length;
        if self.0[at].is_empty() {
            self.0.remove(at);
        }
        Some(start..start + length)
    }

    pub fn give_back(&mut self, mut range: Range<usize>) {
        let mut at = self.0.partition_point(|free| free.start < range.start);
        if self.0.get(at).is_some_and(|next| next.start == range.end) {
            range.end = self.0.remove(at).end;
        }
        if at > 0 && self.0[at - 1].end == range.start {
            at -= 1;
            range.start = self.0.remove(at).start;
        }
        self.0.insert(at, range);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_never_overlap_and_join_when_they_come_back() {
        let mut free = FreeRanges::new(10);
        let taken = [2, 3, 4, 1].map(|length| free.take(length).unwrap());
        assert_eq!((&taken, free.take(1)), (&[0..2, 2..5, 5..9, 9..10], None));
        free.give_back(0..2);
        free.give_back(5..9);
        assert_eq!((free.take(5), free.take(3)), (None, Some(5..8)));
        for range in [9..10, 5..8, 2..5] {
            free.give_back(range);
        }
        assert_eq!(free.take(10), Some(0..10));
    }
}
