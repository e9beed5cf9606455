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
        let dtype = Self::float_dtype(name, &arguments);
        arguments.map(|argument| argument.0.into_tensor(dtype))
    }

    #[track_caller]
    fn float_dtype(name: &'static str, arguments: &[Self]) -> DType {
        let mut inexact = arguments.iter().filter_map(|argument| match &argument.0 {
            Value::Tensor(tensor) if !matches!(tensor.dtype(), DType::I64 | DType::Bool) => Some(tensor),
            _ => None,
        });
        let Some(first) = inexact.next() else { return DType::F64 };
        let dtype = first.dtype();
        require!(matches!(dtype, DType::F32 | DType::F64), DType, "{name}: it takes real numbers, not {}", first.ty());
        for other in inexact {
            let (a, b) = (first.ty(), other.ty());
            require!(other.dtype() == dtype, DType, "{name}: {a} and {b} differ in dtype; convert one with `to_dtype`");
        }
        dtype
    }
}
