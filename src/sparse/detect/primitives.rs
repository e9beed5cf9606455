//! The sets of each primitive's results. One that has no rule here is dense.

use super::grid::{Grid, expanded, filled, run, run_all, to_sets};
use super::sets::{FREE, Sets};
use super::value::{Value, shape_of};
use crate::cpu::Array;
use crate::error::Result;
use crate::ir::{Binary, Combine, Cumulative, Linalg, Primitive, Reduction, Type, Unary, View, sizes};

/// Whether f(0) is 0. To leave a function out costs only precision.
fn keeps_zero(function: Unary) -> bool {
    use Unary::*;
    matches!(function, Neg | Abs | AbsSlope | Sign | Square | Relu | Sqrt | Root | Sin | Tanh | AsDerivative | AsValue)
}

/// A constant index whose entries are below `size`. One that is out of range may be on a branch that is never taken.
fn valid_index(index: &Value, size: usize) -> Option<Array> {
    let index = index.constant()?.row_major().ok()?;
    index.as_slice().iter().all(|entry| (0..size as i64).contains(entry)).then(|| index.into_owned())
}

/// The places in row-major order that an index along `dim` points to, in an array that has `size` entries there.
fn places_of(index: &Array, dim: usize, size: usize) -> Vec<i64> {
    let stride: usize = index.shape()[dim + 1..].iter().product();
    let place = |(at, &entry): (usize, &i64)| {
        let outer = at / stride / index.shape()[dim];
        ((outer * size + entry as usize) * stride + at % stride) as i64
    };
    index.as_slice().iter().enumerate().map(place).collect()
}

fn through(path: &[View], grid: &Grid) -> Result<Grid> {
    path.iter().try_fold(grid.clone(), |grid, view| grid.view(view))
}

impl Sets {
    /// `takes_floats` tells whether any operand is not discrete.
    pub fn primitive(
        &mut self,
        primitive: &Primitive,
        operands: Vec<Value>,
        takes_floats: bool,
        results: &[&Type],
    ) -> Result<Vec<Value>> {
        let free = || results.iter().map(|ty| Value::free(ty)).collect();
        if primitive.effects().is_empty() && operands.iter().all(|operand| operand.constant().is_some()) {
            let arrays = operands.into_iter().filter_map(|operand| operand.constant().cloned()).collect();
            // A kernel that fails will fail again when the function runs, unless its branch is not taken.
            return Ok(run_all(primitive, arrays)
                .map_or_else(|_| free(), |all| all.into_iter().map(Value::Constant).collect()));
        }
        if operands.iter().all(Value::is_free)
            || (takes_floats && results.iter().all(|ty| !ty.dtype.is_differentiable()))
        {
            return Ok(free());
        }
        let (varies, rank) = (operands.iter().any(Value::varies), operands[0].shape().len());
        let grid = match (primitive, results) {
            (Primitive::Linalg(Linalg::Solve | Linalg::SolveLower | Linalg::SolveUpper), [x]) => {
                self.solve(operands, shape_of(x))?
            }
            (Primitive::Linalg(_), _) => return self.dense(operands, rank.saturating_sub(2), results),
            (_, [result]) => self.single(primitive, operands, result)?,
            _ => return self.dense(operands, 0, results),
        };
        Ok(vec![Value::Unknown { grid, varies }])
    }

    fn single(&mut self, primitive: &Primitive, operands: Vec<Value>, result: &Type) -> Result<Grid> {
        use Primitive as P;
        let shape = shape_of(result);
        // The mask or the index, if it is known.
        let chooser = match *primitive {
            P::Select => operands[0].constant().cloned(),
            P::Gather(dim) | P::Scatter { dim, .. } => valid_index(&operands[1], operands[0].shape()[dim]),
            P::SegmentExtreme { dim, .. } => valid_index(&operands[1], shape[dim]),
            _ => None,
        };
        let mut grids = operands.into_iter().map(Value::into_grid).collect::<Result<Vec<_>>>()?;
        if let P::View(_) | P::Copy(_) | P::Cat(_) | P::Update { combine: Combine::Set, .. } = primitive {
            return run(primitive, grids);
        }
        let mut take = |at: usize| std::mem::replace(&mut grids[at], filled(FREE, &[]));
        match (primitive, chooser) {
            (P::Cast(_) | P::ToDevice(_) | P::Detach | P::Active | P::Part(_), _) => Ok(take(0)),
            (P::Complex, _) => self.sum(take(0), take(1), shape),
            (&P::Unary(function), _) if keeps_zero(function) => Ok(take(0)),
            (P::Unary(_) | P::Derivative(..), _) => self.unzeroed(take(0)),
            (&P::Binary(function), _) => self.binary(function, take(0), take(1), shape),

            (P::Select, Some(mask)) => run(primitive, vec![mask, take(1), take(2)]),
            (P::Select, None) => {
                let then = self.times(take(0), take(1), shape)?;
                self.sum(then, take(2), shape)
            }
            (P::Update { path, .. }, _) => self.add_through(path, take(0), take(1)),
            (P::Gather(_), Some(index)) => run(primitive, vec![take(0), index]),
            (&P::Gather(dim), None) => expanded(&self.along(&take(0), &[dim])?, shape),
            (P::Scatter { combine: Combine::Set, .. }, Some(index)) => run(primitive, vec![take(0), index, take(2)]),
            (&P::Scatter { dim, .. }, Some(index)) => {
                self.accumulate(take(0), &places_of(&index, dim, shape[dim]), &take(2))
            }
            (&P::Scatter { dim, .. }, None) => {
                let anywhere = self.along(&take(2), &[dim])?;
                self.sum(take(0), anywhere, shape)
            }
            (&P::SegmentExtreme { dim, .. }, index) => {
                let union = match index {
                    Some(index) => {
                        self.accumulate(filled(FREE, shape), &places_of(&index, dim, shape[dim]), &take(0))?
                    }
                    None => expanded(&self.along(&take(0), &[dim])?, shape)?,
                };
                self.unzeroed(union)
            }

            (P::Reduce(Reduction::Sum, dims), _) => self.along(&take(0), dims),
            (P::Reduce(_, dims), _) => self.along(&take(0), dims).and_then(|union| self.unzeroed(union)),
            (&P::Cumulative(kind, dim), _) => {
                let terms = if kind == Cumulative::Sum { take(0) } else { self.unzeroed(take(0))? };
                self.recurrence(&filled(FREE, shape), &terms, dim)
            }
            (&P::Recurrence(dim) | &P::StrongRecurrence(dim), _) => self.recurrence(&take(0), &take(1), dim),
            (P::Contract(labels) | P::StrongContract(labels, _), _) => self.contract(labels, &take(0), &take(1), shape),
            _ => self.dense(grids.into_iter().map(Value::varying).collect(), 0, &[result])?.remove(0).into_grid(),
        }
    }

    fn binary(&mut self, function: Binary, a: Grid, b: Grid, shape: &[usize]) -> Result<Grid> {
        use Binary::*;
        match function {
            Add | Sub | Or => self.sum(a, b, shape),
            Mul | StrongMul | StrongMulBoth | And => self.times(a, b, shape),
            Div | StrongDiv => self.unzeroed(b).and_then(|divisor| self.times(a, divisor, shape)),
            _ => self.unzeroed(b).and_then(|b| self.sum(a, b, shape)),
        }
    }

    fn add_through(&mut self, path: &[View], base: Grid, terms: Grid) -> Result<Grid> {
        if path.iter().any(View::may_overlap) {
            let places = Array::build(base.shape(), |all| all.iter_mut().zip(0_i64..).for_each(|(to, at)| *to = at))?;
            return self.accumulate(base, &to_sets(&through(path, &places)?)?, &terms);
        }
        let shape = terms.shape().to_vec();
        let sums = self.sum(through(path, &base)?, terms, &shape)?;
        run(&Primitive::Update { path: path.into(), combine: Combine::Set, in_place: false }, vec![base, sums])
    }

    /// A column of the solution depends on the matrix, and on that column of the right-hand side.
    fn solve(&mut self, mut operands: Vec<Value>, shape: &[usize]) -> Result<Grid> {
        let (rows, columns) = (shape.len() - 2, shape.len() - 1);
        let by_column = self.along(&operands.remove(1).into_grid()?, &[rows])?;
        let by_matrix = self.along(&operands.remove(0).into_grid()?, &[rows, columns])?;
        let (by_matrix, of_columns) = (self.unzeroed(by_matrix)?, by_column.shape().to_vec());
        expanded(&self.times(by_column, by_matrix, &of_columns)?, shape)
    }

    /// Each result depends on all of the operands that has the same index in the first `batch_dims` dimensions.
    pub fn dense(&mut self, operands: Vec<Value>, batch_dims: usize, results: &[&Type]) -> Result<Vec<Value>> {
        let Some(first) = operands.iter().find(|operand| operand.varies()) else {
            return Ok(results.iter().map(|ty| Value::free(ty)).collect());
        };
        let mut batch: Vec<_> = first.shape().iter().copied().take(batch_dims).collect();
        let mut shapes = operands.iter().map(Value::shape).chain(results.iter().map(|ty| shape_of(ty)));
        if !shapes.all(|shape| shape.starts_with(&batch)) {
            batch.clear();
        }
        drop(shapes);
        let mut all = filled(FREE, &batch);
        for operand in operands.into_iter().filter(Value::varies) {
            let dims: Vec<_> = (batch.len()..operand.shape().len()).collect();
            let union = self.along(&operand.into_grid()?, &dims)?.view(&View::Reshape(sizes(&batch).into()))?;
            all = self.sum(all, union, &batch)?;
        }
        let result = |ty: &&Type| {
            let mut column = batch.clone();
            column.resize(ty.shape.len(), 1);
            let grid = expanded(&all.view(&View::Reshape(sizes(&column).into()))?, shape_of(ty))?;
            Ok(if !ty.dtype.is_differentiable() { Value::free(ty) } else { Value::varying(grid) })
        };
        results.iter().map(result).collect()
    }
}
