//! Gathers and scatters over few entries become comparisons and selections, which fuse.

use super::unroll::LONGEST_UNROLLED;
use crate::compile::access::{Access, Axis};
use crate::compile::builder::Builder;
use crate::error::Result;
use crate::ir::{Binary, Combine, Comparison, DType};

/// A scatter reads all of its base for each entry, where the eager kernel would write in place.
const MOST_SCATTERED: usize = 4;
const LONGEST_WRITTEN: usize = 64;

/// Entry `at` along a dimension, repeated `len` times.
fn repeated(x: &Access, dim: usize, at: usize, len: usize) -> Access {
    let mut entry = x.narrow(dim, at, 1);
    entry.axes[dim] = Axis::broadcast(len);
    entry
}

impl Builder {
    pub fn gather(&mut self, x: &Access, index: &Access, dim: usize) -> Option<Access> {
        let (size, len) = (x.axes[dim].size, index.axes[dim].size);
        if !self.may_assume() || size > LONGEST_UNROLLED {
            return None;
        }
        let index = self.checked(index, size);
        Some((1..size).fold(repeated(x, dim, 0, len), |found, at| {
            let position = self.number(at as f64, &index);
            let is_here = self.compare(Comparison::Eq, &index, &position);
            self.select(&is_here, &repeated(x, dim, at, len), &found)
        }))
    }

    pub fn scatter(
        &mut self,
        [base, index, source]: [&Access; 3],
        dim: usize,
        combine: Combine,
    ) -> Result<Option<Access>> {
        let (size, len) = (base.axes[dim].size, index.axes[dim].size);
        let is_fresh = self.program.scalar(base).is_some();
        if !self.may_assume() || len > MOST_SCATTERED || (size > LONGEST_WRITTEN && !is_fresh) {
            return Ok(None);
        }
        let index = self.checked(index, size);
        let iota = self.iota(size)?;
        let along = |(at, axis): (usize, &Axis)| if at == dim { iota.axes[0] } else { Axis::broadcast(axis.size) };
        let positions = iota.with_axes(base.axes.iter().enumerate().map(along));
        Ok(Some((0..len).fold(base.clone(), |old, at| {
            let is_here = self.compare(Comparison::Eq, &repeated(&index, dim, at, size), &positions);
            let entry = repeated(source, dim, at, size);
            let new = match (combine, self.program.dtype(base)) {
                (Combine::Set, _) => entry,
                (Combine::Add, DType::Bool) => self.binary(Binary::Or, &old, &entry),
                (Combine::Add, _) => self.binary(Binary::Add, &old, &entry),
            };
            self.select(&is_here, &new, &old)
        })))
    }

    fn checked(&mut self, index: &Access, size: usize) -> Access {
        let checked = self.assume_between(-1.0, index, size as f64);
        self.pin_assumption(&checked);
        checked
    }
}
