//! What the examples share.

use std::ops::Range;

use gradstack_mpi::Communicator;

/// This rank's part of `0..count`. The parts differ in length by at most 1.
pub fn share(count: usize, ranks: Communicator) -> Range<usize> {
    let start = |rank: usize| rank * count / ranks.size();
    start(ranks.rank())..start(ranks.rank() + 1)
}
