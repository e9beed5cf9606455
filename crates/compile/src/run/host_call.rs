//! Eager kernels and callbacks, called from a plan.

use std::borrow::Cow;

use smallvec::SmallVec;

use crate::eager::{self, Array};
use crate::error::{Error, Result, Site};
use crate::plan::{Buffers, HostCall, Work};
use crate::program::OpNumber;

/// Tells whether results have the types that their call was traced with.
pub type Fits<'a> = dyn Fn(&[Array]) -> bool + 'a;

/// Runs the draw or callback that has this number, on operands that are only lent.
pub type Effects<'a> = dyn FnMut(OpNumber, &[Array], &Fits) -> Result<Vec<Array>> + 'a;

/// Why a run gave no results.
pub enum Stop {
    Failed(Error),
    /// Something that the plan assumes of the data does not hold.
    Deopt,
    /// The plan had too little room for what its loops keep, and has more now.
    Again,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl HostCall {
    /// The operands may be lent. The results are not, and are row-major, with the types of their buffers.
    pub fn run(&self, operands: SmallVec<[Array; 3]>, buffers: &Buffers, effects: &mut Effects) -> Result<Vec<Array>> {
        let _site = self.site.map(Site::enter);
        let fits = |results: &[Array]| {
            let fits = |(at, buffer): (usize, &Option<_>)| {
                let wanted = buffer.map(|buffer| (buffers[buffer].dtype, buffers[buffer].span.len()));
                wanted.is_none() || wanted == results.get(at).map(|result| (result.dtype(), result.layout().count()))
            };
            self.results.iter().enumerate().all(fits)
        };
        let results = match &self.work {
            Work::Primitive(primitive, types) => {
                let mut operands: SmallVec<[_; 3]> = operands.iter().map(Cow::Borrowed).collect();
                let Site { operation, location, .. } = Site::here();
                let blame =
                    |error: Error| error.in_operation(operation.unwrap_or(primitive.name_in_errors())).at(location);
                eager::run(primitive, &mut operands, types).map_err(blame)?.into_vec()
            }
            &Work::Effect(op) => effects(op, &operands, &fits)?,
        };
        assert!(fits(&results), "a call gives the types that it was traced with");
        let owned_row_major = |result: Array| {
            if result.is_lent() || !result.layout().is_row_major() { result.copied() } else { Ok(result) }
        };
        results.into_iter().map(owned_row_major).collect()
    }
}
