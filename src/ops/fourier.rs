//! Discrete Fourier transforms, with NumPy's conventions. Any length takes O(n log n).

use super::args::{AxisList, resolve_shape};
use super::operand::Value;
use super::{Axes, Extent, IntoShape, operation};
use crate::error::{OrRaise, raise, require};
use crate::ir::{Dims, Fourier, Primitive, Shape, Size, element_count};
use crate::tensor::{Tensor, Tensors, bind_all};

/// The dimensions of a Fourier transform, with its options. Plain dimensions convert to it, as in `x.fft(0)`.
///
/// ```
/// # use gradstack::{Fft, FftNorm, prelude::*};
/// let padded = tensor![2.0].fft(Fft::along(0).length(4).norm(FftNorm::Ortho));
/// assert_eq!(padded.real(), tensor![1.0, 1.0, 1.0, 1.0]);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Fft {
    dims: AxisList,
    lengths: Option<Shape>,
    norm: FftNorm,
}

/// Which direction of a Fourier transform divides by the number of points, n.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FftNorm {
    /// The inverse does.
    #[default]
    Backward,
    /// The forward transform does.
    Forward,
    /// Both divide by √n, which makes them unitary.
    Ortho,
}

impl<A: Axes> From<A> for Fft {
    fn from(dims: A) -> Self {
        Self::along(dims)
    }
}

impl Fft {
    /// Along these dimensions, at their own lengths, with [`FftNorm::Backward`].
    pub fn along(dims: impl Axes) -> Self {
        Self { dims: dims.list(), lengths: None, norm: FftNorm::default() }
    }

    /// The signal is first cut to this length, or padded with zeros at its end.
    ///
    /// # Panics
    /// If it is negative.
    #[track_caller]
    pub fn length(self, length: impl Extent) -> Self {
        self.lengths([length])
    }

    /// As [`length`](Self::length), with one for each dimension.
    #[track_caller]
    pub fn lengths(self, lengths: impl IntoShape) -> Self {
        Self { lengths: Some(resolve_shape(lengths).or_raise()), ..self }
    }

    /// Which direction divides by the number of points.
    pub fn norm(self, norm: FftNorm) -> Self {
        Self { norm, ..self }
    }

    /// Each dimension of `x` to transform, and the length of the signal along it.
    fn resolved(&self, x: &Tensor, rank: Rank) -> (Dims, Shape) {
        let dims = self.dims.plain_positions(x.ndim());
        require!(rank == Rank::Any || dims.len() == 1, Dim, "it takes one dimension; its `n` form takes several");
        let lengths = self.lengths.clone().unwrap_or_else(|| dims.iter().map(|&dim| x.sizes()[dim]).collect());
        require!(lengths.len() == dims.len(), Value, "the lengths {lengths:?} are not one for each of {dims:?}");
        require!(!lengths.contains(&Size::ZERO), Value, "a transform cannot have the length 0");
        (dims, lengths)
    }

    /// The options of a transform to a real signal of these lengths.
    #[track_caller]
    fn giving(self, lengths: impl IntoShape) -> Self {
        require!(self.lengths.is_none(), Value, "the length is given twice; leave it out of the `Fft`");
        self.lengths(lengths)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Rank {
    One,
    Any,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Transform {
    Forward,
    Inverse,
    FromReal,
    ToReal,
}

impl Tensor {
    /// `y[k] = Σ x[j] exp(-2πi jk / n)` along one dimension. The result is complex, and `x` may be real.
    ///
    /// # Panics
    /// If there is no such dimension, or the length is 0.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1.0, 2.0, 3.0, 4.0].fft(0).to_string(), "[10+0i, -2+2i, -2+0i, -2-2i]");
    /// ```
    #[track_caller]
    pub fn fft(&self, dim: impl Into<Fft>) -> Self {
        self.transformed("fft", Transform::Forward, Rank::One, &dim.into())
    }

    /// The inverse of [`fft`](Self::fft), which fails as that does.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1.0, 2.0].fft(0).ifft(0).real(), tensor![1.0, 2.0]);
    /// ```
    #[track_caller]
    pub fn ifft(&self, dim: impl Into<Fft>) -> Self {
        self.transformed("ifft", Transform::Inverse, Rank::One, &dim.into())
    }

    /// The first n / 2 + 1 bins of the [`fft`](Self::fft) of a real signal. The others are their conjugates.
    ///
    /// # Panics
    /// As `fft` does, for a complex tensor, and if the length is dynamic.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1.0, 2.0, 3.0, 4.0].rfft(0).real(), tensor![10.0, -2.0, -2.0]);
    /// ```
    #[track_caller]
    pub fn rfft(&self, dim: impl Into<Fft>) -> Self {
        self.transformed("rfft", Transform::FromReal, Rank::One, &dim.into())
    }

    /// The real signal of this `length` whose [`rfft`](Self::rfft) these bins are, once they are cut or padded to
    /// `length` / 2 + 1. The imaginary parts of bin 0 and, for an even length, of the last bin are ignored.
    ///
    /// # Panics
    /// As [`fft`](Self::fft) does, and if the length is dynamic.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(format!("{:.1}", tensor![1.0, 2.0, 3.0].rfft(0).irfft(3, 0)), "[1.0, 2.0, 3.0]");
    /// ```
    #[track_caller]
    pub fn irfft(&self, length: impl Extent, dim: impl Into<Fft>) -> Self {
        self.transformed("irfft", Transform::ToReal, Rank::One, &dim.into().giving([length]))
    }

    /// [`fft`](Self::fft) along each of `dims`.
    ///
    /// # Panics
    /// If a dimension is out of range or repeated, or a length is 0 or missing.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[1.0, 2.0], [3.0, 4.0]].fftn(..).real(), tensor![[10.0, -2.0], [-4.0, 0.0]]);
    /// ```
    #[track_caller]
    pub fn fftn(&self, dims: impl Into<Fft>) -> Self {
        self.transformed("fftn", Transform::Forward, Rank::Any, &dims.into())
    }

    /// The inverse of [`fftn`](Self::fftn), which fails as that does.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[4.0, 0.0], [0.0, 0.0]].ifftn([0, 1]).real(), tensor![[1.0, 1.0], [1.0, 1.0]]);
    /// ```
    #[track_caller]
    pub fn ifftn(&self, dims: impl Into<Fft>) -> Self {
        self.transformed("ifftn", Transform::Inverse, Rank::Any, &dims.into())
    }

    /// [`rfft`](Self::rfft) along the last of `dims`, and [`fft`](Self::fft) along the others. It fails as they do.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(Tensor::ones([4, 6], DType::F64).rfftn(..).shape(), [4, 4]);
    /// ```
    #[track_caller]
    pub fn rfftn(&self, dims: impl Into<Fft>) -> Self {
        self.transformed("rfftn", Transform::FromReal, Rank::Any, &dims.into())
    }

    /// The inverse of [`rfftn`](Self::rfftn), for a signal that has these `lengths` along `dims`. It fails as
    /// [`irfft`](Self::irfft) and [`fftn`](Self::fftn) do.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let x = tensor![[1.0, 2.0], [3.0, 4.0]];
    /// assert_eq!(x.rfftn(..).irfftn(x.shape(), ..), x);
    /// ```
    #[track_caller]
    pub fn irfftn(&self, lengths: impl IntoShape, dims: impl Into<Fft>) -> Self {
        self.transformed("irfftn", Transform::ToReal, Rank::Any, &dims.into().giving(lengths))
    }

    /// Rolls each of `dims` by half its size, rounded down, which brings the frequency 0 to the middle.
    ///
    /// # Panics
    /// If a dimension is out of range, repeated or dynamic.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![0, 1, 2, -2, -1].fftshift(0), tensor![-2, -1, 0, 1, 2]);
    /// ```
    #[track_caller]
    pub fn fftshift(&self, dims: impl Axes) -> Self {
        self.rolled_by_half("fftshift", 1, &dims.list())
    }

    /// The inverse of [`fftshift`](Self::fftshift), which fails as that does.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![-2, -1, 0, 1, 2].ifftshift(0), tensor![0, 1, 2, -2, -1]);
    /// ```
    #[track_caller]
    pub fn ifftshift(&self, dims: impl Axes) -> Self {
        self.rolled_by_half("ifftshift", -1, &dims.list())
    }

    /// The frequency of each bin of an [`fft`](Self::fft) of `n` samples that lie `spacing` apart, in cycles per unit
    /// and as f64.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(Tensor::fftfreq(4, 0.25), tensor![0.0, 1.0, -2.0, -1.0]);
    /// ```
    #[track_caller]
    pub fn fftfreq(n: usize, spacing: f64) -> Self {
        operation("fftfreq", &[], || {
            let bins = Self::iota(n.into());
            bins.lt(n.div_ceil(2)).if_else(&bins, &bins - n) / (n as f64 * spacing)
        })
    }

    /// As [`fftfreq`](Self::fftfreq), for the bins of an [`rfft`](Self::rfft).
    ///
    /// # Panics
    /// If `n` is 0.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(Tensor::rfftfreq(4, 0.25), tensor![0.0, 1.0, 2.0]);
    /// ```
    #[track_caller]
    pub fn rfftfreq(n: usize, spacing: f64) -> Self {
        operation("rfftfreq", &[], || {
            require!(n > 0, Value, "a transform cannot have the length 0");
            Self::iota((n / 2 + 1).into()) / (n as f64 * spacing)
        })
    }

    #[track_caller]
    fn rolled_by_half(&self, name: &'static str, direction: isize, dims: &AxisList) -> Self {
        operation(name, &[self], || {
            let roll = |x: Self, dim: usize| x.roll(direction * (fixed(x.sizes()[dim]) / 2).cast_signed(), dim);
            dims.plain_positions(self.ndim()).into_iter().fold(self.clone(), roll)
        })
    }

    #[track_caller]
    fn transformed(&self, name: &'static str, transform: Transform, rank: Rank, options: &Fft) -> Self {
        operation(name, &[self], || {
            let is_refused = transform == Transform::FromReal && self.dtype().is_complex();
            require!(!is_refused, DType, "it takes a real signal; `fft` and `fftn` take a complex one");
            let (dims, lengths) = options.resolved(self, rank);
            let is_inverse = matches!(transform, Transform::Inverse | Transform::ToReal);
            let kind = if is_inverse { Fourier::Backward } else { Fourier::Forward };
            let mut steps: Vec<_> = dims.iter().zip(&lengths).map(|(&dim, &length)| (kind, dim, length)).collect();
            match (transform, steps.last_mut()) {
                (Transform::Forward | Transform::Inverse, _) => {}
                (_, None) => raise!(Dim, "it takes at least one dimension"),
                (Transform::FromReal, Some((kind, ..))) => *kind = Fourier::FromReal,
                (Transform::ToReal, Some((kind, _, length))) => {
                    (*kind, *length) = (Fourier::ToReal(fixed(*length)), (fixed(*length) / 2 + 1).into());
                }
            }
            if !is_inverse {
                steps.reverse();
            }

            let x = self.to_float();
            let mut parts: Tensors = Self::split_complex(std::slice::from_ref(&x)).into();
            if parts.len() == 1 && transform != Transform::FromReal {
                parts.push(x.zeros_like());
            }
            for (kind, dim, length) in steps {
                let resized = parts.into_iter().map(|part| part.resized(dim, length)).collect();
                parts = bind_all(&Primitive::Fourier(kind, dim).into(), resized);
            }

            let count = || Value::of(element_count(&lengths).or_raise()).into_tensor(x.dtype().to_real());
            let factor = match (options.norm, is_inverse) {
                (FftNorm::Ortho, _) => Some(count().rsqrt()),
                (FftNorm::Backward, true) | (FftNorm::Forward, false) => Some(count().reciprocal()),
                _ => None,
            };
            let scaled = parts.into_iter().map(|part| factor.iter().fold(part, |part, factor| part * factor)).collect();
            let dtype = if transform == Transform::ToReal { x.dtype().to_real() } else { x.dtype().to_complex() };
            Self::join_complex(scaled, [dtype]).remove(0)
        })
    }

    /// SliceDim, or padded with zeros, at the end of `dim`.
    fn resized(self, dim: usize, length: Size) -> Self {
        let size = self.sizes()[dim];
        if size == length {
            return self;
        }
        if size.exceeds(length) {
            return self.narrow(dim, 0, length);
        }
        let mut padding = Shape::from_slice(self.sizes());
        padding[dim] = length - size;
        let zeros = self.new_zeros(padding);
        Self::cat(&[self, zeros], dim)
    }
}

fn fixed(size: Size) -> usize {
    size.get().unwrap_or_else(|| raise!(Shape, "it cannot halve the dynamic size {size}"))
}
