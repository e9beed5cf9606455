//! Strided arrays and the kernels that run primitives on them. Knows no `Tensor`.

#![allow(unsafe_code)]

mod array;
mod blocks;
mod buffer;
mod complex;
mod contract;
mod convert;
mod copy;
mod elementwise;
mod fourier;
mod index;
mod linalg;
mod parallel;
mod product;
mod reduce;
mod scan;
mod scratch;
mod select;
pub(crate) mod simd;
mod sort;
#[cfg(feature = "sparse")]
pub mod sparse;
mod step;
mod survey;
#[cfg(test)]
mod tests;

pub use array::Array;
pub use buffer::{Buffer, free_idle_memory, idle_memory, limit_idle_memory};
pub use elementwise::{Kernel, run_small};
pub use parallel::{Address, LoopTimes, parallel_for, timing_loops};
pub use simd::vectorized;
pub use survey::has_nan;

use std::borrow::Cow;

use smallvec::SmallVec;

use crate::error::{Cause, Result, ensure, error};
use crate::ir::{
    Binary, Combine, Cumulative, DType, Layout, Primitive, Reduction, Scalar, Strides, Type, Unary, known, layout,
};

/// Runs a primitive whose shape rule gave `results`. It may reuse the buffer of an owned operand.
#[inline]
pub fn run(primitive: &Primitive, operands: &mut [Cow<Array>], results: &[Type]) -> Result<SmallVec<[Array; 1]>> {
    if results[0].dtype.is_complex() || operands.iter().any(|operand| operand.dtype().is_complex()) {
        return complex::run(primitive, operands, results, run);
    }
    match *primitive {
        Primitive::Linalg(operation) => return linalg::run(operation, operands, results),
        Primitive::Fourier(kind, dim) => return fourier::run(kind, dim, operands, results),
        Primitive::OnParts(ref whole) => return run_on_parts(whole, operands, results),
        _ => {}
    }
    let shape = known(&results[0].shape).ok_or_else(layout::escaped_size)?;
    Ok(SmallVec::from_buf([run_single(primitive, operands, results[0].dtype, shape)?]))
}

fn run_on_parts(primitive: &Primitive, parts: &[Cow<Array>], results: &[Type]) -> Result<SmallVec<[Array; 1]>> {
    match *primitive {
        Primitive::Linalg(operation) => linalg::run_on_parts(operation, parts, results),
        Primitive::Cumulative(Cumulative::Prod, dim) | Primitive::Recurrence(dim) => {
            complex::recurrence(parts, dim, false)
        }
        Primitive::StrongRecurrence(dim) => complex::recurrence(parts, dim, true),
        _ => Err(error!(Value, "no kernel takes these operands")),
    }
}

/// Runs a primitive that has one result, of this dtype and shape.
fn run_single(primitive: &Primitive, operands: &mut [Cow<Array>], dtype: DType, shape: &[usize]) -> Result<Array> {
    if let (Primitive::Unary(Unary::AsDerivative | Unary::AsValue), [x]) = (primitive, &*operands)
        && !survey::has_absent(x)
    {
        return Ok(Array::clone(x));
    }
    if let Some(kernel) = elementwise_kernel(primitive, operands, shape)? {
        return step::map(primitive, kernel, operands, dtype, shape);
    }
    if let Primitive::Reduce(..) | Primitive::Contract(_) | Primitive::StrongContract(..) = primitive {
        operands.iter().try_for_each(|operand| check_readable(operand))?;
    }
    match (primitive, operands) {
        (&Primitive::Full(value, _), []) => Ok(Array::full(value, shape)),
        (Primitive::Iota(_), []) => Array::build(shape, |all| all.iter_mut().zip(0_i64..).for_each(|(x, i)| *x = i)),
        (Primitive::Eye(..), []) => identity(dtype, shape),
        (Primitive::Basis(..), []) => basis(dtype, shape[0]),
        (&Primitive::SizeOf(size), []) => Ok(Array::scalar(Scalar::I64(layout::length(size)? as i64))),
        (Primitive::ToDevice(_) | Primitive::Detach | Primitive::Active, [x]) => Ok(Array::clone(x)),

        (Primitive::View(view), [x]) => x.view(view),
        (Primitive::Copy(view), [x]) => {
            let shown = x.view(view)?;
            if shown.is_exclusive() { Ok(shown) } else { shown.copied() }
        }
        (Primitive::Update { path, combine: Combine::Set, .. }, [_, Cow::Owned(value)])
            if path.is_empty() && value.fills_its_storage() =>
        {
            Ok(value.take())
        }
        // One pass, where a copy and then an update would make two.
        (Primitive::Update { path, combine: Combine::Add, .. }, terms @ [Cow::Borrowed(_), _])
            if path.is_empty() && dtype.is_float() =>
        {
            run_single(&Primitive::Binary(Binary::Add), terms, dtype, shape)
        }
        (Primitive::Update { path, combine, .. }, [base, value]) => {
            let mut base = Array::take_for_writing(base)?;
            copy::update(&mut base, path, value, *combine)?;
            Ok(base)
        }
        (&Primitive::Cat(dim), parts) => copy::cat(parts, dim, shape),
        (&Primitive::Gather(dim), [x, index]) => index::gather(x, index, dim),
        (&Primitive::Scatter { dim, combine, .. }, [base, index, source]) => {
            index::scatter(base, index, source, dim, combine)
        }

        (Primitive::Reduce(Reduction::Prod, dims), [x]) => {
            product::without_needless_nan(x, |x| reduce::reduce(Reduction::Prod, x, dims, shape))
        }
        (&Primitive::Cumulative(Cumulative::Prod, dim), [x]) => {
            product::without_needless_nan(x, |x| scan::cumulative(Cumulative::Prod, x, dim))
        }
        (Primitive::Reduce(reduction, dims), [x]) => reduce::reduce(*reduction, x, dims, shape),
        (&Primitive::Cumulative(kind, dim), [x]) => scan::cumulative(kind, x, dim),
        (&Primitive::Recurrence(dim), [a, b]) => scan::recurrence(a, b, dim),
        (&Primitive::StrongRecurrence(dim), [a, b]) => scan::strong_recurrence(a, b, dim),
        (&Primitive::Argsort { dim, descending }, [x]) => sort::argsort(x, dim, descending),
        (&Primitive::ArgSelect { dim, descending }, [x, ranks]) => select::arg_select(x, ranks, dim, descending),
        (&Primitive::CumulativeArg { dim, largest }, [x]) => scan::places_of_extremes(x, dim, largest),
        (&Primitive::SegmentExtreme { dim, largest, .. }, [source, index]) => {
            index::segment_extreme(source, index, dim, largest, shape)
        }
        (&Primitive::SearchSorted { right }, [sorted, values]) => sort::search_sorted(sorted, values, right),
        (Primitive::Contract(labels), [a, b]) => contract::contract(labels, a, b, shape),
        (Primitive::StrongContract(labels, derivatives), [a, b]) => {
            contract::strong_contract(labels, *derivatives, [a, b], shape)
        }
        _ => Err(error!(Value, "no kernel takes these operands")),
    }
}

/// A broadcast operand takes no memory, so nothing else would stop a kernel from reading it for hours.
fn check_readable(operand: &Array) -> Result<()> {
    const MAX_ELEMENTS: u64 = 1 << 38;
    let count = operand.layout().count();
    ensure!(count as u64 <= MAX_ELEMENTS, Shape, "it would read {count} elements, past the limit of {MAX_ELEMENTS}");
    Ok(())
}

/// The kernel of an elementwise primitive. A power or a remainder depends on its last operand's data.
#[inline]
fn elementwise_kernel(primitive: &Primitive, operands: &[Cow<Array>], shape: &[usize]) -> Result<Option<Kernel>> {
    let Some(last) = operands.last() else { return Ok(None) };
    let general = Kernel::of(primitive, last.dtype());
    match primitive {
        Primitive::Binary(Binary::Pow) if last.layout().distinct_count() == 1 => {
            Ok(Kernel::power(last.first()).or(general))
        }
        Primitive::Binary(Binary::Remainder) if last.dtype() == DType::I64 && !shape.contains(&0) => {
            if survey::has_zero(last) { Err(Cause::ZeroDivisor.into()) } else { Ok(general) }
        }
        _ => Ok(general),
    }
}

fn identity(dtype: DType, shape: &[usize]) -> Result<Array> {
    let mut matrix = Array::full(Scalar::zero(dtype), shape).copied()?;
    let diagonal = matrix.layout().diagonal();
    copy::transfer(&mut matrix, &diagonal, &Array::full(Scalar::one(dtype), &diagonal.shape), Combine::Set);
    Ok(matrix)
}

/// Each row is a window on one line, which has a single 1 in its middle.
fn basis(dtype: DType, order: usize) -> Result<Array> {
    let Some(middle) = order.checked_sub(1) else { return Array::unfilled(dtype, &[0, 0]) };
    let mut line = Array::full(Scalar::absent(dtype), &[middle + order]).copied()?;
    let place = line.layout().narrow(0, middle, 1);
    copy::transfer(&mut line, &place, &Array::full(Scalar::one(dtype), &[1]), Combine::Set);
    Ok(line.into_layout(Layout::new(&[order, order], Strides::from_slice(&[-1, 1]), middle as isize)))
}
