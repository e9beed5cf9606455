//! A strided, copy-on-write array.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use num_complex::Complex64;
use smallvec::{SmallVec, smallvec};

use super::buffer::Buffer;
use super::parallel::{Address, parallel_ranges};
use crate::error::Result;
use crate::ir::Layout;
use crate::ir::{DType, Element, Scalar};
use crate::lru::{Footprint, Tally};
use crate::math::number::with_element;

/// The bytes of a new mask are cleared in runs of this length, which threads share out.
const CLEARED: usize = 4096;

/// Every place that `layout` shows lies in `storage`, and holds a valid element of `dtype`. A complex array is
/// only a pair of real ones, and its own layout gives nothing but the shape.
#[derive(Clone)]
pub struct Array {
    dtype: DType,
    layout: Layout,
    storage: Storage,
}

#[derive(Clone)]
enum Storage {
    /// One element, in the first bytes.
    Inline(u64),
    Shared(Arc<Buffer>),
    /// Memory of compiled code, which outlasts the array: see `Array::lent`.
    Lent(Address<u8>),
    Parts(Arc<[Array; 2]>),
}

impl Footprint for Array {
    fn add_to(&self, tally: &mut Tally) {
        for part in self.parts() {
            if let Storage::Shared(buffer) = &part.storage {
                buffer.add_to(tally);
            }
        }
    }
}

impl Array {
    #[inline]
    pub fn scalar(value: Scalar) -> Self {
        if value.dtype().is_complex() {
            return Self::complex_full(value, &[]);
        }
        let (dtype, bits) = (value.dtype(), value.to_bits());
        let unused = 64 - 8 * dtype.size_in_bytes();
        Self::from_word(dtype, if cfg!(target_endian = "big") { bits << unused } else { bits })
    }

    /// The scalar that is in the first bytes of `word`.
    #[inline]
    pub(super) fn from_word(dtype: DType, word: u64) -> Self {
        Self { dtype, layout: Layout::default(), storage: Storage::Inline(word) }
    }

    /// One element, broadcast.
    #[inline]
    pub fn full(value: Scalar, shape: &[usize]) -> Self {
        if value.dtype().is_complex() {
            return Self::complex_full(value, shape);
        }
        Self { layout: Layout::uniform(shape), ..Self::scalar(value) }
    }

    #[cold]
    fn complex_full(value: Scalar, shape: &[usize]) -> Self {
        Self::from_parts(value.parts().map(|part| Self::full(part, shape)))
    }

    /// The complex array with these real and imaginary parts.
    pub fn from_parts(parts: [Self; 2]) -> Self {
        let [re, im] = &parts;
        assert!(re.dtype.is_float() && re.dtype == im.dtype && re.shape() == im.shape());
        let (dtype, layout) = (re.dtype.to_complex(), Layout::uniform(re.shape()));
        Self { dtype, layout, storage: Storage::Parts(Arc::new(parts)) }
    }

    /// Arrays of these dtypes, from the parts of each in turn.
    pub fn joined(
        parts: impl IntoIterator<Item = Self>,
        dtypes: impl Iterator<Item = DType>,
    ) -> impl Iterator<Item = Self> {
        let mut parts = parts.into_iter();
        let mut next = move || parts.next().expect("each array has its parts");
        dtypes.map(move |dtype| if dtype.is_complex() { Self::from_parts([next(), next()]) } else { next() })
    }

    /// The real and the imaginary part of a complex array. Any other is its own only part.
    #[inline]
    pub fn parts(&self) -> &[Self] {
        match &self.storage {
            Storage::Parts(parts) => &parts[..],
            _ => std::slice::from_ref(self),
        }
    }

    /// As `parts`, giving up this array, so that they may be written in place.
    pub(super) fn into_parts(self) -> SmallVec<[Self; 2]> {
        match self.storage {
            Storage::Parts(parts) => Arc::unwrap_or_clone(parts).into(),
            _ => smallvec![self],
        }
    }

    /// `data` is row-major, and has as many elements as `shape`.
    pub fn from_vec<T: Element>(data: Vec<T>, shape: &[usize]) -> Self {
        match T::split_all(data) {
            (re, None) => Self::from_real_vec(re, shape),
            (re, Some(im)) => Self::from_parts([re, im].map(|part| Self::from_real_vec(part, shape))),
        }
    }

    /// As `from_vec`, for values that are converted to `dtype`.
    pub fn from_scalars(values: &[Scalar], dtype: DType, shape: &[usize]) -> Self {
        if dtype.is_complex() {
            let part = |at: usize| Vec::from_iter(values.iter().map(|value| value.parts()[at]));
            return Self::from_parts([0, 1].map(|at| Self::from_scalars(&part(at), dtype.to_real(), shape)));
        }
        with_element!(dtype, T => Self::from_real_vec(values.iter().map(|&value| T::from_scalar(value)).collect(), shape))
    }

    fn from_real_vec<T: Element>(data: Vec<T>, shape: &[usize]) -> Self {
        let layout = Layout::row_major(shape);
        assert_eq!(data.len(), layout.count(), "there is an element for each place");
        match data[..] {
            [only] => Self::full(only.into_scalar(), shape),
            _ => Self { dtype: T::DTYPE, layout, storage: Storage::Shared(Arc::new(Buffer::from_vec(data))) },
        }
    }

    /// A view of memory that is not an array's.
    ///
    /// # Safety
    /// From the lowest to the highest place that `layout` shows from `start`, each holds a valid element of `dtype`.
    /// Those shown do not change for as long as this array, or any other that `is_lent` from it, is in use.
    #[inline]
    pub unsafe fn lent(dtype: DType, start: *const u8, layout: Layout) -> Self {
        Self { dtype, layout, storage: Storage::Lent(Address::new(start)) }
    }

    pub fn is_lent(&self) -> bool {
        matches!(self.storage, Storage::Lent(_))
    }

    /// A row-major array of arbitrary elements, for a kernel to fill.
    #[inline]
    pub fn unfilled(dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::allocated(dtype, Layout::row_major(shape))
    }

    /// As `unfilled`, for a layout from `Layout::packed`.
    #[inline]
    pub(super) fn unfilled_as(dtype: DType, layout: Layout) -> Result<Self> {
        let array = Self::allocated(dtype, layout)?;
        assert!(array.has_room_for(&array.layout), "the layout is packed");
        Ok(array)
    }

    #[inline]
    fn allocated(dtype: DType, layout: Layout) -> Result<Self> {
        let storage = match layout.distinct_count() {
            0 | 1 => Storage::Inline(0),
            count => {
                let buffer = Buffer::new(count, dtype.size_in_bytes())?;
                if dtype == DType::Bool {
                    let start = Address::new(buffer.as_ptr());
                    parallel_ranges(count.div_ceil(CLEARED), CLEARED / 8, &|range| {
                        let (first, end) = (range.start * CLEARED, count.min(range.end * CLEARED));
                        // SAFETY: the buffer is new, and has these bytes. Not every byte is a `bool`.
                        unsafe { start.get().add(first).write_bytes(0, end - first) };
                    });
                }
                Storage::Shared(Arc::new(buffer))
            }
        };
        Ok(Self { dtype, layout, storage })
    }

    /// A row-major array, every element of which `fill` has to write.
    pub fn build<T: Element>(shape: &[usize], fill: impl FnOnce(&mut [T])) -> Result<Self> {
        let mut array = Self::unfilled(T::DTYPE, shape)?;
        fill(array.as_mut_slice());
        Ok(array)
    }

    /// A line of `count` real elements, whose bytes `fill` has to write.
    pub fn from_bytes(dtype: DType, count: usize, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Self> {
        let mut array = Self::unfilled(dtype, &[count])?;
        // SAFETY: the array is new, and has this many bytes. Any are a number, and those of a mask are mended below.
        let bytes = unsafe { std::slice::from_raw_parts_mut(array.as_mut_ptr(), count * dtype.size_in_bytes()) };
        fill(bytes)?;
        if dtype == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(array)
    }

    /// The bytes of a real, row-major array.
    pub fn as_bytes(&self) -> &[u8] {
        assert!(self.layout.is_row_major());
        // SAFETY: the elements are adjacent and have no padding, and `self` is borrowed.
        unsafe { std::slice::from_raw_parts(self.as_ptr(), self.layout.count() * self.dtype.size_in_bytes()) }
    }

    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// Of a real array. The parts of a complex one each have their own.
    #[inline]
    pub fn layout(&self) -> &Layout {
        debug_assert!(!self.dtype.is_complex(), "a complex array's layout would pass for that of one repeated number");
        &self.layout
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.shape().contains(&0)
    }

    /// The address of element `[0, 0, ..]`. It is valid until the array moves.
    #[inline]
    pub fn as_ptr(&self) -> *const u8 {
        let start = match &self.storage {
            Storage::Inline(word) => std::ptr::from_ref(word).cast(),
            Storage::Shared(buffer) => buffer.as_ptr().cast_const(),
            Storage::Lent(start) => start.get().cast_const(),
            Storage::Parts(_) => unreachable!("only the parts of a complex array have addresses"),
        };
        start.wrapping_offset(self.layout.offset * self.dtype.size_in_bytes() as isize)
    }

    /// As `as_ptr`, for writing to an array that shares its storage with no other.
    #[inline]
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        assert!(self.owns_storage(), "shared storage is never written");
        self.note_all_present(false);
        match &mut self.storage {
            Storage::Inline(word) => std::ptr::from_mut(word).cast(),
            Storage::Shared(_) | Storage::Lent(_) | Storage::Parts(_) => self.as_ptr().cast_mut(),
        }
    }

    /// Records, or forgets, that no entry of the whole storage is absent.
    #[inline]
    pub fn note_all_present(&self, is_known: bool) {
        if let Storage::Shared(buffer) = &self.storage {
            buffer.is_all_present.store(is_known, Ordering::Relaxed);
        }
    }

    pub(super) fn is_known_all_present(&self) -> bool {
        matches!(&self.storage, Storage::Shared(buffer) if buffer.is_all_present.load(Ordering::Relaxed))
    }

    /// The elements of a row-major array of `T`, such as `row_major` gives.
    pub fn as_slice<T: Element>(&self) -> &[T] {
        assert!(self.dtype == T::DTYPE && self.layout.is_row_major());
        // SAFETY: the elements are of type `T` and adjacent, and `self` is borrowed.
        unsafe { std::slice::from_raw_parts(self.as_ptr().cast(), self.layout.count()) }
    }

    /// The elements of an exclusive row-major array of `T`, such as `unfilled` and `copied` give.
    pub fn as_mut_slice<T: Element>(&mut self) -> &mut [T] {
        let count = self.as_slice::<T>().len();
        // SAFETY: as in `as_slice`, and `as_mut_ptr` checks that no other array sees them.
        unsafe { std::slice::from_raw_parts_mut(self.as_mut_ptr().cast(), count) }
    }

    /// The first element of an array that is not empty.
    #[inline]
    pub fn first(&self) -> Scalar {
        assert!(!self.is_empty());
        if let [re, im] = self.parts() {
            let [re, im] = [re, im].map(|part| f64::from_scalar(part.first()));
            return Scalar::C128(Complex64::new(re, im)).cast(self.dtype);
        }
        // SAFETY: the element exists, and is of the array's dtype.
        with_element!(self.dtype, T => unsafe { self.as_ptr().cast::<T>().read() }.into_scalar())
    }

    /// Whether no other array sees this one's storage.
    #[inline]
    pub(super) fn owns_storage(&self) -> bool {
        match &self.storage {
            Storage::Inline(_) => true,
            Storage::Lent(_) => false,
            Storage::Parts(parts) => Arc::strong_count(parts) == 1,
            Storage::Shared(buffer) => {
                let is_unique = Arc::strong_count(buffer) == 1;
                // What other threads read before they let go must come before any write of ours.
                std::sync::atomic::fence(Ordering::Acquire);
                is_unique
            }
        }
    }

    /// Whether a write to this array would need no copy.
    pub fn is_exclusive(&self) -> bool {
        match self.parts() {
            [re, im] => self.owns_storage() && re.is_exclusive() && im.is_exclusive(),
            _ => self.owns_storage() && !self.layout.may_overlap(),
        }
    }

    /// Whether it is exclusive and row-major, and keeps no more memory than it shows.
    pub(super) fn fills_its_storage(&self) -> bool {
        let bytes = self.layout.count().saturating_mul(self.dtype.size_in_bytes());
        self.is_exclusive() && self.layout.is_row_major() && self.storage_bytes() == bytes
    }

    /// The size of the whole buffer, of which this array may show a part.
    #[inline]
    pub fn storage_bytes(&self) -> usize {
        match &self.storage {
            Storage::Inline(_) if self.is_empty() => 0,
            Storage::Inline(_) => self.dtype.size_in_bytes(),
            Storage::Shared(buffer) => buffer.len(),
            Storage::Lent(_) => 0,
            Storage::Parts(parts) => parts.iter().map(Self::storage_bytes).sum(),
        }
    }

    /// Whether every place that `layout` shows lies in this array's storage.
    #[inline]
    pub(super) fn has_room_for(&self, layout: &Layout) -> bool {
        let room = match &self.storage {
            Storage::Inline(_) => Some(0..1),
            Storage::Shared(buffer) => Some(0..(buffer.len() >> self.dtype.size_in_bytes().trailing_zeros()) as isize),
            Storage::Lent(_) => self.layout.reach(),
            Storage::Parts(_) => None,
        };
        layout.reach().is_none_or(|reach| room.is_some_and(|room| room.start <= reach.start && reach.end <= room.end))
    }

    /// The same storage under another layout. It panics if that reaches outside the storage.
    #[inline]
    pub fn with_layout(&self, layout: Layout) -> Self {
        assert!(self.has_room_for(&layout), "a layout stays within its storage");
        Self { dtype: self.dtype, layout, storage: self.storage.clone() }
    }

    /// As `with_layout`, giving up this array.
    #[inline]
    pub(super) fn into_layout(self, layout: Layout) -> Self {
        assert!(self.has_room_for(&layout), "a layout stays within its storage");
        Self { layout, ..self }
    }

    /// Moves the array out, leaving a scalar.
    #[inline]
    pub(super) fn take(&mut self) -> Self {
        std::mem::replace(self, Self::scalar(Scalar::Bool(false)))
    }
}
