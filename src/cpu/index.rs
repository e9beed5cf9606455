//! Gather and scatter.

use std::borrow::Cow;

use super::array::Array;
use super::layout::Strides;
use super::number::{Number, with_element};
use super::parallel::{Address, parallel_ranges};
use super::tiles::{Tile, Tiles, axes_of, quickest};
use crate::error::{Result, error};
use crate::ir::Combine;

const TILE: usize = 2048;

/// The first entry of an `i64` array for which `test` holds.
pub(super) fn find_entry(integers: &Array, test: impl Fn(i64) -> bool) -> Result<Option<i64>> {
    let distinct = integers.with_layout(integers.layout().without_repeats());
    Ok(distinct.row_major()?.as_slice().iter().copied().find(|&entry| test(entry)))
}

fn check(index: &Array, dim: usize, size: usize) -> Result<()> {
    match find_entry(index, |entry| !usize::try_from(entry).is_ok_and(|entry| entry < size))? {
        Some(entry) => Err(error!(Index, "index {entry} is out of range for dimension {dim}, of size {size}")),
        None => Ok(()),
    }
}

/// A walk over an index, the array of its shape, and the array that it points into, in that order.
struct Walk {
    tiles: Tiles<3>,
    index: Address<i64>,
    /// How far the array that is pointed into moves for each unit of the index.
    step: isize,
}

impl Walk {
    fn new(index: &Array, alongside: &Array, indexed: &Array, dim: usize) -> Self {
        let mut strides = Strides::from_slice(&indexed.layout().strides);
        let step = std::mem::take(&mut strides[dim]);
        let axes = axes_of(index.shape(), [&index.layout().strides, &alongside.layout().strides, &strides]);
        Self { tiles: Tiles::new(quickest(axes), TILE), index: Address::new(index.as_ptr().cast()), step }
    }

    /// Calls `visit` with the offsets in the two arrays, for each entry of a tile, in ascending order.
    #[inline(always)]
    fn visit(&self, tile: Tile<3>, visit: impl Fn(isize, isize)) {
        // SAFETY: the tile follows the layout of the index, which outlives the walk.
        let pointed = |offset| unsafe { *self.index.at(offset) } as isize * self.step;
        let columns = 0..tile.columns.len as isize;
        for [entry, alongside, indexed] in tile.row_offsets() {
            match tile.columns.strides {
                // One entry moves a whole row, as in `index_select`.
                [0, 1, 1] => {
                    let indexed = indexed + pointed(entry);
                    columns.clone().for_each(|i| visit(alongside + i, indexed + i));
                }
                [a, b, c] => {
                    columns.clone().for_each(|i| visit(alongside + i * b, indexed + i * c + pointed(entry + i * a)));
                }
            }
        }
    }
}

pub(super) fn gather(x: &Array, index: &Array, dim: usize) -> Result<Array> {
    check(index, dim, x.shape()[dim])?;
    let mut result = Array::unfilled(x.dtype(), index.shape())?;
    if result.is_empty() {
        return Ok(result);
    }
    let walk = Walk::new(index, &result, x, dim);
    with_element!(x.dtype(), T => {
        let (to, from) = (Address::new(result.as_mut_ptr().cast::<T>()), Address::new(x.as_ptr().cast::<T>()));
        parallel_ranges(walk.tiles.count(), 2 * walk.tiles.size(), &|range| {
            let (to, from) = (to.get(), from.get());
            for tile in range {
                // SAFETY: the index is in range, and each place of the result is in one tile.
                walk.visit(walk.tiles.get(tile), |place, entry| unsafe { *to.offset(place) = *from.offset(entry) });
            }
        });
    });
    Ok(result)
}

pub(super) fn scatter(
    base: &mut Cow<Array>,
    index: &Array,
    source: &Array,
    dim: usize,
    combine: Combine,
) -> Result<Array> {
    check(index, dim, base.shape()[dim])?;
    let mut result = Array::take_for_writing(base)?;
    if index.is_empty() {
        return Ok(result);
    }
    let walk = Walk::new(index, source, &result, dim);
    with_element!(source.dtype(), T => {
        let (to, from) = (result.as_mut_ptr().cast::<T>(), source.as_ptr().cast::<T>());
        for tile in walk.tiles.iter() {
            // SAFETY: the index is in range, and the result shares its storage with no other array.
            walk.visit(tile, |place, entry| unsafe {
                let (old, new) = (to.offset(entry), *from.offset(place));
                *old = if combine == Combine::Add { (*old).plus(new) } else { new };
            });
        }
    });
    Ok(result)
}
