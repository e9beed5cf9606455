//! Typed functions as operations on the bits of a register, which every processor has.

mod functions;
mod lane;
mod opcode;

#[cfg(feature = "gpu")]
pub use functions::calls_eager_kernel;
pub use functions::expand;
pub use lane::{Lane, Tape};
pub use opcode::{Inst, Kernel, Opcode, Rounding, identity_bits, lane_bits, true_bits};
