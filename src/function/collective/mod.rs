//! Operations that several processes run together, such as a sum over the ranks of a cluster.
//!
//! To write one, implement [`Collective`] with what moves the data and with the operation's transpose, and call it
//! by [`apply`]. It then works under every transform, to any order. The crate `gradstack-mpi` is built on this.
//!
//! Processes may compute different things between collectives. So that they still meet, no transform decides from
//! what one process alone can see whether a collective runs:
//!
//! - It runs once where it stands, even if nothing reads its result, and even if compiled code starts again.
//! - Each `grad` and `jvp` around it differentiates all its floats, even constants, and even with no cotangent.
//! - Each `vmap` around such a derivative gives it a batch.
//! - It is refused in a branch or loop whose condition differs by example.
//!
//! This one has a single process, which holds the blocks of two:
//!
//! ```
//! use gradstack::collective::{self, Collective, Message, Rule};
//! use gradstack::{Result, prelude::*};
//!
//! struct Swap;
//!
//! impl Collective for Swap {
//!     fn name(&self) -> &str {
//!         "swap"
//!     }
//!     fn blocks(&self) -> [Option<usize>; 2] {
//!         [Some(2), Some(2)]
//!     }
//!     fn exchange(&self, messages: &mut [Message]) -> Result<()> {
//!         for message in messages {
//!             let (operand, result) = message.slices::<f64>();
//!             result.copy_from_slice(operand);
//!             result.rotate_left(operand.len() / 2);
//!         }
//!         Ok(())
//!     }
//!     fn rule(&self) -> Rule {
//!         Rule::linear(Swap)
//!     }
//! }
//!
//! let f = |x: &Tensor| collective::apply(Swap, x).at(0).square();
//! assert_eq!(jit(vmap(grad(f))).call(&tensor![[1.0, 2.0], [3.0, 4.0]]), tensor![[0.0, 4.0], [0.0, 8.0]]);
//! ```

mod definition;
mod message;
mod operation;

pub use definition::{Collective, Rule};
pub use message::Message;
pub use operation::apply;
