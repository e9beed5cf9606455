//! The length of a dimension, and shapes made of such lengths.

use std::fmt;
use std::ops::{Add, Mul, Sub};

use smallvec::SmallVec;

use super::lists::short_list;
use crate::error::{OrRaise, Result, ensure};

/// The length of a dimension: a number, or an expression in a trace's dynamic sizes.
///
/// Sizes add, subtract and multiply, and serve in shapes and as operands.
///
/// ```
/// use gradstack::prelude::*;
///
/// let x = Tensor::ones([2, 3], DType::F64);
/// assert_eq!(x.reshape([x.size(0) * x.size(1)]).shape(), [6]);
/// assert_eq!(x.size(1).get(), Some(3));
/// ```
// With the top bit set, the rest is a handle into a table of `Symbols`. Tables intern their
// expressions, so equal sizes have equal bits.
#[derive(Clone, Copy, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Size(usize);

pub type Shape = SmallVec<[Size; 4]>;
/// A list of dimensions, or of known lengths.
pub type Dims = SmallVec<[usize; 4]>;

const SYMBOLIC: usize = 1 << (usize::BITS - 1);

impl Size {
    #[doc(hidden)]
    pub const ZERO: Self = Self(0);
    #[doc(hidden)]
    pub const ONE: Self = Self(1);

    #[inline]
    #[doc(hidden)]
    pub fn new(length: usize) -> Result<Self> {
        ensure!(length < SYMBOLIC, Shape, "the size {length} is too large");
        Ok(Self(length))
    }

    #[inline]
    pub(super) fn if_possible(length: usize) -> Option<Self> {
        (length < SYMBOLIC).then_some(Self(length))
    }

    /// The number, unless this size is dynamic.
    #[inline]
    pub fn get(self) -> Option<usize> {
        (self.0 < SYMBOLIC).then_some(self.0)
    }

    pub(super) fn from_handle(handle: usize) -> Self {
        Self(SYMBOLIC | handle)
    }

    pub(super) fn handle(self) -> usize {
        self.0 & !SYMBOLIC
    }

    /// Whether this size is greater than `other` for certain. Dynamic sizes are checked when they are known.
    #[doc(hidden)]
    pub fn exceeds(self, other: Self) -> bool {
        matches!((self.get(), other.get()), (Some(a), Some(b)) if a > b)
    }
}

impl From<usize> for Size {
    #[inline]
    #[track_caller]
    fn from(length: usize) -> Self {
        Self::new(length).or_raise()
    }
}

impl PartialEq<usize> for Size {
    #[inline]
    fn eq(&self, length: &usize) -> bool {
        self.get() == Some(*length)
    }
}

macro_rules! arithmetic {
    ($($Op:ident $op:ident $checked:ident),*) => {$(
        impl $Op for Size {
            type Output = Size;
            #[track_caller]
            fn $op(self, other: Size) -> Size {
                self.$checked(other).or_raise()
            }
        }

        impl $Op<usize> for Size {
            type Output = Size;
            #[track_caller]
            fn $op(self, other: usize) -> Size {
                self.$checked(other.into()).or_raise()
            }
        }
    )*};
}
arithmetic!(Add add checked_add, Sub sub checked_sub, Mul mul checked_mul);

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The lengths of a shape, unless one is dynamic.
#[inline]
pub fn known(shape: &[Size]) -> Option<&[usize]> {
    shape.iter().all(|size| size.get().is_some()).then(|| bytemuck::cast_slice(shape))
}

/// The lengths of an existing array, as a shape.
#[inline]
pub fn sizes(lengths: &[usize]) -> &[Size] {
    bytemuck::cast_slice(lengths)
}

/// The product of the sizes. It fails on overflow even beside a 0, so that strides cannot overflow.
#[inline]
pub fn element_count(shape: &[Size]) -> Result<Size> {
    let nonzero = shape.iter().filter(|&&size| size != 0).try_fold(Size::ONE, |count, &size| count.checked_mul(size));
    let count = nonzero.map_err(|error| error.within(format_args!("the shape {shape:?} is too large")))?;
    Ok(if shape.contains(&Size::ZERO) { Size::ZERO } else { count })
}

/// The shape to which both broadcast, by NumPy's rule.
#[inline]
pub fn broadcast(a: &[Size], b: &[Size]) -> Result<Shape> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = short_list(long);
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *size != other && other != 1 {
            ensure!(*size == 1, Shape, "the shapes {a:?} and {b:?} do not broadcast");
            *size = other;
        }
    }
    Ok(shape)
}
