//! Gathers and scatters. Those over few entries become selections, which can stay in registers.

use smallvec::smallvec;

use super::builder::{Builder, spanning};
use crate::coverage::Event;
use crate::ir::{Comparison, DType, Dims, Scalar};
use crate::program::{Access, Axis, Fold, Kind, Source, Write};
use crate::thresholds::Thresholds;

/// Entry `at` along a dimension, repeated `len` times.
fn repeated(x: &Access, dim: usize, at: usize, len: usize) -> Access {
    let mut entry = x.narrow(dim, at, 1);
    entry.axes[dim] = Axis::broadcast(len);
    entry
}

/// Whether each entry of the index stands for a long row, which is best moved whole.
fn picks_rows(index: &Access, thresholds: &Thresholds) -> bool {
    index.count() > thresholds.tiny * index.distinct_count()
}

impl Builder {
    pub fn gather(&mut self, x: &Access, index: &Access, dim: usize) -> Access {
        let (size, len) = (x.axes[dim].size, index.axes[dim].size);
        let is_short = size <= self.thresholds.tiny
            || (size <= self.thresholds.max_unrolled && !picks_rows(index, &self.thresholds));
        if self.donors.contains(&index.node) {
            return self.gathered(x, index, dim);
        }
        if !is_short {
            let gathered = self.gathered(x, index, dim);
            self.pin(&gathered);
            return gathered;
        }
        Event::GatherSelected.count();
        let index = self.checked(index, size);
        (1..size).fold(repeated(x, dim, 0, len), |found, at| {
            let position = self.number(at as f64, &index);
            let is_here = self.compare(Comparison::Eq, &index, &position);
            self.select(&is_here, &repeated(x, dim, at, len), &found)
        })
    }

    /// A gather that is checked only if its result is used.
    pub fn gathered(&mut self, x: &Access, index: &Access, dim: usize) -> Access {
        let (along, len) = (x.axes[dim], index.axes[dim].size);
        if let Some(Scalar::I64(at @ 0..)) = self.program.scalar(index)
            && (at as usize) < along.size
        {
            return repeated(x, dim, at as usize, len);
        }
        let rows = repeated(x, dim, 0, len);
        spanning(&[&rows, index], rows.axes.len(), |mut args, shape| {
            args[0].axes.push(along);
            self.node(Kind::Gather, self.program.dtype(x), shape, args)
        })
    }

    pub fn scatter(&mut self, [base, index, value]: [&Access; 3], dim: usize, add: bool) -> Access {
        let (size, len, dtype) = (base.axes[dim].size, index.axes[dim].size, self.program.dtype(base));
        let is_cheap_to_read = size <= self.thresholds.max_sum || self.program.scalar(base).is_some();
        if len <= self.thresholds.max_selected_entries && is_cheap_to_read {
            Event::ScatterSelected.count();
            return self.selected([base, index, value], dim, add);
        }
        let accumulator = self.target.accumulator(dtype);
        if add && self.widens(dtype, len) {
            if size / self.thresholds.small_part >= len {
                return self.compacted([base, index, value], dim);
            }
            Event::ScatterWidened.count();
            let [base, value] = [base, value].map(|x| self.cast(x, accumulator));
            let sums = self.scatter([&base, index, &value], dim, add);
            return self.cast(&sums, dtype);
        }
        self.scattered([base, index, value], dim, add)
    }

    fn widens(&self, dtype: DType, terms: usize) -> bool {
        dtype.is_float() && self.target.accumulator(dtype) != dtype && terms > self.thresholds.max_narrow_scatter
    }

    /// Whether adding these rows would take a wide copy of a large base. The eager kernel first counts the terms of each
    /// place, and mostly needs none.
    pub fn widens_many_rows(&self, [base, index, _]: [&Access; 3], dim: usize) -> bool {
        let (size, len) = (base.axes[dim].size, index.axes[dim].size);
        let repeats_rarely = size / self.thresholds.small_part < len && len <= 2 * size;
        self.target.has_eager_kernels()
            && self.widens(self.program.dtype(base), len)
            && base.count() > self.thresholds.max_widened
            && repeats_rarely
            && picks_rows(index, &self.thresholds)
    }

    /// Adds up the few entries of a scatter in the accumulator, without a wide copy of its large base.
    ///
    /// Those that go to one place choose a leader among them, and are added up in its row. The others' rows are then
    /// neutral, so each place of the base is rounded once.
    fn compacted(&mut self, [base, index, value]: [&Access; 3], dim: usize) -> Access {
        Event::ScatterCompacted.count();
        let distinct = |axis: usize| if axis == dim || index.axes[axis].moves() { index.axes[axis].size } else { 1 };
        let mut shape: Dims = (0..index.axes.len()).map(distinct).collect();
        let places = (0..shape.len()).fold(index.clone(), |index, axis| index.narrow(axis, 0, shape[axis]));
        let positions = self.positions(DType::I64, &shape, dim);
        shape[dim] = base.axes[dim].size;
        let table = self.push(Kind::Undef, DType::I64, &shape, smallvec![]);
        let table = self.scattered([&table, &places, &positions], dim, false);
        let leaders = self.gathered(&table, &places, dim).expand(&index.shape());

        let dtype = self.program.dtype(base);
        let terms = self.cast(value, self.target.accumulator(dtype));
        let nothing = self.number(-0.0, &terms);
        let totals = self.scattered([&nothing, &leaders, &terms], dim, true);
        let totals = self.cast(&totals, dtype);
        self.scattered([base, index, &totals], dim, true)
    }

    fn scattered(&mut self, [base, index, value]: [&Access; 3], dim: usize, add: bool) -> Access {
        let (len, dtype) = (index.axes[dim].size, self.program.dtype(base));
        let whole = Access::whole(0, &base.shape());
        let (mut value, mut index) = (value.squeeze(), index.squeeze());
        // The order of additions is free, so they can follow the axes that the value had before they were merged.
        if let Some(shape) = self.shape_before_merging(&value).filter(|_| add) {
            [value, index] = [value, index].map(|x| self.resolved(x.reshape(&shape).expect("it only splits axes")));
        }
        let mut place = repeated(&whole, dim, 0, len).reshape(&value.shape()).expect("it only splits axes");
        place.axes.push(whole.axes[dim]);
        let kind = Kind::Update(Box::new(Write { place, add, source: Source::Indexed }));
        let scattered = self.node(kind, dtype, &base.shape(), smallvec![base.squeeze(), value, index]);
        self.pin(&scattered);
        scattered
    }

    fn selected(&mut self, [base, index, value]: [&Access; 3], dim: usize, add: bool) -> Access {
        let (size, addition) = (base.axes[dim].size, Fold::addition(self.program.dtype(base)).binary());
        let (index, positions) = (self.checked(index, size), self.positions(DType::I64, &base.shape(), dim));
        (0..index.axes[dim].size).fold(base.clone(), |old, at| {
            let is_here = self.compare(Comparison::Eq, &repeated(&index, dim, at, size), &positions);
            let entry = repeated(value, dim, at, size);
            let new = if add { self.binary(addition, &old, &entry) } else { entry };
            self.select(&is_here, &new, &old)
        })
    }

    fn checked(&mut self, index: &Access, size: usize) -> Access {
        let checked = self.assume_between(-1.0, index, size as f64);
        self.pin(&checked);
        checked
    }
}
