//! Solutions, Cholesky factors, determinants and cofactors of matrices that fit the caches.
//!
//! A batch goes a vector of matrices at a time, each in its own lane with its own pivots. A lone or larger
//! matrix has its columns packed into vectors. Both ways give the same bits, on every instruction set.

mod eliminate;
mod group;
mod packed;
mod window;

use std::borrow::Cow;
use std::ops::Range;

use pulp::{Simd, WithSimd};
use smallvec::SmallVec;

use super::batch::{Matrices, Refusal, share_out};
use crate::cpu::array::Array;
use crate::cpu::simd::instruction_set;
use crate::error::Result;
use crate::ir::Linalg;
use group::Group;
use packed::Scratch;
use window::MAX_LANES;

/// From here on, algorithms that are made of large products catch up.
const MAX_ORDER: usize = 128;
/// A vector of such matrices fills 256 KB, and a set of their rows fits a `u64`.
const MAX_ORDER_IN_LANES: usize = 64;
/// A packed matrix spends on pivots and part-filled vectors about what this much more order would cost.
const PACKING_OVERHEAD: usize = 48;
/// With fewer groups than this, threads share out the right-hand sides too.
const ENOUGH_GROUPS: usize = 8;

pub(super) fn takes(operation: Linalg, operands: &[Cow<Array>]) -> bool {
    use Linalg::*;
    matches!(operation, Solve | SolveLower | SolveUpper | Cholesky | TryCholesky | Det | Slogdet | Cofactor)
        && operands.len() <= 2
        && operands[0].shape().last().is_some_and(|order| (1..=MAX_ORDER).contains(order))
}

/// Fills the results, which are new and not empty, of an operation that this module `takes`.
pub(super) fn run(operation: Linalg, operands: &[Cow<Array>], results: &mut [Array]) -> Result<()> {
    let batch = &operands[0].shape()[..operands[0].shape().len() - 2];
    let operands: SmallVec<[_; 2]> = operands.iter().map(|operand| Matrices::of(operand, batch.len())).collect();
    let results: SmallVec<[_; 2]> = results.iter_mut().map(|result| Matrices::of_result(result, batch.len())).collect();
    let (count, order, columns) = (batch.iter().product::<usize>(), operands[0].shape[0], results[0].shape[1]);

    let members = if order <= MAX_ORDER_IN_LANES { MAX_LANES.min(count) } else { 1 };
    let groups = count.div_ceil(members);
    // Each share of the right-hand sides factors the matrix again, so it is much wider than that.
    let shares = if groups < ENOUGH_GROUPS { (columns / (2 * order).max(4096 / order)).max(1) } else { 1 };
    let job = Job { operation, operands: &operands, results: &results, count, members, shares };
    let width = order + 2 * (columns / shares);
    let work = members * order * width * (order / 8 + 2);
    share_out(batch, groups * shares, work, &|parts| instruction_set().dispatch(Parts(&job, parts)))
}

/// An operation on a batch, cut into parts of `members` matrices and one of `shares` of the result's columns.
struct Job<'a> {
    operation: Linalg,
    operands: &'a [Matrices],
    results: &'a [Matrices],
    count: usize,
    members: usize,
    shares: usize,
}

struct Parts<'a>(&'a Job<'a>, Range<usize>);

impl WithSimd for Parts<'_> {
    type Output = Result<(), Refusal>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Self::Output {
        let mut scratch = Scratch::new();
        self.1.into_iter().try_for_each(|part| self.0.run_part(simd, part, &mut scratch))
    }
}

impl Job<'_> {
    fn run_part<S: Simd>(&self, simd: S, part: usize, scratch: &mut Scratch) -> Result<(), Refusal> {
        let (order, columns) = (self.operands[0].shape[0], self.results[0].shape[1]);
        let (mut next, share) = (part / self.shares * self.members, part % self.shares);
        let end = self.count.min(next + self.members);
        let columns = columns * share / self.shares..columns * (share + 1) / self.shares;
        while next < end {
            let lanes = (end - next).min(S::F64_LANES);
            let fills_lanes =
                const { S::F64_LANES > 1 } && lanes > 1 && lanes * (order + PACKING_OVERHEAD) >= S::F64_LANES * order;
            let members = next..next + if fills_lanes { lanes } else { 1 };
            next = members.end;
            // SAFETY: `run` borrows the arrays, parts do not overlap, and only a solution is wide enough to share.
            let group = unsafe { Group::new(self.operation, (self.operands, self.results), members, columns.clone()) };
            if fills_lanes { group.run::<S, false>(simd, scratch) } else { group.run::<S, true>(simd, scratch) }?;
        }
        Ok(())
    }
}
