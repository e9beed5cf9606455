//! An array in another dtype, or as a Rust vector.

use super::array::Array;
use crate::error::{Result, ensure, with_room};
use crate::ir::{DType, Element};

impl Array {
    /// The elements in row-major order, converted to `T`, which must be complex if they are.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let [re, im] = self.parts() else { return Ok(T::join_all((self.to_real_vec()?, None))) };
        ensure!(T::DTYPE.is_complex(), DType, "cannot read {} as {}", self.dtype(), T::DTYPE);
        Ok(T::join_all((re.to_real_vec()?, Some(im.to_real_vec()?))))
    }

    fn to_real_vec<T: Element>(&self) -> Result<Vec<T>> {
        let mut elements = with_room(self.layout().count())?;
        elements.extend_from_slice(self.row_major_as(T::DTYPE)?.as_slice());
        Ok(elements)
    }

    /// This is not generic, so that its loops are never compiled into a caller's unoptimised build.
    pub(super) fn row_major_as(&self, dtype: DType) -> Result<Self> {
        Ok(self.converted(dtype)?.row_major()?.into_owned())
    }
}
