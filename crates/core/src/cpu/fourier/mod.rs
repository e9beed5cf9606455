//! Fourier transforms along one dimension. Each line is worked on in f64, whatever its dtype.

mod general;
mod lanes;
mod lines;
mod vector;

use std::borrow::Cow;
use std::sync::Arc;

use smallvec::SmallVec;

use super::array::Array;
use crate::error::Result;
use crate::ir::layout;
use crate::ir::{DType, Fourier, Type, known};
use crate::lru::{Footprint, LruCache, Tally};
use lines::Lines;

/// No plan that is larger is kept, and all but the latest hold no more than this together.
const PLAN_BYTES: usize = 80 << 20;

/// A planner of `rustfft`'s would keep every length that it has ever seen.
type Plans<P> = LruCache<(Fourier, usize), Arc<P>, 32, PLAN_BYTES>;

static GENERAL: Plans<general::Plan> = LruCache::new();
static IN_LANES: Plans<lanes::Plan> = LruCache::new();

impl Footprint for Fourier {
    fn add_to(&self, _: &mut Tally) {}
}

fn plan<P: Footprint>(plans: &Plans<P>, kind: Fourier, length: usize, new: fn(Fourier, usize) -> P) -> Arc<P> {
    plans.get(&(kind, length)).unwrap_or_else(|| {
        let plan = Arc::new(new(kind, length));
        if plan.footprint() <= PLAN_BYTES {
            plans.insert((kind, length), plan.clone());
        }
        plan
    })
}

/// The results are row-major.
pub(super) fn run(kind: Fourier, dim: usize, operands: &[Cow<Array>], types: &[Type]) -> Result<SmallVec<[Array; 1]>> {
    let shape = known(&types[0].shape).ok_or_else(layout::escaped_size)?;
    let mut results = types.iter().map(|_| Array::unfilled(DType::F64, shape)).collect::<Result<SmallVec<[_; 2]>>>()?;
    if !shape.contains(&0) {
        let operands = operands.iter().map(|x| x.converted(DType::F64)).collect::<Result<SmallVec<[_; 2]>>>()?;
        let sources: SmallVec<[_; 2]> = operands.iter().map(|x| Lines::new(x.as_ptr(), x, dim)).collect();
        let targets: SmallVec<[_; 2]> = results.iter_mut().map(|y| Lines::new(y.as_mut_ptr(), y, dim)).collect();
        let length = if let Fourier::ToReal(length) = kind { length } else { sources[0].len };
        let count = shape.iter().product::<usize>() / shape[dim];
        let are_adjacent = sources.iter().chain(&targets).all(|lines| lines.step == 1);
        // SAFETY: each array has this many lines and stays in place, and the results are new.
        unsafe {
            match lanes::Plan::suits(length, count, are_adjacent) {
                true => plan(&IN_LANES, kind, length, lanes::Plan::new).run(&sources, &targets, count),
                false => plan(&GENERAL, kind, length, general::Plan::new).run(&sources, &targets, count),
            }
        }
    }
    results.iter().map(|result| result.converted(types[0].dtype)).collect()
}
