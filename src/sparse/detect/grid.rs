//! Grids: `i64` arrays that hold a set for each element of a value.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::sets::{FREE, Set, Sets, ZERO};
use crate::cpu::{self, Array};
use crate::error::Result;
use crate::ir::{Element, Primitive, Scalar, TypeRef, View, sizes};

pub(super) type Grid = Array;

/// Runs a kernel, past every transform and mode.
pub(super) fn run_all(primitive: &Primitive, operands: Vec<Array>) -> Result<SmallVec<[Array; 1]>> {
    let types: Vec<_> = operands.iter().map(|x| TypeRef { dtype: x.dtype(), shape: sizes(x.shape()) }).collect();
    let results = primitive.infer(&types)?;
    cpu::run(primitive, &mut operands.into_iter().map(Cow::Owned).collect::<Vec<_>>(), &results)
}

pub(super) fn run(primitive: &Primitive, operands: Vec<Array>) -> Result<Array> {
    Ok(run_all(primitive, operands)?.remove(0))
}

pub(super) fn filled(set: Set, shape: &[usize]) -> Grid {
    Array::full(Scalar::I64(set), shape)
}

/// The set of all elements, if the grid stores only one.
pub(super) fn uniform(grid: &Grid) -> Option<Set> {
    (!grid.is_empty() && grid.layout().distinct_count() == 1).then(|| Set::from_scalar(grid.first()))
}

pub(super) fn from_sets(sets: Vec<Set>, shape: &[usize]) -> Grid {
    Array::from_vec(sets, shape)
}

pub(super) fn to_sets(grid: &Grid) -> Result<Vec<Set>> {
    Ok(grid.row_major()?.as_slice().to_vec())
}

pub(super) fn expanded(grid: &Grid, shape: &[usize]) -> Result<Grid> {
    grid.view(&View::Expand(sizes(shape).into()))
}

impl Sets {
    /// The sets of a sum. It broadcasts.
    pub fn sum(&mut self, a: Grid, b: Grid, shape: &[usize]) -> Result<Grid> {
        self.zip([a, b], shape, ZERO, Self::union)
    }

    /// The sets of a product. It broadcasts.
    pub fn times(&mut self, a: Grid, b: Grid, shape: &[usize]) -> Result<Grid> {
        self.zip([a, b], shape, FREE, Self::product)
    }

    /// The sets of a function that need not keep a zero.
    pub fn unzeroed(&mut self, grid: Grid) -> Result<Grid> {
        let shape = grid.shape().to_vec();
        self.sum(grid, filled(FREE, &[]), &shape)
    }

    fn zip(
        &mut self,
        [a, b]: [Grid; 2],
        shape: &[usize],
        neutral: Set,
        join: fn(&mut Self, Set, Set) -> Set,
    ) -> Result<Grid> {
        match (uniform(&a), uniform(&b)) {
            (Some(a), Some(b)) => return Ok(filled(join(self, a, b), shape)),
            (Some(set), _) if set == neutral => return expanded(&b, shape),
            (_, Some(set)) if set == neutral => return expanded(&a, shape),
            _ => {}
        }
        let (mut joined, b) = (expanded(&a, shape)?.copied()?, expanded(&b, shape)?);
        for (a, &b) in joined.as_mut_slice().iter_mut().zip(b.row_major()?.as_slice()) {
            *a = join(self, *a, b);
        }
        Ok(joined)
    }

    /// The union along these dimensions, which keep a size of 1.
    pub fn along(&mut self, grid: &Grid, dims: &[usize]) -> Result<Grid> {
        let size = |(dim, &size): (usize, &usize)| if dims.contains(&dim) { 1 } else { size };
        let shape: Vec<_> = grid.shape().iter().enumerate().map(size).collect();
        if let Some(set) = uniform(grid).or(grid.is_empty().then_some(ZERO)) {
            return Ok(filled(set, &shape));
        }
        let order = (0..shape.len()).filter(|dim| !dims.contains(dim)).chain(dims.iter().copied());
        let fibres = grid.view(&View::Permute(order.collect()))?;
        let length = dims.iter().map(|&dim| grid.shape()[dim]).product();
        Ok(from_sets(fibres.row_major()?.as_slice().chunks(length).map(|fibre| self.union_of(fibre)).collect(), &shape))
    }

    /// `base`, with each of the `terms` added at its place in row-major order. It writes in place if it can, so that
    /// a step of a loop costs no more than what it touches.
    pub fn accumulate(&mut self, base: Grid, places: &[i64], terms: &Grid) -> Result<Grid> {
        let mut base = if base.is_exclusive() && base.layout().is_row_major() { base } else { base.copied()? };
        let sums = base.as_mut_slice();
        for (&place, &term) in places.iter().zip(terms.row_major()?.as_slice()) {
            sums[place as usize] = self.union(sums[place as usize], term);
        }
        Ok(base)
    }

    /// The sets of `y[i] = a[i] * y[i - 1] + b[i]` along a dimension.
    pub fn recurrence(&mut self, a: &Grid, b: &Grid, dim: usize) -> Result<Grid> {
        let (factors, mut y) = (to_sets(a)?, to_sets(b)?);
        let (length, stride) = (b.shape()[dim], b.shape()[dim + 1..].iter().product::<usize>());
        for at in (0..y.len()).filter(|at| at / stride % length > 0) {
            let carried = self.product(factors[at], y[at - stride]);
            y[at] = self.union(carried, y[at]);
        }
        Ok(from_sets(y, b.shape()))
    }
}
