//! Elements as bytes, and back.

use std::io::{Read, Write};

use half::{bf16, f16};
use ndarray::{ArrayViewD, ShapeBuilder};
use num_complex::{Complex, Complex32, Complex64};

use super::file::read_error;
use crate::cpu::Array;
use crate::error::{Error, ErrorKind, Result, error, reserve};
use crate::ir::{DType, Element, Shape, Size, element_count};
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

    pub fn read(&self, reader: &mut dyn Read) -> Result<Tensor> {
        macro_rules! widen {
            ($From:ty => $To:ty) => {
                self.convert(reader, |bytes| Some(<$To>::from(<$From>::from_le_bytes(bytes))))
            };
        }
        match self.stored {
            Stored::Bool => self.convert(reader, |[byte]| Some(byte != 0)),
            Stored::I8 => widen!(i8 => i64),
            Stored::I16 => widen!(i16 => i64),
            Stored::I32 => widen!(i32 => i64),
            Stored::I64 => widen!(i64 => i64),
            Stored::U8 => widen!(u8 => i64),
            Stored::U16 => widen!(u16 => i64),
            Stored::U32 => widen!(u32 => i64),
            Stored::U64 => self.convert(reader, |bytes| i64::try_from(u64::from_le_bytes(bytes)).ok()),
            Stored::F16 => widen!(f16 => f32),
            Stored::BF16 => widen!(bf16 => f32),
            Stored::F32 => widen!(f32 => f32),
            Stored::F64 => widen!(f64 => f64),
            Stored::C64 => self.convert(reader, |bytes: [u8; 8]| Some(self.paired(&bytes, f32::from_le_bytes))),
            Stored::C128 => self.convert(reader, |bytes: [u8; 16]| Some(self.paired(&bytes, f64::from_le_bytes))),
        }
    }

    /// Reversing the bytes of a big-endian number has also swapped its parts.
    fn paired<T, const WIDTH: usize>(&self, bytes: &[u8], decode: fn([u8; WIDTH]) -> T) -> Complex<T> {
        let (parts, re) = (bytes.as_chunks().0, usize::from(self.big_endian));
        Complex::new(decode(parts[re]), decode(parts[1 - re]))
    }

    /// Memory grows with the data that arrives, since an archive can lie about how much it holds.
    fn convert<T: Element, const WIDTH: usize>(
        &self,
        reader: &mut dyn Read,
        decode: impl Fn([u8; WIDTH]) -> Option<T>,
    ) -> Result<Tensor> {
        let count = self.count()?;
        let (mut elements, mut buffer) = (Vec::new(), vec![[0; WIDTH]; count.min(CHUNK)]);
        while elements.len() < count {
            let chunk = &mut buffer[..CHUNK.min(count - elements.len())];
            reader.read_exact(chunk.as_flattened_mut()).map_err(read_error)?;
            reserve(&mut elements, chunk.len())?;
            for bytes in chunk {
                if self.big_endian {
                    bytes.reverse();
                }
                let too_large = || error!(Format, "the u64 at position {} does not fit an i64", elements.len());
                elements.push(decode(*bytes).ok_or_else(too_large)?);
            }
        }
        self.arrange(elements)
    }

    fn arrange<T: Element>(&self, mut elements: Vec<T>) -> Result<Tensor> {
        if self.column_major {
            let stored = std::mem::take(&mut elements);
            let view = ArrayViewD::from_shape(self.shape.clone().f(), &stored);
            reserve(&mut elements, stored.len())?;
            elements.extend(view.map_err(|error| error!(Format, "{error}"))?);
        }
        elements.shrink_to_fit();
        Ok(Tensor::from_array(Array::from_vec(elements, &self.shape)))
    }
}

/// For a dtype that a format lacks.
pub(super) fn not_stored(dtype: DType) -> Error {
    error!(Format, "the format has no {dtype}; convert with `to_dtype`")
}

/// Writes the elements in the layout [`Layout::plain`].
pub(super) fn write_elements(array: &Array, writer: &mut dyn Write) -> Result<()> {
    fn write<T: Element, const WIDTH: usize>(
        array: &Array,
        writer: &mut dyn Write,
        encode: impl Fn(T) -> [u8; WIDTH],
    ) -> Result<()> {
        for chunk in array.to_vec::<T>()?.chunks(CHUNK) {
            let bytes: Vec<_> = chunk.iter().copied().map(&encode).collect();
            writer.write_all(bytes.as_flattened())?;
        }
        Ok(())
    }
    match array.dtype() {
        DType::Bool => write(array, writer, |flag: bool| [u8::from(flag)]),
        DType::I64 => write(array, writer, i64::to_le_bytes),
        DType::F32 => write(array, writer, f32::to_le_bytes),
        DType::F64 => write(array, writer, f64::to_le_bytes),
        DType::C64 => write::<_, 8>(array, writer, |z: Complex32| bytemuck::cast([z.re, z.im].map(f32::to_le_bytes))),
        DType::C128 => write::<_, 16>(array, writer, |z: Complex64| bytemuck::cast([z.re, z.im].map(f64::to_le_bytes))),
        other => Err(not_stored(other)),
    }
}
