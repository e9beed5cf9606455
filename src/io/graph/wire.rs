//! The values that a graph file is made of. Numbers and text are as `postcard` writes them.

use std::sync::Arc;

use num_complex::Complex;
use serde::{Deserialize, Serialize};
use smallvec::{Array, SmallVec};

use super::limits::{Budget, check_entries, check_text};
use crate::error::{Error, Result, error};
use crate::io::elements::not_stored;
use crate::ir::{Combine, DType, Polynomial, Scalar, Size, SliceDim, Symbols, Type, Window};

pub(super) struct Writer {
    pub bytes: Vec<u8>,
    pub budget: Budget,
}

pub(super) struct Reader<'a> {
    pub rest: &'a [u8],
    pub budget: Budget,
}

pub(super) trait Wire: Sized {
    fn put(&self, writer: &mut Writer) -> Result<()>;
    fn take(reader: &mut Reader) -> Result<Self>;
}

impl Writer {
    pub fn new(symbols: Arc<Symbols>) -> Self {
        Self { bytes: Vec::new(), budget: Budget::new(symbols) }
    }

    pub fn put(&mut self, value: &impl Wire) -> Result<()> {
        value.put(self)
    }

    fn put_plain(&mut self, value: &(impl Serialize + ?Sized)) -> Result<()> {
        postcard::to_io(value, &mut self.bytes).map(drop).map_err(|error| error!(Format, "{error}"))
    }

    pub fn put_text(&mut self, text: &str) -> Result<()> {
        check_text(text)?;
        self.put_plain(text)
    }

    fn put_list(&mut self, entries: &[impl Wire]) -> Result<()> {
        check_entries(entries.len())?;
        self.put(&entries.len())?;
        entries.iter().try_for_each(|entry| self.put(entry))
    }
}

impl<'a> Reader<'a> {
    pub fn take<T: Wire>(&mut self) -> Result<T> {
        T::take(self)
    }

    fn take_plain<T: Deserialize<'a>>(&mut self) -> Result<T> {
        let taken = postcard::take_from_bytes(self.rest);
        let (value, rest) = taken.map_err(|error| error!(Format, "the contents are malformed: {error}"))?;
        self.rest = rest;
        Ok(value)
    }

    pub fn take_text(&mut self) -> Result<&'a str> {
        let text = self.take_plain()?;
        check_text(text).map(|()| text)
    }

    fn take_list<T: Wire, L: FromIterator<T>>(&mut self) -> Result<L> {
        let count = self.take()?;
        check_entries(count)?;
        (0..count).map(|_| self.take()).collect()
    }
}

pub(super) fn unknown(kind: &str, name: &str) -> Error {
    error!(Format, "the {kind} {name:?} is unknown; a newer gradstack may have it")
}

/// Writes several values in order.
macro_rules! put {
    ($writer:expr, $($value:expr),*) => {{
        $($writer.put($value)?;)*
        Ok(())
    }};
}
pub(super) use put;

macro_rules! plain {
    ($($T:ty)*) => {$(
        impl Wire for $T {
            fn put(&self, writer: &mut Writer) -> Result<()> {
                writer.put_plain(self)
            }

            fn take(reader: &mut Reader) -> Result<Self> {
                reader.take_plain()
            }
        }
    )*};
}
plain!(bool u8 usize isize i64 f32 f64);

/// An enum by name, so that its variants can be reordered.
macro_rules! by_name {
    ($Enum:ident $kind:literal { $($Variant:ident $name:literal),* } $($other:ident => $error:expr)?) => {
        impl Wire for $Enum {
            fn put(&self, writer: &mut Writer) -> Result<()> {
                writer.put_text(match *self { $(Self::$Variant => $name,)* $($other => return Err($error))? })
            }

            fn take(reader: &mut Reader) -> Result<Self> {
                match reader.take_text()? {
                    $($name => Ok(Self::$Variant),)*
                    name => Err(unknown($kind, name)),
                }
            }
        }
    };
}
by_name!(DType "dtype" { Bool "bool", I64 "i64", F32 "f32", F64 "f64", C64 "c64", C128 "c128" } other => not_stored(other));
by_name!(Combine "kind of write" { Set "set", Add "add" });

impl Wire for String {
    fn put(&self, writer: &mut Writer) -> Result<()> {
        writer.put_text(self)
    }

    fn take(reader: &mut Reader) -> Result<Self> {
        reader.take_text().map(Self::from)
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, writer: &mut Writer) -> Result<()> {
        writer.put_list(self)
    }

    fn take(reader: &mut Reader) -> Result<Self> {
        reader.take_list()
    }
}

impl<A: Array<Item: Wire>> Wire for SmallVec<A> {
    fn put(&self, writer: &mut Writer) -> Result<()> {
        writer.put_list(self)
    }

    fn take(reader: &mut Reader) -> Result<Self> {
        reader.take_list()
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn put(&self, writer: &mut Writer) -> Result<()> {
        put!(writer, &self.0, &self.1)
    }

    fn take(reader: &mut Reader) -> Result<Self> {
        Ok((reader.take()?, reader.take()?))
    }
}

/// Twice the length, or 1 and then the terms of a polynomial.
impl Wire for Size {
    fn put(&self, writer: &mut Writer) -> Result<()> {
        writer.budget.charge_size(*self)?;
        match self.get() {
            Some(length) => writer.put(&(2 * length)),
            None => put!(writer, &1_usize, &writer.budget.expression(*self)?.terms().collect::<Vec<_>>()),
        }
    }

    fn take(reader: &mut Reader) -> Result<Self> {
        let malformed = || error!(Format, "a size is malformed or too complex");
        let size = match reader.take::<usize>()? {
            1 => {
                let expression = Polynomial::from_terms(reader.take::<Vec<_>>()?).ok_or_else(malformed)?;
                reader.budget.symbols.intern(expression)?
            }
            twice if twice % 2 == 0 => Self::new(twice / 2)?,
            _ => return Err(malformed()),
        };
        reader.budget.charge_size(size).map(|()| size)
    }
}

impl Wire for Type {
    fn put(&self, writer: &mut Writer) -> Result<()> {
        put!(writer, &self.dtype, &self.shape)
    }

    fn take(reader: &mut Reader) -> Result<Self> {
        Ok(Self { dtype: reader.take()?, shape: reader.take()? })
    }
}

impl Wire for Scalar {
    fn put(&self, writer: &mut Writer) -> Result<()> {
        writer.put(&self.dtype())?;
        match self {
            Self::Bool(value) => writer.put(value),
            Self::I64(value) => writer.put(value),
            Self::F32(value) => writer.put(value),
            Self::F64(value) => writer.put(value),
            Self::C64(z) => put!(writer, &z.re, &z.im),
            Self::C128(z) => put!(writer, &z.re, &z.im),
        }
    }

    fn take(reader: &mut Reader) -> Result<Self> {
        match reader.take()? {
            DType::Bool => reader.take().map(Self::Bool),
            DType::I64 => reader.take().map(Self::I64),
            DType::F32 => reader.take().map(Self::F32),
            DType::F64 => reader.take().map(Self::F64),
            DType::C64 => Ok(Self::C64(Complex::new(reader.take()?, reader.take()?))),
            DType::C128 => Ok(Self::C128(Complex::new(reader.take()?, reader.take()?))),
            other => Err(not_stored(other)),
        }
    }
}

impl Wire for SliceDim {
    fn put(&self, writer: &mut Writer) -> Result<()> {
        match self {
            Self::All => writer.put(&0_u8),
            Self::Index(index) => put!(writer, &1_u8, index),
            Self::Range { start, len, step } => put!(writer, &2_u8, start, len, step),
        }
    }

    fn take(reader: &mut Reader) -> Result<Self> {
        match reader.take::<u8>()? {
            0 => Ok(Self::All),
            1 => reader.take().map(Self::Index),
            2 => Ok(Self::Range { start: reader.take()?, len: reader.take()?, step: reader.take()? }),
            tag => Err(unknown("kind of cut", &tag.to_string())),
        }
    }
}

impl Wire for Window {
    fn put(&self, writer: &mut Writer) -> Result<()> {
        put!(writer, &self.size, &self.step, &self.dilation)
    }

    fn take(reader: &mut Reader) -> Result<Self> {
        Ok(Self { size: reader.take()?, step: reader.take()?, dilation: reader.take()? })
    }
}
