//! Elements as bytes, and back.

use std::io::{Read, Write};

use half::{bf16, f16};

use super::file::read_error;
use crate::cpu::Array;
use crate::error::{Error, ErrorKind, Result, error};
use crate::ir::{self, DType, Dims, Element, Shape, Size, element_count};
use crate::tensor::Tensor;

/// The type of a stored element.
#[derive(Clone, Copy)]
pub(super) enum Stored {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    BF16,
    F32,
    F64,
    C64,
    C128,
}

impl Stored {
    fn width(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 | Self::C64 => 8,
            Self::C128 => 16,
        }
    }
}

impl TryFrom<DType> for Stored {
    type Error = Error;

    fn try_from(dtype: DType) -> Result<Self> {
        Ok(match dtype {
            DType::Bool => Self::Bool,
            DType::I64 => Self::I64,
            DType::F32 => Self::F32,
            DType::F64 => Self::F64,
            DType::C64 => Self::C64,
            DType::C128 => Self::C128,
            other => return Err(not_stored(other)),
        })
    }
}

/// How an array lies in a file.
pub(super) struct Layout {
    pub stored: Stored,
    pub shape: Vec<usize>,
    pub big_endian: bool,
    pub column_major: bool,
}

/// How many elements are converted at a time.
const CHUNK: usize = 1 << 13;

impl Layout {
    /// Little-endian and row-major, as everything is written.
    pub fn plain(stored: Stored, shape: &[usize]) -> Self {
        Self { stored, shape: shape.to_vec(), big_endian: false, column_major: false }
    }

    fn count(&self) -> Result<usize> {
        let shape = self.shape.iter().map(|&length| Size::new(length)).collect::<Result<Shape>>();
        let count = shape.and_then(|shape| element_count(&shape));
        Ok(count.map_err(|error| error.with_kind(ErrorKind::Format))?.get().unwrap_or_default())
    }

    pub fn bytes(&self) -> Result<u128> {
        Ok(self.count()? as u128 * self.stored.width() as u128)
    }

    /// The caller has made sure that the file could hold so many elements, since their memory is taken at once.
    pub fn read(&self, reader: &mut dyn Read) -> Result<Tensor> {
        macro_rules! widen {
            ($From:ty => $To:ty) => {
                self.convert(reader, 1, |bytes| Some(<$To>::from(<$From>::from_le_bytes(bytes))))
            };
        }
        let line = match self.stored {
            Stored::Bool => self.as_stored(reader, DType::Bool),
            Stored::I8 => widen!(i8 => i64),
            Stored::I16 => widen!(i16 => i64),
            Stored::I32 => widen!(i32 => i64),
            Stored::I64 => self.as_stored(reader, DType::I64),
            Stored::U8 => widen!(u8 => i64),
            Stored::U16 => widen!(u16 => i64),
            Stored::U32 => widen!(u32 => i64),
            Stored::U64 => self.convert(reader, 1, |bytes| i64::try_from(u64::from_le_bytes(bytes)).ok()),
            Stored::F16 => widen!(f16 => f32),
            Stored::BF16 => widen!(bf16 => f32),
            Stored::F32 => self.as_stored(reader, DType::F32),
            Stored::F64 => self.as_stored(reader, DType::F64),
            Stored::C64 => self.convert(reader, 2, |bytes| Some(f32::from_le_bytes(bytes))),
            Stored::C128 => self.convert(reader, 2, |bytes| Some(f64::from_le_bytes(bytes))),
        }?;
        let parts = line.parts().iter().map(|part| part.with_layout(self.places()));
        Ok(Tensor::from_array(Array::joined(parts, [line.dtype()].into_iter()).next().expect("it has its parts")))
    }

    /// Where each element lies in the line that the file holds.
    fn places(&self) -> ir::Layout {
        if !self.column_major {
            return ir::Layout::row_major(&self.shape);
        }
        let reversed: Dims = (0..self.shape.len()).rev().collect();
        ir::Layout::row_major(&self.shape.iter().rev().copied().collect::<Dims>()).permute(&reversed)
    }

    /// Reads straight into the array's memory.
    fn as_stored(&self, reader: &mut dyn Read, dtype: DType) -> Result<Array> {
        Array::from_bytes(dtype, self.count()?, |bytes| {
            reader.read_exact(bytes).map_err(read_error)?;
            if self.big_endian != cfg!(target_endian = "big") {
                bytes.chunks_exact_mut(dtype.size_in_bytes()).for_each(<[u8]>::reverse);
            }
            Ok(())
        })
    }

    /// For elements of one or two `parts`, each of which is `WIDTH` bytes.
    fn convert<T: Element, const WIDTH: usize>(
        &self,
        reader: &mut dyn Read,
        parts: usize,
        decode: impl Fn([u8; WIDTH]) -> Option<T>,
    ) -> Result<Array> {
        let count = self.count()?;
        let mut lines = (0..parts).map(|_| Array::unfilled(T::DTYPE, &[count])).collect::<Result<Vec<_>>>()?;
        let mut buffer = vec![[0; WIDTH]; parts * count.min(CHUNK)];
        for start in (0..count).step_by(CHUNK) {
            let chunk = &mut buffer[..parts * CHUNK.min(count - start)];
            reader.read_exact(chunk.as_flattened_mut()).map_err(read_error)?;
            if self.big_endian {
                chunk.iter_mut().for_each(|bytes| bytes.reverse());
            }
            for (part, line) in lines.iter_mut().enumerate() {
                let places = (start..).zip(&mut line.as_mut_slice()[start..]);
                for ((at, place), element) in places.zip(chunk.chunks_exact(parts)) {
                    let too_large = || error!(Format, "the u64 at position {at} does not fit an i64");
                    *place = decode(element[part]).ok_or_else(too_large)?;
                }
            }
        }
        Ok(<[Array; 2]>::try_from(lines).map_or_else(|mut only| only.remove(0), Array::from_parts))
    }
}

/// For a dtype that a format lacks.
pub(super) fn not_stored(dtype: DType) -> Error {
    error!(Format, "the format has no {dtype}; convert with `to_dtype`")
}

/// Writes the elements in the layout [`Layout::plain`].
pub(super) fn write_elements(array: &Array, writer: &mut dyn Write) -> Result<()> {
    Stored::try_from(array.dtype())?;
    let parts = array.parts().iter().map(Array::row_major).collect::<Result<Vec<_>>>()?;
    let width = parts[0].dtype().size_in_bytes();
    if let [only] = &parts[..]
        && cfg!(target_endian = "little")
    {
        return Ok(writer.write_all(only.as_bytes())?);
    }
    let (count, mut bytes) = (parts[0].layout().count(), Vec::new());
    for start in (0..count).step_by(CHUNK) {
        bytes.clear();
        for at in start..count.min(start + CHUNK) {
            parts.iter().for_each(|part| bytes.extend_from_slice(&part.as_bytes()[at * width..][..width]));
        }
        if cfg!(target_endian = "big") {
            bytes.chunks_exact_mut(width).for_each(<[u8]>::reverse);
        }
        writer.write_all(&bytes)?;
    }
    Ok(())
}
