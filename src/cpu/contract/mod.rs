//! Contractions, as batches of matrix products.

mod matmul;

pub(crate) use matmul::{Matrix, matmul};

use super::array::Array;
use super::layout::Layout;
use crate::error::Result;
use crate::ir::{Contraction, Dims, Labels, Scalar};

pub(super) fn contract(labels: &Contraction, a: &Array, b: &Array, shape: &[usize]) -> Result<Array> {
    if a.is_empty() || b.is_empty() {
        return Ok(Array::full(Scalar::zero(a.dtype()), shape));
    }
    let Contraction { lhs, rhs, out } = labels;
    let pick = |from: &Labels, with: &Labels, other: &Labels, has: bool| -> Labels {
        from.iter().copied().filter(|l| with.contains(l) && other.contains(l) == has).collect()
    };
    let (batch, rows) = (pick(out, lhs, rhs, true), pick(out, lhs, rhs, false));
    let (columns, summed) = (pick(out, rhs, lhs, false), pick(lhs, rhs, out, false));
    let dims = |of: &Labels, groups: &[&Labels]| -> Dims {
        groups.iter().copied().flatten().filter_map(|l| of.iter().position(|m| m == l)).collect()
    };
    let size = |x: &Array, of, group| dims(of, &[group]).iter().map(|&dim| x.shape()[dim]).product::<usize>();
    let (m, n, k) = (size(a, lhs, &rows), size(b, rhs, &columns), size(a, lhs, &summed));
    let a = a.with_layout(a.layout().permute(&dims(lhs, &[&batch, &rows, &summed])));
    let b = b.with_layout(b.layout().permute(&dims(rhs, &[&batch, &summed, &columns])));
    let (a, b, bytes) = (a.row_major()?, b.row_major()?, a.dtype().size_in_bytes());
    let layout = Layout::packed(shape, dims(out, &[&batch, &rows, &columns]).into_iter());
    let mut c = Array::unfilled_as(a.dtype(), layout)?;
    for at in 0..c.layout().count() / (m * n) {
        let matrix = |start: *const u8, rows: usize, columns: usize| {
            Matrix::new(start.wrapping_add(at * rows * columns * bytes), [columns as isize, 1])
        };
        let (to, left, right) =
            (matrix(c.as_mut_ptr(), m, n), matrix(a.as_ptr(), m, k), matrix(b.as_ptr(), k, n));
        // SAFETY: each array is a packed batch of such matrices.
        unsafe { matmul(a.dtype(), [m, n, k], to, left, right, false) };
    }
    Ok(c)
}
