//! The failures that depend on data, as values.

/// Why an operation or a reader failed, where that depends on the data and a program might recover.
/// [`Error::cause`](super::Error::cause) gives it.
///
/// ```
/// use gradstack::{Cause, prelude::*};
///
/// let error = catch(|| tensor![[[1.0]], [[-1.0]]].cholesky()).unwrap_err();
/// assert!(matches!(error.cause(), Some(Cause::NotPositiveDefinite { place, .. }) if place == &[1]));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// A solve met a pivot of 0.
    #[error("{}the matrix is singular; `lstsq` and `pinv` take such matrices", in_batch(.place))]
    #[non_exhaustive]
    Singular {
        /// The first such matrix of the batch.
        place: Vec<usize>,
    },
    /// A matrix has no Cholesky factor.
    #[error("{}the matrix is not positive definite; if by rounding, add a little to its diagonal", in_batch(.place))]
    #[non_exhaustive]
    NotPositiveDefinite {
        /// The first such matrix of the batch.
        place: Vec<usize>,
    },
    /// The iteration of `svd` or `eigh` did not end.
    #[error("{}the singular values or eigenvalues did not converge", in_batch(.place))]
    #[non_exhaustive]
    NoConvergence {
        /// The first such matrix of the batch.
        place: Vec<usize>,
    },
    /// A tensor of indices has an entry that is negative or too large.
    #[error("index {index} is out of range for dimension {dim}, of size {size}")]
    #[non_exhaustive]
    IndexOutOfRange {
        /// The first such entry.
        index: i64,
        /// The dimension that it points into.
        dim: usize,
        /// The size of that dimension.
        size: usize,
    },
    /// An integer remainder by 0.
    #[error("an integer divisor is 0")]
    ZeroDivisor,
    /// The system has no room for a result.
    #[error("cannot allocate {count} elements of {size} bytes each")]
    #[non_exhaustive]
    OutOfMemory {
        /// The number of elements.
        count: usize,
        /// The bytes of each.
        size: usize,
    },
    /// A file of arrays ends before its data does.
    #[error("the file is cut off")]
    CutOff,
    /// A NumPy file holds elements for which there is no dtype.
    #[error("it holds {contents} (dtype {dtype:?}); save booleans, integers or floats of up to 64 bits")]
    #[non_exhaustive]
    UnsupportedElements {
        /// What they are, in words.
        contents: &'static str,
        /// NumPy's code for them.
        dtype: String,
    },
}

impl Cause {
    #[doc(hidden)]
    pub fn unsupported_elements(contents: &'static str, dtype: &str) -> Self {
        Self::UnsupportedElements { contents, dtype: dtype.into() }
    }
}

fn in_batch(place: &[usize]) -> String {
    if place.is_empty() { String::new() } else { format!("at {place:?} of the batch: ") }
}
