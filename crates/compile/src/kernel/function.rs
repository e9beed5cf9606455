//! What an instruction computes.

use crate::ir::DType;
use crate::program::Elementwise;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    /// One that has an eager kernel, and means what that does. The others have become these, and requirements.
    Map(Elementwise),
    /// `a * b + c`, which may be rounded once.
    MulAdd,
    /// The smaller of two floats, of which neither is NaN.
    Least,
}

/// A function, with the dtype of its arguments. That leaves out the mask of a selection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Typed {
    pub function: Function,
    pub dtype: DType,
}

impl Function {
    pub fn arity(self) -> usize {
        match self {
            Self::MulAdd | Self::Map(Elementwise::Select) => 3,
            Self::Least | Self::Map(Elementwise::Binary(_) | Elementwise::Compare(_)) => 2,
            Self::Map(_) => 1,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Map(function) => function.name(),
            Self::MulAdd => "mul_add",
            Self::Least => "least",
        }
    }
}

impl Typed {
    pub fn argument(self, at: usize) -> DType {
        if (self.function, at) == (Function::Map(Elementwise::Select), 0) { DType::Bool } else { self.dtype }
    }

    pub fn result(self) -> DType {
        match self.function {
            Function::Map(Elementwise::Compare(_) | Elementwise::IsAbsent) => DType::Bool,
            Function::Map(Elementwise::Cast(to)) => to,
            _ => self.dtype,
        }
    }
}
