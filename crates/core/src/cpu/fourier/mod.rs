//! Fourier transforms along one dimension. They are computed in the precision of their dtype.

mod general;
mod lanes;
mod lines;
mod vector;

use std::any::{Any, TypeId};
use std::borrow::Cow;
use std::sync::Arc;

use smallvec::SmallVec;

use super::array::Array;
use crate::error::Result;
use crate::ir::layout;
use crate::ir::{Fourier, Type, known};
use crate::lru::{Footprint, LruCache, Tally};
use crate::math::number::with_float;
use lines::Lines;
use vector::Float;

/// No plan that is larger is kept, and all but the latest hold no more than this together.
const PLAN_BYTES: usize = 80 << 20;

/// A planner of `rustfft`'s would keep every length that it has ever seen.
static PLANS: LruCache<Key, Arc<dyn Plan>, 32, PLAN_BYTES> = LruCache::new();

/// The type of a plan, which tells its algorithm and precision, and then what it computes.
#[derive(Clone, Copy, PartialEq)]
struct Key(TypeId, Fourier, usize);

trait Plan: Any + Footprint + Send + Sync {}

impl<P: Any + Footprint + Send + Sync> Plan for P {}

impl Footprint for Key {
    fn add_to(&self, _: &mut Tally) {}
}

fn plan<P: Plan>(kind: Fourier, length: usize, new: fn(Fourier, usize) -> P) -> Arc<P> {
    let key = Key(TypeId::of::<P>(), kind, length);
    let plan: Arc<dyn Any + Send + Sync> = PLANS.get(&key).unwrap_or_else(|| {
        let plan: Arc<dyn Plan> = Arc::new(new(kind, length));
        if plan.footprint() <= PLAN_BYTES {
            PLANS.insert(key, plan.clone());
        }
        plan
    });
    plan.downcast().expect("its key has its type")
}

/// The results are row-major.
pub(super) fn run(kind: Fourier, dim: usize, operands: &[Cow<Array>], types: &[Type]) -> Result<SmallVec<[Array; 1]>> {
    let shape = known(&types[0].shape).ok_or_else(layout::escaped_size)?;
    let mut results = types.iter().map(|ty| Array::unfilled(ty.dtype, shape)).collect::<Result<SmallVec<[_; 1]>>>()?;
    if !shape.contains(&0) {
        assert!(operands.iter().all(|x| x.dtype() == types[0].dtype), "the shape rule keeps the dtype");
        with_float!(types[0].dtype, T => transform::<T>(kind, dim, operands, &mut results))?;
    }
    Ok(results)
}

fn transform<T: Float>(kind: Fourier, dim: usize, operands: &[Cow<Array>], results: &mut [Array]) -> Result<()> {
    let count = results[0].layout().count() / results[0].shape()[dim];
    let sources: SmallVec<[Lines<T>; 2]> = operands.iter().map(|x| Lines::new(x.as_ptr(), x, dim)).collect();
    let targets: SmallVec<[Lines<T>; 2]> = results.iter_mut().map(|y| Lines::new(y.as_mut_ptr(), y, dim)).collect();
    let length = if let Fourier::ToReal(length) = kind { length } else { sources[0].len };
    let are_adjacent = sources.iter().chain(&targets).all(|lines| lines.step == 1);
    // SAFETY: each array has this many lines of `T` and stays in place, and the results are new.
    unsafe {
        match lanes::Plan::<T>::suits(kind, length, count, are_adjacent) {
            true => plan(kind, length, lanes::Plan::new).run(&sources, &targets, count),
            false => plan(kind, length, general::Plan::new).run(&sources, &targets, count),
        }
    }
}
