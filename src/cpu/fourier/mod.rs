//! Fourier transforms along one dimension. Each line is worked on in f64, whatever its dtype.

mod general;
mod lanes;
mod lines;
mod vector;

use std::borrow::Cow;
use std::sync::{Arc, Mutex};

use smallvec::SmallVec;

use super::array::Array;
use super::elementwise::converted;
use super::layout;
use crate::error::{Result, lock};
use crate::ir::{DType, Fourier, Type, known};
use lines::Lines;

static GENERAL: Plans<general::Plan> = Plans(Mutex::new(Vec::new()));
static IN_LANES: Plans<lanes::Plan> = Plans(Mutex::new(Vec::new()));

/// The latest used comes last. A planner of `rustfft`'s would keep every length that it has ever seen.
struct Plans<P>(Mutex<Vec<(Fourier, usize, Arc<P>)>>);

impl<P> Plans<P> {
    const KEPT: usize = 32;

    fn get(&self, kind: Fourier, length: usize, new: fn(Fourier, usize) -> P) -> Arc<P> {
        let mut plans = lock(&self.0);
        let found = plans.iter().rposition(|kept| (kept.0, kept.1) == (kind, length));
        let plan = found.map_or_else(|| Arc::new(new(kind, length)), |at| plans.remove(at).2);
        if plans.len() == Self::KEPT {
            plans.remove(0);
        }
        plans.push((kind, length, plan.clone()));
        plan
    }
}

/// The results are row-major.
pub(super) fn run(kind: Fourier, dim: usize, operands: &[Cow<Array>], types: &[Type]) -> Result<SmallVec<[Array; 1]>> {
    let shape = known(&types[0].shape).ok_or_else(layout::escaped_size)?;
    let mut results = types.iter().map(|_| Array::unfilled(DType::F64, shape)).collect::<Result<SmallVec<[_; 2]>>>()?;
    if !shape.contains(&0) {
        let operands = operands.iter().map(|x| converted(x, DType::F64)).collect::<Result<SmallVec<[_; 2]>>>()?;
        let sources: SmallVec<[_; 2]> = operands.iter().map(|x| Lines::new(x.as_ptr(), x, dim)).collect();
        let targets: SmallVec<[_; 2]> = results.iter_mut().map(|y| Lines::new(y.as_mut_ptr(), y, dim)).collect();
        let length = if let Fourier::ToReal(length) = kind { length } else { sources[0].len };
        let count = shape.iter().product::<usize>() / shape[dim];
        // SAFETY: each array has this many lines and stays in place, and the results are new.
        unsafe {
            match lanes::Plan::suits(length, count) {
                true => IN_LANES.get(kind, length, lanes::Plan::new).run(&sources, &targets, count),
                false => GENERAL.get(kind, length, general::Plan::new).run(&sources, &targets, count),
            }
        }
    }
    results.iter().map(|result| converted(result, types[0].dtype)).collect()
}
