//! Each operation, on as many matrices as one packed batch holds.

use std::ops::Range;

use pulp::Simd;
use smallvec::SmallVec;

use super::eliminate::Factors;
use super::packed::{PackedBatch, PerLane, Scratch, Space};
use super::window::{MAX_LANES, Window};
use crate::cpu::linalg::batch::{Matrices, Refusal};
use crate::cpu::linalg::cofactor::cofactor;
use crate::cpu::linalg::matrix::Matrix;
use crate::cpu::linalg::pivots::{not_definite, singular};
use crate::cpu::linalg::triangular::Triangle;
use crate::error::Result;
use crate::ir::Linalg;

/// The slope of the cofactors may come from the inverse up to this product of the largest entries of the matrix
/// and of its inverse. That many roundings can be lost to cancellation.
const WELL_CONDITIONED: f64 = 64.0;
/// Below this, a matrix's largest entry leaves its others too little room above the subnormal numbers.
const NEARLY_UNDERFLOWING: f64 = f64::MIN_POSITIVE / f64::EPSILON;

/// Some matrices of a batch.
pub(super) struct Group<'a> {
    operation: Linalg,
    operands: &'a [Matrices],
    results: &'a [Matrices],
    members: Range<usize>,
    /// The columns of the first result that are this group's to fill.
    columns: Range<usize>,
}

impl<'a> Group<'a> {
    /// # Safety
    /// The arrays stay in place, and have the shapes that the operation's rule gives, none of them empty. The
    /// members are in the batch. The columns are all of the result's unless it is a solution, and nothing else
    /// uses them.
    pub unsafe fn new(
        operation: Linalg,
        (operands, results): (&'a [Matrices], &'a [Matrices]),
        members: Range<usize>,
        columns: Range<usize>,
    ) -> Self {
        Self { operation, operands, results, members, columns }
    }

    fn order(&self) -> usize {
        self.operands[0].shape[0]
    }

    fn window(&self, matrices: &Matrices) -> Window {
        Window::of(matrices, self.members.start, self.members.len())
    }

    /// A batch of one matrix takes one member, and another as many as it has lanes.
    pub fn run<S: Simd, const SINGLE: bool>(&self, simd: S, scratch: &mut Scratch) -> Result<(), Refusal> {
        assert!(self.members.len() <= if SINGLE { 1 } else { S::F64_LANES });
        let (order, lanes) = (self.order(), 0..self.members.len());
        let squares = if self.operation == Linalg::Cofactor { 2 * self.operands.len() } else { 1 };
        let panel = (1 + PackedBatch::<S, false>::panel_width(order)) * PackedBatch::<S, false>::height(order);
        let mut space = scratch.space(simd, squares * order * PackedBatch::<S, SINGLE>::height(order) + panel);
        let factors = Factors::<S, SINGLE> { triangles: space.packed(order, order), exchanges: space.packed(order, 1) };

        let part = match self.operation {
            Linalg::SolveLower => Some(Triangle::Lower),
            Linalg::SolveUpper => Some(Triangle::Upper),
            _ => None,
        };
        // SAFETY: the first operand's matrices are of this order.
        unsafe { factors.triangles.load(&self.window(&self.operands[0]), part) };
        if let Some(triangle) = part {
            self.solve(factors, &[triangle], space);
            return Ok(());
        }

        let largest = factors.triangles.largest();
        let first_refused = |is_refused: fn(f64) -> bool| {
            let lane = lanes.clone().find(|&lane| largest[lane].is_finite() && factors.pivots(lane).any(is_refused));
            lane.map(|lane| self.members.start + lane)
        };
        if matches!(self.operation, Linalg::Cholesky | Linalg::TryCholesky) {
            factors.triangles.factor_symmetric();
            if self.operation == Linalg::Cholesky
                && let Some(at) = first_refused(|root| root == 0.0 || root.is_nan())
            {
                return Err((at, not_definite()));
            }
            // SAFETY: the result has the operand's shape.
            unsafe { factors.triangles.store(&self.window(&self.results[0])) };
        } else {
            factors.factor();
            match self.operation {
                Linalg::Solve => match first_refused(|pivot| pivot == 0.0) {
                    Some(at) => return Err((at, singular())),
                    None => self.solve(factors, &[Triangle::UnitLower, Triangle::Upper], space),
                },
                Linalg::Cofactor => self.cofactors(factors, &largest, space)?,
                _ => self.determinants(factors),
            }
        }
        lanes.filter(|&lane| !largest[lane].is_finite()).for_each(|lane| self.fill_with_nan(lane));
        Ok(())
    }

    #[cold]
    fn fill_with_nan(&self, lane: usize) {
        for result in self.results {
            let window = self.window(result);
            for (i, j) in (0..result.shape[0]).flat_map(|i| self.columns.clone().map(move |j| (i, j))) {
                // SAFETY: these entries are the group's.
                unsafe { window.write(lane, i, j, f64::NAN) };
            }
        }
    }

    fn determinants<S: Simd, const SINGLE: bool>(&self, factors: Factors<S, SINGLE>) {
        let windows: SmallVec<[_; 2]> = self.results.iter().map(|result| self.window(result)).collect();
        for lane in 0..self.members.len() {
            let determinant = factors.determinant(lane);
            let values =
                if self.operation == Linalg::Det { [determinant.value(); 2] } else { determinant.signed_log().into() };
            for (window, value) in windows.iter().zip(values) {
                // SAFETY: each result has one entry for each member.
                unsafe { window.write(lane, 0, 0, value) };
            }
        }
    }

    fn solve<S: Simd, const SINGLE: bool>(&self, factors: Factors<S, SINGLE>, triangles: &[Triangle], space: Space<S>) {
        let (order, end) = (self.order(), self.columns.end);
        let (b, x) = (self.window(&self.operands[1]), self.window(&self.results[0]));
        let width = PackedBatch::<S, false>::panel_width(order);
        let mut next = self.columns.start;
        while next < end {
            let (left, mut space, ends) = (end - next, space, [b, x].map(|window| window.without_columns(next)));
            // SAFETY: the right-hand sides and the solutions have `left` more columns, and these are the group's.
            next += unsafe {
                if !SINGLE {
                    solve_through::<S, SINGLE, false>(factors, triangles, space.packed(order, left.min(width)), ends)
                } else if 2 * left < S::F64_LANES {
                    solve_through::<S, SINGLE, SINGLE>(factors, triangles, space.packed(order, left), ends)
                } else {
                    // One matrix with many right-hand sides has them side by side in the lanes.
                    let lanes = left.min(S::F64_LANES);
                    let (packed, ends) =
                        (space.packed(order, (left / lanes).min(width)), ends.map(|end| end.dealt(lanes)));
                    lanes * solve_through::<S, SINGLE, false>(factors, triangles, packed, ends)
                }
            };
        }
    }

    /// They are det(a) a⁻ᵀ, and their slope along e is the transpose of (tr(y) - y) det(a) a⁻¹, with y = a⁻¹ e.
    /// A matrix for which that is out of range or inaccurate takes the way that needs no inverse.
    fn cofactors<S: Simd, const SINGLE: bool>(
        &self,
        factors: Factors<S, SINGLE>,
        largest: &PerLane,
        mut space: Space<S>,
    ) -> Result<(), Refusal> {
        let (order, lanes) = (self.order(), 0..self.members.len());
        let solve = |x: PackedBatch<S, SINGLE>| {
            factors.substitute(Triangle::UnitLower, x);
            factors.substitute(Triangle::Upper, x);
            x.largest()
        };
        let add_to_diagonal = |x: PackedBatch<S, SINGLE>, lane: usize, term: f64| {
            (0..order).for_each(|k| x.number(lane, k, k).update(|entry| entry + term));
        };
        let mut result = space.packed(order, order);
        let mut determinants = [0.0; MAX_LANES];
        result.fill_with_zeros();
        for lane in lanes.clone() {
            add_to_diagonal(result, lane, 1.0);
            determinants[lane] = factors.determinant(lane).value();
        }
        let inverse_size = solve(result);
        result.scale(&determinants);
        let mut is_right = determinants.map(f64::is_normal);

        if let Some(direction) = self.operands.get(1) {
            let (y, slope) = (space.packed(order, order), space.packed(order, order));
            // SAFETY: a direction has the shape of the matrices.
            unsafe { y.load(&self.window(direction), None) };
            let (direction_size, y_size) = (y.largest(), solve(y));
            for lane in lanes.clone() {
                add_to_diagonal(y, lane, -(0..order).map(|k| y.number(lane, k, k).get()).sum::<f64>());
                is_right[lane] &= largest[lane] * inverse_size[lane] <= WELL_CONDITIONED
                    && (determinants[lane] * inverse_size[lane]).abs() >= NEARLY_UNDERFLOWING
                    && (y_size[lane] >= NEARLY_UNDERFLOWING || direction_size[lane] == 0.0);
            }
            slope.fill_with_zeros();
            slope.subtract_product(y, result);
            result = slope;
        }

        // SAFETY: the result has the shape of the matrices, which are square.
        unsafe { result.store(&self.window(&self.results[0]).transposed()) };
        let result_size = result.largest();
        let is_hard = |&lane: &usize| largest[lane].is_finite() && !(is_right[lane] && result_size[lane].is_finite());
        lanes.filter(is_hard).try_for_each(|lane| {
            self.cofactors_without_inverse(lane).map_err(|error| (self.members.start + lane, error))
        })
    }

    fn cofactors_without_inverse(&self, lane: usize) -> Result<()> {
        let order = self.order();
        let read = |operand| {
            // SAFETY: every operand's matrices are of this order.
            let column = |j| (0..order).map(|i| unsafe { self.window(operand).read(lane, i, j) }).collect();
            Matrix::from_columns(order, order, column)
        };
        let operands = self.operands.iter().map(read).collect::<Result<SmallVec<[_; 2]>>>()?;
        let views: SmallVec<[_; 2]> = operands.iter().map(Matrix::view).collect();
        let (cofactors, window) = (cofactor(views[0], &views[1..])?, self.window(&self.results[0]));
        for (i, j) in (0..order).flat_map(|i| (0..order).map(move |j| (i, j))) {
            // SAFETY: these entries are the group's.
            unsafe { window.write(lane, i, j, cofactors[(i, j)]) };
        }
        Ok(())
    }
}

/// Takes right-hand sides from one window through `packed` to the other, and gives the number of its columns.
///
/// # Safety
/// As for loading the batch from the first window, and for storing it to the second.
unsafe fn solve_through<S: Simd, const A: bool, const X: bool>(
    factors: Factors<S, A>,
    triangles: &[Triangle],
    packed: PackedBatch<S, X>,
    [source, target]: [Window; 2],
) -> usize {
    // SAFETY: the caller vouches for it.
    unsafe { packed.load(&source, None) };
    triangles.iter().for_each(|&triangle| factors.substitute(triangle, packed));
    // SAFETY: as above.
    unsafe { packed.store(&target) };
    packed.columns
}
