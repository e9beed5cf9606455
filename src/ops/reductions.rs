//! Sums, products and extremes over dimensions, and their running forms.

use super::args::{AxisList, resolve_shape};
use super::viewing::Viewable;
use super::{Axes, Dim, IntoShape, operation};
use crate::error::{OrRaise, require};
use crate::ir::{Cumulative, DType, Dims, Primitive, Reduction, Shape, Size, View, element_count, sort_by};
use crate::tensor::{Tensor, bind, composite};

/// Declares reductions in pairs: over all elements, and over some dimensions. The body gets ascending
/// dimensions, and leaves them with size 1. The example is `input => result for all, result along 1`.
macro_rules! reductions {
    ($($(#[$doc:meta])* $all:ident, $along:ident: $input:tt => $total:literal, $rows:literal, $body:expr;)*) => {
        impl Tensor {$(
            $(#[$doc])*
            ///
            /// ```
            /// # use gradstack::prelude::*;
            #[doc = concat!("let y = tensor!", stringify!($input), ".", stringify!($all), "();")]
            #[doc = concat!("assert_eq!(format!(\"{y:.5}\"), ", stringify!($total), ");")]
            /// ```
            #[track_caller]
            pub fn $all(&self) -> Self {
                self.reduction(stringify!($all), .., $body)
            }

            #[doc = concat!("[`", stringify!($all), "`](Self::", stringify!($all), ") over `dims` only.")]
            /// A dimension that is out of range or repeated is an error too.
            ///
            /// ```
            /// # use gradstack::prelude::*;
            #[doc = concat!("let y = tensor!", stringify!($input), ".", stringify!($along), "(1);")]
            #[doc = concat!("assert_eq!(format!(\"{y:.5}\"), ", stringify!($rows), ");")]
            /// ```
            #[track_caller]
            pub fn $along(&self, dims: impl $crate::Axes) -> Self {
                self.reduction(stringify!($along), dims, $body)
            }
        )*}
    };
}
pub(super) use reductions;

reductions! {
    /// The sum of all elements, which is 0 for none. It is pairwise, so its error grows with the logarithm
    /// of the count. A mask gives the i64 count of what is true.
    sum, sum_dim: [[1, 2], [3, 4]] => "10", "[3, 7]", |x, dims| match x.dtype() {
        DType::Bool => composite([x], Dims::from(dims), |[x], dims| x.counted().reduced(Reduction::Sum, dims)),
        _ => x.reduced(Reduction::Sum, dims),
    };

    /// The product of all elements, which is 1 for none. Zeros are ordinary points of every derivative.
    prod, prod_dim: [[1, 2], [3, 4]] => "24", "[2, 12]", |x, dims| x.counted().reduced(Reduction::Prod, dims);

    /// The largest element, or NaN if there is one. Ties share the slope equally. No elements is an error.
    amax, amax_dim: [[1, 2], [3, 4]] => "4", "[2, 4]", |x, dims| x.reduced(Reduction::Max, dims);

    /// The smallest element, or NaN if there is one. Ties share the slope equally. No elements is an error.
    amin, amin_dim: [[1, 2], [3, 4]] => "1", "[1, 3]", |x, dims| x.reduced(Reduction::Min, dims);

    /// The row-major index of the first NaN, or else of the first largest element. No elements is an error.
    argmax, argmax_dim: [[1, 2], [4, 3]] => "2", "[1, 0]", |x, dims| x.index_of(Reduction::ArgMax, dims);

    /// The row-major index of the first NaN, or else of the first smallest element. No elements is an error.
    argmin, argmin_dim: [[2, 1], [3, 4]] => "1", "[1, 0]", |x, dims| x.index_of(Reduction::ArgMin, dims);

    /// Whether some element of a mask is true. Any dtype but bool is an error.
    any, any_dim: [[true, false], [false, false]] => "true", "[true, false]",
        |x, dims| x.as_mask().reduced(Reduction::Max, dims);

    /// Whether no element of a mask is false. Any dtype but bool is an error.
    all, all_dim: [[true, true], [true, false]] => "false", "[true, false]",
        |x, dims| x.as_mask().reduced(Reduction::Min, dims);
}

impl Tensor {
    /// Runs the user's reduction `name`, whose `steps` get ascending dimensions and leave them with size 1.
    #[inline]
    #[track_caller]
    pub(super) fn reduction(
        &self,
        name: &'static str,
        dims: impl Axes,
        steps: impl Fn(&Self, &[usize]) -> Self,
    ) -> Self {
        self.reduction_over(name, &dims.list(), &steps)
    }

    #[track_caller]
    fn reduction_over(&self, name: &'static str, axes: &AxisList, steps: &dyn Fn(&Self, &[usize]) -> Self) -> Self {
        operation(name, &[self], || {
            let mut dims = axes.positions(self.ndim());
            sort_by(&mut dims, Ord::cmp);
            let result = steps(self, &dims);
            if axes.keep { result } else { result.squeezed(&dims) }
        })
    }

    /// Reduces ascending dimensions to size 1.
    pub(super) fn reduced(&self, reduction: Reduction, dims: &[usize]) -> Self {
        if dims.is_empty() { self.clone() } else { bind(Primitive::Reduce(reduction, dims.into()), [self.clone()]) }
    }

    /// The largest or smallest element over `dims`, or `of_none` if there is none, as along a dynamic size may be.
    pub(super) fn extreme_or(&self, extreme: Reduction, dims: &[usize], of_none: f64) -> Self {
        let may_be_empty = |dim: &&usize| self.sizes()[**dim].get().is_none_or(|size| size == 0);
        let extended = dims.iter().filter(may_be_empty).fold(self.clone(), |x, &dim| {
            let mut shape = Shape::from_slice(x.sizes());
            shape[dim] = Size::ONE;
            let filler = Self::scalar(of_none).cast_like(&x).expand(shape);
            Self::cat(&[x, filler], dim)
        });
        extended.reduced(extreme, dims)
    }

    /// How many elements go into each result of a reduction.
    pub(super) fn count_along(&self, dims: &[usize]) -> Size {
        element_count(&dims.iter().map(|&dim| self.sizes()[dim]).collect::<Shape>()).or_raise()
    }

    fn counted(&self) -> Self {
        if self.dtype() == DType::Bool { self.to_dtype(DType::I64) } else { self.clone() }
    }

    fn as_mask(&self) -> &Self {
        require!(self.dtype() == DType::Bool, DType, "it takes a bool mask; make one by comparing");
        self
    }

    fn index_of(&self, extreme: Reduction, dims: &[usize]) -> Self {
        if dims.len() == 1 {
            return self.reduced(extreme, dims);
        }
        let mut kept = Shape::from_slice(self.sizes());
        for &dim in dims {
            kept[dim] = Size::ONE;
        }
        let rows = [element_count(&kept).or_raise(), self.count_along(dims)];
        self.clone().with_last(dims).reshape(rows).reduced(extreme, &[1]).with_shape(kept)
    }

    /// Sums over the dimensions along which `shape` would broadcast to this tensor: the reverse of
    /// [`expand`](Self::expand).
    ///
    /// # Panics
    /// If the shape does not broadcast to this tensor's.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[1, 2], [3, 4]].sum_to_size([2, 1]), tensor![[3], [7]]);
    /// ```
    #[track_caller]
    pub fn sum_to_size(&self, shape: impl IntoShape) -> Self {
        operation("sum_to_size", &[self], || self.summed_to(resolve_shape(shape).or_raise()))
    }

    fn summed_to(&self, shape: Shape) -> Self {
        if *shape == *self.sizes() {
            return self.clone();
        }
        View::Expand(self.sizes().into()).shape(&shape).or_raise();
        let target = |dim: usize| (dim + shape.len()).checked_sub(self.ndim()).map_or(Size::ONE, |at| shape[at]);
        let dims: Dims = (0..self.ndim()).filter(|&dim| self.sizes()[dim] != target(dim)).collect();
        self.counted().reduced(Reduction::Sum, &dims).with_shape(shape)
    }

    /// The running sum along `dim`. A mask counts as i64.
    ///
    /// # Panics
    /// If there is no such dimension.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1, 2, 3].cumsum(0), tensor![1, 3, 6]);
    /// ```
    #[track_caller]
    pub fn cumsum(&self, dim: impl Dim) -> Self {
        operation("cumsum", &[self], || self.running(Cumulative::Sum, dim.signed()))
    }

    /// The running product along `dim`. Zeros are ordinary points of every derivative.
    ///
    /// # Panics
    /// If there is no such dimension.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![2, 3, 4].cumprod(0), tensor![2, 6, 24]);
    /// ```
    #[track_caller]
    pub fn cumprod(&self, dim: impl Dim) -> Self {
        operation("cumprod", &[self], || self.running(Cumulative::Prod, dim.signed()))
    }

    fn running(&self, cumulative: Cumulative, dim: isize) -> Self {
        bind(Primitive::Cumulative(cumulative, self.position(dim)), [self.counted()])
    }

    /// Each entry along `dim` minus the one before it, so one entry fewer.
    ///
    /// # Panics
    /// If there is no such dimension, and for a mask.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1, 4, 9].diff(0), tensor![3, 5]);
    /// ```
    #[track_caller]
    pub fn diff(&self, dim: impl Dim) -> Self {
        operation("diff", &[self], || match self.size(dim) {
            Size::ZERO => self.clone(),
            size => self.narrow(dim, 1, size - 1) - self.narrow(dim, 0, size - 1),
        })
    }
}
