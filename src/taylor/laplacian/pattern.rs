//! Which inputs each entry of a tensor may depend on. It is known from the operations alone, without data.

use std::borrow::Cow;

use ndarray::{ArrayD, ArrayViewD, Axis, Slice};

use crate::cpu;
use crate::error::{OrRaise, reserve};
use crate::ir::{Primitive, known};
use crate::tensor::{Tensor, result_types};

/// A slot without an input. It sorts last.
const EMPTY: i64 = i64::MAX;

/// For each entry, a row of slots along one more last dimension, with its inputs in ascending order. A dimension of
/// the tensor along which the rows are equal has size 1 here.
#[derive(Clone)]
pub(super) struct Pattern(ArrayD<i64>);

/// `table`, with size 1 in each dimension but the last along which it repeats itself.
fn compact(mut table: ArrayViewD<i64>) -> ArrayD<i64> {
    for axis in (0..table.ndim() - 1).map(Axis) {
        if table.axis_iter(axis).skip(1).all(|part| part == table.index_axis(axis, 0)) {
            table.slice_axis_inplace(axis, Slice::from(..1));
        }
    }
    table.as_standard_layout().into_owned()
}

fn joint_shape(a: &[usize], b: &[usize]) -> Vec<usize> {
    a.iter().zip(b).map(|(&a, &b)| a.max(b)).collect()
}

/// The first of `items`, one for each entry of `shape`. A broadcast tensor may have more entries than fit in memory.
fn listed<T>(shape: &[usize], items: impl IntoIterator<Item = T>) -> Vec<T> {
    let (count, mut list) = (shape.iter().copied().fold(1, usize::saturating_mul), vec![]);
    reserve(&mut list, count).or_raise();
    list.extend(items.into_iter().take(count));
    list
}

fn table(shape: &[usize], width: usize, slots: impl IntoIterator<Item = i64>) -> ArrayD<i64> {
    let shape = [shape, &[width]].concat();
    let slots = listed(&shape, slots);
    ArrayD::from_shape_vec(shape, slots).expect("each entry has a row")
}

/// For each entry of `shape` in order, the number of the entry of `from` that is broadcast to it.
fn sources(from: &[usize], shape: &[usize]) -> Vec<usize> {
    let numbers = ArrayD::from_shape_vec(from, listed(from, 0..)).expect("each entry has one");
    listed(shape, numbers.broadcast(shape).expect("the shapes broadcast").iter().copied())
}

impl Pattern {
    /// Each entry is an input of its own, counting from `first`.
    pub fn identity(shape: &[usize], first: usize) -> Self {
        Self(table(shape, 1, first as i64..))
    }

    /// Each entry has all of `count` inputs.
    pub fn full(rank: usize, count: usize) -> Self {
        Self(table(&vec![1; rank], count, 0..))
    }

    fn from_rows(shape: &[usize], width: usize, rows: &[&[i64]]) -> Self {
        let slots = rows.iter().flat_map(|row| row.iter().copied().chain(std::iter::repeat(EMPTY)).take(width));
        Self(compact(table(shape, width, slots).view()))
    }

    pub fn shape(&self) -> &[usize] {
        &self.0.shape()[..self.0.ndim() - 1]
    }

    /// The number of slots of an entry.
    pub fn width(&self) -> usize {
        self.0.shape()[self.0.ndim() - 1]
    }

    /// The slots of the entry with this number.
    fn row(&self, entry: usize) -> &[i64] {
        &self.0.as_slice().expect("a table is in row-major order")[entry * self.width()..][..self.width()]
    }

    /// Dimension `i` becomes what was `from[i]`, or is new. Those that are left out have size 1.
    pub fn rearranged(&self, from: &[Option<usize>]) -> Self {
        let rank = self.shape().len();
        let dropped = (0..rank).filter(|&dim| !from.contains(&Some(dim)));
        let order: Vec<_> = from.iter().flatten().copied().chain(dropped).chain([rank]).collect();
        let shape: Vec<_> = from.iter().map(|dim| dim.map_or(1, |dim| self.shape()[dim])).collect();
        Self(table(&shape, self.width(), self.0.view().permuted_axes(order).iter().copied()))
    }

    /// With more dimensions in front, as broadcasting adds them.
    pub fn at_rank(&self, rank: usize) -> Self {
        let added = rank - self.shape().len();
        self.rearranged(&(0..rank).map(|dim| dim.checked_sub(added)).collect::<Vec<_>>())
    }

    /// The inputs that an entry has in any of the `patterns`, anywhere along the `merged` dimensions.
    pub fn union(patterns: &[&Self], merged: &[usize]) -> Self {
        let whole = patterns.iter().fold(patterns[0].shape().to_vec(), |shape, next| joint_shape(&shape, next.shape()));
        let shape: Vec<_> = (0..whole.len()).map(|dim| if merged.contains(&dim) { 1 } else { whole[dim] }).collect();
        let (mut rows, targets) = (listed(&shape, std::iter::repeat_with(Vec::new)), sources(&shape, &whole));
        for pattern in patterns {
            for (&target, entry) in targets.iter().zip(sources(pattern.shape(), &whole)) {
                reserve(&mut rows[target], pattern.width()).or_raise();
                rows[target].extend(pattern.row(entry).iter().filter(|&&input| input != EMPTY));
            }
        }
        for row in &mut rows {
            row.sort_unstable();
            row.dedup();
        }
        let width = rows.iter().map(Vec::len).fold(1, usize::max);
        Self::from_rows(&shape, width, &listed(&shape, rows.iter().map(Vec::as_slice)))
    }

    /// For each slot, the slot of the same entry of `target` that has its input, with the slots along dimension 0.
    /// An empty slot stays where it is, if it can.
    pub fn places_in(&self, target: &Self) -> ArrayD<i64> {
        let shape = joint_shape(self.shape(), target.shape());
        let entries = sources(self.shape(), &shape).into_iter().zip(sources(target.shape(), &shape));
        let places = entries.flat_map(|(own, wider)| {
            self.row(own).iter().enumerate().map(move |(slot, input)| match *input {
                EMPTY => slot.min(target.width() - 1) as i64,
                _ => target.row(wider).binary_search(input).expect("the target has every input") as i64,
            })
        });
        let places = compact(table(&shape, self.width(), places).view());
        places.permuted_axes(std::iter::once(shape.len()).chain(0..shape.len()).collect::<Vec<_>>())
    }

    /// The pattern of the result of a primitive that only moves the entries of its operands. It runs on their
    /// numbers. An operand without a pattern is a constant, or else an index, which must have data.
    pub fn moved(primitive: &Primitive, operands: &[Tensor], patterns: &[Option<&Self>]) -> Option<Self> {
        let mut rows: Vec<&[i64]> = vec![&[]];
        let numbered = operands.iter().zip(patterns).map(|(operand, pattern)| {
            if operand.dtype() != operands[0].dtype() {
                return Some(Tensor::from_array(operand.on_host()?.clone()));
            }
            let (shape, first) = (known(operand.sizes())?, rows.len());
            let numbers = match pattern {
                Some(pattern) => {
                    let count = pattern.shape().iter().product();
                    reserve(&mut rows, count).or_raise();
                    rows.extend((0..count).map(|entry| pattern.row(entry)));
                    listed(shape, sources(pattern.shape(), shape).into_iter().map(|entry| (first + entry) as i64))
                }
                None => listed(shape, std::iter::repeat(0)),
            };
            Tensor::from_vec(numbers, shape).ok()
        });
        let numbered = numbered.collect::<Option<Vec<_>>>()?;
        let mut arrays: Vec<_> = numbered.iter().filter_map(Tensor::on_host).map(Cow::Borrowed).collect();
        let result =
            cpu::run(&primitive.to_pure(), &mut arrays, &result_types(primitive, &numbered).ok()?).ok()?.remove(0);

        let numbers = compact(table(result.shape(), 1, result.to_vec::<i64>().ok()?).view());
        let (shape, width) = (&numbers.shape()[..numbers.ndim() - 1], patterns.iter().flatten().map(|it| it.width()));
        let rows = listed(shape, numbers.iter().map(|&number| rows[number as usize]));
        Some(Self::from_rows(shape, width.max()?, &rows))
    }
}
