//! Executable memory, as each system wants it made. Except on an Intel Mac, no thread can ever both write and
//! execute it.

#[cfg(target_os = "macos")]
mod apple;
#[cfg(any(target_os = "macos", test))]
mod ranges;

#[cfg(target_os = "macos")]
use apple::{Mapping, map};
#[cfg(not(target_os = "macos"))]
use memmap2::Mmap as Mapping;

pub struct Pages(Mapping);

impl Pages {
    /// A copy of the code, unless the system refuses to make one executable.
    pub fn new(code: &[u8]) -> Option<Self> {
        map(code).filter(|mapping| flush_instruction_cache(mapping)).map(Self)
    }

    /// The address of the code at this position, for the calling thread to run.
    #[inline]
    pub fn enter(&self, position: usize) -> *const u8 {
        // Flushing leaves what another core has already fetched from an earlier owner of these addresses.
        #[cfg(target_arch = "aarch64")]
        // SAFETY: a barrier changes neither registers nor memory.
        unsafe {
            std::arch::asm!("isb", options(nostack, preserves_flags));
        }
        self.0[position..].as_ptr()
    }
}

#[cfg(not(target_os = "macos"))]
fn map(code: &[u8]) -> Option<Mapping> {
    let mut pages = memmap2::MmapMut::map_anon(code.len()).ok()?;
    pages.copy_from_slice(code);
    pages.make_exec().ok()
}

/// Windows asks for this on every processor.
#[cfg(windows)]
fn flush_instruction_cache(code: &[u8]) -> bool {
    use std::os::windows::raw::HANDLE;

    #[link(name = "kernel32")]
    unsafe extern "system" {
        safe fn GetCurrentProcess() -> HANDLE;
        fn FlushInstructionCache(process: HANDLE, start: *const u8, length: usize) -> i32;
    }
    // SAFETY: the range is mapped in this process.
    unsafe { FlushInstructionCache(GetCurrentProcess(), code.as_ptr(), code.len()) != 0 }
}

#[cfg(all(target_arch = "aarch64", any(target_os = "linux", target_os = "android", target_os = "macos")))]
fn flush_instruction_cache(code: &[u8]) -> bool {
    let range = code.as_ptr_range();
    // SAFETY: the range is mapped.
    unsafe { clear_cache::clear_cache(range.start, range.end) }
}

/// x86 keeps its caches coherent. Elsewhere no way is known, so the code must not run.
#[cfg(not(any(
    windows,
    all(target_arch = "aarch64", any(target_os = "linux", target_os = "android", target_os = "macos"))
)))]
fn flush_instruction_cache(_: &[u8]) -> bool {
    cfg!(target_arch = "x86_64")
}
