//! Collectives over MPI for [`gradstack`]. Each takes any tree, has derivatives of every order, sends a whole
//! `vmap` at once, and works inside `jit`, `scan` and `checkpoint`. There are no tokens: they run in program order.
//!
//! Put your program in [`run`], and start it with `mpirun` or `srun`:
//!
//! ```
//! # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/launch/doctest.rs"));
//! use gradstack::prelude::*;
//!
//! gradstack_mpi::run(|world| {
//!     // Rank r has the datum r, and all have the same w.
//!     let (w, datum) = (Tensor::scalar(2.0), world.rank() as f64);
//!     let loss = |w: &Tensor| (w - datum).square();
//!     let step = jit(|w: &Tensor| w - 0.5 * world.all_mean(&grad(loss).call(w)));
//!     assert_eq!(step.call(&w).item::<f64>(), (world.size() - 1) as f64 / 2.0);
//! });
//! ```
//!
//! # What a gradient means
//!
//! When every rank calls `grad` on its own loss, each gets the gradient of **the sum of all ranks' losses** by its
//! own arguments.
//!
//! # What all ranks must do alike
//!
//! They call the same collectives in the same order, under the same transforms, on leaves of the same types. Between
//! collectives they may compute different things. The chapter "Many machines" of gradstack's book has the rest.

/// The hidden first line of an example, which starts it again on two ranks.
macro_rules! under_mpirun {
    () => {
        r#" # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/launch/doctest.rs"));"#
    };
}

mod agreement;
mod communicator;
mod cores;
mod job;
mod keys;
mod maximum;
mod operation;
mod pattern;
mod pieces;
mod probe;
mod session;
mod transfer;
mod watch;

pub use communicator::Communicator;
pub use job::run;
pub use mpi;
