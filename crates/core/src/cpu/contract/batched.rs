//! A contraction as a batch of matrix products.
//!
//! Dimensions that do not merge into a matrix, such as a convolution's windows, are copied into one,
//! a piece at a time, so that the copy stays in the cache.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::OnceLock;

use super::matmul::{Matrix, matmul};
use crate::cpu::array::Array;
use crate::cpu::blocks::{Axes, Axis, Blocks, SHORT, merged, offsets_at, quickest, steps};
use crate::cpu::buffer::Buffer;
use crate::cpu::copy::mover;
use crate::cpu::parallel::{Address, parallel_ranges};
use crate::cpu::reduce::reduce;
use crate::error::Result;
use crate::ir::Layout;
use crate::ir::{Combine, DType, Dims, Reduction, sort_by_key};

/// The arrays of `c = a · b`, as an axis numbers them.
const A: usize = 0;
const B: usize = 1;
const C: usize = 2;
/// The groups of axes of one product: `[m, n] = [m, k] · [k, n]`.
const M: usize = 0;
const N: usize = 1;
const K: usize = 2;

/// A side of this length makes a product about as quick as a longer one does.
const AMPLE: usize = 128;
/// A longer sum is cut into pieces, which are added pairwise.
const MAX_SUM: usize = 4096;
/// A batch of this many needs no cutting to keep threads busy.
const ENOUGH_TASKS: usize = 16;

struct Plan {
    dtype: DType,
    batch: Axes<3>,
    groups: [Axes<3>; 3],
    /// The group whose outermost axis is cut into pieces, and the length of a piece.
    cut: (usize, usize),
}

/// `factors` show the first term of each sum, and `summed` leads to the others.
pub(super) fn contract(mut factors: [&Array; 2], summed: Axes<2>) -> Result<Array> {
    let mut summed: Axes<3> =
        summed.iter().map(|&Axis { len, strides: [a, b] }| Axis { len, strides: [a, b, 0] }).collect();
    if is_better_transposed(factors) {
        factors.swap(A, B);
        summed.iter_mut().for_each(|axis| axis.strides.swap(A, B));
    }
    let (dtype, shape) = (factors[A].dtype(), factors[A].shape());
    let axis = |dim: usize| Axis { len: shape[dim], strides: factors.map(|x| x.layout().strides[dim]) };

    let [mut batch, mut rows, mut columns] = [[true, true], [true, false], [false, true]].map(|moves| {
        let mut dims: Dims = (0..shape.len()).filter(|&dim| axis(dim).strides.map(|step| step != 0) == moves).collect();
        sort_by_key(&mut dims, |&dim| Reverse(axis(dim).strides.map(isize::abs).into_iter().max()));
        dims
    });
    for dims in [&mut rows, &mut columns] {
        let outer = outer_count(&dims.iter().map(|&dim| axis(dim)).collect::<Axes<2>>());
        batch.extend(dims.drain(..outer));
    }
    let layout = Layout::packed(shape, batch.iter().chain(&rows).chain(&columns).copied());
    let [batch, rows, columns] = [batch, rows, columns].map(|dims| {
        let with_result = |&dim: &usize| {
            let Axis { len, strides: [a, b] } = axis(dim);
            Axis { len, strides: [a, b, layout.strides[dim]] }
        };
        merged(dims.iter().map(with_result))
    });

    let (plan, parts) = Plan::new(dtype, batch, [rows, columns, summed], layout.distinct_count());
    let mut stacked = layout.clone();
    stacked.shape.insert(0, parts);
    stacked.strides.insert(0, layout.distinct_count() as isize);
    let mut partial = Array::unfilled_as(dtype, stacked)?;
    plan.run([factors[A].as_ptr(), factors[B].as_ptr(), partial.as_mut_ptr()], layout.distinct_count())?;
    let total = reduce(Reduction::Sum, &partial, &[0], shape)?;
    let strides = total.layout().strides[1..].into();
    Ok(total.into_layout(Layout::new(shape, strides, 0)))
}

/// The result's innermost dimension is `b`'s. It should be the last one, unless that one is short.
fn is_better_transposed([a, b]: [&Array; 2]) -> bool {
    let own = |x: &Array, other: &Array| {
        let dims = (0..x.shape().len()).filter(|&dim| x.layout().strides[dim] != 0 && other.layout().strides[dim] == 0);
        dims.fold((1, 0), |(len, _), dim| (len * x.shape()[dim], dim))
    };
    let ((m, last_of_a), (n, last_of_b)) = (own(a, b), own(b, a));
    if m.min(n) < SHORT && m.max(n) >= 4 * SHORT { m > n } else { last_of_a > last_of_b }
}

/// How many outer axes of a group to loop over, rather than copy into the matrix.
fn outer_count<const ARRAYS: usize>(axes: &[Axis<ARRAYS>]) -> usize {
    let is_seam = |at: usize| !axes[at - 1].continues(&axes[at]);
    let mut seams = (1..axes.len()).rev().filter(|&at| is_seam(at)).enumerate();
    // Cutting at the innermost seam spares the copy, which is worth a smaller matrix.
    seams
        .find(|&(inside, at)| steps(&axes[at..]) >= if inside == 0 { AMPLE / 2 } else { AMPLE })
        .map_or(0, |(_, at)| at)
}

impl Plan {
    /// Also gives the number of partial results, of `count` elements each, that have to be added.
    fn new(dtype: DType, mut batch: Axes<3>, mut groups: [Axes<3>; 3], count: usize) -> (Self, usize) {
        let (m, n) = (steps(&groups[M]), steps(&groups[N]));
        let outer = outer_count(&groups[K]);
        let are_partials_cheap = m.min(n) <= steps(&groups[K][outer..]) / 2;
        let looped: Axes<3> = groups[K].drain(..if are_partials_cheap { outer } else { 0 }).collect();
        for group in groups.iter_mut().filter(|group| group.is_empty()) {
            group.push(Axis::UNIT);
        }

        let cut = choose_cut(&groups, steps(&batch) * steps(&looped));
        let mut parts = if cut.0 == K { groups[K][0].len.div_ceil(cut.1) } else { 1 };
        for mut axis in looped {
            axis.strides[C] = (parts * count) as isize;
            parts *= axis.len;
            batch.push(axis);
        }
        (Self { dtype, batch, groups, cut }, parts)
    }

    fn pieces(&self) -> usize {
        self.groups[self.cut.0][0].len.div_ceil(self.cut.1)
    }

    fn run(&self, arrays: [*const u8; 3], count: usize) -> Result<()> {
        let arrays = arrays.map(Address::new);
        let [m, n, k] = self.groups.each_ref().map(|group| steps(group));
        let work = ((m * n).saturating_mul(k) / 8).saturating_add(m * n + m * k + k * n) / self.pieces();
        let failure = OnceLock::new();
        parallel_ranges(steps(&self.batch) * self.pieces(), work, &|tasks| {
            if let Err(error) = self.run_tasks(&arrays, count, tasks) {
                failure.get_or_init(|| error);
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

    fn run_tasks(&self, arrays: &[Address<u8>; 3], count: usize, tasks: Range<usize>) -> Result<()> {
        let (group, piece_len) = self.cut;
        let (whole, mut groups) = (self.groups[group][0], self.groups.clone());
        let [mut a_copy, mut b_copy] = [(A, [M, K]), (B, [K, N])]
            .map(|(array, sides)| Packer::new(array, self.dtype, sides.map(|side| &self.groups[side])));
        for task in tasks {
            let (mut offsets, piece) = (offsets_at(&self.batch, task / self.pieces()), task % self.pieces());
            whole.advance(&mut offsets, piece * piece_len);
            groups[group][0].len = piece_len.min(whole.len - piece * piece_len);
            if group == K {
                offsets[C] += (piece * count) as isize;
            }
            let start = |array: usize| arrays[array].at(offsets[array] * self.dtype.size_in_bytes() as isize);
            let sizes = groups.each_ref().map(|group| steps(group));
            let row_stride = groups[M].last().map_or(0, |axis| axis.strides[C]);
            // SAFETY: the axes follow the arrays' layouts, and each task has its own part of the result.
            unsafe {
                let a = a_copy.matrix(start(A), [&groups[M], &groups[K]])?;
                let b = b_copy.matrix(start(B), [&groups[K], &groups[N]])?;
                matmul(self.dtype, sizes, Matrix::new(start(C), [row_stride, 1]), a, b, false);
            }
        }
        Ok(())
    }
}

/// Cuts the longest side, if threads or accuracy need it. It depends on sizes alone.
fn choose_cut(groups: &[Axes<3>; 3], batch: usize) -> (usize, usize) {
    let sizes @ [m, n, k] = groups.each_ref().map(|group| steps(group));
    let group = if k >= 4 * m.max(n) || (k > MAX_SUM && m.min(n) == 1) { K } else { usize::from(n > m) };
    let (size, outermost) = (sizes[group], groups[group][0].len);
    let is_worth_sharing = (m * n).saturating_mul(k + 8) + 8 * k * (m + n) >= 1 << 19;
    let shares = if is_worth_sharing { (size / (2 * AMPLE)).max(2).next_power_of_two() } else { 1 };
    let mut pieces = shares.min(ENOUGH_TASKS.div_ceil(batch));
    if group == K {
        pieces = pieces.max(k.div_ceil(MAX_SUM));
    }
    let len = outermost.div_ceil(pieces);
    (group, if size == outermost { len.next_multiple_of(16) } else { len })
}

/// Shows one operand as a matrix, copying it if need be.
struct Packer {
    array: usize,
    dtype: DType,
    /// The operand's own strides, if they make a matrix that is quick to read.
    strides: Option<[isize; 2]>,
    /// The last copy, with where it came from and its sizes.
    held: Option<(Buffer, (*const u8, [usize; 2]))>,
}

/// The loops of one array along each side of its matrix, and the innermost of each.
fn own_axes(array: usize, sides: [&Axes<3>; 2]) -> ([Axes<1>; 2], [Axis<1>; 2]) {
    let own = sides.map(|side| merged(side.iter().map(|x| Axis { len: x.len, strides: [x.strides[array]] })));
    let innermost = own.each_ref().map(|side| side.last().copied().unwrap_or(Axis::UNIT));
    (own, innermost)
}

impl Packer {
    fn new(array: usize, dtype: DType, sides: [&Axes<3>; 2]) -> Self {
        let (own, innermost) = own_axes(array, sides);
        let strides = innermost.map(|axis| axis.strides[0]);
        let is_matrix = own.iter().all(|side| side.len() <= 1) && strides.contains(&1);
        Self { array, dtype, strides: is_matrix.then_some(strides), held: None }
    }

    /// # Safety
    /// From `start` on, the axes lie within the operand.
    unsafe fn matrix(&mut self, start: *const u8, sides: [&Axes<3>; 2]) -> Result<Matrix> {
        if let Some(strides) = self.strides {
            return Ok(Matrix::new(start, strides));
        }
        let (own, innermost) = own_axes(self.array, sides);
        // The side that can be copied in the longest runs goes inside.
        let runs = innermost.map(|axis| (axis.len.min(SHORT), Reverse(axis.strides[0].abs()), axis.len));
        let inner = usize::from(runs[1] >= runs[0]);
        let sizes = sides.map(|side| steps(side));
        let buffer = match self.held.take() {
            Some((buffer, source)) if source == (start, sizes) => buffer,
            // SAFETY: the caller vouches for the axes.
            _ => unsafe { pack(self.dtype, start, own[1 - inner].iter().chain(&own[inner])) }?,
        };
        let strides = [0, 1].map(|side| if side == inner { 1 } else { sizes[inner] as isize });
        Ok(Matrix::new(self.held.insert((buffer, (start, sizes))).0.as_ptr(), strides))
    }
}

/// Copies what these axes show, in their order.
unsafe fn pack<'a>(
    dtype: DType,
    start: *const u8,
    axes: impl DoubleEndedIterator<Item = &'a Axis<1>>,
) -> Result<Buffer> {
    let (mut count, mut walk) = (1, Axes::new());
    for &Axis { len, strides: [stride] } in axes.rev() {
        walk.push(Axis { len, strides: [count as isize, stride] });
        count *= len;
    }
    let buffer = Buffer::new(count, dtype.size_in_bytes())?;
    for block in Blocks::new(quickest(walk), count).iter() {
        // SAFETY: the caller vouches for the axes, and the buffer has room for what they show.
        unsafe { mover(dtype, Combine::Set)(buffer.as_ptr(), start, &block) };
    }
    Ok(buffer)
}
