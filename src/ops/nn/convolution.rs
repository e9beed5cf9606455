//! Convolution and pooling: contractions and reductions of sliding windows.

use crate::error::{OrRaise, raise, require};
use crate::ir::{Shape, Size, View, Window};
use crate::ops::operation;
use crate::ops::products::{Labelled, labels};
use crate::ops::viewing::Viewable;
use crate::tensor::{Cost, Tensor, composite, composite_costing};

/// How windows slide over `N` spatial dimensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::ops) struct Sliding<const N: usize> {
    pub stride: [usize; N],
    pub padding: [usize; N],
    pub dilation: [usize; N],
}

/// The options of a convolution over `N` spatial dimensions. The default has stride and dilation 1, no
/// padding and one group.
///
/// ```
/// # use gradstack::{Conv, prelude::*};
/// let (image, weight) = (Tensor::ones([3, 8, 8], DType::F32), Tensor::ones([5, 3, 3, 3], DType::F32));
/// let halved = image.conv2d(&weight, None, Conv::default().stride([2, 2]).padding([1, 1]));
/// assert_eq!(halved.shape(), [5, 4, 4]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Conv<const N: usize> {
    pub(in crate::ops) sliding: Sliding<N>,
    pub(in crate::ops) groups: usize,
}

impl<const N: usize> Default for Conv<N> {
    fn default() -> Self {
        Self { sliding: Sliding { stride: [1; N], padding: [0; N], dilation: [1; N] }, groups: 1 }
    }
}

impl<const N: usize> Conv<N> {
    /// Splits the input and the output channels into this many groups, each convolved on its own.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }
}

/// The windows of a pooling over `N` spatial dimensions.
///
/// ```
/// # use gradstack::{Pool, prelude::*};
/// let image = Tensor::ones([3, 8, 8], DType::F32);
/// assert_eq!(image.max_pool2d(Pool::new([3, 3]).stride([2, 2]).padding([1, 1])).shape(), [3, 4, 4]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Pool<const N: usize> {
    sliding: Sliding<N>,
    kernel_size: [usize; N],
}

impl<const N: usize> Pool<N> {
    /// Windows of this size side by side, without padding.
    pub fn new(kernel_size: [usize; N]) -> Self {
        Self { sliding: Sliding { stride: kernel_size, padding: [0; N], dilation: [1; N] }, kernel_size }
    }
}

macro_rules! sliding_options {
    ($($Options:ident)*) => {$(
        impl<const N: usize> $Options<N> {
            /// The distance from one window to the next.
            pub fn stride(mut self, stride: [usize; N]) -> Self {
                self.sliding.stride = stride;
                self
            }

            /// The number of entries that are added on both sides.
            pub fn padding(mut self, padding: [usize; N]) -> Self {
                self.sliding.padding = padding;
                self
            }

            /// The distance between the entries of a window.
            pub fn dilation(mut self, dilation: [usize; N]) -> Self {
                self.sliding.dilation = dilation;
                self
            }
        }
    )*};
}
sliding_options!(Conv Pool);

impl<const N: usize> Sliding<N> {
    /// `[batch, channels, n1..nN]` to `[batch, channels, count1..countN, size1..sizeN]`, where the batch is
    /// optional.
    fn windows(&self, x: &Tensor, sizes: [usize; N], outside: f64) -> Tensor {
        x.require_differentiable();
        require!(
            x.ndim() == N + 1 || x.ndim() == N + 2,
            Shape,
            "the input must have a batch (or none), channels and {N} spatial dimensions"
        );
        let Self { stride, padding, dilation } = self;
        let is_positive = !stride.contains(&0) && !dilation.contains(&0);
        require!(is_positive, Value, "the stride {stride:?} and the dilation {dilation:?} must be positive");
        require!(!sizes.contains(&0), Value, "the kernel cannot be empty");
        let widths = padding.iter().rev().flat_map(|&width| [width.try_into().unwrap_or(isize::MAX); 2]);
        let windows = (0..N).map(|dim| Window { size: sizes[dim], step: stride[dim], dilation: dilation[dim] });
        x.pad(widths.collect::<Vec<_>>(), outside).viewed(View::Windows(windows.collect()))
    }
}

impl<const N: usize> Conv<N> {
    fn apply(self, x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Tensor {
        let y = composite_costing(Cost::LOOPS, [x, weight], self, |[x, weight], conv| conv.correlated(x, weight));
        Self::with_bias(y, bias)
    }

    pub(super) fn with_bias(y: Tensor, bias: Option<&Tensor>) -> Tensor {
        let Some(bias) = bias else { return y };
        let outputs = y.sizes()[y.ndim() - N - 1];
        y.require_dtype_of(bias);
        require!(bias.sizes() == [outputs], Shape, "the bias is {}, but there are {outputs} outputs", bias.ty());
        y + bias.with_trailing(N)
    }

    fn correlated(&self, x: &Tensor, weight: &Tensor) -> Tensor {
        require!(weight.ndim() == N + 2, Shape, "the weight must have outputs, inputs and {N} spatial dimensions");
        require!(self.groups > 0, Value, "there must be at least one group");
        let kernel_size = std::array::from_fn(|dim| {
            weight.size(2 + dim).get().unwrap_or_else(|| raise!(Shape, "the size of the kernel cannot be dynamic"))
        });
        let windows = self.sliding.windows(x, kernel_size, 0.0);
        let (batch, groups) = (x.ndim() - N - 1, Size::from(self.groups));
        let (channels, outputs, inputs) = (x.size(batch), weight.size(0), weight.size(1));
        require!(channels == inputs * groups, Shape, "the weight takes {} channels, not {channels}", inputs * groups);
        require!(outputs.exact_div(groups).is_ok(), Shape, "{outputs} outputs do not split into {groups} groups");

        // The labels are the dimensions of the windows, with two more for the groups and the outputs.
        let (input, group, output) = (batch, windows.ndim(), windows.ndim() + 1);
        let (places, taps) = (input + 1..input + 1 + N, input + 1 + N..group);
        let mut left = Labelled { labels: labels(0..windows.ndim()), tensor: windows };
        let mut right = Labelled { labels: labels([output, input].into_iter().chain(taps)), tensor: weight.clone() };
        let mut out = labels((0..batch).chain([output]).chain(places));
        if self.groups > 1 {
            for (operand, dim) in [(&mut left, batch), (&mut right, 0)] {
                operand.tensor = in_groups(&operand.tensor, dim, groups);
                operand.labels.insert_many(dim, labels([group]));
            }
            out.insert_many(batch, labels([group]));
        }
        left.contract(right, out).tensor.flatten(batch, -1 - N.cast_signed())
    }
}

/// Splits dimension `dim` in two, of which the first has the size `groups`.
fn in_groups(x: &Tensor, dim: usize, groups: Size) -> Tensor {
    let mut shape = Shape::from_slice(x.sizes());
    shape[dim] = shape[dim].exact_div(groups).or_raise();
    shape.insert(dim, groups);
    x.reshape(shape)
}

impl<const N: usize> Pool<N> {
    fn windows(&self, x: &Tensor, outside: f64) -> Tensor {
        let (padding, kernel_size) = (self.sliding.padding, self.kernel_size);
        let is_narrow = padding.iter().zip(kernel_size).all(|(&width, size)| width <= size / 2);
        require!(is_narrow, Value, "the padding {padding:?} is more than half of the kernel {kernel_size:?}");
        self.sliding.windows(x, kernel_size, outside)
    }
}

impl Tensor {
    /// The cross-correlation of `[batch, channels, length]`, where the batch is optional, with a weight
    /// `[outputs, channels / groups, size]`, plus a bias `[outputs]`. Padding is 0, and sizes round down.
    ///
    /// # Panics
    /// Unless all are floats of one dtype and of those shapes; if the kernel does not fit; if the stride,
    /// the dilation or the number of groups is 0.
    ///
    /// ```
    /// # use gradstack::{Conv, prelude::*};
    /// let slopes = tensor![[1.0, 4.0, 9.0]].conv1d(&tensor![[[-1.0, 1.0]]], None, Conv::default());
    /// assert_eq!(slopes, tensor![[3.0, 5.0]]);
    /// ```
    #[track_caller]
    pub fn conv1d(&self, weight: &Self, bias: Option<&Self>, options: Conv<1>) -> Self {
        operation("conv1d", &[self, weight], || options.apply(self, weight, bias))
    }

    /// As [`conv1d`](Self::conv1d), with a height and a width for the length.
    ///
    /// ```
    /// # use gradstack::{Conv, prelude::*};
    /// let (image, weight) = (tensor![[[1.0, 2.0], [3.0, 4.0]]], Tensor::ones([1, 1, 2, 1], DType::F64));
    /// assert_eq!(image.conv2d(&weight, Some(&tensor![0.5]), Conv::default()), tensor![[[4.5, 6.5]]]);
    /// ```
    #[track_caller]
    pub fn conv2d(&self, weight: &Self, bias: Option<&Self>, options: Conv<2>) -> Self {
        operation("conv2d", &[self, weight], || options.apply(self, weight, bias))
    }

    /// As [`conv1d`](Self::conv1d), with a depth, a height and a width for the length.
    ///
    /// ```
    /// # use gradstack::{Conv, prelude::*};
    /// let (cube, weight) = (Tensor::ones([1, 2, 2, 2], DType::F64), Tensor::ones([1, 1, 2, 2, 2], DType::F64));
    /// assert_eq!(cube.conv3d(&weight, None, Conv::default()), Tensor::full([1, 1, 1, 1], 8.0));
    /// ```
    #[track_caller]
    pub fn conv3d(&self, weight: &Self, bias: Option<&Self>, options: Conv<3>) -> Self {
        operation("conv3d", &[self, weight], || options.apply(self, weight, bias))
    }

    /// The mean of each window of `[batch, channels, height, width]`, where the batch is optional. Padding
    /// is 0 and counts in the mean. Sizes round down.
    ///
    /// # Panics
    /// Unless this is a float of that rank; if a window does not fit; if its size, stride or dilation is 0;
    /// if the padding is more than half its size.
    ///
    /// ```
    /// # use gradstack::{Pool, prelude::*};
    /// assert_eq!(tensor![[[1.0, 2.0], [3.0, 4.0]]].avg_pool2d(Pool::new([2, 2])), tensor![[[2.5]]]);
    /// ```
    #[track_caller]
    pub fn avg_pool2d(&self, pool: Pool<2>) -> Self {
        operation("avg_pool2d", &[self], || {
            composite([self], pool, |[x], pool| pool.windows(x, 0.0).mean_dim([-2, -1]))
        })
    }

    /// As [`avg_pool2d`](Self::avg_pool2d), for the largest element. Padding is -∞, and ties share the slope
    /// equally.
    ///
    /// ```
    /// # use gradstack::{Pool, prelude::*};
    /// assert_eq!(tensor![[[1.0, 2.0], [3.0, 4.0]]].max_pool2d(Pool::new([2, 1])), tensor![[[3.0, 4.0]]]);
    /// ```
    #[track_caller]
    pub fn max_pool2d(&self, pool: Pool<2>) -> Self {
        operation("max_pool2d", &[self], || {
            composite([self], pool, |[x], pool| pool.windows(x, f64::NEG_INFINITY).amax_dim([-2, -1]))
        })
    }
}
