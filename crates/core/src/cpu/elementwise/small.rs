//! A short way for the commonest operations, where planning would cost more than the arithmetic.

use std::mem::MaybeUninit;

use super::Kernel;
use crate::cpu::array::Array;
use crate::ir::{Binary, Primitive};
use crate::math::number::with_float;

/// The most elements of a small array.
const SMALL: usize = 256;

/// The result of a function of one or two floats, if its operands are small and plainly fit: each is
/// row-major or one repeated element, and they have one shape unless one has no dimensions.
///
/// Such operands always pass the shape rule. `None` leaves all other cases to it and to `run`. A function
/// of one float is given it twice. `wrap` builds the result where it will live, which saves a copy.
#[inline(always)]
pub fn run_small<R>(primitive: &Primitive, a: &Array, b: &Array, wrap: impl Fn(Array) -> R) -> Option<R> {
    let dtype = a.dtype();
    let is_plain = matches!(primitive, Primitive::Unary(_) | Primitive::Binary(_))
        && !matches!(primitive, Primitive::Binary(Binary::Pow))
        && dtype.is_float()
        && dtype == b.dtype();
    if !is_plain {
        return None;
    }
    // Read where it was written: a copy in whole words would wait for the stores of its single bytes.
    let Some(kernel) = &Kernel::of(primitive, dtype) else { return None };
    if a.shape().is_empty() && b.shape().is_empty() {
        let mut word = 0_u64;
        // SAFETY: each operand has an element of the kernel's dtype, and the word has room for one.
        unsafe { kernel.run(1, (&raw mut word).cast(), [a.as_ptr(), b.as_ptr(), b.as_ptr()]) };
        return Some(wrap(Array::from_word(dtype, word)));
    }
    map_alike(kernel, a, b).map(wrap)
}

fn map_alike(kernel: &Kernel, first: &Array, second: &Array) -> Option<Array> {
    let (whole, other) = if first.layout().distinct_count() > 1 { (first, second) } else { (second, first) };
    let count = whole.layout().count();
    let fits = other.shape().is_empty() || other.shape().iter().eq(whole.shape());
    if !fits || !(2..=SMALL).contains(&count) || !whole.layout().is_row_major() {
        return None;
    }
    let mut stage = [MaybeUninit::<u64>::uninit(); SMALL];
    let mut inputs = [first.as_ptr(), second.as_ptr(), second.as_ptr()];
    if other.layout().distinct_count() == 1 {
        // SAFETY: `other` has an element of its dtype, and the stage has room for `count` of them.
        with_float!(other.dtype(), T => unsafe { repeat::<T>(stage.as_mut_ptr().cast(), other.as_ptr(), count) });
        inputs[usize::from(std::ptr::eq(other, second))] = stage.as_ptr().cast();
    } else if !other.layout().is_row_major() {
        return None;
    }
    let mut result = Array::unfilled(whole.dtype(), whole.shape()).ok()?;
    // SAFETY: the new result and each input are `count` adjacent elements of the kernel's dtype.
    unsafe { kernel.run(count, result.as_mut_ptr(), inputs) };
    Some(result)
}

unsafe fn repeat<T: Copy>(places: *mut MaybeUninit<T>, element: *const u8, count: usize) {
    // SAFETY: the caller vouches for both.
    unsafe { std::slice::from_raw_parts_mut(places, count).fill(MaybeUninit::new(*element.cast())) };
}
