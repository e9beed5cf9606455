//! x86-64, with AVX2 or AVX-512.

mod assembler;
mod codes;
mod isa;
mod memory;
mod vectors;

pub use assembler::Assembler;

use std::sync::LazyLock;

/// Whether the system lets this process make memory executable.
pub fn can_execute() -> bool {
    const RETURN: u8 = 0xC3;
    static CAN: LazyLock<bool> = LazyLock::new(|| super::emit::executable(&[RETURN]).is_some());
    *CAN
}
