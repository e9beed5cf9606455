//! Views: ways of reading a tensor's elements under another shape, without computing anything.

use std::fmt;

use smallvec::SmallVec;

use super::size::{Dims, Shape, Size, element_count};
use crate::error::{Result, ensure};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum View {
    /// The same elements in row-major order.
    Reshape(Shape),
    /// Broadcasts to this shape.
    Expand(Shape),
    /// Dimension `i` of the result is dimension `dims[i]` of the operand.
    Permute(Dims),
    /// One cut for each dimension.
    Slice(SmallVec<[SliceDim; 2]>),
    /// `[.., n, n]` to `[.., n]`.
    Diagonal,
    /// Sliding windows over the last k dimensions: `[.., n1..nk]` to `[.., count1..countk, size1..sizek]`.
    Windows(SmallVec<[Window; 2]>),
}

/// What a slice takes of one dimension.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum SliceDim {
    All,
    /// One entry; the dimension goes.
    Index(Size),
    /// The entries `start + i * step` for `i` in `0..len`. `start` means nothing if `len` is 0.
    Range {
        start: Size,
        len: Size,
        step: isize,
    },
}

/// Window `w` holds the entries `w * step + i * dilation` for `i` in `0..size`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub size: usize,
    pub step: usize,
    pub dilation: usize,
}

impl View {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Reshape(_) => "reshape",
            Self::Expand(_) => "expand",
            Self::Permute(_) => "permute",
            Self::Slice(_) => "slice",
            Self::Diagonal => "diagonal",
            Self::Windows(_) => "windows",
        }
    }

    /// Whether an element of the operand can appear more than once in the view.
    pub fn may_overlap(&self) -> bool {
        matches!(self, Self::Expand(_) | Self::Windows(_))
    }

    /// The shape of this view of a tensor of shape `from`.
    pub fn shape(&self, from: &[Size]) -> Result<Shape> {
        match self {
            Self::Reshape(to) => {
                ensure!(element_count(from)? == element_count(to)?, Shape, "cannot reshape {from:?} to {to:?}");
                Ok(to.clone())
            }
            Self::Expand(to) => {
                let fits = from.iter().rev().zip(to.iter().rev()).all(|(&from, &to)| from == to || from == 1);
                ensure!(from.len() <= to.len() && fits, Shape, "cannot expand {from:?} to {to:?}");
                element_count(to)?;
                Ok(to.clone())
            }
            Self::Permute(dims) => {
                let is_permutation = dims.len() == from.len() && (0..from.len()).all(|dim| dims.contains(&dim));
                ensure!(is_permutation, Dim, "{dims:?} does not name each dimension of {from:?} once");
                Ok(dims.iter().map(|&dim| from[dim]).collect())
            }
            Self::Slice(cuts) => {
                ensure!(cuts.len() == from.len(), Shape, "{cuts:?} does not have one entry for each of {from:?}");
                cuts.iter().zip(from).filter_map(|(cut, &size)| cut.size(size).transpose()).collect()
            }
            Self::Diagonal => {
                ensure!(matches!(from, [.., m, n] if m == n), Shape, "{from:?} is not square");
                Ok(from[..from.len() - 1].into())
            }
            Self::Windows(windows) => {
                ensure!(windows.len() <= from.len(), Shape, "{from:?} has fewer dimensions than the windows");
                let (kept, covered) = from.split_at(from.len() - windows.len());
                let counts = windows.iter().zip(covered).map(|(window, &size)| window.count(size));
                let sizes = windows.iter().map(|window| Size::new(window.size));
                let shape = kept.iter().copied().map(Ok).chain(counts).chain(sizes).collect::<Result<Shape>>()?;
                element_count(&shape)?;
                Ok(shape)
            }
        }
    }

    pub fn sizes_mut(&mut self) -> Vec<&mut Size> {
        match self {
            Self::Reshape(shape) | Self::Expand(shape) => shape.iter_mut().collect(),
            Self::Slice(cuts) => cuts.iter_mut().flat_map(SliceDim::sizes_mut).collect(),
            Self::Permute(_) | Self::Diagonal | Self::Windows(_) => vec![],
        }
    }
}

impl SliceDim {
    /// The length of what this takes of a dimension of length `size`, if the dimension stays.
    fn size(&self, size: Size) -> Result<Option<Size>> {
        match *self {
            Self::All => Ok(Some(size)),
            Self::Index(index) => {
                let fits = index.get().zip(size.get()).is_none_or(|(index, size)| index < size);
                ensure!(fits, Index, "index {index} is out of range for size {size}");
                Ok(None)
            }
            Self::Range { start, len, step } => {
                ensure!(step != 0, Value, "the step of a slice cannot be 0");
                if let (Some(start), Some(len @ 1..), Some(size)) = (start.get(), len.get(), size.get()) {
                    let last = start as i128 + (len as i128 - 1) * step as i128;
                    let fits = start < size && (0..size as i128).contains(&last);
                    ensure!(fits, Index, "the entries {start} to {last} are out of range for size {size}");
                }
                Ok(Some(len))
            }
        }
    }

    fn sizes_mut(&mut self) -> Vec<&mut Size> {
        match self {
            Self::All => vec![],
            Self::Index(index) => vec![index],
            Self::Range { start, len, .. } => vec![start, len],
        }
    }
}

impl fmt::Debug for SliceDim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::All => f.write_str(".."),
            Self::Index(index) => write!(f, "{index}"),
            Self::Range { start, len, step: 1 } => write!(f, "{len} from {start}"),
            Self::Range { start, len, step } => write!(f, "{len} from {start} by {step}"),
        }
    }
}

impl Window {
    /// How many windows fit into a dimension of length `size`.
    fn count(&self, size: Size) -> Result<Size> {
        let Self { size: width, step, dilation } = *self;
        ensure!(step > 0 && dilation > 0, Value, "a window's step and dilation must be positive");
        let span = match width.checked_sub(1) {
            Some(gaps) => Size::new(gaps)?.checked_mul(Size::new(dilation)?)?.checked_add(Size::ONE)?,
            None => Size::ZERO,
        };
        ensure!(!span.exceeds(size), Shape, "a window that spans {span} entries does not fit into size {size}");
        let room = size.checked_sub(span)?;
        let steps = room.get().map_or_else(|| room.exact_div(Size::new(step)?), |room| Size::new(room / step))?;
        steps.checked_add(Size::ONE)
    }
}
