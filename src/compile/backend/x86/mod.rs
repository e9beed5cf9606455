//! The back end that emits x86-64, for AVX2 or AVX-512.
//!
//! A kernel becomes `fn(workspace, constants) -> u32`, which gives 0 if every requirement held.

mod assembler;
mod block;
#[cfg(test)]
pub(in crate::compile) mod emulator;
mod isa;
mod nest;
mod registers;
mod vectors;

use std::cell::RefCell;
use std::sync::{Arc, LazyLock};

use memmap2::{Mmap, MmapMut};

use crate::compile::kernel::Kernel;
use crate::cpu;
use assembler::Assembler;

/// The widest vector, which is also a cache line.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(C, align(64))]
struct Line([u64; 8]);

const LINE: usize = size_of::<Line>();

/// Offsets in the workspace, the memory that a thread lends to emitted code.
mod workspace {
    use super::LINE;

    /// For a call of an eager kernel: its two arguments, its result, its address and its lane count.
    pub const ARGUMENTS: [usize; 2] = [0, LINE];
    pub const RESULT: usize = 2 * LINE;
    pub const CALLEE: usize = 3 * LINE;
    pub const LANE_COUNT: usize = CALLEE + 8;
    /// Where a vector is taken apart or put together.
    pub const LANES: usize = 4 * LINE;
    /// The vector registers, during a call.
    pub const SAVED: usize = 5 * LINE;
    /// The streams' pointers. Loop counters, accumulators and spilled values follow.
    pub const POINTERS: usize = SAVED + 32 * LINE;
}

thread_local!(static WORKSPACE: RefCell<Vec<Line>> = const { RefCell::new(Vec::new()) });

/// The code of all the kernels of an executable, and what it refers to.
struct Module {
    /// Readable and executable, and never writable again.
    pages: Mmap,
    constants: Vec<Line>,
    /// The code holds their addresses.
    _callees: Vec<Arc<cpu::Kernel>>,
}

pub(super) struct Function {
    module: Arc<Module>,
    entry: usize,
    workspace_lines: usize,
}

fn executable(code: &[u8]) -> Option<Mmap> {
    let mut pages = MmapMut::map_anon(code.len()).ok()?;
    pages.copy_from_slice(code);
    pages.make_exec().ok()
}

/// Whether the system lets this process make memory executable.
pub(super) fn can_execute() -> bool {
    const RETURN: u8 = 0xC3;
    static CAN: LazyLock<bool> = LazyLock::new(|| executable(&[RETURN]).is_some());
    *CAN
}

/// A function for each kernel that has an encoding, unless executable memory is refused.
pub(super) fn emit(kernels: &mut dyn Iterator<Item = &Kernel>, is_avx512: bool) -> Option<Vec<Option<Function>>> {
    let mut assembler = Assembler::new(is_avx512);
    let entries: Vec<_> = kernels.map(|kernel| nest::emit(&mut assembler, kernel)).collect();
    #[cfg(test)]
    assert!(entries.iter().all(Option::is_some), "no test has addresses that are too far apart");
    let (code, constants, callees) = assembler.finish();
    let module = Arc::new(Module { pages: executable(&code)?, constants, _callees: callees });
    let function = |(entry, bytes): (usize, usize)| Function {
        module: module.clone(),
        entry,
        workspace_lines: bytes.div_ceil(LINE),
    };
    Some(entries.into_iter().map(|entry| entry.map(function)).collect())
}

impl Function {
    /// # Safety
    /// As for `Routine::run`.
    #[inline]
    pub unsafe fn run(&self, pointers: impl Iterator<Item = *mut u8>) -> bool {
        type Entry = unsafe extern "sysv64" fn(*mut Line, *const Line) -> u32;
        WORKSPACE.with_borrow_mut(|lines| {
            if lines.len() < self.workspace_lines {
                lines.resize(self.workspace_lines, Line::default());
            }
            let start = lines.as_mut_ptr();
            // SAFETY: the workspace has room for a pointer for each stream. The code at the entry was emitted
            // with this signature, for a processor like this one, and the caller vouches for what it touches.
            unsafe {
                let table = start.byte_add(workspace::POINTERS).cast::<*mut u8>();
                pointers.enumerate().for_each(|(at, pointer)| table.add(at).write(pointer));
                let entry = std::mem::transmute::<*const u8, Entry>(self.module.pages.as_ptr().add(self.entry));
                entry(start, self.module.constants.as_ptr()) == 0
            }
        })
    }
}

/// Runs the eager kernel that emitted code has asked for in its workspace.
///
/// # Safety
/// The workspace holds the address of a living kernel, and as many lanes of its arguments as it says.
unsafe extern "sysv64" fn call_eager_kernel(start: *mut u8) {
    // SAFETY: the caller vouches for it.
    unsafe {
        let kernel = **start.add(workspace::CALLEE).cast::<*const cpu::Kernel>();
        let [a, b] = workspace::ARGUMENTS.map(|offset| start.add(offset).cast_const());
        kernel.run(*start.add(workspace::LANE_COUNT).cast(), start.add(workspace::RESULT), [a, b, b]);
    }
}
