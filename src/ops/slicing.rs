//! The macro `s!`, and what it gives.

use ndarray::SliceInfoElem;

/// `ndarray`'s `s![..]`, where `...` stands for as many whole dimensions as are left, and `1..-1` does not trip clippy.
///
/// A negative step reverses the range after it is cut: NumPy's `x[3:0:-1]` is `s![1..4;-1]`.
///
/// ```
/// # use gradstack::prelude::*;
/// assert_eq!(Tensor::arange(0..5).slice(s![1..-1;-1]), tensor![3, 2, 1]);
/// assert_eq!(tensor![[[1, 2], [3, 4]]].slice(s![..., 0]), tensor![[1, 3]]);
/// ```
#[macro_export]
macro_rules! s {
    (@before [$($before:tt)*] ... $(, $($after:tt)*)?) => {
        $crate::__literal::Ellipsis($crate::s!(@before [$($before)*]), $crate::s!($($($after)*)?))
    };
    (@before [$($before:tt)*] $cut:expr $(; $step:expr)? $(, $($rest:tt)*)?) => {
        $crate::s!(@before [$($before)* $cut $(; $step)?,] $($($rest)*)?)
    };
    (@before [$($cuts:tt)*]) => {{
        #[allow(clippy::reversed_empty_ranges)]
        let slice = $crate::ndarray::s![$($cuts)*];
        slice
    }};
    ($($cuts:tt)*) => { $crate::s!(@before [] $($cuts)*) };
}

/// What [`s![..]`](crate::s) gives, or a list of `ndarray`'s `SliceInfoElem`.
#[diagnostic::on_unimplemented(note = "write a slice as `s![1.., 0]`, with `...` at most once")]
pub trait Slicing {
    /// The entries for the first dimensions, and those for the last.
    #[doc(hidden)]
    fn ends(&self) -> [&[SliceInfoElem]; 2];
}

impl<T: AsRef<[SliceInfoElem]>> Slicing for T {
    fn ends(&self) -> [&[SliceInfoElem]; 2] {
        [self.as_ref(), &[]]
    }
}

/// The entries of a slice before its `...`, and after.
#[derive(Clone, Copy, Debug)]
pub struct Ellipsis<A, B>(pub A, pub B);

impl<A: AsRef<[SliceInfoElem]>, B: AsRef<[SliceInfoElem]>> Slicing for Ellipsis<A, B> {
    fn ends(&self) -> [&[SliceInfoElem]; 2] {
        [self.0.as_ref(), self.1.as_ref()]
    }
}
