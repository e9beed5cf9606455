//! What is known of a variable.

use super::grid::{Grid, expanded, filled, run, uniform};
use super::sets::FREE;
use crate::cpu::Array;
use crate::error::Result;
use crate::ir::{Comparison, DType, Primitive, Scalar, Type, known};

#[derive(Clone)]
pub(super) enum Value {
    Constant(Array),
    /// Unless it `varies`, all its sets are empty.
    Unknown {
        grid: Grid,
        varies: bool,
    },
}

pub(super) fn shape_of(ty: &Type) -> &[usize] {
    known(&ty.shape).expect("the sizes are static")
}

impl Value {
    /// Any value that does not depend on the direction.
    pub fn free(ty: &Type) -> Self {
        Self::Unknown { grid: filled(FREE, shape_of(ty)), varies: false }
    }

    pub fn varying(grid: Grid) -> Self {
        Self::Unknown { grid, varies: true }
    }

    pub fn shape(&self) -> &[usize] {
        let (Self::Constant(array) | Self::Unknown { grid: array, .. }) = self;
        array.shape()
    }

    pub fn constant(&self) -> Option<&Array> {
        if let Self::Constant(array) = self { Some(array) } else { None }
    }

    pub fn varies(&self) -> bool {
        matches!(self, Self::Unknown { varies: true, .. })
    }

    /// Whether nothing at all is known of it.
    pub fn is_free(&self) -> bool {
        matches!(self, Self::Unknown { grid, .. } if uniform(grid) == Some(FREE))
    }

    /// The value of a predicate.
    pub fn truth(&self) -> Option<bool> {
        self.constant().map(|predicate| predicate.first() == Scalar::Bool(true))
    }

    /// The result of a view. A kernel moves numbers and sets alike.
    pub fn moved(&self, primitive: &Primitive) -> Result<Self> {
        Ok(match self {
            Self::Constant(array) => Self::Constant(run(primitive, vec![array.clone()])?),
            Self::Unknown { grid, varies } => {
                Self::Unknown { grid: run(primitive, vec![grid.clone()])?, varies: *varies }
            }
        })
    }

    pub fn into_grid(self) -> Result<Grid> {
        let array = match self {
            Self::Unknown { grid, .. } => return Ok(grid),
            Self::Constant(array) => array,
        };
        // A repeated number stays one set.
        let is_repeated = !array.is_empty() && array.parts().iter().all(|part| part.layout().distinct_count() == 1);
        let distinct = if is_repeated { Array::scalar(array.first()) } else { array.clone() };
        let zero = Array::scalar(Scalar::zero(array.dtype()));
        let is_non_zero = run(&Primitive::Compare(Comparison::Ne), vec![distinct, zero])?;
        // `ZERO` is 0, and `FREE` is 1.
        expanded(&run(&Primitive::Cast(DType::I64), vec![is_non_zero])?, array.shape())
    }
}
