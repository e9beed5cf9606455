//! Random numbers, from the thread's generator or from a [`Key`].
//!
//! Both are Threefry-2x32 with 20 rounds, a counter-based generator: each element is a pure function of a
//! key and its own position. So draws batch, compile and replay, and do not depend on the number of threads.
//! It is not for cryptography.
//!
//! The functions here use the calling thread's generator. It obeys `vmap`'s
//! [`Randomness`](crate::Randomness), and advances under `jit`.
//!
//! ```
//! use gradstack::{prelude::*, random};
//!
//! random::manual_seed(7);
//! let first = random::randn([3], DType::F64);
//! assert_ne!(random::randn([3], DType::F64), first);
//! random::manual_seed(7);
//! assert_eq!(random::randn([3], DType::F64), first);
//! ```

mod distributions;
mod key;

pub use key::Key;

use std::ops::Range;

use crate::error::require;
use crate::ir::DType;
use crate::ops::{Extent, IntoShape, Operand, operation};
use crate::tensor::{Level, Tensor, seed_generator};

/// Restarts the calling thread's generator. A thread that sets no seed gets an arbitrary one of its own.
///
/// # Panics
/// In a function that is being [traced](crate::is_tracing), where it would act once and not on each run. Set the seed
/// before the call, or draw from a [`Key`].
#[track_caller]
pub fn manual_seed(seed: u64) {
    require!(
        !Level::any(|interpreter| interpreter.is_tracing()),
        Transform,
        "manual_seed: the function is being traced, so its draws would not follow this seed; set it before the call, \
         or draw from `Key::new(seed)`"
    );
    seed_generator(seed.cast_signed());
}

/// Uniform numbers in [0, 1), as [`Key::uniform`] gives.
#[track_caller]
pub fn rand(shape: impl IntoShape, dtype: DType) -> Tensor {
    operation("rand", &[], || Key::draw().uniform(shape, dtype))
}

/// Standard normal numbers, as [`Key::normal`] gives.
#[track_caller]
pub fn randn(shape: impl IntoShape, dtype: DType) -> Tensor {
    operation("randn", &[], || Key::draw().normal(shape, dtype))
}

/// A mask that is true with this probability, as [`Key::bernoulli`] gives.
#[track_caller]
pub fn bernoulli(shape: impl IntoShape, probability: impl Operand) -> Tensor {
    operation("bernoulli", &[], || Key::draw().bernoulli(shape, probability))
}

/// Uniform integers in `range`, as [`Key::integers`] gives.
#[track_caller]
pub fn randint(shape: impl IntoShape, range: Range<i64>) -> Tensor {
    operation("randint", &[], || Key::draw().integers(shape, range))
}

/// The numbers `0..n` in a random order, as [`Key::permutation`] gives.
#[track_caller]
pub fn randperm(n: impl Extent) -> Tensor {
    operation("randperm", &[], || Key::draw().permutation(n))
}
