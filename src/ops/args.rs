//! What users may write for a dimension, a set of dimensions or a shape.

use std::ops::{Range, RangeFull};

use smallvec::SmallVec;

use crate::error::{OrRaise, Result, ensure, error, require};
use crate::ir::{Dims, Shape, Size, element_count};

pub(super) use sealed::{AxisList, Length, Lengths};

mod sealed {
    use super::{Size, SmallVec};

    /// A size as it was written, so perhaps negative or too large.
    #[derive(Clone, Copy)]
    pub enum Length {
        Number(i128),
        Size(Size),
    }

    pub struct Lengths(pub SmallVec<[Length; 4]>);

    #[derive(Clone, Debug)]
    pub struct AxisList {
        /// `None` stands for all.
        pub dims: Option<SmallVec<[isize; 4]>>,
        pub keep: bool,
    }

    pub trait Dim {
        fn signed(self) -> isize;
    }

    pub trait Extent {
        fn length(self) -> Length;
    }

    pub trait IntoShape {
        fn lengths(self) -> Lengths;
    }

    pub trait Axes {
        fn list(self) -> AxisList;
    }
}

/// One dimension or position, of any integer type; negative counts from the end.
pub trait Dim: sealed::Dim + Extent {}

/// One entry of a shape: an integer or a [`Size`].
pub trait Extent: sealed::Extent + Copy {}

/// A shape: `[]`, `[2, 3]`, `x.shape()`, `[x.size(0), x.size(1) * 2]`, or a tuple that mixes integers
/// and sizes, as in `reshape((n, -1))`.
#[diagnostic::on_unimplemented(note = "write a shape as `[2, 3]`, `x.shape()` or `(x.size(0), -1)`")]
pub trait IntoShape: sealed::IntoShape {}

/// Some dimensions: `1`, `[0, -1]`, `1..3`, or `..` for all. A reduction also takes [`Keep`] of these.
#[diagnostic::on_unimplemented(note = "write dimensions as `1`, `[0, -1]`, `..` or `Keep(1)`")]
pub trait Axes: sealed::Axes {}

/// Makes a reduction leave its dimensions in place, with size 1.
///
/// ```
/// # use gradstack::prelude::*;
/// let x = tensor![[1.0, 3.0], [2.0, 2.0]];
/// assert_eq!(&x / x.sum_dim(Keep(1)), tensor![[0.25, 0.75], [0.5, 0.5]]);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Keep<A>(pub A);

macro_rules! integers {
    ($($T:ty),*) => {$(
        impl Dim for $T {}
        impl sealed::Dim for $T {
            #[inline]
            fn signed(self) -> isize {
                (self as i128).clamp(isize::MIN as i128, isize::MAX as i128) as isize
            }
        }

        impl Extent for $T {}
        impl sealed::Extent for $T {
            #[inline]
            fn length(self) -> Length {
                Length::Number(self as i128)
            }
        }
    )*};
}
integers!(i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);

impl Extent for Size {}
impl sealed::Extent for Size {
    #[inline]
    fn length(self) -> Length {
        Length::Size(self)
    }
}

macro_rules! shape_lists {
    ($($(#[$attribute:meta])* [$($generics:tt)*] $T:ty),*) => {$(
        $(#[$attribute])*
        impl<$($generics)*> IntoShape for $T {}
        impl<$($generics)*> sealed::IntoShape for $T {
            #[inline]
            fn lengths(self) -> Lengths {
                Lengths(self.iter().map(|&extent| sealed::Extent::length(extent)).collect())
            }
        }
    )*};
}
shape_lists!([E: Extent] &[E], [E: Extent] Vec<E>, [E: Extent] &Vec<E>);
shape_lists!(#[doc(hidden)] [] Shape, #[doc(hidden)] [] &Shape);
// Exactly one impl for length 0, so that `[]` infers.
shape_lists!([] [usize; 0]);

macro_rules! shape_arrays {
    ($($N:literal)*) => { $(shape_lists!([E: Extent] [E; $N], [E: Extent] &[E; $N]);)* };
}
shape_arrays!(1 2 3 4 5 6 7 8 9 10 11 12);

macro_rules! shape_tuples {
    ($(($($E:ident $at:tt)*))*) => {$(
        impl<$($E: Extent),*> IntoShape for ($($E,)*) {}
        impl<$($E: Extent),*> sealed::IntoShape for ($($E,)*) {
            fn lengths(self) -> Lengths {
                Lengths([$(self.$at.length()),*].into_iter().collect())
            }
        }
    )*};
}
shape_tuples!((A 0) (A 0 B 1) (A 0 B 1 C 2) (A 0 B 1 C 2 D 3) (A 0 B 1 C 2 D 3 E 4) (A 0 B 1 C 2 D 3 E 4 F 5));

macro_rules! axis_lists {
    ($($(#[$attribute:meta])* [$($generics:tt)*] $T:ty),*) => {$(
        $(#[$attribute])*
        impl<$($generics)*> Axes for $T {}
        impl<$($generics)*> sealed::Axes for $T {
            #[inline]
            fn list(self) -> AxisList {
                AxisList::of(self.iter().copied())
            }
        }
    )*};
}
axis_lists!([D: Dim, const N: usize] [D; N], [D: Dim] &[D], [D: Dim] Vec<D>, [D: Dim] &Vec<D>);
axis_lists!(
    #[doc(hidden)]
    [] & Dims
);

impl<D: Dim> Axes for D {}
impl<D: Dim> sealed::Axes for D {
    #[inline]
    fn list(self) -> AxisList {
        AxisList::of([self])
    }
}

impl Axes for Range<usize> {}
impl sealed::Axes for Range<usize> {
    fn list(self) -> AxisList {
        // No tensor has this many dimensions, so a longer range fails just the same.
        AxisList::of(self.take(1 << 16))
    }
}

impl Axes for RangeFull {}
impl sealed::Axes for RangeFull {
    #[inline]
    fn list(self) -> AxisList {
        AxisList { dims: None, keep: false }
    }
}

impl<A: Axes> Axes for Keep<A> {}
impl<A: Axes> sealed::Axes for Keep<A> {
    #[inline]
    fn list(self) -> AxisList {
        AxisList { keep: true, ..self.0.list() }
    }
}

/// The position of `dim` among `ndim` dimensions.
#[inline]
pub(crate) fn resolve_dim(dim: impl Dim, ndim: usize) -> Result<usize> {
    let dim = dim.signed();
    let position = if dim < 0 { ndim.checked_add_signed(dim) } else { Some(dim.unsigned_abs()) };
    position.filter(|&position| position < ndim).ok_or_else(|| match ndim {
        0 => error!(Dim, "there is no dimension {dim} in a scalar"),
        _ => error!(Dim, "dimension {dim} is out of range; it must be in -{ndim}..{ndim}"),
    })
}

/// The sizes of a shape in which every entry is given.
pub(crate) fn resolve_shape(shape: impl IntoShape) -> Result<Shape> {
    shape.lengths().0.into_iter().map(Length::size).collect()
}

impl AxisList {
    #[inline]
    pub(super) fn of(dims: impl IntoIterator<Item: Dim>) -> Self {
        Self { dims: Some(dims.into_iter().map(sealed::Dim::signed).collect()), keep: false }
    }

    /// The positions among `ndim` dimensions, in the order given.
    pub(super) fn positions(&self, ndim: usize) -> Dims {
        let Some(dims) = &self.dims else { return (0..ndim).collect() };
        let positions: Dims = dims.iter().map(|&dim| resolve_dim(dim, ndim).or_raise()).collect();
        let is_distinct = positions.iter().enumerate().all(|(at, dim)| !positions[..at].contains(dim));
        require!(is_distinct, Dim, "{dims:?} names a dimension twice");
        positions
    }

    /// As `positions`, for an operation that is no reduction.
    pub(super) fn plain_positions(&self, ndim: usize) -> Dims {
        require!(!self.keep, Dim, "`Keep` is only for reductions");
        self.positions(ndim)
    }
}

impl Length {
    #[inline]
    pub(super) fn size(self) -> Result<Size> {
        match self {
            Self::Size(size) => Ok(size),
            Self::Number(number) => {
                Size::new(number.try_into().map_err(|_| error!(Shape, "{number} is not a possible size"))?)
            }
        }
    }

    /// Whether this is -1, which leaves the size to the operation.
    #[inline]
    pub(super) fn is_open(self) -> bool {
        matches!(self, Self::Number(-1))
    }

    /// This as a place in `0..=size`, where negative counts from the end.
    pub(super) fn place_in(self, size: Size) -> Result<Size> {
        let (distance, sign) = match self {
            Self::Number(number @ ..0) => (Self::Number(-number).size()?, "-"),
            _ => (self.size()?, ""),
        };
        ensure!(!distance.exceeds(size), Index, "index {sign}{distance} is out of range for size {size}");
        if sign.is_empty() { Ok(distance) } else { size.checked_sub(distance) }
    }
}

impl Lengths {
    /// The shape that holds `count` elements, where one size may be -1.
    pub(super) fn holding(&self, count: Size) -> Result<Shape> {
        let given = self.0.iter().map(|length| if length.is_open() { Ok(Size::ONE) } else { length.size() });
        let mut shape = given.collect::<Result<Shape>>()?;
        let mut open = (0..shape.len()).filter(|&dim| self.0[dim].is_open());
        if let Some(dim) = open.next() {
            ensure!(open.next().is_none(), Shape, "only one size can be -1");
            let rest = element_count(&shape)?;
            let no_fit = |_| error!(Shape, "no one size for -1 makes {count} elements in groups of {rest}");
            shape[dim] = count.exact_div(rest).map_err(no_fit)?;
        }
        Ok(shape)
    }
}
