//! What all families do with their parameters and values.

use crate::error::require;
use crate::ir::{DType, Shape, Size};
use crate::numerics::special::lanes::joint_shape;
use crate::ops::{Argument, operation};
use crate::tensor::Tensor;

/// ln √(2π)
pub(super) const LOG_SQRT_TAU: f64 = 0.9189385332046728;

/// Declares a family whose parameters broadcast together, with its `new`.
macro_rules! family {
    ($(#[$doc:meta])* $Family:ident { $($(#[$note:meta])* $parameter:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, crate::tree::Tree)]
        pub struct $Family {
            $($(#[$note])* pub $parameter: crate::tensor::Tensor,)*
        }

        impl $Family {
            /// Each parameter is a tensor or a number.
            ///
            /// # Panics
            /// If the shapes do not broadcast, or f32 meets f64.
            #[track_caller]
            pub fn new($($parameter: impl crate::ops::Operand),*) -> Self {
                let arguments = [$(crate::ops::Argument::of($parameter)),*];
                let [$($parameter),*] = super::parameters::broadcasting(concat!(stringify!($Family), "::new"), arguments);
                Self { $($parameter),* }
            }
        }
    };
}
pub(super) use family;

/// Floats of one dtype, whose shapes fit.
#[track_caller]
pub(super) fn broadcasting<const N: usize>(name: &'static str, arguments: [Argument; N]) -> [Tensor; N] {
    let parameters = Argument::floats(name, arguments);
    operation(name, &parameters.each_ref(), || joint_shape(&parameters.each_ref()));
    parameters
}

/// The shape of draws: the one asked for, and then that of the parameters.
pub(super) fn draws_shape(leading: &[Size], parameters: &[&Tensor]) -> Shape {
    leading.iter().copied().chain(joint_shape(parameters)).collect()
}

/// `value` in `dtype`, which is that of the parameter unless the family computes in f64.
pub(super) fn value_as(value: &Tensor, parameter: &Tensor, dtype: DType) -> Tensor {
    let (own, wanted) = (value.dtype(), parameter.dtype());
    let fits = value.dtype_beside(parameter) == wanted || !own.is_differentiable();
    require!(fits, DType, "the value is {own} and the parameters are {wanted}; convert one with `to_dtype`");
    value.to_dtype(dtype)
}

/// `value` in the dtype of the parameter.
pub(super) fn value_like(value: &Tensor, parameter: &Tensor) -> Tensor {
    value_as(value, parameter, parameter.dtype())
}

pub(super) fn widened(x: &Tensor) -> Tensor {
    x.to_dtype(DType::F64)
}

/// Above 0, and finite.
pub(super) fn is_positive(x: &Tensor) -> Tensor {
    x.gt(0.0) & x.lt(f64::INFINITY)
}

/// A product, so that the derivatives are NaN too.
pub(super) fn nan_unless(is_valid: &Tensor, x: Tensor) -> Tensor {
    is_valid.if_else(Tensor::ones([], x.dtype()), f64::NAN) * x
}

/// A log density, with -∞ outside the support and NaN for parameters outside the domain.
pub(super) fn restricted(log_density: Tensor, is_outside: &Tensor, is_valid: &Tensor) -> Tensor {
    nan_unless(is_valid, is_outside.if_else(f64::NEG_INFINITY, log_density))
}

/// Raises a draw that has underflowed to the least normal number, where its density is finite.
pub(super) fn off_zero(draw: &Tensor) -> Tensor {
    let least = draw.dtype().min_positive();
    draw.lt(least).if_else(least, draw)
}
