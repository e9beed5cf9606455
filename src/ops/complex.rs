//! Making complex numbers and taking them apart.

use std::f64::consts::PI;

use super::operation;
use crate::error::{OrRaise, require};
use crate::ir::{DType, Part, Primitive, broadcast};
use crate::tensor::{Tensor, bind, composite};

impl Tensor {
    /// `re` + i `im`. The two broadcast.
    ///
    /// # Panics
    /// Unless both are f32 or both are f64, in shapes that broadcast.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let z = Tensor::complex(&tensor![1.0, 2.0], &tensor![-1.0]);
    /// assert_eq!(z.to_string(), "[1-1i, 2-1i]");
    /// ```
    #[track_caller]
    pub fn complex(re: &Self, im: &Self) -> Self {
        operation("complex", &[re, im], || {
            let shape = broadcast(re.sizes(), im.sizes()).or_raise();
            Self::from_parts([re, im].map(|part| part.expand(&shape)))
        })
    }

    /// `modulus` · exp(i `angle`). The two broadcast.
    ///
    /// # Panics
    /// As [`complex`](Self::complex) does.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let z = Tensor::polar(&tensor![2.0], &tensor![std::f64::consts::FRAC_PI_2]);
    /// assert_eq!(format!("{z:.1}"), "[0.0+2.0i]");
    /// ```
    #[track_caller]
    pub fn polar(modulus: &Self, angle: &Self) -> Self {
        operation("polar", &[modulus, angle], || {
            modulus.require_float();
            modulus.require_dtype_of(angle);
            Self::from_parts([modulus * angle.cos(), modulus * angle.sin()])
        })
    }

    /// The real part, which for any other dtype is the tensor itself. It copies nothing.
    ///
    /// ```
    /// # use gradstack::{num_complex::c64, prelude::*};
    /// assert_eq!(tensor![c64(3.0, 4.0)].real(), tensor![3.0]);
    /// ```
    #[track_caller]
    pub fn real(&self) -> Self {
        if self.dtype().is_complex() { bind(Primitive::Part(Part::Real), [self.clone()]) } else { self.clone() }
    }

    /// The imaginary part. It copies nothing.
    ///
    /// # Panics
    /// Unless the dtype is complex.
    ///
    /// ```
    /// # use gradstack::{num_complex::c64, prelude::*};
    /// assert_eq!(tensor![c64(3.0, 4.0)].imag(), tensor![4.0]);
    /// ```
    #[track_caller]
    pub fn imag(&self) -> Self {
        bind(Primitive::Part(Part::Imag), [self.clone()])
    }

    /// The complex conjugate, which for any other dtype is the tensor itself.
    ///
    /// ```
    /// # use gradstack::{num_complex::c64, prelude::*};
    /// assert_eq!(tensor![c64(3.0, 4.0)].conj(), tensor![c64(3.0, -4.0)]);
    /// ```
    #[track_caller]
    pub fn conj(&self) -> Self {
        if self.dtype().is_complex() { Self::from_parts([self.real(), -self.imag()]) } else { self.clone() }
    }

    /// The angle from the positive real axis, in -π to π. For a real number it is 0 or π, with slope 0. At a complex
    /// 0 it is 0, with a slope that is NaN.
    ///
    /// ```
    /// # use gradstack::{num_complex::c64, prelude::*};
    /// assert_eq!(format!("{:.3}", tensor![c64(0.0, 2.0), c64(-1.0, -0.0)].angle()), "[1.571, -3.142]");
    /// ```
    #[track_caller]
    pub fn angle(&self) -> Self {
        if self.dtype().is_complex() {
            return self.imag().atan2(self.real());
        }
        let x = self.detach().to_float();
        x.lt(0.0).if_else(PI, x.isnan().if_else(&x, 0.0))
    }

    /// z / |z|, and 0 with slope 0 at 0. For a real number it is [`sign`](Self::sign).
    ///
    /// ```
    /// # use gradstack::{num_complex::c64, prelude::*};
    /// assert_eq!(tensor![c64(3.0, 4.0), c64(0.0, 0.0)].sgn(), tensor![c64(0.6, 0.8), c64(0.0, 0.0)]);
    /// ```
    #[track_caller]
    pub fn sgn(&self) -> Self {
        if !self.dtype().is_complex() {
            return self.sign();
        }
        composite([self], (), |[z], ()| {
            // The modulus of the largest numbers overflows.
            let moderate = z / z.largest_part().nearby_power_of_two();
            let is_zero = z.equal(0.0);
            is_zero.if_else(0.0, &moderate / is_zero.if_else(1.0, moderate.abs()))
        })
    }

    /// The conjugate transpose of the last two dimensions.
    ///
    /// # Panics
    /// If there are fewer than two.
    ///
    /// ```
    /// # use gradstack::{num_complex::c64, prelude::*};
    /// assert_eq!(tensor![[c64(1.0, 2.0), c64(3.0, 4.0)]].adjoint(), tensor![[c64(1.0, -2.0)], [c64(3.0, -4.0)]]);
    /// ```
    #[track_caller]
    pub fn adjoint(&self) -> Self {
        operation("adjoint", &[self], || {
            require!(self.ndim() >= 2, Shape, "it takes a matrix or a batch of them");
            self.t().conj()
        })
    }

    /// The inner product Σ conj(a) b. [`dot`](Self::dot) conjugates nothing.
    ///
    /// # Panics
    /// Unless these are two vectors of one length and dtype.
    ///
    /// ```
    /// # use gradstack::{num_complex::c64, prelude::*};
    /// let z = tensor![c64(3.0, 4.0)];
    /// assert_eq!(z.vdot(&z), Tensor::scalar(c64(25.0, 0.0)));
    /// ```
    #[track_caller]
    pub fn vdot(&self, other: &Self) -> Self {
        operation("vdot", &[self, other], || composite([self, other], (), |[x, y], ()| x.conj().dot(y)))
    }

    /// The parts are floats of one type.
    #[track_caller]
    pub(crate) fn from_parts(parts: [Self; 2]) -> Self {
        bind(Primitive::Complex, parts)
    }

    #[track_caller]
    pub(crate) fn to_parts(&self) -> [Self; 2] {
        [self.real(), self.imag()]
    }

    /// A function of floats, on each part of a complex tensor.
    #[track_caller]
    pub(crate) fn map_parts(&self, function: impl Fn(Self) -> Self) -> Self {
        Self::from_parts(self.to_parts().map(function))
    }

    /// i z, with no rounding and with the signs of its zeros.
    pub(crate) fn times_i(&self) -> Self {
        Self::from_parts([-self.imag(), self.real()])
    }

    /// The list, with each complex tensor as its two parts.
    pub(crate) fn split_complex(tensors: &[Self]) -> Vec<Self> {
        let parts = |x: &Self| if x.dtype().is_complex() { x.to_parts().into() } else { vec![x.clone()] };
        tensors.iter().flat_map(parts).collect()
    }

    /// The inverse of `split_complex`, for a list of these dtypes.
    pub(crate) fn join_complex(parts: Vec<Self>, dtypes: impl IntoIterator<Item = DType>) -> Vec<Self> {
        let mut parts = parts.into_iter();
        let mut next = || parts.next().expect("each tensor has its parts");
        let joined = |dtype: DType| if dtype.is_complex() { Self::from_parts([next(), next()]) } else { next() };
        dtypes.into_iter().map(joined).collect()
    }

    /// By squaring, so that a Gaussian integer stays one, and 0 is an ordinary point.
    pub(super) fn whole_power(&self, exponent: i32) -> Self {
        match exponent {
            ..0 => self.reciprocal().whole_power(-exponent),
            0 => self.ones_like(),
            1 => self.clone(),
            _ if exponent % 2 == 0 => self.square().whole_power(exponent / 2),
            _ => self * self.whole_power(exponent - 1),
        }
    }

    /// Near 0 it is a Taylor series, since the derivatives of the quotient cancel there.
    pub(super) fn complex_sinc(&self) -> Self {
        const TERMS: u8 = 12;
        let angle = self * PI;
        let is_near = angle.detach().abs().lt(1.0);
        let (square, far) = (is_near.if_else(&angle, 0.0).square(), is_near.if_else(1.0, &angle));
        let nested = |inner: Self, k: f64| 1.0 - inner * &square / (2.0 * k * (2.0 * k + 1.0));
        is_near.if_else((1..=TERMS).rev().map(f64::from).fold(self.ones_like(), nested), far.sin() / far)
    }
}
