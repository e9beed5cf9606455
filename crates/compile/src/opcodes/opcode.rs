//! What one instruction does in each lane. Every back end must give exactly this, and a test checks that.
//!
//! Lanes have 32 or 64 bits and no type. A *mask* is all ones or all zeros. Where a result is NaN, any NaN will do.

use crate::eager;
use crate::ir::{Comparison, DType, Scalar};
use crate::kernel;
use crate::program::{Elementwise, Fold};

/// A constant is the bits of a lane.
pub type Inst = kernel::Inst<Opcode, u64>;
pub type Kernel = kernel::Kernel<Opcode, u64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Opcode {
    // IEEE 754's operations, rounded to nearest, with subnormal numbers.
    Add,
    Sub,
    Mul,
    Div,
    /// `a * b + c`, rounded once.
    MulAdd,
    Sqrt,
    Round(Rounding),
    /// `if a < b { a } else { b }`, so `b` if either is NaN or both are zero.
    Min,
    /// `if a > b { a } else { b }`.
    Max,
    /// A mask. Only `Ne` holds for NaN.
    Compare(Comparison),

    /// `if a { b } else { c }`, for a mask `a`.
    Select,
    And,
    Or,
    Xor,

    // Integers of the lane's width, which wrap.
    AddBits,
    SubBits,
    /// The product of the low 32 bits of two 64-bit lanes, without sign.
    MulHalves,
    /// Both shift zeros in.
    ShiftLeft(u8),
    ShiftRight(u8),
    /// These give masks. The second goes by the sign.
    EqualIntegers,
    GreaterInteger,

    /// The eager kernel of a function of one or two arguments of this dtype.
    Call(Elementwise, DType),
    /// `c`, unless the mask `b` is true in some rare lane. Then the eager kernel runs on all lanes of `a`, and of
    /// `c` if it takes two arguments.
    SlowPath(Elementwise, DType),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rounding {
    ToEven,
    Down,
    Up,
    ToZero,
}

impl Opcode {
    pub fn arity(self) -> usize {
        match self {
            Self::Sqrt | Self::Round(_) | Self::ShiftLeft(_) | Self::ShiftRight(_) => 1,
            Self::MulAdd | Self::Select | Self::SlowPath(..) => 3,
            _ => 2,
        }
    }

    /// The eager kernel that `Call` and `SlowPath` name.
    pub fn eager_kernel(self) -> eager::Kernel {
        let (Self::Call(function, dtype) | Self::SlowPath(function, dtype)) = self else {
            unreachable!("it is no call")
        };
        let kernel = function.primitive().and_then(|primitive| eager::Kernel::of(&primitive, dtype));
        kernel.expect("the shape rule has passed the dtype")
    }

    pub fn commutes(self) -> bool {
        matches!(self, Self::Add | Self::Mul | Self::And | Self::Or | Self::Xor | Self::AddBits | Self::MulHalves)
    }
}

/// The bits of a lane that holds this value.
pub fn lane_bits(value: Scalar, is_wide: bool) -> u64 {
    match value {
        Scalar::Bool(true) => true_bits(is_wide),
        _ if value.dtype().is_float() => value.cast(if is_wide { DType::F64 } else { DType::F32 }).to_bits(),
        _ => value.to_bits(),
    }
}

pub fn true_bits(is_wide: bool) -> u64 {
    if is_wide { u64::MAX } else { u32::MAX.into() }
}

pub fn identity_bits(fold: Fold, is_wide: bool) -> u64 {
    lane_bits(fold.identity(DType::F64), is_wide)
}
