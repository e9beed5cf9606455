//! The Rust types that go into tensors and come out, complex numbers among them.

use std::fmt;

use num_complex::Complex;

use super::dtype::{DType, Element, Scalar};

/// An [`Element`], or a complex number: `Complex32` or `Complex64` of [`num_complex`], which have no order.
///
/// ```
/// use gradstack::{AnyElement, num_complex::Complex64, prelude::*};
///
/// fn first<T: AnyElement>(x: &Tensor) -> T {
///     x.at(0).item()
/// }
/// assert_eq!(first::<Complex64>(&tensor![Complex64::I]), Complex64::I);
/// assert_eq!(first::<i64>(&tensor![7]), 7);
/// ```
pub trait AnyElement:
    sealed::InParts + Copy + Default + PartialEq + fmt::Debug + fmt::Display + Send + Sync + 'static
{
}

mod sealed {
    use super::{DType, Element, Scalar};

    /// The real parts of some numbers, and the imaginary ones if there are any.
    pub type Parts<T> = (Vec<T>, Option<Vec<T>>);

    pub trait InParts: Sized {
        type Part: Element;
        const STORED_AS: DType;

        fn to_scalar(self) -> Scalar;
        fn of_scalar(scalar: Scalar) -> Self;
        fn split_all(numbers: Vec<Self>) -> Parts<Self::Part>;
        fn join_all(parts: Parts<Self::Part>) -> Vec<Self>;
    }
}

impl<T: Element> AnyElement for T {}

impl<T: Element> sealed::InParts for T {
    type Part = T;
    const STORED_AS: DType = T::DTYPE;

    #[inline]
    fn to_scalar(self) -> Scalar {
        self.into_scalar()
    }

    #[inline]
    fn of_scalar(scalar: Scalar) -> Self {
        T::from_scalar(scalar)
    }

    fn split_all(numbers: Vec<T>) -> sealed::Parts<T> {
        (numbers, None)
    }

    fn join_all((re, _): sealed::Parts<T>) -> Vec<T> {
        re
    }
}

macro_rules! complex_element {
    ($($Part:ident $Variant:ident),*) => {$(
        impl AnyElement for Complex<$Part> {}

        impl sealed::InParts for Complex<$Part> {
            type Part = $Part;
            const STORED_AS: DType = DType::$Variant;

            fn to_scalar(self) -> Scalar {
                Scalar::$Variant(self)
            }

            fn of_scalar(scalar: Scalar) -> Self {
                scalar.to_complex()
            }

            fn split_all(numbers: Vec<Self>) -> sealed::Parts<$Part> {
                let (re, im) = numbers.into_iter().map(|z| (z.re, z.im)).unzip();
                (re, Some(im))
            }

            fn join_all((re, im): sealed::Parts<$Part>) -> Vec<Self> {
                let im = im.into_iter().flatten().chain(std::iter::repeat(0.0));
                re.into_iter().zip(im).map(|(re, im)| Self::new(re, im)).collect()
            }
        }
    )*};
}
complex_element!(f32 C64, f64 C128);
