//! Transposed convolution: each input entry adds a weighted window to the output.

use super::convolution::{Conv, Sliding};
use crate::error::{OrRaise, raise, require};
use crate::ir::{Combine, Dims, Primitive, Shape, Size, View, Window, element_count};
use crate::ops::operation;
use crate::tensor::{Tensor, bind};

impl<const N: usize> Conv<N> {
    fn transposed(&self, x: &Tensor, weight: &Tensor, bias: Option<&Tensor>, output_padding: [usize; N]) -> Tensor {
        x.require_differentiable();
        x.require_dtype_of(weight);
        let has_rank = x.ndim() == N + 1 || x.ndim() == N + 2;
        require!(has_rank, Shape, "the input must have a batch (or none), channels and {N} spatial dimensions");
        require!(weight.ndim() == N + 2, Shape, "the weight must have inputs, outputs and {N} spatial dimensions");
        let Sliding { stride, padding, dilation } = self.sliding;
        let is_positive = !stride.contains(&0) && !dilation.contains(&0) && self.groups > 0;
        require!(
            is_positive,
            Value,
            "the stride {stride:?}, the dilation {dilation:?} and the groups must be positive"
        );
        require!(
            (0..N).all(|dim| output_padding[dim] < stride[dim].max(dilation[dim])),
            Value,
            "the output padding {output_padding:?} must be less than the stride or the dilation"
        );

        let full = self.overlapped(&self.windows_from(x, weight));
        let widths = |pair: &dyn Fn(usize) -> [isize; 2]| (0..N).rev().flat_map(pair).collect::<Vec<_>>();
        let signed = |width: usize| isize::try_from(width).unwrap_or(isize::MAX);
        let longer = full.pad(widths(&|dim| [0, signed(output_padding[dim])]), 0.0);
        Self::with_bias(longer.pad(widths(&|dim| [-signed(padding[dim]); 2]), 0.0), bias)
    }

    /// `[batch, outputs, places.., taps..]`: what each place of the input adds to its window.
    fn windows_from(&self, x: &Tensor, weight: &Tensor) -> Tensor {
        let (batch, rest) = x.sizes().split_at(x.ndim() - N - 1);
        let (channels, places, taps, groups) = (rest[0], &rest[1..], &weight.sizes()[2..], Size::from(self.groups));
        require!(weight.size(0) == channels, Shape, "the weight takes {} channels, not {channels}", weight.size(0));
        require!(!places.contains(&Size::ZERO), Shape, "the input cannot be empty in a spatial dimension");
        let Ok(in_group) = channels.exact_div(groups) else {
            raise!(Shape, "{channels} channels do not split into {groups} groups");
        };
        let count = |sizes: &[Size]| element_count(sizes).or_raise();
        let kernels = weight.reshape([groups, in_group, count(&weight.sizes()[1..])]);
        let products = kernels.t().matmul(&x.reshape([batch, &[groups, in_group, count(places)]].concat()));
        let by_taps = products.reshape([batch, &[groups * weight.size(1)], taps, places].concat());
        let (first_tap, first_place) = (batch.len() + 1, batch.len() + 1 + N);
        let order: Dims = (0..first_tap).chain(first_place..first_place + N).chain(first_tap..first_place).collect();
        by_taps.permute(&order)
    }

    /// The sum of the windows, each in its place.
    fn overlapped(&self, windows: &Tensor) -> Tensor {
        let Sliding { stride, dilation, .. } = self.sliding;
        let first_place = windows.ndim() - 2 * N;
        let mut shape = Shape::from_slice(&windows.sizes()[..first_place + N]);
        let window = |dim: usize| {
            let Some(size @ 1..) = windows.sizes()[first_place + N + dim].get() else {
                raise!(Value, "the size of the kernel cannot be 0 or dynamic");
            };
            let length = &mut shape[first_place + dim];
            *length = (*length - 1) * stride[dim] + Size::from(size - 1) * dilation[dim] + 1;
            Window { size, step: stride[dim], dilation: dilation[dim] }
        };
        let path = vec![View::Windows((0..N).map(window).collect())];
        let addition = Primitive::Update { path, combine: Combine::Add, in_place: false };
        bind(addition, [windows.new_zeros(shape), windows.clone()])
    }
}

impl Tensor {
    /// The adjoint of [`conv1d`](Self::conv1d) with these options, plus a bias `[outputs]`. The weight is
    /// `[channels, outputs / groups, size]`, and `output_padding` lengthens the far side.
    ///
    /// # Panics
    /// As `conv1d` does, or unless the output padding is less than the stride or the dilation.
    ///
    /// ```
    /// # use gradstack::{Conv, prelude::*};
    /// let (x, weight) = (tensor![[1.0, 2.0]], tensor![[[1.0, 10.0]]]);
    /// let spread = x.conv_transpose1d(&weight, None, Conv::default().stride([2]), [0]);
    /// assert_eq!(spread, tensor![[1.0, 10.0, 2.0, 20.0]]);
    /// ```
    #[track_caller]
    pub fn conv_transpose1d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: Conv<1>,
        output_padding: [usize; 1],
    ) -> Self {
        operation("conv_transpose1d", &[self, weight], || options.transposed(self, weight, bias, output_padding))
    }

    /// As [`conv_transpose1d`](Self::conv_transpose1d), with a height and a width for the length.
    ///
    /// ```
    /// # use gradstack::{Conv, prelude::*};
    /// let (image, weight) = (Tensor::ones([3, 4, 4], DType::F32), Tensor::ones([3, 5, 3, 3], DType::F32));
    /// let doubled = image.conv_transpose2d(&weight, None, Conv::default().stride([2, 2]).padding([1, 1]), [1, 1]);
    /// assert_eq!(doubled.shape(), [5, 8, 8]);
    /// ```
    #[track_caller]
    pub fn conv_transpose2d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: Conv<2>,
        output_padding: [usize; 2],
    ) -> Self {
        operation("conv_transpose2d", &[self, weight], || options.transposed(self, weight, bias, output_padding))
    }

    /// As [`conv_transpose1d`](Self::conv_transpose1d), with a depth, a height and a width for the length.
    ///
    /// ```
    /// # use gradstack::{Conv, prelude::*};
    /// let (voxel, weight) = (Tensor::full([1, 1, 1, 1], 3.0), Tensor::ones([1, 1, 2, 2, 2], DType::F64));
    /// assert_eq!(voxel.conv_transpose3d(&weight, None, Conv::default(), [0; 3]), Tensor::full([1, 2, 2, 2], 3.0));
    /// ```
    #[track_caller]
    pub fn conv_transpose3d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: Conv<3>,
        output_padding: [usize; 3],
    ) -> Self {
        operation("conv_transpose3d", &[self, weight], || options.transposed(self, weight, bias, output_padding))
    }
}
