//! The back ends that run kernels, and the executor that hands them memory.

#![allow(unsafe_code)]

mod choice;
mod execute;
mod interpret;
mod launch;
#[cfg(target_arch = "x86_64")]
pub(super) mod x86;

pub use choice::Backend;

pub(super) use execute::{Stop, execute};
pub(super) use launch::{Base, Launch};

use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use super::kernel::Kernel;
use super::passes::simplify::Liberty;
use super::program::Function;
use crate::cpu;
use crate::ir::DType;

/// The vector registers that a kernel is scheduled for.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub lanes: usize,
    pub registers: usize,
}

/// The kernels of one executable. Equal ones share their code.
pub(super) struct Library {
    backend: Backend,
    pub liberty: Liberty,
    routines: FxHashMap<Arc<Kernel>, Arc<Routine>>,
}

struct Routine {
    kernel: Arc<Kernel>,
    #[cfg(target_arch = "x86_64")]
    emitted: OnceLock<x86::Function>,
    interpreted: OnceLock<interpret::Interpreted>,
}

impl Library {
    pub fn new(backend: Backend, liberty: Liberty) -> Self {
        Self { backend, liberty, routines: FxHashMap::default() }
    }

    pub fn target(&self, is_wide: bool) -> Target {
        let (bytes, registers) = if self.backend == Backend::Avx512 { (64, 32) } else { (32, 16) };
        Target { lanes: bytes / if is_wide { 8 } else { 4 }, registers }
    }

    fn routine(&mut self, kernel: Kernel) -> Arc<Routine> {
        let new = |kernel: &Arc<Kernel>| {
            Arc::new(Routine {
                kernel: kernel.clone(),
                #[cfg(target_arch = "x86_64")]
                emitted: OnceLock::new(),
                interpreted: OnceLock::new(),
            })
        };
        self.routines.entry(Arc::new(kernel)).or_insert_with_key(new).clone()
    }

    /// Emits code for every kernel, and tells which back end they got. A kernel whose addresses do not
    /// fit an instruction is interpreted, as all are if executable memory is refused.
    pub fn finish(self) -> Backend {
        #[cfg(target_arch = "x86_64")]
        if self.backend != Backend::Interpreter
            && let Some(functions) =
                x86::emit(&mut self.routines.keys().map(Arc::as_ref), self.backend == Backend::Avx512)
        {
            for (routine, function) in self.routines.values().zip(functions) {
                function.into_iter().for_each(|function| _ = routine.emitted.set(function));
            }
            return self.backend;
        }
        Backend::Interpreter
    }
}

impl Routine {
    /// Tells whether every requirement held.
    ///
    /// # Safety
    /// There is a pointer for each stream, from which all its places can be reached throughout the loops.
    /// Nothing else uses what the kernel writes, or writes what it reads.
    #[inline]
    unsafe fn run(&self, pointers: impl Iterator<Item = *mut u8>) -> bool {
        #[cfg(target_arch = "x86_64")]
        if let Some(function) = self.emitted.get() {
            // SAFETY: the caller vouches for it.
            return unsafe { function.run(pointers) };
        }
        let interpreted = self.interpreted.get_or_init(|| interpret::Interpreted::new(&self.kernel));
        // SAFETY: the caller vouches for it.
        unsafe { interpreted.run(&self.kernel, pointers.collect()) }
    }
}

/// The eager kernel that `Opcode::Call` and `Opcode::Mend` name.
fn eager_kernel(function: Function, dtype: DType) -> cpu::Kernel {
    let kernel = function.primitive().and_then(|primitive| cpu::Kernel::of(&primitive, dtype));
    kernel.expect("the shape rule has passed the dtype")
}
