//! Getting data out of a tensor: as Rust values, or by comparing.

use std::borrow::Cow;

use approx::{AbsDiffEq, RelativeEq};
use ndarray::ArrayD;
use num_complex::Complex64;

use super::{Payload, Repr, Tensor, Tracer};
use crate::cpu::Array;
use crate::error::{OrRaise, Result, ensure, error};
use crate::ir::{Category, Element};

impl Tensor {
    /// The data, in the host's memory, seen through any `grad` and `jvp`.
    pub(crate) fn data(&self) -> Result<Cow<'_, Array>> {
        match self.repr() {
            Repr::Dense(array) => Ok(Cow::Borrowed(array)),
            Repr::Device(array) => array.download().map(Cow::Owned),
            Repr::Wrapper(_, wrapper) => Ok(Cow::Owned(wrapper.dense().data()?.into_owned())),
            Repr::Fake(ty) => Err(error!(Transform, "the fake tensor {ty} has no data; it is only for `trace`")),
            Repr::Tracer(tracer @ Tracer { level, ty, payload }) => match payload {
                Payload::Taped(primal, _) | Payload::Dual(primal, _) | Payload::Expanded(primal, _) => primal.data(),
                _ if !level.is_alive() => Err(tracer.out_of_reach()),
                Payload::Batched(_) => Err(error!(
                    Transform,
                    "under `vmap` this {ty} has a value for each example; branch with `if_else` or `cond`, \
                     or read it in a `callback`"
                )),
                Payload::Var(_) => Err(error!(
                    Transform,
                    "this {ty} is being traced and has no value yet; branch with `cond`, or read it in a `callback`"
                )),
            },
        }
    }

    /// The data of a tensor that is about to leave the library, where no derivative can follow it.
    pub(crate) fn export(&self) -> Result<Cow<'_, Array>> {
        let data = self.data()?;
        ensure!(
            !self.is_differentiated(),
            Transform,
            "this {} is being differentiated, and its copy would have no derivative; `detach` it first",
            self.ty()
        );
        Ok(data)
    }

    fn check_readable_as<T: Element>(&self) -> Result<()> {
        let (from, to) = (self.dtype(), T::DTYPE);
        let converts =
            from == to || (from.is_float() && to.is_differentiable()) || (from.is_complex() && to.is_complex());
        ensure!(converts, DType, "cannot read {} as {to}; {}", self.ty(), self.ty().way_out());
        Ok(())
    }

    fn try_item<T: Element>(&self) -> Result<T> {
        self.check_readable_as::<T>()?;
        let data = self.data()?;
        ensure!(data.shape().iter().all(|&size| size == 1), Shape, "{} does not have one element", self.ty());
        Ok(T::from_scalar(data.first()))
    }

    fn try_to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.check_readable_as::<T>()?;
        self.export()?.to_vec()
    }

    /// The only element. It works under `grad` and `jvp`, for branching. Reads convert between precisions,
    /// and floats to complex numbers.
    ///
    /// # Panics
    /// Unless there is one element, of `T`'s kind. Under `vmap`, `trace` and `jit` there is no one value to read.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1.0, 2.0].sum().item::<f64>(), 3.0);
    /// ```
    #[track_caller]
    pub fn item<T: Element>(&self) -> T {
        self.try_item().map_err(|error| error.within("item")).or_raise()
    }

    /// The elements in row-major order.
    ///
    /// # Panics
    /// As [`item`](Self::item) does, and for a tensor that is being differentiated, which would lose its
    /// derivative: [`detach`](Self::detach) it first.
    #[track_caller]
    pub fn to_vec<T: Element>(&self) -> Vec<T> {
        self.try_to_vec().map_err(|error| error.within("to_vec")).or_raise()
    }

    /// The elements as an `ndarray` array.
    ///
    /// # Panics
    /// As [`to_vec`](Self::to_vec) does.
    #[track_caller]
    pub fn to_array<T: Element>(&self) -> ArrayD<T> {
        let elements = self.try_to_vec().map_err(|error| error.within("to_array")).or_raise();
        ArrayD::from_shape_vec(self.shape(), elements).expect("there is an element for each place")
    }

    /// The size in bytes of the whole buffer behind this tensor, of which a view may show a part or
    /// repeat one. For a wrapper it is the sum over its inner tensors, and without data it is 0.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1.0, 2.0].expand([100, 2]).storage_size(), 16);
    /// ```
    pub fn storage_size(&self) -> usize {
        match self.layers().last().map(Tensor::repr) {
            Some(Repr::Dense(array)) => array.storage_bytes(),
            Some(Repr::Device(array)) => array.storage_bytes(),
            Some(Repr::Wrapper(_, wrapper)) => wrapper.inner().iter().map(Self::storage_size).sum(),
            _ => 0,
        }
    }

    /// Whether the types are equal and `test` holds for each pair of elements.
    #[track_caller]
    fn all_pairs<T: Element>(&self, other: &Self, test: impl Fn(&T, &T) -> bool) -> bool {
        let read = |x: &Self| x.data().and_then(|data| data.to_vec::<T>()).map_err(|error| error.within("comparing"));
        self.ty() == other.ty() && read(self).or_raise().iter().zip(&read(other).or_raise()).all(|(a, b)| test(a, b))
    }
}

/// Equal in dtype, shape and every element. [`Tensor::equal`] compares element by element.
impl PartialEq for Tensor {
    #[track_caller]
    fn eq(&self, other: &Self) -> bool {
        match self.dtype().category() {
            Category::Bool | Category::Integer => self.all_pairs(other, i64::eq),
            Category::Float => self.all_pairs(other, f64::eq),
            Category::Complex => self.all_pairs(other, Complex64::eq),
        }
    }
}

impl AbsDiffEq for Tensor {
    type Epsilon = f64;

    fn default_epsilon() -> f64 {
        f64::EPSILON
    }

    #[track_caller]
    fn abs_diff_eq(&self, other: &Self, epsilon: f64) -> bool {
        if self.dtype().is_complex() {
            return self.all_pairs::<Complex64>(other, |a, b| a == b || (a - b).norm() <= epsilon);
        }
        self.all_pairs::<f64>(other, |a, b| a == b || a.abs_diff_eq(b, epsilon))
    }
}

impl RelativeEq for Tensor {
    fn default_max_relative() -> f64 {
        f64::EPSILON
    }

    #[track_caller]
    fn relative_eq(&self, other: &Self, epsilon: f64, max_relative: f64) -> bool {
        if self.dtype().is_complex() {
            return self.all_pairs::<Complex64>(other, |a, b| {
                let distance = (a - b).norm();
                a == b || (distance.is_finite() && distance <= epsilon.max(max_relative * a.norm().max(b.norm())))
            });
        }
        self.all_pairs::<f64>(other, |a, b| a.relative_eq(b, epsilon, max_relative))
    }
}
