//! Eigenvalues and eigenvectors of small symmetric matrices, several at once, each in its own lane.
//!
//! Householder reflections make a matrix tridiagonal, and QL steps with Wilkinson's shift make that diagonal (Golub and
//! Van Loan, *Matrix Computations*, 8.3). A lane that a step does not concern is rotated by no angle, so a matrix gets
//! the same bits whatever is beside it.

use std::array::from_fn;
use std::ops::{Add, Div, Mul, Neg, Range, Sub};

use crate::cpu::simd::vectorized;

/// From here on, a vector of matrices outgrows the second cache.
pub(super) const MAX_ORDER: usize = 64;
pub(super) const LANES: usize = 8;
/// For a matrix of magnitude 1. The squares of what is smaller could underflow, so such a matrix is given up.
pub(super) const SMALLEST: f64 = 1e-120;
const MAX_STEPS: usize = 30;
/// Rows of eigenvectors that are rotated together, since each rotation waits for the one before.
const ROWS: usize = 4;

/// A number of each matrix.
#[derive(Clone, Copy)]
struct Each<const N: usize>([f64; N]);

macro_rules! operators {
    ($($Trait:ident $method:ident),*) => {$(
        impl<const N: usize> $Trait for Each<N> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self::from_fn(|lane| self.0[lane].$method(other.0[lane]))
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

impl<const N: usize> Neg for Each<N> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self::from_fn(|lane| -self.0[lane])
    }
}

impl<const N: usize> Each<N> {
    const ZERO: Self = Self([0.0; N]);
    const ONE: Self = Self([1.0; N]);

    #[inline(always)]
    fn from_fn(mut number: impl FnMut(usize) -> f64) -> Self {
        let mut all = Self::ZERO;
        for lane in 0..N {
            all.0[lane] = number(lane);
        }
        all
    }

    #[inline(always)]
    fn times_plus(self, factor: Self, term: Self) -> Self {
        Self::from_fn(|lane| self.0[lane].mul_add(factor.0[lane], term.0[lane]))
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        Self::from_fn(|lane| self.0[lane].sqrt())
    }

    /// `then` where this is positive.
    #[inline(always)]
    fn if_positive(self, then: Self, otherwise: Self) -> Self {
        Self::from_fn(|lane| if self.0[lane] > 0.0 { then.0[lane] } else { otherwise.0[lane] })
    }
}

/// The spectra of `N` matrices. One that was given up has a NaN among its values.
pub(super) struct Spectra<const N: usize> {
    order: usize,
    /// Row-major. The lower triangle comes to hold the reflections, each in the column that it clears.
    matrix: Vec<Each<N>>,
    diagonal: Vec<Each<N>>,
    below: Vec<Each<N>>,
    /// The columns that each QL step rotates, and the cosines and sines of all of them in turn.
    steps: Vec<Range<usize>>,
    rotations: Vec<[Each<N>; 2]>,
    /// For each `ROWS` rows, their entries in each column.
    vectors: Vec<[Each<N>; ROWS]>,
}

impl<const N: usize> Spectra<N> {
    /// `entry(lane, i, j)` is asked for the lower triangle.
    pub fn of(order: usize, entry: impl Fn(usize, usize, usize) -> f64) -> Self {
        let mut matrix = vec![Each::ZERO; order * order];
        for (i, j) in (0..order).flat_map(|i| (0..=i).map(move |j| (i, j))) {
            matrix[i * order + j] = Each::from_fn(|lane| entry(lane, i, j));
        }
        let (diagonal, below) = (vec![Each::ZERO; order], vec![Each::ZERO; order]);
        let (vectors, rotations) =
            (vec![[Each::ZERO; ROWS]; order.div_ceil(ROWS) * order], Vec::with_capacity(2 * order * order));
        let mut spectra = Self { order, matrix, diagonal, below, steps: vec![], rotations, vectors };
        vectorized(
            #[inline(always)]
            || {
                spectra.tridiagonalize();
                spectra.diagonalize();
                spectra.form_vectors();
            },
        );
        spectra
    }

    /// In no particular order. Adding 0 takes away the sign of a zero, which could depend on the other lanes.
    pub fn value(&self, lane: usize, at: usize) -> f64 {
        self.diagonal[at].0[lane] + 0.0
    }

    pub fn vector(&self, lane: usize, row: usize, at: usize) -> f64 {
        self.vectors[row / ROWS * self.order + at][row % ROWS].0[lane] + 0.0
    }

    /// Reflection `k` is I - v vᵀ, and takes A to A - v wᵀ - w vᵀ, where w = A v - (vᵀ A v / 2) v.
    #[inline(always)]
    fn tridiagonalize(&mut self) {
        let (n, a) = (self.order, &mut self.matrix);
        let (mut v, mut w) = (vec![Each::ZERO; n], vec![Each::ZERO; n]);
        for k in 0..n - 1 {
            let head = a[(k + 1) * n + k];
            let mut tail = Each::ZERO;
            for i in k + 2..n {
                tail = a[i * n + k].times_plus(a[i * n + k], tail);
            }
            // A column that is clear already, but for what rounds to nothing, is left as it is.
            let is_needed = tail - Each([SMALLEST * SMALLEST * f64::EPSILON * f64::EPSILON; N]);
            let norm = head.times_plus(head, tail).sqrt();
            let image = head.if_positive(-norm, norm);
            let scale = is_needed.if_positive(Each::ONE / (image * (image - head)).sqrt(), Each::ZERO);
            (self.diagonal[k], self.below[k]) = (a[k * n + k], is_needed.if_positive(image, head));
            a[(k + 1) * n + k] = head - image;
            for i in k + 1..n {
                (v[i], w[i]) = (a[i * n + k] * scale, Each::ZERO);
                a[i * n + k] = v[i];
            }

            let mut form = Each::ZERO;
            for i in k + 1..n {
                let (row, vi) = (&a[i * n..][k + 1..i], v[i]);
                let mut total = a[i * n + i] * vi;
                for ((&entry, &vj), wj) in row.iter().zip(&v[k + 1..]).zip(&mut w[k + 1..]) {
                    (total, *wj) = (entry.times_plus(vj, total), entry.times_plus(vi, *wj));
                }
                w[i] = total;
            }
            for i in k + 1..n {
                form = v[i].times_plus(w[i], form);
            }
            for i in k + 1..n {
                w[i] = (form * Each([-0.5; N])).times_plus(v[i], w[i]);
                let (vi, wi) = (-v[i], -w[i]);
                for ((entry, &vj), &wj) in a[i * n..][k + 1..=i].iter_mut().zip(&v[k + 1..]).zip(&w[k + 1..]) {
                    *entry = vi.times_plus(wj, wi.times_plus(vj, *entry));
                }
            }
        }
        self.diagonal[n - 1] = a[n * n - 1];
    }

    #[inline(always)]
    fn diagonalize(&mut self) {
        for first in 0..self.order - 1 {
            for step in 0.. {
                let lasts: [usize; N] = from_fn(|lane| self.end_of_block(lane, first));
                if lasts == [first; N] {
                    break;
                }
                if step == MAX_STEPS {
                    (0..N).filter(|&lane| lasts[lane] > first).for_each(|lane| self.diagonal[first].0[lane] = f64::NAN);
                    break;
                }
                self.step(first, lasts);
            }
        }
    }

    /// The first row from this one on whose entry beside the diagonal is negligible.
    #[inline(always)]
    fn end_of_block(&self, lane: usize, first: usize) -> usize {
        let size = |at: usize| self.diagonal[at].0[lane].abs();
        let counts = |at: usize| {
            self.below[at].0[lane].abs() > (f64::EPSILON / 2.0 * (size(at) + size(at + 1))).max(SMALLEST * f64::EPSILON)
        };
        (first..self.order - 1).find(|&at| !counts(at)).unwrap_or(self.order - 1)
    }

    /// One QL step on the rows from `first` to each lane's last. Its rotations chase a bulge up the block.
    #[inline(always)]
    fn step(&mut self, first: usize, lasts: [usize; N]) {
        let (d, e, end) = (&mut self.diagonal, &mut self.below, lasts.into_iter().fold(first, usize::max));
        let slope = (d[first + 1] - d[first]) / (e[first] + e[first]);
        let root = slope.times_plus(slope, Each::ONE).sqrt();
        let shift = d[first] - e[first] / (slope + slope.if_positive(root, -root));
        let (last, mut pivot) =
            (Each::from_fn(|lane| lasts[lane] as f64), Each::from_fn(|lane| d[lasts[lane]].0[lane]) - shift);
        let (mut cos, mut sin, mut moved, mut least) = (Each::ONE, Each::ONE, Each::ZERO, Each::ONE);
        for i in (first..end).rev() {
            let inside = last - Each([i as f64; N]);
            let (bulge, beside) = (sin * e[i], cos * e[i]);
            let length = bulge.times_plus(bulge, pivot * pivot).sqrt();
            let (c, s) = (pivot / length, bulge / length);
            let lower = d[i + 1] - moved;
            let mixed = (d[i] - lower).times_plus(s, (c + c) * beside);
            e[i + 1] = (inside - Each::ONE).if_positive(length, inside.if_positive(Each::ZERO, e[i + 1]));
            moved = inside.if_positive(s * mixed, moved);
            d[i + 1] = inside.if_positive(lower + moved, d[i + 1]);
            pivot = inside.if_positive(c.times_plus(mixed, -beside), pivot);
            (cos, sin) = (inside.if_positive(c, cos), inside.if_positive(s, sin));
            least = inside.if_positive((least - length).if_positive(length, least), least);
            self.rotations.push([inside.if_positive(c, Each::ONE), inside.if_positive(s, Each::ZERO)]);
        }
        let takes_part = last - Each([first as f64; N]);
        let is_accurate = least - Each([SMALLEST * f64::EPSILON * f64::EPSILON; N]);
        d[first] = is_accurate.if_positive(d[first] - moved, Each([f64::NAN; N]));
        e[first] = takes_part.if_positive(pivot, e[first]);
        self.steps.push(first..end);
    }

    /// Takes each row of the identity through all reflections and rotations.
    #[inline(always)]
    fn form_vectors(&mut self) {
        let n = self.order;
        for (block, rows) in self.vectors.chunks_exact_mut(n).enumerate() {
            for row in (0..ROWS).filter(|row| block * ROWS + row < n) {
                rows[block * ROWS + row][row] = Each::ONE;
            }
            for k in 0..n.saturating_sub(2) {
                let mut along = [Each::ZERO; ROWS];
                for (i, column) in rows.iter().enumerate().skip(k + 1) {
                    for row in 0..ROWS {
                        along[row] = column[row].times_plus(self.matrix[i * n + k], along[row]);
                    }
                }
                for (i, column) in rows.iter_mut().enumerate().skip(k + 1) {
                    for row in 0..ROWS {
                        column[row] = (-self.matrix[i * n + k]).times_plus(along[row], column[row]);
                    }
                }
            }
            let mut rotations = self.rotations.iter();
            for columns in &self.steps {
                let mut right = rows[columns.end];
                for (i, &[cos, sin]) in columns.clone().rev().zip(&mut rotations) {
                    for row in 0..ROWS {
                        let left = rows[i][row];
                        rows[i + 1][row] = sin.times_plus(left, cos * right[row]);
                        right[row] = (-sin).times_plus(right[row], cos * left);
                    }
                }
                rows[columns.start] = right;
            }
        }
    }
}
