//! Proves that tasks write disjoint memory.

use rustc_hash::FxHashMap;

use crate::program::{Access, Id};

/// Whether no element is among these places at two different entries of a loop, whatever the other loops
/// and any index do. Different nodes share no memory that is written.
pub fn is_apart_along<'a>(places: impl Iterator<Item = &'a Access>, along: usize) -> bool {
    let mut by_node: FxHashMap<Id, Vec<&Access>> = FxHashMap::default();
    for place in places {
        by_node.entry(place.node).or_default().push(place);
    }
    by_node.values().all(|places| are_apart(places, along))
}

/// Along the node's dimension that the loop walks, an index is a sum: the loop's share, what is finer than one
/// of its steps, and what is coarser than all of them together. The loop's entry can be read off that sum if the
/// fine part stays below one step, and the coarse part comes in multiples of something that holds the rest.
///
/// Take the index `4 * i + j + 12 * k`, where the loop is `i < 3`, and `j < 4`. The fine part is at most 3, and the
/// coarse part has the period 12, so `i` is `index % 12 / 4`. With `j < 5`, the index 4 would belong to two entries.
fn are_apart(places: &[&Access], along: usize) -> bool {
    let (first, walk) = (places[0], places[0].axes[along]);
    if walk.size == 1 {
        return true;
    }
    if !walk.moves() || places.iter().any(|place| place.axes != first.axes) {
        return false;
    }
    let (step, whole_walk) = (walk.step.unsigned_abs(), walk.step.unsigned_abs() * walk.size);

    // The other axes along that dimension. A period of 0 stands for no coarse part.
    let (mut fine_of_axes, mut period) = (0, 0);
    for (_, axis) in first.along(walk.dim).filter(|&(at, _)| at != along) {
        match axis.step.unsigned_abs() {
            coarse if coarse >= whole_walk => period = gcd(period, coarse),
            fine => fine_of_axes += fine * (axis.size - 1),
        }
    }

    // The distances between the places' starts count as one or the other too.
    let starts = || places.iter().map(|place| place.start[walk.dim]);
    let (lowest, mut fine_of_starts) = (starts().min().unwrap_or(0), 0);
    for distance in starts().map(|start| start - lowest) {
        match if distance >= whole_walk && period > 0 { distance % period } else { distance } {
            coarse if coarse >= whole_walk => period = gcd(period, coarse),
            fine => fine_of_starts = fine.max(fine_of_starts),
        }
    }
    fine_of_axes + fine_of_starts < step && (period == 0 || period >= whole_walk)
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
