//! Writes. The value broadcasts to its target and changes neither the target's shape nor its dtype.
//! A write that fails leaves the tensor as it was, and none shows through a clone.

use std::fmt;
use std::ops::{AddAssign, DivAssign, MulAssign, SubAssign};

use super::operand::Value;
use super::viewing::Viewable;
use super::{Axes, Dim, IntoShape, Operand, Slicing, operation};
use crate::error::{OrRaise, require};
use crate::ir::{Combine, Primitive, Shape, Size, SliceDim, View};
use crate::tensor::Tensor;

/// A window onto a tensor. Writes reach the tensor; views chain.
///
/// A view fails as the [`Tensor`] method of its name does. A write fails if its value does not broadcast
/// to the window or would promote the dtype, and then leaves the tensor as it was.
///
/// ```
/// # use gradstack::prelude::*;
/// let mut a = Tensor::zeros([2, 2], DType::F64);
/// a.view_mut().diagonal().add_(1.0);
/// let mut row = a.slice_mut(s![1, ..]);
/// row += tensor![10.0, 20.0];
/// assert_eq!(a, tensor![[1.0, 0.0], [10.0, 21.0]]);
/// ```
#[must_use = "a view does nothing until it is written to"]
pub struct ViewMut<'a> {
    base: &'a mut Tensor,
    path: Vec<View>,
    shape: Shape,
}

impl fmt::Debug for ViewMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a view {:?} of {}", self.shape, self.base.ty())
    }
}

impl Viewable for ViewMut<'_> {
    fn extents(&self) -> &[Size] {
        &self.shape
    }

    fn viewed(mut self, view: View) -> Self {
        self.shape = view.shape(&self.shape).or_raise();
        self.path.push(view);
        self
    }
}

impl ViewMut<'_> {
    /// The part that an [`s![..]`](crate::s) names: see [`Tensor::slice`].
    #[track_caller]
    pub fn slice(self, slice: impl Slicing) -> Self {
        operation("slice", &[], || self.sliced(slice.ends()))
    }

    /// Entry `index` of the first dimension.
    #[track_caller]
    pub fn at(self, index: impl Dim) -> Self {
        operation("at", &[], || self.selected(0, index.signed()))
    }

    /// Entry `index` of dimension `dim`.
    #[track_caller]
    pub fn select(self, dim: impl Dim, index: impl Dim) -> Self {
        operation("select", &[], || self.selected(dim.signed(), index.signed()))
    }

    /// Swaps two dimensions.
    #[track_caller]
    pub fn transpose(self, a: impl Dim, b: impl Dim) -> Self {
        operation("transpose", &[], || self.transposed(a.signed(), b.signed()))
    }

    /// Reorders the dimensions: see [`Tensor::permute`].
    #[track_caller]
    pub fn permute(self, dims: impl Axes) -> Self {
        let ndim = self.shape.len();
        operation("permute", &[], || self.permuted(dims.list().plain_positions(ndim)))
    }

    /// The same elements in row-major order, under another shape. It works after any other view.
    #[track_caller]
    pub fn reshape(self, shape: impl IntoShape) -> Self {
        operation("reshape", &[], || self.reshaped(&shape.lengths()))
    }

    /// The main diagonal of the last two dimensions.
    #[track_caller]
    pub fn diagonal(self) -> Self {
        operation("diagonal", &[], || self.on_diagonal(0))
    }

    /// Writes `value` wherever `mask` is true: see [`Tensor::masked_fill`].
    #[track_caller]
    pub fn masked_fill_(&mut self, mask: &Tensor, value: impl Operand) {
        operation("masked_fill_", &[], || self.store(self.read().masked_fill(mask, value), Combine::Set));
    }

    fn read(&self) -> Tensor {
        self.path.iter().cloned().fold(self.base.clone(), Tensor::viewed)
    }

    /// Runs the user's write `name`, whose `steps` get the value in the tensor's dtype.
    #[track_caller]
    fn write(&mut self, name: &'static str, value: Value, steps: fn(&mut Self, Tensor)) {
        operation(name, &[], || {
            let value = value.into_elements(self.base.dtype());
            require_broadcast(&value, &self.shape);
            steps(self, value);
        });
    }

    fn store(&mut self, value: Tensor, combine: Combine) {
        let value = if *value.sizes() == *self.shape { value } else { value.expand(&self.shape) };
        self.base.overwrite(Primitive::Update { path: self.path.clone(), combine, in_place: true }, [value]);
    }

    fn divide(&mut self, divisor: Tensor) {
        let dtype = divisor.dtype();
        require!(
            dtype.is_differentiable(),
            DType,
            "a tensor of {dtype} cannot hold a quotient; convert it with `to_dtype`"
        );
        self.store(self.read() / divisor, Combine::Set);
    }
}

fn require_broadcast(value: &Tensor, shape: &[Size]) {
    let fits = value.sizes() == shape || View::Expand(shape.into()).shape(value.sizes()).is_ok();
    require!(fits, Shape, "cannot write {} to a part of shape {shape:?}", value.ty());
}

/// Declares each write for views and for whole tensors, with its operator if it has one. The example is
/// what writing 2 makes of `[4, 6]`.
macro_rules! writes {
    ($($(#[$doc:meta])* $name:ident $(($Trait:ident $operator:ident))? => $result:literal, $steps:expr;)*) => {$(
        impl ViewMut<'_> {
            $(#[$doc])*
            #[track_caller]
            pub fn $name(&mut self, value: impl Operand) {
                self.write(stringify!($name), Value::of(value), $steps);
            }
        }

        impl Tensor {
            $(#[$doc])*
            ///
            /// # Panics
            /// If the value does not broadcast to this tensor, or would promote its dtype.
            ///
            /// ```
            /// # use gradstack::prelude::*;
            /// let mut x = tensor![4.0, 6.0];
            #[doc = concat!("x.", stringify!($name), "(2.0);")]
            #[doc = concat!("assert_eq!(x, tensor!", $result, ");")]
            /// ```
            #[track_caller]
            pub fn $name(&mut self, value: impl Operand) {
                self.view_mut().$name(value);
            }
        }

        $(
            impl<T: Operand> $Trait<T> for ViewMut<'_> {
                #[track_caller]
                fn $operator(&mut self, value: T) {
                    self.$name(value);
                }
            }

            impl<T: Operand> $Trait<T> for Tensor {
                #[track_caller]
                fn $operator(&mut self, value: T) {
                    self.$name(value);
                }
            }
        )?
    )*};
}

writes! {
    /// Writes `value` over the elements.
    assign => "[2.0, 2.0]", |view, value| view.store(value, Combine::Set);
    /// Writes one `value` over all elements. It must be a number or a scalar tensor.
    fill => "[2.0, 2.0]", |view, value| {
        require!(value.ndim() == 0, Shape, "it takes one value, not {}; use `assign`", value.ty());
        view.store(value, Combine::Set);
    };
    /// `+=`, also for the end of a chain, where Rust allows no operator.
    add_ (AddAssign add_assign) => "[6.0, 8.0]", |view, value| view.store(value, Combine::Add);
    /// `-=`, also for the end of a chain, where Rust allows no operator.
    sub_ (SubAssign sub_assign) => "[2.0, 4.0]", |view, value| view.store(-value, Combine::Add);
    /// `*=`, also for the end of a chain, where Rust allows no operator.
    mul_ (MulAssign mul_assign) => "[8.0, 12.0]", |view, value| view.store(view.read() * value, Combine::Set);
    /// `/=`, also for the end of a chain, where Rust allows no operator. It is only for floats.
    div_ (DivAssign div_assign) => "[2.0, 3.0]", ViewMut::divide;
}

impl Tensor {
    /// A window onto the whole tensor, to narrow down and write through.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let mut a = tensor![[1, 2], [3, 4]];
    /// a.view_mut().transpose(0, 1).at(0).fill(0);
    /// assert_eq!(a, tensor![[0, 2], [0, 4]]);
    /// ```
    pub fn view_mut(&mut self) -> ViewMut<'_> {
        ViewMut { shape: self.sizes().into(), path: Vec::new(), base: self }
    }

    /// A window onto the part that an [`s![..]`](crate::s) names. It fails as [`slice`](Self::slice) does.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let mut x = tensor![1, 2, 3];
    /// x.slice_mut(s![..;2]).assign(tensor![7, 9]);
    /// assert_eq!(x, tensor![7, 2, 9]);
    /// ```
    #[track_caller]
    pub fn slice_mut(&mut self, slice: impl Slicing) -> ViewMut<'_> {
        self.view_mut().slice(slice)
    }

    /// [`masked_fill`](Self::masked_fill) as a write. Neither what is overwritten nor the rest of `value`
    /// has a part in a derivative, even if it is NaN.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let mut x = tensor![-1.0, 4.0];
    /// x.masked_fill_(&x.gt(0.0), x.sqrt());
    /// assert_eq!(x, tensor![-1.0, 2.0]);
    /// ```
    #[track_caller]
    pub fn masked_fill_(&mut self, mask: &Self, value: impl Operand) {
        self.view_mut().masked_fill_(mask, value);
    }

    /// Writes `value` to the entries that [`index_select`](Self::index_select) would read. Where an index
    /// is repeated, the last entry wins.
    ///
    /// # Panics
    /// As `index_select` does, or if the value does not broadcast to its result or would promote the dtype.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let mut a = tensor![[1, 2], [3, 4]];
    /// a.index_copy_(1, &tensor![0], 9);
    /// assert_eq!(a, tensor![[9, 2], [9, 4]]);
    /// ```
    #[track_caller]
    pub fn index_copy_(&mut self, dim: impl Dim, index: &Self, value: impl Operand) {
        operation("index_copy_", &[], || self.write_entries(dim.signed(), index, Value::of(value), Combine::Set));
    }

    /// As [`index_copy_`](Self::index_copy_), but adds the value, so that repeated indices accumulate.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let mut counts = tensor![0, 0, 0];
    /// counts.index_add_(0, &tensor![2, 0, 2], 1);
    /// assert_eq!(counts, tensor![1, 0, 2]);
    /// ```
    #[track_caller]
    pub fn index_add_(&mut self, dim: impl Dim, index: &Self, value: impl Operand) {
        operation("index_add_", &[], || self.write_entries(dim.signed(), index, Value::of(value), Combine::Add));
    }

    /// [`scatter`](Self::scatter) as a write, where the value broadcasts to the shape of the index.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let mut a = tensor![[1, 2], [3, 4]];
    /// a.scatter_(1, &tensor![[1], [0]], 0);
    /// assert_eq!(a, tensor![[1, 0], [0, 4]]);
    /// ```
    #[track_caller]
    pub fn scatter_(&mut self, dim: impl Dim, index: &Self, value: impl Operand) {
        operation("scatter_", &[], || self.write_elements(dim.signed(), index, Value::of(value), Combine::Set));
    }

    /// [`scatter_add`](Self::scatter_add) as a write, where the value broadcasts to the shape of the index.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let mut a = tensor![[1, 2], [3, 4]];
    /// a.scatter_add_(1, &tensor![[1, 1], [0, 1]], 10);
    /// assert_eq!(a, tensor![[1, 22], [13, 14]]);
    /// ```
    #[track_caller]
    pub fn scatter_add_(&mut self, dim: impl Dim, index: &Self, value: impl Operand) {
        operation("scatter_add_", &[], || self.write_elements(dim.signed(), index, Value::of(value), Combine::Add));
    }

    fn write_entries(&mut self, dim: isize, index: &Self, value: Value, combine: Combine) {
        self.write_elements(dim, &self.spread_index(dim, index), value, combine);
    }

    fn write_elements(&mut self, dim: isize, index: &Self, value: Value, combine: Combine) {
        let (dim, value) = (self.position(dim), value.into_elements(self.dtype()));
        let reach = self.reach(dim, index);
        require_broadcast(&value, index.sizes());
        let source = value.expand(index.sizes());
        if reach.iter().any(|&cut| cut != SliceDim::All) {
            let mut part = self.view_mut().with_cuts(reach);
            let written = part.read().scattered(dim.cast_signed(), index, &source, combine);
            return part.store(written, Combine::Set);
        }
        // A bad index must fail before the tensor's buffer is handed to the kernel.
        Self::scalar(false).expand(self.sizes()).gather(dim, index);
        self.overwrite(Primitive::Scatter { dim, combine, in_place: true }, [index.clone(), source]);
    }
}
