//! The special functions that users call.

use std::f64::consts::FRAC_1_SQRT_2;

use super::gamma::betaln;
use super::incomplete::{beta_tail, gamma_tail};
use super::lanes::joint_shape;
use crate::ir::{DType, Family, Primitive};
use crate::ops::{Argument, Operand, operation};
use crate::tensor::{Cost, Tensor, bind, composite_costing};

/// Declares methods, each with an example: `name(input; operand = value) = result`. The body gets floats of one dtype.
macro_rules! methods {
    ($cost:ident; $($(#[$doc:meta])* $name:ident($x:ident = $input:tt $(, $y:ident = $value:literal)*) = $result:tt, $body:expr;)*) => {
        impl Tensor {$(
            $(#[$doc])*
            ///
            /// ```
            /// # use gradstack::prelude::*;
            #[doc = concat!("let y = tensor!", stringify!($input), ".", stringify!($name), "(", stringify!($($value),*), ");")]
            #[doc = concat!("assert_eq!(format!(\"{y:.5}\"), ", stringify!($result), ");")]
            /// ```
            #[track_caller]
            pub fn $name(&self $(, $y: impl Operand)*) -> Self {
                let arguments = [Argument::of(self) $(, Argument::of($y))*];
                apply(stringify!($name), arguments, Cost::$cost, |[$x $(, $y)*]| $body)
            }
        )*}
    };
}

#[track_caller]
fn apply<const N: usize>(
    name: &'static str,
    arguments: [Argument; N],
    cost: Cost,
    body: fn(&[Tensor; N]) -> Tensor,
) -> Tensor {
    let operands = Argument::floats(name, arguments);
    operation(name, &operands.each_ref(), || {
        // Shapes that do not fit are named as they were given.
        joint_shape(&operands.each_ref());
        composite_costing(cost, operands.each_ref(), body, |operands, body| body(&operands.map(Tensor::clone)))
    })
}

methods! {
    PASSES;
    /// Φ(x), the standard normal distribution function, accurate in the lower tail.
    ndtr(x = [0.0, -1.0]) = "[0.50000, 0.15866]", 0.5 * (x * -FRAC_1_SQRT_2).erfc();
    /// log Φ(x), accurate in both tails, also where Φ underflows.
    log_ndtr(x = [0.0, -100.0]) = "[-0.69315, -5005.52421]", log_ndtr(x);
    /// The inverse of [`ndtr`](Self::ndtr): -∞ at 0, ∞ at 1, and NaN beyond.
    ndtri(p = [0.975, 0.0]) = "[1.95996, -inf]", member(Family::Ndtri, 0, p);
    /// exp(x²) erfc(x), which does not underflow for large x.
    erfcx(x = [0.0, 100.0]) = "[1.00000, 0.00564]", member(Family::Erfcx, 0, x);
    /// log(p / (1 - p)), the inverse of [`sigmoid`](Self::sigmoid): -∞ at 0, ∞ at 1, and NaN beyond.
    logit(p = [0.75, 1.0]) = "[1.09861, inf]", logit(p);
    /// -x log x: 0 at 0, and -∞ below.
    entr(x = [0.5, -1.0]) = "[0.34657, -inf]", x.lt(0.0).if_else(f64::NEG_INFINITY, 0.0 - x.xlogy(x));
    /// x log(1 + y), accurate for small y. It is 0 where x is 0, unless y is NaN.
    ///
    /// # Panics
    /// If the shapes do not broadcast, or f32 meets f64.
    xlog1py(x = [0.0, 1.0], y = -1.0) = "[0.00000, -inf]", xlog1py(x, y);

    /// log |B(a, b)|, accurate also where one argument is far larger than the other. It is ∞ if one is 0.
    ///
    /// # Panics
    /// If the shapes do not broadcast, or f32 meets f64.
    betaln(a = [1.0, 2.0], b = 3.0) = "[-1.09861, -2.48491]", betaln(a, b);

    /// I₀, the modified Bessel function of the first kind and order 0.
    i0(x = [0.0, 1.0]) = "[1.00000, 1.26607]", member(Family::BesselI0, 0, x);
    /// I₁, the modified Bessel function of the first kind and order 1.
    i1(x = [0.0, 1.0]) = "[0.00000, 0.56516]", member(Family::BesselI0, 1, x);
    /// exp(-|x|) I₀(x), which does not overflow. The slope at 0 is 0.
    i0e(x = [0.0, 1000.0]) = "[1.00000, 0.01262]", member(Family::BesselI0e, 0, x);
    /// exp(-|x|) I₁(x), which does not overflow. At 0 the slope is ½, and the curvature 0.
    i1e(x = [0.0, 1000.0]) = "[0.00000, 0.01261]", member(Family::BesselI1e, 0, x);
    /// J₀, the Bessel function of the first kind and order 0.
    bessel_j0(x = [0.0, 1.0]) = "[1.00000, 0.76520]", member(Family::BesselJ0, 0, x);
    /// J₁, the Bessel function of the first kind and order 1.
    bessel_j1(x = [0.0, 1.0]) = "[0.00000, 0.44005]", 0.0 - member(Family::BesselJ0, 1, x);
    /// Y₀, the Bessel function of the second kind and order 0: -∞ at 0, and NaN below.
    bessel_y0(x = [0.0, 1.0]) = "[-inf, 0.08826]", member(Family::BesselY0, 0, x);
    /// Y₁, the Bessel function of the second kind and order 1: -∞ at 0, and NaN below.
    bessel_y1(x = [0.0, 1.0]) = "[-inf, -0.78121]", 0.0 - member(Family::BesselY0, 1, x);
    /// K₀, the modified Bessel function of the second kind and order 0: ∞ at 0, and NaN below.
    modified_bessel_k0(x = [0.0, 1.0]) = "[inf, 0.42102]", member(Family::BesselK0, 0, x);
    /// K₁, the modified Bessel function of the second kind and order 1: ∞ at 0, and NaN below.
    modified_bessel_k1(x = [0.0, 1.0]) = "[inf, 0.60191]", 0.0 - member(Family::BesselK0, 1, x);
}

methods! {
    LOOPS;
    /// P(a, x), the regularised lower incomplete gamma function, where this tensor is a. It is NaN if either is
    /// negative, or both are 0 or ∞. It is differentiable by both. Derivatives past order 8 are NaN, and past
    /// order 5 if a is above 300.
    ///
    /// # Panics
    /// If the shapes do not broadcast, or f32 meets f64.
    gammainc(a = [1.0, 2.0], x = 1.0) = "[0.63212, 0.26424]", in_f64([a, x], |[a, x]| gamma_tail(a, x).lower());
    /// 1 minus [`gammainc`](Self::gammainc), accurate where it is small.
    ///
    /// # Panics
    /// If the shapes do not broadcast, or f32 meets f64.
    gammaincc(a = [1.0, 2.0], x = 1.0) = "[0.36788, 0.73576]", in_f64([a, x], |[a, x]| gamma_tail(a, x).upper());
    /// Iₓ(a, b), the regularised incomplete beta function, where this tensor is a. It is NaN unless a and b are
    /// positive and finite, and x is from 0 to 1. It is differentiable by all three. Derivatives past order 8 are NaN,
    /// and past order 5 if a and b are above 300.
    ///
    /// # Panics
    /// If the shapes do not broadcast, or f32 meets f64.
    betainc(a = [1.0, 2.0], b = 3.0, x = 0.5) = "[0.87500, 0.68750]",
        in_f64([a, b, x], |[a, b, x]| beta_tail(a, b, x).lower());
}

fn member(family: Family, order: u8, x: &Tensor) -> Tensor {
    bind(Primitive::Derivative(family, order), [x.clone()])
}

fn in_f64<const N: usize>(operands: [&Tensor; N], function: fn(&[Tensor; N]) -> Tensor) -> Tensor {
    let is_weak = operands.iter().all(|operand| operand.is_weak());
    function(&operands.map(|operand| operand.to_dtype(DType::F64))).to_dtype(operands[0].dtype()).weak_if(is_weak)
}

/// The tail beyond |x| is exp(-x² / 2) erfcx(|x| / √2) / 2.
fn log_ndtr(x: &Tensor) -> Tensor {
    // From here on the result and its derivatives have underflowed, and ∞ would make them NaN.
    let x = x.gt(50.0).if_else(50.0, x);
    let is_negative = x.lt(0.0);
    let scaled = 0.5 * member(Family::Erfcx, 0, &(is_negative.if_else(-&x, &x) * FRAC_1_SQRT_2));
    let exponent = -0.5 * &x * &x;
    is_negative.if_else(scaled.log() + &exponent, (-(scaled * exponent.exp())).log1p())
}

fn logit(p: &Tensor) -> Tensor {
    let (is_high, complement) = (p.gt(0.5), 1.0 - p);
    let odds = is_high.if_else(&complement, p) / is_high.if_else(p, &complement);
    // Near ½, rounding the odds costs the logarithm its digits. This is what was lost: they are 1 - |2p - 1| (1 + odds).
    let (rounded, gap) = (odds.detach(), (2.0 * p.detach() - 1.0).abs());
    let lost = rounded.gt(0.75).if_else((1.0 - &rounded) - gap * (&rounded + 1.0), 0.0);
    let log_odds = odds.log() + lost;
    is_high.if_else(-&log_odds, &log_odds)
}

fn xlog1py(x: &Tensor, y: &Tensor) -> Tensor {
    let sum = 1.0 + y;
    // What rounding the sum took from the logarithm.
    let lost = (y.detach() - (sum.detach() - 1.0)) / sum.detach();
    let is_mended = (x.detach() * &lost).isfinite();
    x.xlogy(sum) + is_mended.if_else(x, 0.0) * is_mended.if_else(lost, 0.0)
}
