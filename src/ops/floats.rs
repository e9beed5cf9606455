//! Any number of operands in one float dtype.

use super::Operand;
use super::operand::Value;
use crate::error::require;
use crate::ir::DType;
use crate::tensor::Tensor;

/// An operand of any type, so that several fit one array.
pub(crate) struct Argument(Value);

impl Argument {
    #[track_caller]
    pub fn of(operand: impl Operand) -> Self {
        Self(Value::of(operand))
    }

    /// The arguments of the operation `name` in the dtype of their float tensors, or in f64 if there is none.
    #[track_caller]
    pub fn floats<const N: usize>(name: &'static str, arguments: [Self; N]) -> [Tensor; N] {
        for dtype in arguments.iter().map(Self::dtype) {
            require!(!dtype.is_complex(), DType, "{name}: it takes real numbers, not {dtype}");
        }
        let dtype = Self::float_dtype(name, &arguments);
        let is_weak = arguments.iter().all(|argument| argument.0.is_weak());
        arguments.map(|argument| argument.0.into_strong(dtype).weak_if(is_weak))
    }

    #[track_caller]
    fn float_dtype(name: &'static str, arguments: &[Self]) -> DType {
        let mut floats = arguments.iter().filter_map(|argument| match &argument.0 {
            Value::Tensor(tensor) if tensor.has_precision() => Some(tensor),
            _ => None,
        });
        let Some(first) = floats.next() else { return DType::F64 };
        for other in floats {
            let (a, b) = (first.ty(), other.ty());
            require!(a.dtype == b.dtype, DType, "{name}: {a} and {b} differ in dtype; convert one with `to_dtype`");
        }
        first.dtype()
    }

    fn dtype(&self) -> DType {
        match &self.0 {
            Value::Tensor(tensor) => tensor.dtype(),
            Value::Number(number) => number.dtype(),
        }
    }
}
