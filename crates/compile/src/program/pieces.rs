//! Finds a view among the pieces of an array.

use super::access::Access;

/// Where a view lies.
pub enum Found {
    /// In the piece at this position, as this view of it.
    Within(usize, Access),
    Outside,
    /// In several pieces. This axis passes into another at this entry.
    Across(usize, usize),
}

impl Access {
    /// The pieces are views of the same node. Where they meet, the first counts.
    pub fn find_among(&self, pieces: &[Self]) -> Option<Found> {
        let Some((at, piece)) = pieces.iter().enumerate().find(|(_, piece)| !piece.is_apart_from(self)) else {
            return Some(Found::Outside);
        };
        if let Some(part) = self.within(piece) {
            return Some(Found::Within(at, part));
        }
        let crossing = |dim: usize| {
            let ((low, high), (first, last)) = (self.bounds(dim), piece.bounds(dim));
            let border = [first, last + 1].into_iter().find(|&border| low < border && border <= high)?;
            let [(along, axis)] = self.along(dim).collect::<Vec<_>>()[..] else { return None };
            let distance = if axis.step > 0 { border - low } else { high - border + 1 };
            Some(Found::Across(along, distance.unsigned_abs().div_ceil(axis.step.unsigned_abs())))
        };
        (0..self.start.len()).find_map(crossing)
    }
}
