//! Batched linear algebra. Each matrix is worked on in f64, whatever its dtype.
//!
//! A matrix with an entry that is not finite gives results that are all NaN.

mod cofactor;
mod decompose;
mod exponential;
mod lu;
mod matrix;
mod triangular;

use std::borrow::Cow;
use std::sync::{Mutex, PoisonError};

use faer::{MatMut, MatRef};
use smallvec::SmallVec;

use super::parallel::{Address, parallel_ranges};
use super::{Array, layout, run_single};
use crate::error::{Error, Result, error, lock};
use crate::ir::{DType, Dims, Linalg, Primitive, Type, known};
use lu::Lu;
use triangular::Triangle;

/// Up to this order, plain loops beat the blocked algorithms.
const TINY: usize = 8;

pub(super) fn run(operation: Linalg, operands: &[Cow<Array>], types: &[Type]) -> Result<SmallVec<[Array; 1]>> {
    let operands = operands.iter().map(|operand| converted(operand, DType::F64)).collect::<Result<Vec<_>>>()?;
    let allocate = |ty: &Type| Array::unfilled(DType::F64, known(&ty.shape).ok_or_else(layout::escaped_size)?);
    let mut results = types.iter().map(allocate).collect::<Result<Vec<_>>>()?;
    if results.iter().any(|result| !result.is_empty()) {
        for_each_matrix(operation, &operands, &mut results)?;
    }
    results.iter().zip(types).map(|(result, ty)| converted(result, ty.dtype)).collect()
}

fn converted(array: &Array, dtype: DType) -> Result<Array> {
    if array.dtype() == dtype {
        return Ok(array.clone());
    }
    run_single(&Primitive::Cast(dtype), &mut [Cow::Borrowed(array)], dtype, array.shape())
}

/// Fills the row-major `results`. Of the matrices that fail, it reports the first.
fn for_each_matrix(operation: Linalg, operands: &[Array], results: &mut [Array]) -> Result<()> {
    let (batch, sides) = operands[0].shape().split_at(operands[0].shape().len() - 2);
    let targets: Vec<_> = results.iter_mut().map(|result| Target::of(result, batch.len())).collect();
    let work = sides[0].saturating_mul(sides[1]).saturating_mul(sides[0]).saturating_add(100);
    let first_failure = Mutex::new(None::<(usize, Error)>);
    parallel_ranges(batch.iter().product(), work, &|mut range| {
        let failure = range.find_map(|at| {
            let inputs: SmallVec<[_; 2]> = operands.iter().map(|operand| matrix_of(operand, at)).collect();
            // SAFETY: `at` is in the batch and goes to one task, and `results` outlives the loop.
            let mut outputs: SmallVec<[_; 3]> = targets.iter().map(|target| unsafe { target.matrix(at) }).collect();
            Some((at, apply(operation, &inputs, &mut outputs).err()?))
        });
        if let Some(failure) = failure {
            let mut first = lock(&first_failure);
            *first = first.take().into_iter().chain([failure]).min_by_key(|&(at, _)| at);
        }
    });
    match first_failure.into_inner().unwrap_or_else(PoisonError::into_inner) {
        None => Ok(()),
        Some((_, error)) if batch.is_empty() => Err(error),
        Some((at, error)) => {
            let index: Dims = positions(at, batch).collect();
            Err(error.within(format_args!("at {:?} of the batch", index.iter().rev().collect::<Vec<_>>())))
        }
    }
}

/// The row-major index `at` of `shape`, for each dimension from the last to the first.
fn positions(at: usize, shape: &[usize]) -> impl Iterator<Item = usize> {
    shape.iter().rev().scan(at, |rest, &size| Some(std::mem::replace(rest, *rest / size) % size))
}

/// Matrix `at` of a batch of f64 matrices.
fn matrix_of(array: &Array, at: usize) -> MatRef<'_, f64> {
    let (shape, strides, rank) = (array.shape(), &array.layout().strides, array.shape().len() - 2);
    let steps = positions(at, &shape[..rank]).zip(strides[..rank].iter().rev());
    let start = array.as_ptr().cast::<f64>().wrapping_offset(steps.map(|(i, step)| i as isize * step).sum());
    // SAFETY: the layout shows these places, so they hold elements, and the array is borrowed.
    unsafe { MatRef::from_raw_parts(start, shape[rank], shape[rank + 1], strides[rank], strides[rank + 1]) }
}

/// A row-major batch of results. A vector is a column, and a scalar is 1 × 1.
struct Target {
    start: Address<f64>,
    rows: usize,
    columns: usize,
}

impl Target {
    fn of(result: &mut Array, batch_dims: usize) -> Self {
        let [rows, columns] = [0, 1].map(|dim| result.shape().get(batch_dims + dim).copied().unwrap_or(1));
        Self { start: Address::new(result.as_mut_slice::<f64>().as_mut_ptr()), rows, columns }
    }

    /// # Safety
    /// `at` is in the batch, the result is still in place, and nothing else uses this part of it.
    unsafe fn matrix(&self, at: usize) -> MatMut<'_, f64> {
        let len = self.rows * self.columns;
        // SAFETY: the caller vouches for it.
        let elements = unsafe { std::slice::from_raw_parts_mut(self.start.at((at * len) as isize), len) };
        MatMut::from_row_major_slice_mut(elements, self.rows, self.columns)
    }
}

/// Runs the operation on one matrix.
fn apply(operation: Linalg, inputs: &[MatRef<f64>], outputs: &mut [MatMut<f64>]) -> Result<()> {
    use Linalg::*;
    let a = inputs[0];
    if !matches!(operation, SolveLower | SolveUpper) && !is_finite(a) {
        outputs.iter_mut().for_each(|output| output.fill(f64::NAN));
        return Ok(());
    }
    match (operation, outputs) {
        (Cholesky, [l]) => decompose::cholesky(a, l)?,
        (Solve, [x]) => Lu::of(a)?.solve(inputs[1], x.as_mut())?,
        (SolveLower | SolveUpper, [x]) => {
            let triangle = if operation == SolveLower { Triangle::Lower } else { Triangle::Upper };
            triangular::solve(a, &[triangle], &|i| i, inputs[1], x.as_mut());
        }
        (Det, [det]) => det[(0, 0)] = Lu::of(a)?.determinant(),
        (Slogdet, [sign, log]) => (sign[(0, 0)], log[(0, 0)]) = Lu::of(a)?.signed_log_determinant(),
        (Cofactor, [out]) => out.copy_from(cofactor::cofactor(a, &inputs[1..])?.view()),
        (Qr, [q, r]) => decompose::qr(a, q, r)?,
        (Svd, [u, s, vh]) => decompose::svd(a, u, s, vh)?,
        (Eigh, [values, vectors]) => decompose::eigh(a, values, vectors)?,
        (MatrixExp, [out]) => out.copy_from(exponential::exponential(a)?.view()),
        _ => return Err(error!(Value, "no kernel gives these results")),
    }
    Ok(())
}

fn is_finite(a: MatRef<f64>) -> bool {
    let mut all = true;
    faer::zip!(a).for_each(|faer::unzip!(entry)| all &= entry.is_finite());
    all
}
