//! The register program: what one pass through a nest of loops does, on as many lanes as a back end has.
//!
//! All lanes of a kernel have one width, of 32 or 64 bits, and no type. A `bool` is all ones or all zeros.

mod functions;
mod recorder;

pub(super) use functions::fuses;
pub(super) use recorder::Recorder;

use std::sync::Arc;

use super::access::Access;
use super::program::Function;
use crate::ir::{Binary, Comparison, DType, Dims, Reduction};

/// The index of the instruction that gives a value.
pub(super) type Reg = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Inst {
    Const(u64),
    Load {
        place: u32,
    },
    /// Arguments that the opcode does not take repeat the first.
    Apply(Opcode, [Reg; 3]),
    Store {
        place: u32,
        value: Reg,
        add: bool,
    },
    /// Folds `value`, or its product with `factor`, along the reduced loops, and stores or adds the result.
    Reduce {
        fold: Fold,
        place: u32,
        value: Reg,
        factor: Option<Reg>,
        add: bool,
    },
    /// Stops the kernel unless the mask is true in every lane.
    Require(Reg),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Opcode {
    Add,
    Sub,
    Mul,
    Div,
    /// `a * b + c`, rounded once.
    MulAdd,
    /// `if a < b { a } else { b }`.
    Min,
    /// `if a > b { a } else { b }`.
    Max,
    Sqrt,
    Round(Rounding),
    Compare(Comparison),
    /// `if a { b } else { c }`, going by the top bit of `a`.
    Select,
    And,
    Or,
    Xor,
    AddBits,
    SubBits,
    ShiftLeft(u8),
    ShiftRight(u8),
    EqualIntegers,
    GreaterInteger,
    /// The eager kernel of a function of one or two arguments of this dtype.
    Call(Function, DType),
    /// `c`, which is the function of `a` but in the rare lanes where `b` is true. Those call the eager kernel.
    Mend(Function, DType),
}

/// Numbered as x86 has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Rounding {
    ToEven = 0,
    Down = 1,
    Up = 2,
    ToZero = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Fold {
    Sum,
    Product,
    Max,
    Min,
    Any,
    All,
}

/// A register program whose memory has no layout yet.
pub(super) struct Body {
    pub insts: Vec<Inst>,
    /// Views with an axis for each loop.
    pub places: Vec<Access>,
    pub sizes: Dims,
    pub is_wide: bool,
    /// The loops along which additions to memory may meet, as bits. Threads must not share these.
    pub overlapping: u64,
}

/// A register program with its loops and addresses. It knows buffers only as streams.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Kernel {
    pub insts: Arc<[Inst]>,
    pub is_wide: bool,
    /// The outermost first. Reduced loops are inside all others.
    pub loops: Vec<Loop>,
    /// The loop along which lanes run.
    pub lane: usize,
    pub places: Vec<Place>,
    pub streams: Vec<Stream>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Loop {
    pub size: usize,
    /// How many entries, or vectors of them, are interleaved in one pass.
    pub unroll: usize,
    pub is_reduced: bool,
}

/// An address that moves with the loops.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Stream {
    /// In bytes, for each loop.
    pub strides: Vec<isize>,
    /// Whether an element is one byte, rather than one lane.
    pub is_bool: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub stream: usize,
    /// In bytes.
    pub offset: isize,
}

impl Inst {
    pub fn args_mut(&mut self) -> impl Iterator<Item = &mut Reg> {
        let (args, last): (&mut [Reg], _) = match self {
            Self::Const(_) | Self::Load { .. } => (&mut [], None),
            Self::Apply(_, args) => (args, None),
            Self::Store { value, .. } | Self::Require(value) => (std::slice::from_mut(value), None),
            Self::Reduce { value, factor, .. } => (std::slice::from_mut(value), factor.as_mut()),
        };
        args.iter_mut().chain(last)
    }

    pub fn for_each_arg(mut self, mut visit: impl FnMut(usize)) {
        self.args_mut().for_each(|arg| visit(*arg as usize));
    }

    pub fn place(self) -> Option<usize> {
        match self {
            Self::Load { place } | Self::Store { place, .. } | Self::Reduce { place, .. } => Some(place as usize),
            Self::Const(_) | Self::Apply(..) | Self::Require(_) => None,
        }
    }
}

impl Fold {
    pub fn of(reduction: Reduction, dtype: DType) -> Self {
        match (reduction, dtype) {
            (Reduction::Sum, _) => Self::Sum,
            (Reduction::Prod, _) => Self::Product,
            (Reduction::Max, DType::Bool) => Self::Any,
            (Reduction::Min, DType::Bool) => Self::All,
            (Reduction::Max, _) => Self::Max,
            (Reduction::Min, _) => Self::Min,
            (Reduction::ArgMax | Reduction::ArgMin, _) => {
                unreachable!("these are left to their eager kernel")
            }
        }
    }

    pub fn binary(self) -> Binary {
        match self {
            Self::Sum => Binary::Add,
            Self::Product => Binary::Mul,
            Self::Max => Binary::Maximum,
            Self::Min => Binary::Minimum,
            Self::Any => Binary::Or,
            Self::All => Binary::And,
        }
    }

    /// The bits of the lane that changes nothing.
    pub fn identity(self, is_wide: bool) -> u64 {
        match self {
            Self::Sum | Self::Any => 0,
            Self::Product => float_bits(1.0, is_wide),
            Self::Max => float_bits(f64::NEG_INFINITY, is_wide),
            Self::Min => float_bits(f64::INFINITY, is_wide),
            Self::All => true_bits(is_wide),
        }
    }
}

fn float_bits(value: f64, is_wide: bool) -> u64 {
    if is_wide { value.to_bits() } else { (value as f32).to_bits().into() }
}

pub(super) fn true_bits(is_wide: bool) -> u64 {
    if is_wide { u64::MAX } else { u32::MAX.into() }
}

impl Kernel {
    /// Each reduction's fold, its place, and whether it adds to what is there.
    pub fn reductions(&self) -> impl Iterator<Item = (Fold, u32, bool)> {
        self.insts.iter().filter_map(|inst| match *inst {
            Inst::Reduce { fold, place, add, .. } => Some((fold, place, add)),
            _ => None,
        })
    }

    /// The position of the outermost reduced loop, or the number of loops.
    pub fn first_reduced(&self) -> usize {
        self.loops.iter().take_while(|each| !each.is_reduced).count()
    }
}
