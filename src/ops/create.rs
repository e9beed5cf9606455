//! Constructors.

use std::ops::Range;

use super::args::resolve_shape;
use super::operand::Value;
use super::{Dim, IntoShape, Operand, operation};
use crate::cpu::Array;
use crate::error::{Error, OrRaise, Result, Site, ensure, error};
use crate::ir::{DType, Element, Layout, Primitive, Scalar, Size, Strides, Type, TypeRef, element_count, known};
use crate::tensor::{Cost, Repr, Tensor, bind, composite_costing};

impl<T: Element, D: ndarray::Dimension> From<ndarray::Array<T, D>> for Tensor {
    fn from(array: ndarray::Array<T, D>) -> Self {
        let (shape, strides) = (array.raw_dim(), Strides::from_slice(array.strides()));
        let is_row_major = array.is_standard_layout();
        let (mut buffer, offset) = array.into_raw_vec_and_offset();
        let offset = offset.unwrap_or_default();
        if is_row_major {
            buffer.drain(..offset);
            buffer.truncate(shape.size());
            return Self::from_array(Array::from_vec(buffer, shape.slice()));
        }
        let length = [buffer.len()];
        let layout = Layout::new(shape.slice(), strides, offset.cast_signed());
        Self::from_array(Array::from_vec(buffer, &length).gathered(&layout).or_raise())
    }
}

/// A vector.
impl<T: Element> From<Vec<T>> for Tensor {
    fn from(elements: Vec<T>) -> Self {
        let shape = [elements.len()];
        Self::from_array(Array::from_vec(elements, &shape))
    }
}

/// A vector.
impl<T: Element> FromIterator<T> for Tensor {
    fn from_iter<I: IntoIterator<Item = T>>(elements: I) -> Self {
        Vec::from_iter(elements).into()
    }
}

impl Tensor {
    /// A tensor of the elements of `data`, in row-major order. `shape` may have one `-1`.
    ///
    /// # Errors
    /// If the shape does not hold as many elements as `data` has.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(Tensor::from_vec(vec![1, 2, 3, 4], [2, -1])?, tensor![[1, 2], [3, 4]]);
    /// # Ok::<(), gradstack::Error>(())
    /// ```
    #[track_caller]
    pub fn from_vec<T: Element>(data: Vec<T>, shape: impl IntoShape) -> Result<Self> {
        let location = Site::here().location;
        let build = || {
            let count = Size::new(data.len())?;
            let shape = shape.lengths().holding(count)?;
            ensure!(element_count(&shape)? == count, Shape, "{count} elements do not fill the shape {shape:?}");
            let lengths = known(&shape).ok_or_else(|| error!(Shape, "{shape:?} has a dynamic size"))?;
            Ok(Self::from_array(Array::from_vec(data, lengths)))
        };
        build().map_err(|error: Error| error.in_operation("from_vec").at(location))
    }

    /// A tensor of zeros, or of `false`.
    ///
    /// # Panics
    /// If a size is negative, or the shape is too large.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(Tensor::zeros([2], DType::F64), tensor![0.0, 0.0]);
    /// ```
    #[track_caller]
    pub fn zeros(shape: impl IntoShape, dtype: DType) -> Self {
        Self::filled("zeros", shape, Scalar::zero(dtype))
    }

    /// A tensor of ones, or of `true`. It fails as [`zeros`](Self::zeros) does.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(Tensor::ones([1, 2], DType::I64), tensor![[1, 1]]);
    /// ```
    #[track_caller]
    pub fn ones(shape: impl IntoShape, dtype: DType) -> Self {
        Self::filled("ones", shape, Scalar::one(dtype))
    }

    /// A tensor of one value, with that value's dtype. It fails as [`zeros`](Self::zeros) does.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(Tensor::full([2], 0.5_f32), tensor![0.5_f32, 0.5]);
    /// ```
    #[track_caller]
    pub fn full<T: Element>(shape: impl IntoShape, value: T) -> Self {
        Self::filled("full", shape, value.into_scalar())
    }

    #[track_caller]
    fn filled(name: &'static str, shape: impl IntoShape, value: Scalar) -> Self {
        operation(name, &[], || bind(Primitive::Full(value, resolve_shape(shape).or_raise()), []))
    }

    #[track_caller]
    pub(crate) fn zeros_of(ty: TypeRef) -> Self {
        bind(Primitive::Full(Scalar::zero(ty.dtype), ty.shape.into()), [])
    }

    /// Zeros of this tensor's dtype and weakness, in another shape.
    #[track_caller]
    pub(crate) fn new_zeros(&self, shape: impl IntoShape) -> Self {
        Self::zeros(shape, self.dtype()).weak_if(self.is_weak())
    }

    /// Zeros of this tensor's shape, dtype and device.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![3, 4].zeros_like(), tensor![0, 0]);
    /// ```
    #[track_caller]
    pub fn zeros_like(&self) -> Self {
        Self::zeros_of(self.ty()).placed_like(self)
    }

    /// Ones of this tensor's shape, dtype and device.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![3, 4].ones_like(), tensor![1, 1]);
    /// ```
    #[track_caller]
    pub fn ones_like(&self) -> Self {
        bind(Primitive::Full(Scalar::one(self.dtype()), self.sizes().into()), []).placed_like(self)
    }

    /// `value`, in this tensor's shape, dtype and device.
    ///
    /// # Panics
    /// If the value does not broadcast to that shape, or would promote that dtype.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![3.0, 4.0].full_like(7), tensor![7.0, 7.0]);
    /// ```
    #[track_caller]
    pub fn full_like(&self, value: impl Operand) -> Self {
        operation("full_like", &[self], || Value::of(value).into_elements(self.dtype()).expand(self.sizes()))
            .placed_like(self)
    }

    /// As weak as `like`, and on the GPU that holds its data, if one does.
    #[track_caller]
    fn placed_like(self, like: &Self) -> Self {
        let placed = match like.layers().last().map(Self::repr) {
            Some(Repr::Device(_)) => self.to_device(like.device()),
            _ => self,
        };
        placed.weak_if(like.is_weak())
    }

    /// The identity matrix. It fails as [`zeros`](Self::zeros) does.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(Tensor::eye(2, DType::I64), tensor![[1, 0], [0, 1]]);
    /// ```
    #[track_caller]
    pub fn eye(n: usize, dtype: DType) -> Self {
        operation("eye", &[], || Self::identity(n.into(), dtype))
    }

    #[track_caller]
    pub(crate) fn identity(order: Size, dtype: DType) -> Self {
        bind(Primitive::Eye(order, dtype), [])
    }

    /// The integers of a range, as i64. It fails as [`zeros`](Self::zeros) does.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(Tensor::arange(-1..2), tensor![-1, 0, 1]);
    /// ```
    #[track_caller]
    pub fn arange(range: Range<impl Dim>) -> Self {
        operation("arange", &[], || {
            let range = range.start.signed() as i64..range.end.signed() as i64;
            let steps = Self::iota(range.size_hint().0.into());
            if range.start == 0 { steps } else { steps + range.start }
        })
    }

    /// 0, 1, 2..., as i64.
    #[track_caller]
    pub(crate) fn iota(size: Size) -> Self {
        bind(Primitive::Iota(size), [])
    }

    /// `steps` evenly spaced f64 values, of which the first is exactly `start` and the last exactly `end`.
    /// One step gives `start`. It fails as [`zeros`](Self::zeros) does.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(Tensor::linspace(0.0, 1.0, 3), tensor![0.0, 0.5, 1.0]);
    /// ```
    #[track_caller]
    pub fn linspace(start: f64, end: f64, steps: usize) -> Self {
        operation("linspace", &[], || {
            if steps < 2 {
                return Self::full([steps], start);
            }
            // By halves, since `end - start` may overflow.
            let half_step = (end / 2.0 - start / 2.0) / (steps - 1) as f64;
            let numbers = [start, end, half_step].map(Self::scalar);
            composite_costing(
                Cost::PASSES.making(&[steps.into()]),
                numbers.each_ref(),
                steps,
                |[start, end, half_step], &steps| {
                    let (halves, last) = (Self::iota(steps.into()) * 2.0, (steps - 1) as f64);
                    halves.le(last).if_else(&halves * half_step + start, end - (2.0 * last - &halves) * half_step)
                },
            )
        })
    }

    /// A shape and dtype without data, for [`trace`](crate::trace()). Operations on it give fake tensors.
    /// It fails as [`zeros`](Self::zeros) does.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let huge = Tensor::fake([1 << 20, 1 << 20], DType::F32);
    /// assert_eq!(huge.sum_dim(0).shape(), [1 << 20]);
    /// ```
    #[track_caller]
    pub fn fake(shape: impl IntoShape, dtype: DType) -> Self {
        operation("fake", &[], || {
            let shape = resolve_shape(shape).or_raise();
            element_count(&shape).or_raise();
            Self::new(Repr::Fake(Type { dtype, shape }))
        })
    }
}
