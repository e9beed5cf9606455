//! The state of the thread's random generator, which the primitive `Reserve` reads and advances.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};

use smallvec::smallvec;

use super::{Tensor, Tensors};

/// What a draw from the thread's generator means under `vmap`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Randomness {
    /// It is an error. This is the default, since either answer below can be a silent bug.
    Error,
    /// All examples get the same numbers.
    Same,
    /// Each example gets numbers of its own.
    Different,
}

thread_local! {
    /// The seed and the counter. Threads that set no seed must not draw the same numbers.
    static STATE: Cell<(i64, i64)> = Cell::new((RandomState::new().hash_one(0).cast_signed(), 0));
}

pub(crate) fn seed_generator(seed: i64) {
    STATE.set((seed, 0));
}

/// A point in the stream of the thread's generator.
#[derive(Clone, Copy)]
pub(crate) struct GeneratorState((i64, i64));

impl GeneratorState {
    pub fn current() -> Self {
        Self(STATE.get())
    }

    /// Takes back the draws made since this point.
    pub fn restore(self) {
        STATE.set(self.0);
    }
}

pub(super) fn reserve(draws: usize) -> Tensors {
    let (seed, counter) = STATE.get();
    STATE.set((seed, counter.wrapping_add(draws as i64)));
    smallvec![Tensor::scalar(seed), Tensor::scalar(counter)]
}
