//! x86-64, with AVX2 or AVX-512.

mod assembler;
mod codes;
mod isa;
mod memory;
mod vectors;

pub use assembler::Assembler;
