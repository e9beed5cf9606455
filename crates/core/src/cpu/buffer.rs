//! Blocks of memory, and the bounded pool that spares large ones their page faults.

use std::alloc::{self, Layout};
use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, MutexGuard};

use crate::error::{Cause, Result, lock};
use crate::ir::Element;
use crate::lru::{Footprint, Tally};

/// The system's allocator is quick below this size.
const MIN_POOLED: usize = 4 << 10;
/// The bound of the pool, until the user sets another.
const POOL_BYTES: usize = 2 << 30;
const POOL_BLOCKS: usize = 512;
const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// An allocation, which is freed on drop.
struct Block {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: a block owns its memory, as a `Vec<u8>` does.
unsafe impl Send for Block {}
// SAFETY: a shared block gives out only its address.
unsafe impl Sync for Block {}

impl Block {
    const EMPTY: Self = Self { start: NonNull::<u64>::dangling().cast(), layout: Layout::new::<()>() };

    fn zeroed(bytes: usize) -> Option<Self> {
        let layout = Layout::from_size_align(bytes.max(1), align_of::<u64>()).ok()?;
        // SAFETY: the size is not 0, and the bytes that are written were just allocated.
        let start = unsafe {
            if bytes >= MIN_POOLED {
                NonNull::new(alloc::alloc_zeroed(layout))?
            } else {
                // Hidden, or the compiler would call `calloc`, which passes by the thread's cache.
                let start = std::hint::black_box(NonNull::new(alloc::alloc(layout))?);
                start.write_bytes(0, bytes);
                start
            }
        };
        Some(Self { start, layout })
    }

    /// Asks for huge pages where whole ones fit. They take 512 times fewer page faults, and fewer entries of the TLB.
    fn with_huge_pages(self) -> Self {
        let skipped = self.start.align_offset(HUGE_PAGE);
        let bytes = self.layout.size().saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
        if bytes > 0 {
            #[cfg(all(target_os = "linux", not(miri)))]
            // SAFETY: the range lies in this block, and the advice changes none of its contents. It may be refused.
            unsafe {
                _ = rustix::mm::madvise(
                    self.start.add(skipped).as_ptr().cast(),
                    bytes,
                    rustix::mm::Advice::LinuxHugepage,
                );
            }
        }
        self
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.layout.size() > 0 {
            // SAFETY: the global allocator gave this block, with this layout.
            unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) };
        }
    }
}

/// Free blocks, the oldest first. The newest is the likeliest to be in a cache.
struct Pool {
    blocks: VecDeque<Block>,
    bytes: usize,
    limit: usize,
}

static POOL: Mutex<Pool> = Mutex::new(Pool::EMPTY);

impl Pool {
    const EMPTY: Self = Self { blocks: VecDeque::new(), bytes: 0, limit: POOL_BYTES };

    fn lock() -> MutexGuard<'static, Self> {
        lock(&POOL)
    }

    fn take(&mut self, bytes: usize) -> Option<Block> {
        let at = self.blocks.iter().rposition(|block| block.layout.size() == bytes)?;
        self.bytes -= bytes;
        self.blocks.remove(at)
    }

    fn put(&mut self, block: Block) {
        if block.layout.size() > self.limit {
            return;
        }
        self.bytes += block.layout.size();
        self.blocks.push_back(block);
        while self.bytes > self.limit || self.blocks.len() > POOL_BLOCKS {
            self.free_oldest();
        }
    }

    /// Frees about as much as is about to be allocated, so that a program whose sizes keep changing
    /// holds little more than it has had in use at once.
    fn make_room(&mut self, bytes: usize) {
        const ALWAYS_KEPT: usize = 128 << 20;
        self.shrink_to(self.bytes.saturating_sub(bytes).max(ALWAYS_KEPT));
    }

    fn shrink_to(&mut self, bytes: usize) {
        while self.bytes > bytes {
            self.free_oldest();
        }
    }

    fn free_oldest(&mut self) {
        self.bytes -= self.blocks.pop_front().map_or(0, |block| block.layout.size());
    }
}

/// Rounds up to one of eight sizes for each power of two, with room to align.
fn size_class(bytes: usize) -> Option<usize> {
    bytes.checked_next_multiple_of(1 << (bytes.ilog2() - 3))?.checked_add(CACHE_LINE)
}

fn pooled_block(bytes: usize) -> Option<Block> {
    let bytes = size_class(bytes)?;
    let mut pool = Pool::lock();
    pool.take(bytes).or_else(|| {
        pool.make_room(bytes);
        drop(pool);
        // What is idle must not make an allocation fail.
        let after_freeing = || {
            free_idle_memory();
            Block::zeroed(bytes)
        };
        Block::zeroed(bytes).or_else(after_freeing).map(Block::with_huge_pages)
    })
}

/// The bytes of the freed buffers that are kept for reuse.
pub fn idle_memory() -> usize {
    Pool::lock().bytes
}

pub fn free_idle_memory() {
    Pool::lock().shrink_to(0);
}

pub fn limit_idle_memory(bytes: usize) {
    let mut pool = Pool::lock();
    pool.limit = bytes;
    pool.shrink_to(bytes);
}

/// Initialised bytes, aligned for any element. A large buffer starts on a cache line, and goes back to
/// the pool on drop.
pub struct Buffer {
    block: Block,
    len: usize,
    is_pooled: bool,
    /// Whether it is known to hold no absent entry. Whoever writes to it must clear this.
    pub(super) is_all_present: AtomicBool,
}

impl Buffer {
    /// Room for `count` items of `size` bytes each, with arbitrary contents.
    #[inline]
    pub fn new(count: usize, size: usize) -> Result<Self> {
        let allocate = |len| {
            let is_pooled = len >= MIN_POOLED;
            let block = if is_pooled { pooled_block(len) } else { Block::zeroed(len) }?;
            Some(Self { block, len, is_pooled, is_all_present: false.into() })
        };
        let buffer = count.checked_mul(size).and_then(allocate);
        buffer.ok_or_else(|| Cause::OutOfMemory { count, size }.into())
    }

    /// Takes over a vector's memory, which is aligned only for `T`.
    pub(super) fn from_vec<T: Element>(elements: Vec<T>) -> Self {
        let elements = NonNull::from(Box::leak(elements.into_boxed_slice()));
        // SAFETY: the slice was just leaked, so it is alive.
        let layout = Layout::for_value(unsafe { elements.as_ref() });
        let block = Block { start: elements.cast(), layout };
        Self { block, len: layout.size(), is_pooled: false, is_all_present: false.into() }
    }

    /// The size in bytes.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The first byte. Only the buffer's sole owner may write through it.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        let start = self.block.start.as_ptr();
        if self.is_pooled { start.map_addr(|address| address.next_multiple_of(CACHE_LINE)) } else { start }
    }
}

impl Footprint for Buffer {
    fn add_to(&self, tally: &mut Tally) {
        tally.add(self.block.layout.size());
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.is_pooled {
            Pool::lock().put(std::mem::replace(&mut self.block, Block::EMPTY));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;

    #[test]
    fn an_impossible_size_is_an_error() {
        for count in [1 << 50, 1 << 60, usize::MAX / 8, usize::MAX] {
            assert_eq!(Buffer::new(count, 8).err().map(|error| error.kind()), Some(ErrorKind::Memory));
        }
    }

    #[test]
    fn the_pool_is_bounded_and_gives_back_the_newest_block() {
        let mut pool = Pool::EMPTY;
        for _ in 0..2 * POOL_BLOCKS {
            pool.put(Block::zeroed(MIN_POOLED).unwrap());
        }
        assert_eq!((pool.blocks.len(), pool.bytes), (POOL_BLOCKS, POOL_BLOCKS * MIN_POOLED));
        let newest = pool.blocks.back().unwrap().start;
        assert_eq!(pool.take(MIN_POOLED).unwrap().start, newest);

        pool.limit = 16 << 20;
        for _ in 0..5 {
            pool.put(Block::zeroed(5 << 20).unwrap());
        }
        assert_eq!(pool.bytes, 15 << 20);
    }
}
