//! On macOS, generated code lies in pages mapped with `MAP_JIT`. A hardened program may have only one such region,
//! so all code shares it.

use std::ops::{Deref, Range};
use std::sync::{LazyLock, Mutex};
use std::{ptr, slice};

use libc::{MAP_ANON, MAP_FAILED, MAP_JIT, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE};

use super::ranges::FreeRanges;
use crate::eager::Address;
use crate::error::lock;

/// Only pages that are written take memory.
const REGION_BYTES: usize = 1 << 30;
/// So that new code shares no cache line with code that is running.
const ALIGNMENT: usize = 1 << 12;

/// It is never unmapped.
static REGION: LazyLock<Option<Region>> = LazyLock::new(Region::new);

struct Region {
    start: Address<u8>,
    free: Mutex<FreeRanges>,
}

impl Region {
    fn new() -> Option<Self> {
        let (access, flags) = (PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANON | MAP_JIT);
        // SAFETY: the system chooses the address, so no other mapping is replaced.
        let start = unsafe { libc::mmap(ptr::null_mut(), REGION_BYTES, access, flags, -1, 0) };
        let free = Mutex::new(FreeRanges::new(REGION_BYTES));
        (start != MAP_FAILED).then(|| Self { start: Address::new(start.cast()), free })
    }
}

pub struct Mapping {
    region: &'static Region,
    range: Range<usize>,
}

pub fn map(code: &[u8]) -> Option<Mapping> {
    let region = REGION.as_ref()?;
    let range = lock(&region.free).take(code.len().max(1).next_multiple_of(ALIGNMENT))?;
    let mapping = Mapping { region, range };
    set_write_protection(false);
    // SAFETY: the range is mapped, has room for the code, and belongs to no other mapping.
    unsafe { ptr::copy_nonoverlapping(code.as_ptr(), mapping.start(), code.len()) };
    set_write_protection(true);
    Some(mapping)
}

/// On Apple's processors each thread has a switch, by which it can either write the region or execute it.
#[cfg(target_arch = "aarch64")]
fn set_write_protection(is_on: bool) {
    // SAFETY: while it is off, the thread only copies.
    unsafe { libc::pthread_jit_write_protect_np(is_on.into()) };
}

/// Intel's have no such switch.
#[cfg(not(target_arch = "aarch64"))]
fn set_write_protection(_: bool) {}

impl Mapping {
    fn start(&self) -> *mut u8 {
        self.region.start.get().wrapping_add(self.range.start)
    }
}

impl Deref for Mapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the range is readable, and nothing writes it while this mapping lives.
        unsafe { slice::from_raw_parts(self.start(), self.range.len()) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        lock(&self.region.free).give_back(self.range.clone());
    }
}
