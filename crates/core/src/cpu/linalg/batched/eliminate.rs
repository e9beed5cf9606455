//! Elimination and substitution on packed batches.
//!
//! Each entry meets the same operations in the same order, however the matrices are packed and cut into panels.
//! A factorisation rounds each product before it subtracts, so that a row which is a multiple of another
//! usually cancels to the exact 0 by which a singular matrix is known.

use std::ops::Range;

use pulp::Simd;

use super::packed::{PackedBatch, Span, exceeds};
use crate::cpu::linalg::pivots::Product;
use crate::cpu::linalg::triangular::Triangle;

/// Columns are updated this many at a time, which share their loads and their loop.
const ABREAST: usize = 4;

impl<S: Simd, const SINGLE: bool> PackedBatch<'_, S, SINGLE> {
    /// From each of `columns`, over `span`, subtracts its `factor` times column `k` of `a`.
    #[inline(always)]
    fn subtract<const FUSED: bool, const A: bool>(
        self,
        columns: Range<usize>,
        span: &Span<S>,
        (a, k): (PackedBatch<S, A>, usize),
        factor: impl Fn(usize) -> S::f64s,
    ) {
        let mut j = columns.start;
        while j + ABREAST <= columns.end {
            let factors = [factor(j), factor(j + 1), factor(j + 2), factor(j + 3)];
            self.subtract_abreast::<FUSED, A, ABREAST>(j, span, (a, k), factors);
            j += ABREAST;
        }
        for j in j..columns.end {
            self.subtract_abreast::<FUSED, A, 1>(j, span, (a, k), [factor(j)]);
        }
    }

    #[inline(always)]
    fn subtract_abreast<const FUSED: bool, const A: bool, const COUNT: usize>(
        self,
        first: usize,
        span: &Span<S>,
        (a, k): (PackedBatch<S, A>, usize),
        factors: [S::f64s; COUNT],
    ) {
        let (simd, source, mut targets) = (self.simd, a.column(k), [self.column(first); COUNT]);
        for (next, target) in targets.iter_mut().enumerate().skip(1) {
            *target = self.column(first + next);
        }
        if let Some((at, mask)) = span.edge {
            let term = source[at].get();
            for next in 0..COUNT {
                let old = targets[next][at].get();
                targets[next][at].set(simd.select_f64s(mask, less::<S, FUSED>(simd, old, term, factors[next]), old));
            }
        }
        for at in span.whole.clone() {
            let term = if A == SINGLE { source[at].get() } else { a.get(at, k) };
            for next in 0..COUNT {
                targets[next][at].set(less::<S, FUSED>(simd, targets[next][at].get(), term, factors[next]));
            }
        }
    }

    #[inline(always)]
    fn divide_below_diagonal(self, k: usize) {
        let (simd, column, divisor, span) = (self.simd, self.column(k), self.get(k, k), self.below(k));
        if let Some((at, mask)) = span.edge {
            column[at].set(simd.select_f64s(mask, simd.div_f64s(column[at].get(), divisor), column[at].get()));
        }
        for vector in &column[span.whole] {
            vector.set(simd.div_f64s(vector.get(), divisor));
        }
    }

    /// The first row from the diagonal on in which column `k` is largest.
    #[inline(always)]
    fn pivot_row(self, k: usize) -> S::u64s {
        let simd = self.simd;
        if SINGLE {
            let (mut row, mut largest) = (k, 0);
            for i in k..self.rows {
                let size = self.number(0, i, k).get().abs().to_bits();
                (row, largest) = (std::hint::select_unpredictable(size > largest, i, row), largest.max(size));
            }
            return simd.splat_u64s(row as u64);
        }
        let (mut row, mut largest) = (simd.splat_u64s(k as u64), simd.abs_f64s(self.get(k, k)));
        for i in k + 1..self.rows {
            let size = simd.abs_f64s(self.get(i, k));
            let is_larger = exceeds(simd, size, largest);
            row = simd.select_u64s(is_larger, simd.splat_u64s(i as u64), row);
            largest = simd.select_f64s(is_larger, size, largest);
        }
        row
    }

    /// Subtracts the product of two square packed batches.
    #[inline(never)]
    pub fn subtract_product(self, a: Self, b: Self) {
        self.simd.vectorize(
            #[inline(always)]
            || {
                for panel in panels(self.columns, Self::panel_width(self.rows)) {
                    for k in 0..a.columns {
                        self.subtract::<true, SINGLE>(
                            panel.clone(),
                            &self.at_least_from(0),
                            (a, k),
                            #[inline(always)]
                            |j| b.get(k, j),
                        );
                    }
                }
            },
        );
    }

    /// Becomes the Cholesky factor of its symmetric part. If there is none, the diagonal is not all positive.
    #[inline(never)]
    pub fn factor_symmetric(self) {
        let simd = self.simd;
        simd.vectorize(
            #[inline(always)]
            || {
                for j in 0..self.columns {
                    for i in j + 1..self.rows {
                        self.set(i, j, midpoint(simd, self.get(i, j), self.get(j, i)));
                    }
                }
                for panel in panels(self.columns, Self::panel_width(self.rows)) {
                    for k in 0..panel.end {
                        if k >= panel.start {
                            self.set(k, k, simd.sqrt_f64s(self.get(k, k)));
                            self.divide_below_diagonal(k);
                        }
                        for j in (panel.start.max(k + 1)..panel.end).step_by(ABREAST) {
                            self.subtract::<false, SINGLE>(
                                j..panel.end.min(j + ABREAST),
                                &self.at_least_from(j),
                                (self, k),
                                #[inline(always)]
                                |j| self.get(j, k),
                            );
                        }
                    }
                }
                for j in 0..self.columns {
                    for i in 0..j {
                        self.set(i, j, simd.splat_f64s(0.0));
                    }
                }
            },
        );
    }
}

/// A square batch that serves as triangles, and the rows that its factorisation exchanged.
#[derive(Clone, Copy)]
pub(super) struct Factors<'a, S: Simd, const SINGLE: bool> {
    pub triangles: PackedBatch<'a, S, SINGLE>,
    /// One column, whose bits at `k` are the row that step `k` exchanged with its own. Earlier columns stay
    /// as they were, so whoever applies the steps exchanges as it goes.
    pub exchanges: PackedBatch<'a, S, false>,
}

impl<S: Simd, const SINGLE: bool> Factors<'_, S, SINGLE> {
    /// LU with partial pivoting, in place. What follows a pivot of 0 means nothing.
    #[inline(never)]
    pub fn factor(self) {
        let (a, simd) = (self.triangles, self.triangles.simd);
        simd.vectorize(
            #[inline(always)]
            || {
                for panel in panels(a.columns, PackedBatch::<S, SINGLE>::panel_width(a.rows)) {
                    for k in 0..panel.end.min(a.rows - 1) {
                        if k >= panel.start {
                            self.exchanges.set(k, 0, simd.transmute_f64s_u64s(a.pivot_row(k)));
                        }
                        self.exchange(k, a, panel.start.max(k)..panel.end);
                        if k >= panel.start {
                            a.divide_below_diagonal(k);
                        }
                        a.subtract::<false, SINGLE>(
                            panel.start.max(k + 1)..panel.end,
                            &a.below(k),
                            (a, k),
                            #[inline(always)]
                            |j| a.get(k, j),
                        );
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn exchanged_row(self, lane: usize, k: usize) -> usize {
        self.exchanges.number(lane, k, 0).get().to_bits() as usize
    }

    /// Makes the exchange of step `k` in some columns of `x`.
    #[inline(always)]
    fn exchange<const X: bool>(self, k: usize, x: PackedBatch<S, X>, columns: Range<usize>) {
        let simd = x.simd;
        if SINGLE {
            let row = self.exchanged_row(0, k);
            if row != k {
                for j in columns {
                    let (upper, lower) = (x.get(k, j), x.get(row, j));
                    x.set(k, j, lower);
                    x.set(row, j, upper);
                }
            }
            return;
        }
        // A bit for each row that some lane wants.
        let mut wanted =
            (0..S::F64_LANES).fold(0_u64, |rows, lane| rows | 1 << self.exchanged_row(lane, k)) & !(1 << k);
        while wanted != 0 {
            let row = wanted.trailing_zeros() as usize;
            wanted &= wanted - 1;
            let mask = simd.equal_u64s(simd.transmute_u64s_f64s(self.exchanges.get(k, 0)), simd.splat_u64s(row as u64));
            for j in columns.clone() {
                let (upper, lower) = (x.get(k, j), x.get(row, j));
                x.set(k, j, simd.select_f64s(mask, lower, upper));
                x.set(row, j, simd.select_f64s(mask, upper, lower));
            }
        }
    }

    /// Solves with one triangle, in place. The unit lower one is that of `factor`, with its exchanges.
    #[inline(never)]
    pub fn substitute<const X: bool>(self, triangle: Triangle, x: PackedBatch<S, X>) {
        let (a, simd) = (self.triangles, x.simd);
        simd.vectorize(
            #[inline(always)]
            || {
                for panel in panels(x.columns, PackedBatch::<S, X>::panel_width(x.rows)) {
                    for step in 0..a.rows - usize::from(triangle == Triangle::UnitLower) {
                        let k = if triangle == Triangle::Upper { a.rows - 1 - step } else { step };
                        if triangle == Triangle::UnitLower {
                            self.exchange(k, x, panel.clone());
                        } else {
                            let divisor = a.get(k, k);
                            for j in panel.clone() {
                                x.set(k, j, simd.div_f64s(x.get(k, j), divisor));
                            }
                        }
                        x.subtract::<true, SINGLE>(
                            panel.clone(),
                            &if triangle == Triangle::Upper { x.above(k) } else { x.below(k) },
                            (a, k),
                            #[inline(always)]
                            |j| x.get(k, j),
                        );
                    }
                }
            },
        );
    }

    #[inline]
    pub fn pivots(self, lane: usize) -> impl Iterator<Item = f64> {
        (0..self.triangles.rows).map(move |k| self.triangles.number(lane, k, k).get())
    }

    #[inline]
    pub fn determinant(self, lane: usize) -> Product {
        let exchanges = (0..self.triangles.rows - 1).filter(|&k| self.exchanged_row(lane, k) != k).count();
        Product::of(self.pivots(lane)).negated_times(exchanges)
    }
}

#[inline(always)]
fn panels(columns: usize, width: usize) -> impl Iterator<Item = Range<usize>> {
    std::iter::successors(Some(0..width.min(columns)), move |last| {
        (last.end < columns).then(|| last.end..columns.min(last.end + width))
    })
}

/// `x - a b`.
#[inline(always)]
fn less<S: Simd, const FUSED: bool>(simd: S, x: S::f64s, a: S::f64s, b: S::f64s) -> S::f64s {
    if FUSED { simd.negate_mul_add_f64s(a, b, x) } else { simd.sub_f64s(x, simd.mul_f64s(a, b)) }
}

#[inline(always)]
fn midpoint<S: Simd>(simd: S, a: S::f64s, b: S::f64s) -> S::f64s {
    let (sum, half) = (simd.add_f64s(a, b), simd.splat_f64s(0.5));
    let fits = simd.less_than_f64s(simd.abs_f64s(sum), simd.splat_f64s(f64::INFINITY));
    simd.select_f64s(fits, simd.mul_f64s(sum, half), simd.add_f64s(simd.mul_f64s(a, half), simd.mul_f64s(b, half)))
}
