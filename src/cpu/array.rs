//! A strided, copy-on-write array.

use std::sync::Arc;

use crate::error::Result;
use crate::ir::{DType, Dims, Element, Scalar};

#[derive(Clone)]
pub(crate) struct Array {
    dtype: DType,
    shape: Dims,
    data: Arc<Vec<Scalar>>,
}

impl Array {
    pub fn scalar(value: Scalar) -> Self {
        Self { dtype: value.dtype(), shape: Dims::new(), data: Arc::new(vec![value]) }
    }

    /// `data` is row-major, and has as many elements as `shape`.
    pub fn from_vec<T: Element>(data: Vec<T>, shape: &[usize]) -> Self {
        Self {
            dtype: T::DTYPE,
            shape: shape.into(),
            data: Arc::new(data.into_iter().map(T::into_scalar).collect()),
        }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The first element of an array that is not empty.
    pub fn first(&self) -> Scalar {
        self.data[0]
    }

    /// The elements in row-major order, converted to `T`.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        Ok(self.data.iter().map(|&value| T::from_scalar(value)).collect())
    }

    /// Whether a write to this array would need no copy.
    pub fn is_exclusive(&self) -> bool {
        Arc::strong_count(&self.data) == 1
    }

    /// The size of the whole buffer, of which this array may show a part.
    pub fn storage_bytes(&self) -> usize {
        self.data.len() * self.dtype.size_in_bytes()
    }
}
