//! Padding that repeats a tensor's own entries.

use super::operation;
use crate::error::require;
use crate::ir::{Shape, Size};
use crate::tensor::{Tensor, composite};

impl Tensor {
    /// As [`pad`](Self::pad), with the mirror image of the entries next to each edge. The edge is not repeated.
    ///
    /// # Panics
    /// Unless the widths are pairs for existing dimensions, and each is less than the size of its dimension.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1, 2, 3].pad_reflect([2, 1]), tensor![3, 2, 1, 2, 3, 2]);
    /// ```
    #[track_caller]
    pub fn pad_reflect(&self, widths: impl AsRef<[usize]>) -> Self {
        self.bordered("pad_reflect", widths.as_ref(), |x, dim, width, is_before| {
            let size = x.size(dim);
            require!(!(width + 1).exceeds(size), Value, "a width of {width} needs more than {size} entries");
            x.narrow(dim, if is_before { Size::ONE } else { size - width - 1 }, width).flip(dim)
        })
    }

    /// As [`pad`](Self::pad), with copies of each edge.
    ///
    /// # Panics
    /// Unless the widths are pairs for existing dimensions; if one that is padded is empty.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1, 2, 3].pad_replicate([2, 1]), tensor![1, 1, 1, 2, 3, 3]);
    /// ```
    #[track_caller]
    pub fn pad_replicate(&self, widths: impl AsRef<[usize]>) -> Self {
        self.bordered("pad_replicate", widths.as_ref(), |x, dim, width, is_before| {
            let mut shape = Shape::from_slice(x.sizes());
            require!(shape[dim] != 0, Value, "dimension {dim} is empty, so it has no edge");
            shape[dim] = width;
            x.narrow(dim, if is_before { 0 } else { -1 }, 1).expand(shape)
        })
    }

    /// As [`pad`](Self::pad), with the entries from the opposite end, as on a periodic grid.
    ///
    /// # Panics
    /// Unless the widths are pairs for existing dimensions, and none is more than the size of its dimension.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1, 2, 3].pad_circular([2, 1]), tensor![2, 3, 1, 2, 3, 1]);
    /// ```
    #[track_caller]
    pub fn pad_circular(&self, widths: impl AsRef<[usize]>) -> Self {
        self.bordered("pad_circular", widths.as_ref(), |x, dim, width, is_before| {
            let size = x.size(dim);
            require!(!width.exceeds(size), Value, "a width of {width} is more than the {size} entries");
            x.narrow(dim, if is_before { size - width } else { Size::ZERO }, width)
        })
    }

    /// `border` takes a tensor, a dimension, a width that is not 0, and whether the border comes first.
    #[track_caller]
    fn bordered(&self, name: &'static str, widths: &[usize], border: fn(&Self, usize, Size, bool) -> Self) -> Self {
        operation(name, &[self], || {
            let (pairs, unpaired) = widths.as_chunks();
            require!(unpaired.is_empty(), Value, "the widths {widths:?} are not in pairs");
            require!(pairs.len() <= self.ndim(), Shape, "the widths {widths:?} are for more dimensions than there are");
            composite([self], (pairs.to_vec(), border), |[x], (pairs, border)| {
                (0..x.ndim()).rev().zip(pairs).fold(x.clone(), |x, (dim, &[before, after])| {
                    let side = |width: usize, is_before| (width > 0).then(|| border(&x, dim, width.into(), is_before));
                    let parts = [side(before, true), Some(x.clone()), side(after, false)];
                    Self::cat(&parts.into_iter().flatten().collect::<Vec<_>>(), dim)
                })
            })
        })
    }
}
