//! The operations that users call, composed from primitives.

mod args;
mod assemble;
mod binary;
mod complex;
mod create;
mod derivatives;
mod einsum;
mod finite;
mod floats;
mod fourier;
mod indexing;
mod integers;
mod linalg;
mod literal;
mod log_space;
mod nn;
mod norms;
mod operand;
mod operators;
mod padding;
mod products;
mod reductions;
mod segments;
mod slicing;
mod sorting;
mod statistics;
mod unary;
mod viewing;
mod views;
mod writes;

pub use args::{Axes, Dim, Extent, IntoShape, Keep};
pub use einsum::einsum;
pub use fourier::{Fft, FftNorm};
pub use indexing::Position;
pub use linalg::Triangular;
pub use nn::{Attention, BinaryCrossEntropy, Conv, CrossEntropy, Pool};
pub use operand::Operand;
pub use slicing::Slicing;
pub use writes::ViewMut;

/// What `tensor!` and `s!` refer to. Not public API.
#[doc(hidden)]
pub mod __literal {
    pub use super::literal::{Entry, tensor};
    pub use super::slicing::Ellipsis;
}

pub(crate) use args::{resolve_dim, resolve_shape};
pub(crate) use floats::Argument;

use crate::error::{Error, OrRaise, Site, catch_any, require};
use crate::tensor::Tensor;

/// Runs the steps of the user's operation `name`. Whichever step fails, the error gives that name,
/// the types of `operands`, and the user's line.
#[inline]
#[track_caller]
pub(crate) fn operation<T>(name: &'static str, operands: &[&Tensor], steps: impl FnOnce() -> T) -> T {
    let (mut steps, mut result) = (Some(steps), None);
    run_operation(name, operands, &mut || result = steps.take().map(|steps| steps()));
    result.expect("the steps have run")
}

/// The body of `operation`, which is compiled once.
#[track_caller]
fn run_operation(name: &'static str, operands: &[&Tensor], steps: &mut dyn FnMut()) {
    let site = Site::here();
    let _site = Site { operation: site.operation.or(Some(name)), ..site }.enter();
    if cfg!(panic = "abort") {
        return steps();
    }
    catch_any(steps).map_err(|error| blame(error, name, operands)).or_raise()
}

#[cold]
fn blame(error: Error, name: &str, operands: &[&Tensor]) -> Error {
    let types: Vec<_> = operands.iter().map(|operand| operand.ty().to_string()).collect();
    error.in_operation(if types.is_empty() { name.into() } else { format!("{name}({})", types.join(", ")) })
}

impl Tensor {
    fn require_float(&self) {
        let way_out = if self.dtype().is_complex() { self.ty().way_out() } else { "convert with `to_dtype`" };
        require!(self.dtype().is_float(), DType, "it takes f32 or f64; {way_out}");
    }

    pub(crate) fn require_differentiable(&self) {
        require!(
            self.dtype().is_differentiable(),
            DType,
            "it takes f32 or f64, or complex numbers; convert with `to_dtype`"
        );
    }

    fn require_dtype_of(&self, other: &Self) {
        require!(
            self.dtype_beside(other) == other.dtype_beside(self),
            DType,
            "the dtypes differ; convert one with `to_dtype`"
        );
    }

    /// The result of `quick`, if `is_safe` holds for all its elements, in every example of a batch.
    ///
    /// It lets ordinary data skip the steps that guard against extreme data. A trace has no data to
    /// look at, so it records the guarded formula, which must be right for all.
    fn shortcut(&self, quick: impl FnOnce() -> Self, is_safe: impl Fn(f64) -> bool) -> Option<Self> {
        self.layers().last()?.on_host()?;
        let result = quick();
        let elements = result.layers().last()?.on_host()?.to_vec::<f64>().ok()?;
        elements.into_iter().all(is_safe).then_some(result)
    }

    /// Whether this mask is false everywhere, in every example of a batch. A trace cannot tell.
    pub(crate) fn is_known_false(&self) -> bool {
        let elements = self.layers().last().and_then(Self::on_host).and_then(|mask| mask.to_vec::<bool>().ok());
        elements.is_some_and(|elements| !elements.contains(&true))
    }
}
