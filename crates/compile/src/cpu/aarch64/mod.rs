//! 64-bit ARM, with NEON.

mod assembler;
mod encode;
mod isa;
mod memory;
#[cfg(test)]
mod tests;
mod vectors;

pub use assembler::Assembler;
