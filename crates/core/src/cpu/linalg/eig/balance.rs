//! Balancing, after Parlett and Reinsch: a similarity that rounds nothing, and makes eigenvalues easier to find.

use std::ops::Range;

use faer::MatRef;
use num_complex::Complex64;

use crate::cpu::linalg::matrix::{ComplexMatrix, Entry, largest, magnitude};
use crate::error::Result;

/// The quotient of two scales must be a number.
const SCALES: Range<f64> = 1e-150..1e150;
/// A change of scales must shrink the entries to this share at least, or it is not worth the harm to the vectors.
const GAIN: f64 = 0.95;

/// Entry (i, j) of `matrix` is entry (`order[i]`, `order[j]`) of the original, times `scales[j] / scales[i] / unit`.
pub(super) struct Balanced {
    pub matrix: ComplexMatrix,
    pub order: Vec<usize>,
    pub scales: Vec<f64>,
    pub unit: f64,
    /// Outside this block the matrix is upper triangular, so the rest of its diagonal are exact eigenvalues.
    pub active: Range<usize>,
    pub is_real: bool,
}

impl Balanced {
    pub fn of(a: MatRef<Complex64>) -> Result<Self> {
        Self::permuted(a)?.scaled()
    }

    /// With scales of 1.
    pub fn permuted(a: MatRef<Complex64>) -> Result<Self> {
        /// Sums of entries up to this size do not overflow.
        const MAX_SIZE: f64 = 1e270;
        let ((order, active), n, size) = (isolating_order(a), a.nrows(), largest(a));
        let unit = if (1.0..MAX_SIZE).contains(&size) { 1.0 } else { magnitude(size / size.clamp(1.0, MAX_SIZE)) };
        let matrix = ComplexMatrix::from_fn(n, n, |i, j| a[(order[i], order[j])] / unit)?;
        let is_real = a.col_iter().all(|column| column.iter().all(|entry| entry.im == 0.0));
        Ok(Self { matrix, order, scales: vec![1.0; n], unit, active, is_real })
    }

    /// With scales that make each row of the active block about as large as its column.
    pub fn scaled(&self) -> Result<Self> {
        let (n, active) = (self.order.len(), self.active.clone());
        let mut scales = vec![1.0; n];
        if let Some(start) = symmetrising_scales(self.matrix.view().get(active.clone(), active.clone())) {
            scales[active.clone()].copy_from_slice(&start);
        }
        let mut a = ComplexMatrix::from_fn(n, n, |i, j| self.matrix[(i, j)] * (scales[j] / scales[i]))?;
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for k in active.clone() {
                // The diagonal counts too. Shrinking what is small beside it would only harm the vectors.
                let column: f64 = active.clone().map(|i| a[(i, k)].size()).sum();
                let row: f64 = active.clone().map(|j| a[(k, j)].size()).sum();
                let factor = libm::scalbn(1.0, (libm::frexp(row).1 - libm::frexp(column).1) / 2);
                let pays = column * factor + row / factor < GAIN * (column + row);
                if pays && column.min(row) > 0.0 && SCALES.contains(&(scales[k] * factor)) {
                    for other in (0..n).filter(|&other| other != k) {
                        a[(other, k)] *= factor;
                        a[(k, other)] /= factor;
                    }
                    scales[k] *= factor;
                    has_changed = true;
                }
            }
        }
        Ok(Self { matrix: a, order: self.order.clone(), scales, active, ..*self })
    }

    /// Right eigenvectors of the original, or any columns that it multiplies, as those of `matrix`.
    pub fn inward(&self, x: MatRef<Complex64>) -> Result<ComplexMatrix> {
        ComplexMatrix::from_fn(x.nrows(), x.ncols(), |i, j| x[(self.order[i], j)] / self.scales[i])
    }

    /// `x` with its rows in the order of the original, each times a function of its scale.
    pub fn outward(&self, x: &ComplexMatrix, factor: impl Fn(f64) -> f64) -> Result<ComplexMatrix> {
        let (rows, columns) = x.view().shape();
        let mut result = ComplexMatrix::zeros(rows, columns)?;
        for j in 0..columns {
            (0..rows).for_each(|i| result[(self.order[i], j)] = x[(i, j)] * factor(self.scales[i]));
        }
        Ok(result)
    }
}

/// Powers of two that make mirrored entries equally large along a spanning tree of the strongest pairs, if that pays.
///
/// Balancing row by row stalls on a long chain, such as a tridiagonal matrix, each of whose rows is as large as its
/// column.
fn symmetrising_scales(a: MatRef<Complex64>) -> Option<Vec<f64>> {
    let (n, root) = (a.nrows(), |i: usize, j: usize| a[(i, j)].size().sqrt());
    // Prim's algorithm. For each index outside the tree, the strength of its best pair and the scale that this gives.
    let (mut outside, mut strengths, mut scales): (Vec<usize>, _, _) =
        ((0..n).collect(), vec![0.0_f64; n], vec![1.0; n]);
    while let Some(at) = (0..outside.len()).max_by(|&x, &y| strengths[outside[x]].total_cmp(&strengths[outside[y]])) {
        let i = outside.swap_remove(at);
        for &j in &outside {
            if root(i, j) * root(j, i) > strengths[j] {
                (strengths[j], scales[j]) = (root(i, j) * root(j, i), scales[i] * (root(j, i) / root(i, j)));
            }
        }
    }
    let peak = largest(a);
    let squares = |factor: &dyn Fn(usize, usize) -> f64| -> f64 {
        (0..n).flat_map(|j| (0..n).map(move |i| (a[(i, j)].size() / peak * factor(i, j)).powi(2))).sum()
    };
    let pays = squares(&|i, j| scales[j] / scales[i]) < GAIN * squares(&|_, _| 1.0);
    (pays && scales.iter().all(|scale| SCALES.contains(scale))).then(|| scales.into_iter().map(magnitude).collect())
}

/// Among the indices that are left, one whose column is 0 off the diagonal goes to the front, and one whose row is goes
/// to the back. It gives their order, and where those lie that remain.
fn isolating_order(a: MatRef<Complex64>) -> (Vec<usize>, Range<usize>) {
    let n = a.nrows();
    let link = |i: usize, j: usize| usize::from(i != j && a[(i, j)] != Complex64::ZERO);
    let mut in_column: Vec<usize> = (0..n).map(|j| (0..n).map(|i| link(i, j)).sum()).collect();
    let mut in_row: Vec<usize> = (0..n).map(|i| (0..n).map(|j| link(i, j)).sum()).collect();
    let (mut order, mut active): (Vec<usize>, _) = ((0..n).collect(), 0..n);
    while let Some(at) = active.clone().find(|&at| in_column[order[at]] == 0 || in_row[order[at]] == 0) {
        let isolated = order[at];
        let place = if in_column[isolated] == 0 { active.next() } else { active.next_back() };
        order.swap(at, place.expect("an index is left"));
        for &other in &order[active.clone()] {
            in_column[other] -= link(isolated, other);
            in_row[other] -= link(other, isolated);
        }
    }
    (order, active)
}
