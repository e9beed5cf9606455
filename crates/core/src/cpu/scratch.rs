//! A kernel's working memory. It comes from the pool, since a large `Vec` takes a page fault for each page in each call.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::slice;

use bytemuck::Pod;

use super::buffer::Buffer;
use crate::error::Result;

/// A slice whose entries start with arbitrary values.
pub(super) struct Scratch<T> {
    buffer: Buffer,
    len: usize,
    entries: PhantomData<T>,
}

impl<T: Pod> Scratch<T> {
    pub fn new(len: usize) -> Result<Self> {
        // One more entry leaves room to align them.
        Ok(Self { buffer: Buffer::new(len.saturating_add(1), size_of::<T>())?, len, entries: PhantomData })
    }
}

impl<T> Scratch<T> {
    #[inline]
    fn start(&self) -> *mut T {
        self.buffer.as_ptr().map_addr(|address| address.next_multiple_of(align_of::<T>())).cast()
    }
}

impl<T> Deref for Scratch<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the buffer is this one's own, its bytes are initialised, and any bytes are a `T`.
        unsafe { slice::from_raw_parts(self.start(), self.len) }
    }
}

impl<T> DerefMut for Scratch<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`.
        unsafe { slice::from_raw_parts_mut(self.start(), self.len) }
    }
}
