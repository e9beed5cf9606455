//! The QR iteration of Francis, with two shifts at a time, so that a real matrix stays real.

use std::ops::Range;

use smallvec::SmallVec;

use crate::cpu::linalg::matrix::{Dense, Entry};
use crate::error::Result;

/// The reflection 1 - `weight` u uᴴ, which acts on the indices from `first` on.
struct Reflection<T> {
    normal: SmallVec<[T; 3]>,
    weight: T,
    first: usize,
}

impl<T: Entry> Reflection<T> {
    /// The one that takes `x` to a multiple of its first axis, unless it is one.
    fn clearing(mut x: SmallVec<[T; 3]>, first: usize) -> Option<Self> {
        x[1..].iter().find(|entry| entry.size() > 0.0)?;
        let scale = x.iter().map(|entry| entry.size()).fold(0.0, f64::max);
        x.iter_mut().for_each(|entry| *entry = entry.unscaled(scale));
        let length = x.iter().map(|entry| entry.to_complex().norm_sqr()).sum::<f64>().sqrt();
        let head = x[0].to_complex().norm();
        let phase: T = if head.is_normal() { x[0].unscaled(head) } else { 1.0.into() };
        x[0] += phase * T::from(length);
        Some(Self { normal: x, weight: (length * (length + head)).recip().into(), first })
    }

    fn on_the_left(&self, a: &mut Dense<T>, columns: Range<usize>) {
        let terms = || (self.first..).zip(&self.normal);
        for j in columns {
            let along = self.weight * terms().map(|(i, u)| u.conjugate() * a[(i, j)]).sum::<T>();
            terms().for_each(|(i, &u)| a[(i, j)] -= along * u);
        }
    }

    fn on_the_right(&self, a: &mut Dense<T>, rows: Range<usize>) {
        let terms = || (self.first..).zip(&self.normal);
        for i in rows {
            let along = self.weight * terms().map(|(j, &u)| a[(i, j)] * u).sum::<T>();
            terms().for_each(|(j, u)| a[(i, j)] -= along * u.conjugate());
        }
    }
}

/// A matrix as q t qᴴ, with a unitary q. Outside the `active` block, t is upper triangular and q is the identity.
pub(super) struct Similarity<T> {
    pub t: Dense<T>,
    pub q: Dense<T>,
    pub active: Range<usize>,
}

impl<T: Entry> Similarity<T> {
    /// With only blocks of order 1 and 2 on the diagonal of t, and zeros below them. `None` if it does not converge.
    pub fn nearly_triangular(t: Dense<T>, active: Range<usize>) -> Result<Option<Self>> {
        let mut similarity = Self { q: Dense::identity(t.view().nrows())?, t, active: active.clone() };
        for j in active.start..active.end.saturating_sub(2) {
            similarity.clear_column(j, active.end, active.end);
        }
        Ok(similarity.converges().then_some(similarity))
    }

    /// Applies on both sides the reflection that takes `x` to the axis `first`. The rows of t that it mixes must be 0
    /// before column `start`, and the columns from row `end` on.
    pub fn reflect(&mut self, x: SmallVec<[T; 3]>, first: usize, start: usize, end: usize) {
        let Some(reflection) = Reflection::clearing(x, first) else { return };
        let order = self.t.view().nrows();
        reflection.on_the_left(&mut self.t, start..order);
        reflection.on_the_right(&mut self.t, 0..end);
        reflection.on_the_right(&mut self.q, self.active.clone());
    }

    /// Clears what column `j` has below the subdiagonal, where it is 0 from row `last` on.
    fn clear_column(&mut self, j: usize, last: usize, end: usize) {
        self.reflect((j + 1..last).map(|i| self.t[(i, j)]).collect(), j + 1, j, end);
        (j + 2..last).for_each(|i| self.t[(i, j)] = 0.0.into());
    }

    /// Sweeps the last block of the Hessenberg matrix t until it splits, and so on up.
    fn converges(&mut self) -> bool {
        /// After so many sweeps without a split, what is small beside the whole matrix counts as 0.
        const PATIENCE: usize = 40;
        let Range { start: top, mut end } = self.active;
        let noise = f64::EPSILON * self.t.view().get(top..end, top..end).norm_max();
        let (mut sweeps, most) = (0_usize, 30 * self.active.len().max(10));
        while end > top {
            let floor = if sweeps < PATIENCE { f64::MIN_POSITIVE / f64::EPSILON } else { noise };
            let split = (top + 1..end).rev().find(|&k| self.t[(k, k - 1)].size() <= floor || self.splits_at(k));
            split.into_iter().for_each(|k| self.t[(k, k - 1)] = 0.0.into());
            let start = split.unwrap_or(top);
            if end - start <= 2 {
                (end, sweeps) = (start, 0);
            } else if sweeps < most {
                sweeps += 1;
                self.sweep(start..end, sweeps.is_multiple_of(10));
            } else {
                return false;
            }
        }
        true
    }

    /// Whether dropping the entry left of (k, k) costs only rounding error, even of a small eigenvalue there. This is
    /// the test of Ahues and Tisseur.
    fn splits_at(&self, k: usize) -> bool {
        let [a, b, c, d] = self.block(k - 1);
        let gap = (a - d).size().max(f64::EPSILON * d.size());
        c.size() <= f64::EPSILON * (a.size() + d.size()) && c.size() / gap * b.size() <= f64::EPSILON * d.size()
    }

    /// The block of order 2 that starts at (k, k), row by row.
    pub fn block(&self, k: usize) -> [T; 4] {
        [(k, k), (k, k + 1), (k + 1, k), (k + 1, k + 1)].map(|place| self.t[place])
    }

    /// The shifts are the eigenvalues of the last block of order 2. Exceptional ones break a cycle.
    fn sweep(&mut self, Range { start, end }: Range<usize>, is_exceptional: bool) {
        let [mut a, mut b, mut c, mut d] = self.block(end - 2);
        if is_exceptional {
            let size = c.size() + self.t[(end - 2, end - 3)].size();
            d += T::from(0.75 * size);
            (a, b, c) = (d, (-0.4375 * size).into(), size.into());
        }
        // The first column of the product of the two shifted matrices, over `below`.
        let [corner, beside, below, next] = self.block(start);
        let head = (corner - a).over(below) * (corner - d) - b.over(below) * c + beside;
        let column = [head, (corner - a) + (next - d), self.t[(start + 2, start + 1)]];
        self.reflect(column.into(), start, start, end.min(start + 4));
        // That leaves a bulge below the subdiagonal, which is chased down and out.
        for j in start..end - 2 {
            self.clear_column(j, end.min(j + 4), end.min(j + 5));
        }
    }
}
