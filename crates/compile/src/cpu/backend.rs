//! Which back end runs fused kernels.

use std::fmt;
use std::sync::LazyLock;

use super::emit::{Isa, Pages};
use crate::audit::Audit;
use crate::cpu::processor::Cpu;
use crate::error::{Result, error};

/// A way to run the fused kernels of `jit`.
///
/// The default is the first that is [available](Self::available), unless the environment variable
/// `GRADSTACK_BACKEND` names another: `avx512`, `avx2`, `neon` or `interpreter`.
///
/// ```
/// use gradstack::{Backend, prelude::*};
///
/// for &backend in Backend::available() {
///     assert_eq!(jit(Tensor::sqrt).backend(backend).call(&tensor![9.0]), tensor![3.0]);
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// Machine code for x86-64 with AVX-512.
    Avx512,
    /// Machine code for x86-64 with AVX2 and FMA.
    Avx2,
    /// Machine code for 64-bit ARM.
    Neon,
    /// An interpreter over blocks of elements. It runs anywhere, and needs no executable memory.
    Interpreter,
}

const ALL: [Backend; 4] = [Backend::Avx512, Backend::Avx2, Backend::Neon, Backend::Interpreter];

impl Backend {
    /// The back ends that this machine can run, the fastest first.
    pub fn available() -> &'static [Self] {
        static AVAILABLE: LazyLock<Vec<Backend>> =
            LazyLock::new(|| ALL.into_iter().filter(|backend| backend.works()).collect());
        &AVAILABLE
    }

    fn works(self) -> bool {
        let can_execute = |mut isa: Box<dyn Isa>| Pages::new(&isa.finish().code).is_some();
        self == Self::Interpreter || self.assembler().is_some_and(can_execute)
    }

    /// The interpreter's blocks are scheduled as vectors of AVX2.
    pub(super) fn cpu(self, audit: Audit) -> Cpu {
        let (vector_bytes, registers) = match self {
            Self::Avx512 => (64, 32),
            Self::Avx2 | Self::Interpreter => (32, 16),
            Self::Neon => (16, 32),
        };
        Cpu::new(vector_bytes, registers, self != Self::Interpreter, audit)
    }

    /// An assembler for its instructions, if this processor has them.
    pub(super) fn assembler(self) -> Option<Box<dyn Isa>> {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 if pulp::x86::V4::is_available() => Some(Box::new(super::x86::Assembler::new(true))),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 if pulp::x86::V3::is_available() => Some(Box::new(super::x86::Assembler::new(false))),
            // The code takes a word to have 64 bits, and its first byte to be the lowest.
            #[cfg(all(target_arch = "aarch64", target_pointer_width = "64", target_endian = "little"))]
            Self::Neon if pulp::aarch64::Neon::is_available() => Some(Box::new(super::aarch64::Assembler::new())),
            _ => None,
        }
    }

    /// The back end that was asked for, or else by the environment. One that is not available gives way
    /// to the fastest that is.
    pub(super) fn resolve(asked: Option<Self>) -> Result<Self> {
        static VARIABLE: LazyLock<String> = LazyLock::new(|| std::env::var("GRADSTACK_BACKEND").unwrap_or_default());
        let asked = match asked {
            None if !VARIABLE.is_empty() => Some(Self::named(&VARIABLE)?),
            asked => asked,
        };
        Ok(asked.filter(|backend| Self::available().contains(backend)).unwrap_or(Self::available()[0]))
    }

    fn named(name: &str) -> Result<Self> {
        let found = ALL.into_iter().find(|backend| backend.to_string().eq_ignore_ascii_case(name));
        found.ok_or_else(|| error!(Value, "GRADSTACK_BACKEND is {name:?}; set it to avx512, avx2, neon or interpreter"))
    }
}

/// The name that `GRADSTACK_BACKEND` takes.
impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Avx512 => "avx512",
            Self::Avx2 => "avx2",
            Self::Neon => "neon",
            Self::Interpreter => "interpreter",
        })
    }
}
