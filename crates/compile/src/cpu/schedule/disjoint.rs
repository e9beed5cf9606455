//! Proves that tasks write disjoint memory.

use rustc_hash::FxHashMap;

use crate::program::{Access, Id};

/// Whether no element is among these places at two different entries of a loop, whatever the other loops
/// and any index do. Different nodes share no memory that is written.
pub fn is_apart_along<'a>(places: impl Iterator<Item = &'a Access>, along: usize) -> bool {
    let mut by_node: FxHashMap<Id, Vec<&Access>> = FxHashMap::default();
    places.for_each(|place| by_node.entry(place.node).or_default().push(place));
    by_node.values().all(|places| are_apart(places, along))
}

/// Along the node's dimension that the loop walks, an index is a sum: the loop's share, what is finer than one
/// of its steps, and what is coarser than all of them together. The loop's entry can be read off that sum if the
/// fine part stays below one step, and the coarse part comes in multiples of something that holds the rest.
fn are_apart(places: &[&Access], along: usize) -> bool {
    let (first, walk) = (places[0], places[0].axes[along]);
    if walk.size == 1 || !walk.moves() || places.iter().any(|place| place.axes != first.axes) {
        return walk.size == 1;
    }
    let (step, whole) = (walk.step.unsigned_abs(), walk.step.unsigned_abs() * walk.size);
    let (mut fine, mut period) = (0, 0);
    for (_, axis) in first.along(walk.dim).filter(|&(at, _)| at != along) {
        match axis.step.unsigned_abs() {
            coarse if coarse >= whole => period = gcd(period, coarse),
            other => fine += other * (axis.size - 1),
        }
    }
    // The places' own starts count as one or the other too.
    let starts = || places.iter().map(|place| place.start[walk.dim]);
    let lowest = starts().min().unwrap_or(0);
    let mut spread = 0;
    for distance in starts().map(|start| start - lowest) {
        let rest = if distance >= whole && period > 0 { distance % period } else { distance };
        if rest >= whole { period = gcd(period, rest) } else { spread = spread.max(rest) }
    }
    fine + spread < step && (period == 0 || period >= whole)
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
