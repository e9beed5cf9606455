//! Elementwise primitives: choosing the result's layout, and feeding blocks to a [`Kernel`].

mod kernels;
mod small;

pub use kernels::Kernel;
pub use small::run_small;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::mem::MaybeUninit;
use std::ops::Range;

use smallvec::SmallVec;

use super::array::Array;
use super::blocks::{Axes, Axis, Block, Blocks, SHORT, merged};
use super::copy::mover;
use super::parallel::{Address, parallel_ranges};
use crate::error::Result;
use crate::ir::Layout;
use crate::ir::{Combine, DType, Primitive, Scalar, sort_by_key};

/// A block of each operand and of the result fit the first-level cache together.
const BLOCK_BYTES: usize = 8192;
/// Arrays are numbered as the operands are, and the result comes after them.
const RESULT: usize = 3;

/// A dimension of the result, and its loop.
type Dimension = (usize, Axis<4>);

/// Applies `kernel` to operands that broadcast to `shape`.
#[inline]
pub(super) fn map(kernel: Kernel, operands: &mut [Cow<Array>], dtype: DType, shape: &[usize]) -> Result<Array> {
    if shape.contains(&0) {
        return Array::unfilled(dtype, shape);
    }
    if !operands.iter().all(|operand| operand.layout().distinct_count() == 1) {
        return map_strided(kernel, operands, dtype, shape);
    }
    let mut result = Array::full(Scalar::zero(dtype), shape);
    let inputs = std::array::from_fn(|at| operands.get(at).map_or(std::ptr::null(), |x| x.as_ptr()));
    // SAFETY: each array has an element, of the dtype for which the kernel was chosen.
    unsafe { kernel.run(1, result.as_mut_ptr(), inputs) };
    Ok(result)
}

impl Array {
    /// The same values of a real array in another real dtype.
    pub fn converted(&self, dtype: DType) -> Result<Self> {
        match Kernel::of(&Primitive::Cast(dtype), self.dtype()) {
            Some(cast) if dtype != self.dtype() => map(cast, &mut [Cow::Borrowed(self)], dtype, self.shape()),
            _ => Ok(self.clone()),
        }
    }
}

fn map_strided(kernel: Kernel, operands: &mut [Cow<Array>], dtype: DType, shape: &[usize]) -> Result<Array> {
    let (layout, axes) = plan(operands, shape);
    let reused = operands.iter().enumerate().position(|(at, operand)| {
        matches!(operand, Cow::Owned(array) if array.dtype() == dtype && array.owns_storage())
            && operand.storage_bytes() == layout.distinct_count() * dtype.size_in_bytes()
            && axes.iter().all(|axis| axis.strides[at] == axis.strides[RESULT])
    });
    let sources: SmallVec<[Source; 3]> =
        operands.iter().map(|x| Source { start: Address::new(x.as_ptr()), dtype: x.dtype() }).collect();
    // A reused operand has several elements, so they are on the heap, and stay where they are.
    let mut result = match reused {
        Some(at) => operands[at].to_mut().take().into_layout(layout),
        None => Array::unfilled_as(dtype, layout)?,
    };

    let target = Source { start: Address::new(result.as_mut_ptr()), dtype };
    let widest = sources.iter().fold(dtype.size_in_bytes(), |widest, x| widest.max(x.dtype.size_in_bytes()));
    let blocks = Blocks::new(axes, BLOCK_BYTES / widest);
    parallel_ranges(blocks.count(), blocks.size() * kernel.cost, &|range| {
        // SAFETY: the blocks follow the arrays' layouts, and each goes to one task.
        unsafe { map_blocks(kernel, &sources, &target, &blocks, range) };
    });
    Ok(result)
}

/// The result's layout, and the loops over the operands and, last, the result.
#[inline]
pub(super) fn plan(operands: &[Cow<Array>], shape: &[usize]) -> (Layout, Axes<4>) {
    let dimensions = loop_order(operands, shape);
    let layout = Layout::packed(shape, dimensions.iter().map(|&(dim, _)| dim));
    let axes: Axes<4> = merged(dimensions.iter().map(|&(dim, mut axis)| {
        axis.strides[RESULT] = layout.strides[dim];
        axis
    }));
    (layout, axes)
}

/// The dimensions along which the result varies, in the order in which to store them.
///
/// That is the order of the largest operand, unless it would make the innermost loop short. Then a
/// long dimension goes inside, and later operations inherit it: a batch of 3-vectors becomes 3 rows.
fn loop_order(operands: &[Cow<Array>], shape: &[usize]) -> SmallVec<[Dimension; 6]> {
    let stride = |at: usize, dim| operands.get(at).map_or(0, |x| x.layout().broadcast_stride(dim, shape.len()));
    let mut dimensions: SmallVec<[Dimension; 6]> = (shape.iter().enumerate())
        .map(|(dim, &len)| (dim, Axis { len, strides: std::array::from_fn(|at| stride(at, dim)) }))
        .filter(|(_, axis)| axis.strides != [0; 4])
        .collect();

    let mut by_size: SmallVec<[usize; 3]> = (0..operands.len()).collect();
    sort_by_key(&mut by_size, |&at| Reverse(operands[at].layout().distinct_count()));
    let goes_outside = |a: &Axis<4>, b: &Axis<4>| {
        let strides = by_size.iter().map(|&at| (a.strides[at].abs(), b.strides[at].abs()));
        strides.filter(|&(a, b)| a != 0 && b != 0).map(|(a, b)| a > b).next()
    };
    // An insertion sort, since broadcasting leaves some pairs without an order.
    for next in 1..dimensions.len() {
        let orders = (0..next).rev().map(|at| (at, goes_outside(&dimensions[next].1, &dimensions[at].1)));
        let passed = orders.take_while(|&(_, order)| order != Some(false)).filter(|(_, order)| order.is_some());
        if let Some((place, _)) = passed.last() {
            dimensions[place..=next].rotate_right(1);
        }
    }

    let runs = || dimensions.chunk_by(|(_, outer), (_, inner)| outer.continues(inner));
    let len = |run: &[Dimension]| run.iter().map(|(_, axis)| axis.len).product::<usize>();
    if runs().next_back().is_some_and(|run| len(run) < SHORT)
        && let Some((at, long)) = runs().enumerate().max_by_key(|(_, run)| len(run))
        && len(long) >= 4 * SHORT
    {
        let (start, count) = (runs().take(at).map(<[_]>::len).sum::<usize>(), long.len());
        dimensions[start..].rotate_left(count);
    }
    dimensions
}

struct Source {
    start: Address<u8>,
    dtype: DType,
}

impl Source {
    #[inline]
    fn at(&self, offset: isize) -> *mut u8 {
        self.start.at(offset * self.dtype.size_in_bytes() as isize)
    }
}

#[repr(align(64))]
struct Stage([MaybeUninit<u64>; BLOCK_BYTES / 8]);

/// An operand whose block is not adjacent elements, or is about to be overwritten, is staged in a copy.
///
/// # Safety
/// The blocks lie within the arrays, which suit the kernel, and no other thread uses the target's.
unsafe fn map_blocks(kernel: Kernel, sources: &[Source], target: &Source, blocks: &Blocks<4>, range: Range<usize>) {
    let mut stages = [const { Stage([MaybeUninit::uninit(); BLOCK_BYTES / 8]) }; 3];
    let mut staged = [None; 3];
    for index in range {
        let Block { offsets, rows, columns } = blocks.get(index);
        let output = target.at(offsets[RESULT]);
        let mut inputs = [std::ptr::null(); 3];
        for (at, source) in sources.iter().enumerate() {
            let start = source.at(offsets[at]);
            let is_adjacent = columns.strides[at] == 1 && (rows.len == 1 || rows.strides[at] == columns.len as isize);
            if is_adjacent && start != output {
                inputs[at] = start.cast_const();
                continue;
            }
            let stage = stages[at].0.as_mut_ptr().cast::<u8>();
            let contents = Some((start, rows.len, columns.len));
            if std::mem::replace(&mut staged[at], contents) != contents {
                let block = Block {
                    offsets: [0; 2],
                    rows: Axis { len: rows.len, strides: [columns.len as isize, rows.strides[at]] },
                    columns: Axis { len: columns.len, strides: [1, columns.strides[at]] },
                };
                // SAFETY: the stage has room for a block of the widest dtype.
                unsafe { mover(source.dtype, Combine::Set)(stage, start, &block) };
            }
            inputs[at] = stage;
        }
        // SAFETY: the result is packed in the order of the loops, so its block is adjacent elements.
        unsafe { kernel.run(rows.len * columns.len, output, inputs) };
    }
}
