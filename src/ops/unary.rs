//! Elementwise functions of one operand.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, SQRT_2};

use super::operand::Value;
use crate::ir::{DType, DeviceId, Family, Primitive, Unary};
use crate::tensor::{Device, Tensor, bind, composite};

/// Declares methods without arguments, each with an example: `name(input) = result`.
macro_rules! methods {
    ($($(#[$doc:meta])* $name:ident($input:tt) = $result:tt, |$x:ident| $body:expr;)*) => {
        impl Tensor {$(
            $(#[$doc])*
            ///
            /// ```
            /// # use gradstack::prelude::*;
            #[doc = concat!("let y = tensor!", stringify!($input), ".", stringify!($name), "();")]
            #[doc = concat!("assert_eq!(format!(\"{y:.5}\"), ", stringify!($result), ");")]
            /// ```
            #[track_caller]
            pub fn $name(&self) -> Self {
                let $x = self;
                $body
            }
        )*}
    };
}

methods! {
    /// |x|, which is real. The slope at 0 is 0, and higher derivatives there are NaN. A mask is an error.
    abs([-2, 3]) = "[2, 3]", |x| if x.dtype().is_complex() { x.real().hypot(x.imag()) } else { x.unary(Unary::Abs) };
    /// -1, 0 or 1, and 0 for NaN. The slope is 0 everywhere. A mask is an error, and a complex number takes
    /// [`sgn`](Self::sgn).
    sign([-2, 0, 3]) = "[-1, 0, 1]", |x| x.unary(Unary::Sign);
    /// x². A mask is an error.
    square([-2, 3]) = "[4, 9]", |x| x.unary(Unary::Square);
    /// max(x, 0), which keeps NaN. The slope at 0 is 0. A mask is an error.
    relu([-2, 3]) = "[0, 3]", |x| x.unary(Unary::Relu);
    /// `!` of a mask. Any other dtype is an error.
    logical_not([true, false]) = "[false, true]", |x| x.unary(Unary::Not);

    /// Rounds down. The slope is 0 everywhere.
    floor([-1.5, 1.5]) = "[-2.00000, 1.00000]", |x| x.rounded(Unary::Floor);
    /// Rounds up. The slope is 0 everywhere.
    ceil([-1.5, 1.5]) = "[-1.00000, 2.00000]", |x| x.rounded(Unary::Ceil);
    /// Rounds towards 0. The slope is 0 everywhere.
    trunc([-1.5, 1.5]) = "[-1.00000, 1.00000]", |x| x.rounded(Unary::Trunc);
    /// Rounds to the nearest whole number, and halves to even. The slope is 0 everywhere.
    round([1.5, 2.5]) = "[2.00000, 2.00000]", |x| x.rounded(Unary::Round);

    /// √x: NaN below 0. The slope at 0 is ∞.
    sqrt([4.0, -1.0]) = "[2.00000, NaN]", |x| x.fractional(Unary::Sqrt);
    /// 1 / √x: ∞ at 0, and NaN below.
    rsqrt([4.0, 0.0]) = "[0.50000, inf]", |x| composite([x], (), |[x], ()| 1.0 / x.sqrt());
    /// 1 / x.
    reciprocal([4.0, 0.0]) = "[0.25000, inf]", |x| 1.0 / x;
    /// eˣ.
    exp([0.0, 1.0]) = "[1.00000, 2.71828]", |x| x.fractional(Unary::Exp);
    /// 2ˣ.
    exp2([-1.0, 3.0]) = "[0.50000, 8.00000]", |x| x.fractional(Unary::Exp2);
    /// eˣ - 1, accurate near 0.
    expm1([0.0, 1.0]) = "[0.00000, 1.71828]", |x| x.fractional(Unary::Expm1);
    /// The natural logarithm: -∞ at 0, and NaN below.
    log([2.0, 0.0]) = "[0.69315, -inf]", |x| x.fractional(Unary::Log);
    /// The logarithm to base 2: -∞ at 0, and NaN below.
    log2([8.0, 0.0]) = "[3.00000, -inf]", |x| x.fractional(Unary::Log2);
    /// The logarithm to base 10: -∞ at 0, and NaN below.
    log10([100.0, 0.0]) = "[2.00000, -inf]", |x| x.fractional(Unary::Log10);
    /// log(1 + x), accurate near 0: -∞ at -1, and NaN below.
    log1p([1.0, -1.0]) = "[0.69315, -inf]", |x| x.fractional(Unary::Log1p);

    /// The sine of an angle in radians.
    sin([0.0, 1.0]) = "[0.00000, 0.84147]", |x| x.fractional(Unary::Sin);
    /// The cosine of an angle in radians.
    cos([0.0, 1.0]) = "[1.00000, 0.54030]", |x| x.fractional(Unary::Cos);
    /// The tangent of an angle in radians.
    tan([0.0, 1.0]) = "[0.00000, 1.55741]", |x| x.fractional(Unary::Tan);
    /// The inverse sine: NaN outside -1 to 1, and infinitely steep at both.
    asin([1.0, 2.0]) = "[1.57080, NaN]", |x| x.fractional(Unary::Asin);
    /// The inverse cosine: NaN outside -1 to 1, and infinitely steep at both.
    acos([0.0, 2.0]) = "[1.57080, NaN]", |x| x.fractional(Unary::Acos);
    /// The inverse tangent.
    atan([0.0, 1.0]) = "[0.00000, 0.78540]", |x| x.fractional(Unary::Atan);
    /// The hyperbolic sine.
    sinh([0.0, 1.0]) = "[0.00000, 1.17520]", |x| x.fractional(Unary::Sinh);
    /// The hyperbolic cosine.
    cosh([0.0, 1.0]) = "[1.00000, 1.54308]", |x| x.fractional(Unary::Cosh);
    /// The hyperbolic tangent.
    tanh([0.0, 1.0]) = "[0.00000, 0.76159]", |x| x.fractional(Unary::Tanh);
    /// The inverse hyperbolic sine.
    asinh([0.0, 1.0]) = "[0.00000, 0.88137]", |x| x.fractional(Unary::Asinh);
    /// The inverse hyperbolic cosine: NaN below 1, and infinitely steep at 1.
    acosh([2.0, 0.0]) = "[1.31696, NaN]", |x| x.fractional(Unary::Acosh);
    /// The inverse hyperbolic tangent: ±∞ at ±1, and NaN beyond.
    atanh([0.5, 1.0]) = "[0.54931, inf]", |x| x.fractional(Unary::Atanh);
    /// sin(πx) / πx. It is 1 at 0, which is an ordinary point of every derivative.
    sinc([0.0, 0.5]) = "[1.00000, 0.63662]", |x| match x.dtype().is_complex() {
        true => x.complex_sinc(),
        false => bind(Primitive::Derivative(Family::Sinc, 0), [x.to_float()]),
    };

    /// The error function.
    erf([0.0, 1.0]) = "[0.00000, 0.84270]", |x| x.fractional(Unary::Erf);
    /// 1 - erf(x), accurate for large x.
    erfc([0.0, 1.0]) = "[1.00000, 0.15730]", |x| x.fractional(Unary::Erfc);
    /// The inverse of the error function: ±∞ at ±1, and NaN beyond.
    erfinv([0.5, 1.0]) = "[0.47694, inf]", |x| x.fractional(Unary::Erfinv);
    /// log |Γ(x)|: ∞ at 0, at the negative integers and at both infinities.
    lgamma([3.0, 0.0]) = "[0.69315, inf]", |x| x.fractional(Unary::Lgamma);
    /// The derivative of [`lgamma`](Self::lgamma): -∞ at 0, and NaN at the negative integers.
    digamma([1.0, 0.0]) = "[-0.57722, -inf]", |x| x.polygamma(0);

    /// 1 / (1 + e⁻ˣ).
    sigmoid([0.0, 1.0]) = "[0.50000, 0.73106]", |x| x.fractional(Unary::Sigmoid);
    /// log(1 + eˣ), without overflow.
    softplus([0.0, 1000.0]) = "[0.69315, 1000.00000]", |x| x.fractional(Unary::Softplus);
    /// log(sigmoid(x)), without underflow.
    logsigmoid([0.0, -1000.0]) = "[-0.69315, -1000.00000]", |x| composite([x], (), |[x], ()| -(-x.to_float()).softplus());
    /// x · sigmoid(x), which is 0 at -∞.
    silu([1.0, -1.0]) = "[0.73106, -0.26894]", |x| x.gated(Self::sigmoid);
    /// x · Φ(x), where Φ is the normal distribution function. It is 0 at -∞.
    gelu([1.0, -1.0]) = "[0.84134, -0.15866]", |x| x.gated(|x| 0.5 * (x * -FRAC_1_SQRT_2).erfc());
    /// The approximation of [`gelu`](Self::gelu) that has ½ + ½ tanh(√(2/π) (x + 0.044715 x³)) for Φ.
    gelu_tanh([1.0, -1.0]) = "[0.84119, -0.15881]",
        |x| x.gated(|x| ((x.square() * 0.044715 + 1.0) * x * (SQRT_2 * FRAC_2_SQRT_PI)).sigmoid());

    /// The mask of the elements that are NaN.
    isnan([1.0, f64::NAN]) = "[false, true]", |x| x.not_equal(x);
    /// The mask of the elements that are ∞ or -∞.
    isinf([1.0, f64::INFINITY]) = "[false, true]", |x| match x.dtype().is_complex() {
        true => x.real().isinf() | x.imag().isinf(),
        false => composite([x], (), |[x], ()| x.largest_part().equal(f64::INFINITY)),
    };
    /// The mask of the elements that are neither infinite nor NaN.
    isfinite([1.0, f64::NAN]) = "[true, false]", |x| composite([x], (), |[x], ()| x.largest_part().lt(f64::INFINITY));
}

impl Tensor {
    /// The derivative of order `n` of [`digamma`](Self::digamma).
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(format!("{:.5}", tensor![1.0].polygamma(1)), "[1.64493]"); // π² / 6
    /// ```
    #[track_caller]
    pub fn polygamma(&self, n: u8) -> Self {
        bind(Primitive::Derivative(Family::Polygamma, n), [self.to_float()])
    }

    /// Converts the elements as Rust's `as` does; anything but 0 is `true`. Derivatives pass between
    /// f32 and f64, and on to complex numbers. The result is never [weak](Self::is_weak).
    ///
    /// # Panics
    /// If a complex number would lose its imaginary part: take its [`real`](Self::real) part first.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1.9, -1.9].to_dtype(DType::I64), tensor![1, -1]);
    /// ```
    #[track_caller]
    pub fn to_dtype(&self, dtype: DType) -> Self {
        Value::of(self).into_strong(dtype)
    }

    /// The same values on a device. It is differentiable, and costs nothing where they already lie.
    ///
    /// Compiled code runs on one device, so there it moves nothing but results.
    ///
    /// # Panics
    /// If the device has no room for them, or lacks `f64`.
    #[track_caller]
    pub fn to_device(&self, device: Device) -> Self {
        if self.is_symbolic_zero() || (self.has_data() && self.device() == device) {
            return self.clone();
        }
        bind(Primitive::ToDevice(device.0), [self.clone()])
    }

    /// A derivative, on the device of its primal if both devices are known.
    #[track_caller]
    pub(crate) fn returned_to(self, device: Option<DeviceId>) -> Self {
        match device {
            Some(device) if self.known_device().is_some_and(|own| own != device) => {
                bind(Primitive::ToDevice(device), [self])
            }
            _ => self,
        }
    }

    /// In the dtype of `like`, and weak if that is.
    #[track_caller]
    pub(crate) fn cast_like(&self, like: &Self) -> Self {
        self.to_dtype(like.dtype()).weak_if(like.is_weak())
    }

    /// The same values, as a constant of every derivative.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let slope = grad(|x: &Tensor| x * x.detach()).call(&Tensor::scalar(3.0));
    /// assert_eq!(slope.item::<f64>(), 3.0);
    /// ```
    #[track_caller]
    pub fn detach(&self) -> Self {
        bind(Primitive::Detach, [self.clone()])
    }

    #[track_caller]
    pub(super) fn to_float(&self) -> Self {
        Value::of(self).into_tensor(self.dtype().computed_in())
    }

    /// The magnitude as a constant, or the larger of those of two parts. Their modulus could overflow.
    #[track_caller]
    pub(super) fn largest_part(&self) -> Self {
        let x = self.detach().to_float();
        if x.dtype().is_complex() { x.real().abs().maximum(x.imag().abs()) } else { x.abs() }
    }

    #[track_caller]
    fn unary(&self, function: Unary) -> Self {
        bind(Primitive::Unary(function), [self.clone()])
    }

    #[track_caller]
    fn fractional(&self, function: Unary) -> Self {
        bind(Primitive::Unary(function), [self.to_float()])
    }

    #[track_caller]
    fn rounded(&self, function: Unary) -> Self {
        if self.dtype().is_differentiable() { self.unary(function) } else { self.clone() }
    }

    /// x · gate(x), for a gate that rises from 0 to 1. Far out that is `relu` to the last bit, while the
    /// product or its derivatives would meet 0 · ∞.
    #[track_caller]
    fn gated(&self, gate: fn(&Self) -> Self) -> Self {
        const FAR: f64 = 1000.0;
        composite([self], gate, |[x], gate| {
            let x = x.to_float();
            let is_far = x.detach().abs().gt(FAR);
            let near = is_far.if_else(0.0, &x);
            is_far.if_else(x.relu(), gate(&near) * near)
        })
    }
}
