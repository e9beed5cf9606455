//! Batched linear algebra. Each matrix is worked on in f64, whatever its dtype.
//!
//! A matrix with an entry that is not finite gives results that are all NaN.

mod batch;
mod batched;
mod cofactor;
mod complex;
mod decompose;
mod eig;
mod exponential;
mod householder;
mod lu;
mod matrix;
mod pivots;
mod resolvent;
mod symmetric;
mod symmetry;
mod triangular;

use std::borrow::Cow;

use faer::{MatMut, MatRef};
use smallvec::SmallVec;

use super::array::Array;
use crate::error::{Result, ensure, error};
use crate::ir::layout;
use crate::ir::{DType, Linalg, Type, known, sizes};
use batch::{Matrices, share_out};
use decompose::store;
use lu::Lu;
use matrix::is_finite;
use resolvent::Side;
use triangular::Triangle;

/// Up to this order, eigenpairs in lanes are found sooner than the eigenvalues of one matrix after another.
const MAX_ORDER_WITH_VECTORS: usize = 32;

/// The results are row-major.
pub(super) fn run(operation: Linalg, operands: &[Cow<Array>], types: &[Type]) -> Result<SmallVec<[Array; 1]>> {
    let matrices = &operands[0];
    if operation == Linalg::Eigvalsh && matrices.shape().last().is_some_and(|&order| order <= MAX_ORDER_WITH_VECTORS) {
        let vectors = Type::new(matrices.dtype(), sizes(matrices.shape()));
        return Ok(run(Linalg::Eigh, operands, &[types[0].clone(), vectors])?.drain(..1).collect());
    }
    run_with(apply, batched::takes(operation, operands), operation, operands, types)
}

/// As `run`, for complex matrices that come and go as their parts.
pub(super) fn run_on_parts(operation: Linalg, parts: &[Cow<Array>], types: &[Type]) -> Result<SmallVec<[Array; 1]>> {
    run_with(complex::apply, false, operation, parts, types)
}

/// Runs an operation on one matrix.
type Apply = fn(Linalg, &[MatRef<f64>], &mut [MatMut<f64>]) -> Result<()>;

fn run_with(
    apply: Apply,
    is_batched: bool,
    operation: Linalg,
    operands: &[Cow<Array>],
    types: &[Type],
) -> Result<SmallVec<[Array; 1]>> {
    let mut results = SmallVec::<[Array; 1]>::new();
    for ty in types {
        let dtype = if is_batched { ty.dtype } else { DType::F64 };
        results.push(Array::unfilled(dtype, known(&ty.shape).ok_or_else(layout::escaped_size)?)?);
    }
    match results.iter().all(Array::is_empty) {
        true => {}
        false if is_batched => batched::run(operation, operands, &mut results)?,
        false => one_by_one(apply, operation, operands, &mut results)?,
    }
    for (result, ty) in results.iter_mut().zip(types).filter(|(result, ty)| result.dtype() != ty.dtype) {
        *result = result.row_major_as(ty.dtype)?;
    }
    Ok(results)
}

/// Fills the row-major `results`, which are of f64.
fn one_by_one(apply: Apply, operation: Linalg, operands: &[Cow<Array>], results: &mut [Array]) -> Result<()> {
    let operands = operands.iter().map(|operand| operand.converted(DType::F64)).collect::<Result<Vec<_>>>()?;
    let (batch, sides) = operands[0].shape().split_at(operands[0].shape().len() - 2);
    let sources: Vec<_> = operands.iter().map(|operand| Matrices::of(operand, batch.len())).collect();
    let targets: Vec<_> = results.iter_mut().map(|result| Matrices::of_result(result, batch.len())).collect();
    let work = sides[0].saturating_mul(sides[1]).saturating_mul(sides[0]).saturating_add(100);
    let count: usize = batch.iter().product();
    let is_small_eigh = operation == Linalg::Eigh && sources.len() == 1 && sides[0] <= symmetric::MAX_ORDER;
    let together = if is_small_eigh { symmetric::LANES } else { 1 };
    share_out(batch, count.div_ceil(together), work.saturating_mul(together), &|mut groups| {
        groups.try_for_each(|group| {
            let members = group * together..count.min((group + 1) * together);
            // SAFETY: the arrays are of f64 and outlive the loop, and each member is in the batch and goes to one task.
            let inputs = |at| sources.iter().map(|source| unsafe { source.matrix(at) }).collect::<SmallVec<[_; 2]>>();
            // SAFETY: as above.
            let outputs = |at| targets.iter().map(|target| unsafe { target.matrix(at).const_cast() }).collect();
            let mut outputs: SmallVec<[SmallVec<[_; 3]>; 1]> = members.clone().map(outputs).collect();
            let matrices = || members.clone().map(|at| inputs(at)[0]).collect::<SmallVec<[_; symmetric::LANES]>>();
            let is_done = match members.len() {
                _ if !is_small_eigh => Ok([false; symmetric::LANES]),
                1 => decompose::small_eighs(&matrices(), &mut outputs).map(|[is_done]| [is_done; symmetric::LANES]),
                _ => decompose::small_eighs(&matrices(), &mut outputs),
            };
            let is_done = is_done.map_err(|error| (members.start, error))?;
            let mut left = members.zip(&mut outputs).zip(is_done).filter(|(_, is_done)| !is_done);
            left.try_for_each(|((at, outputs), _)| apply(operation, &inputs(at), outputs).map_err(|error| (at, error)))
        })
    })
}

fn apply(operation: Linalg, inputs: &[MatRef<f64>], outputs: &mut [MatMut<f64>]) -> Result<()> {
    use Linalg::*;
    let a = inputs[0];
    if !matches!(operation, SolveLower | SolveUpper | Converged) && !is_finite(a) {
        outputs.iter_mut().for_each(|output| output.fill(f64::NAN));
        return Ok(());
    }
    match (operation, outputs) {
        (Cholesky | TryCholesky, [l]) => store(l, &decompose::cholesky(a, operation == Cholesky)?),
        (PivotedLu, [factors, rows]) => {
            let lu = Lu::of(a)?;
            store(factors, &lu.factors);
            lu.store_rows(rows);
        }
        (Converged, [one]) => {
            let [residual, tolerance, steps] = [0, 1, 2].map(|at| inputs[at][(0, 0)]);
            ensure!(
                residual <= tolerance,
                Linalg,
                "the solver did not converge: after {steps} steps the relative residual is {residual:e}, not \
                 {tolerance:e}; the operator may be singular here or not linear, or need a preconditioner, or a \
                 larger `restart`, `max_steps` or `tolerance`"
            );
            one.fill(1.0);
        }
        (Solve, [x]) => Lu::of(a)?.solve(inputs[1], x.as_mut())?,
        (SolveLower | SolveUpper, [x]) => {
            triangular::solve(a, &[Triangle::read_by(operation)], &|i| i, inputs[1], x.as_mut());
        }
        (Det, [det]) => det[(0, 0)] = Lu::of(a)?.determinant().value(),
        (Slogdet, [sign, log]) => (sign[(0, 0)], log[(0, 0)]) = Lu::of(a)?.determinant().signed_log(),
        (Cofactor, [out]) => cofactor::write_cofactors(a, &inputs[1..], out.as_mut())?,
        (Qr, outputs) => outputs.iter_mut().zip(&decompose::qr(a)?).for_each(|(output, factor)| store(output, factor)),
        (Svd, [u, s, vh]) => decompose::svd(a, u, s, vh)?,
        (Eigh, [values, vectors]) => decompose::eigh(a, values, vectors)?,
        (Svdvals, [s]) => decompose::svdvals(a, s)?,
        (Eigvalsh, [values]) => decompose::eigvalsh(a, values)?,
        (MatrixExp, [out]) => out.copy_from(exponential::exponential(a)?.view()),
        // The real eigenvectors here are those of `Eigh`, which are a basis.
        (Resolvent, [x]) => x.copy_from(resolvent::of_basis(Side::of(inputs, 0), inputs[4])?.view()),
        (Resolvent, outputs) => {
            let solutions = resolvent::of_singular_vectors([0, 1].map(|side| Side::of(inputs, side)), inputs[8])?;
            outputs.iter_mut().zip(solutions).for_each(|(output, x)| output.copy_from(x.view()));
        }
        (Symmetric, [same]) => {
            symmetry::require_symmetric(a, inputs[1][(0, 0)])?;
            same.copy_from(a);
        }
        _ => return Err(error!(Value, "no kernel gives these results")),
    }
    Ok(())
}
