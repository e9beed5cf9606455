//! The header of a `.npy` file: a Python dictionary with the keys `descr`, `fortran_order` and `shape`.
//!
//! No crate serves for files that cannot be trusted. `npyz` and `ndarray-npy` both hand the header to `py_literal`,
//! which parses any Python literal by recursion without a limit, so that a header of nested brackets overflows the
//! stack and aborts the process. The dictionary that NumPy writes for plain arrays needs no recursion.

use super::elements::{Layout, Stored, not_stored};
use crate::error::{Cause, Error, Result, ensure, error};
use crate::ir::DType;

/// NumPy's own limit.
const MAX_RANK: usize = 64;

pub(super) fn print(dtype: DType, shape: &[usize]) -> Result<String> {
    ensure!(shape.len() <= MAX_RANK, Shape, "NumPy takes {MAX_RANK} dimensions at most, not {}", shape.len());
    let descr = match dtype {
        DType::Bool => "|b1",
        DType::I64 => "<i8",
        DType::F32 => "<f4",
        DType::F64 => "<f8",
        DType::C64 => "<c8",
        DType::C128 => "<c16",
        other => return Err(not_stored(other)),
    };
    let lengths = shape.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
    let comma = if shape.len() == 1 { "," } else { "" };
    Ok(format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({lengths}{comma}), }}"))
}

pub(super) fn parse(text: &str) -> Result<Layout> {
    let mut parser = Parser(text);
    let (mut descr, mut column_major, mut shape) = (None, None, None);
    parser.sequence("{", "}", |parser| {
        let key = parser.string()?;
        parser.expect(":")?;
        match key {
            "descr" => descr = Some(parser.descr()?),
            "fortran_order" => column_major = Some(parser.boolean()?),
            "shape" => shape = Some(parser.shape()?),
            _ => return Err(error!(Format, "the header has the unknown key {key:?}")),
        }
        Ok(())
    })?;
    let (Some((stored, big_endian)), Some(column_major), Some(shape)) = (descr, column_major, shape) else {
        return Err(error!(Format, "the header lacks one of `descr`, `fortran_order` and `shape`"));
    };
    Ok(Layout { stored, shape, big_endian, column_major })
}

/// The text that is left.
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn accept(&mut self, token: &str) -> bool {
        self.0.trim_start().strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.accept(token) { Ok(()) } else { Err(self.unexpected(&format!("`{token}`"))) }
    }

    fn unexpected(&self, wanted: &str) -> Error {
        let found: String = self.0.trim().chars().take(24).collect();
        error!(Format, "the header is malformed: expected {wanted} at {found:?}")
    }

    fn sequence(&mut self, open: &str, close: &str, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.expect(open)?;
        while !self.accept(close) {
            item(self)?;
            if !self.accept(",") {
                return self.expect(close);
            }
        }
        Ok(())
    }

    fn string(&mut self) -> Result<&'a str> {
        let quote = ["'", "\""].into_iter().find(|quote| self.accept(quote));
        let quoted = quote.and_then(|quote| self.0.split_once(quote));
        let (string, rest) = quoted.ok_or_else(|| self.unexpected("a string"))?;
        self.0 = rest;
        Ok(string)
    }

    fn boolean(&mut self) -> Result<bool> {
        if self.accept("True") { Ok(true) } else { self.expect("False").map(|()| false) }
    }

    fn shape(&mut self) -> Result<Vec<usize>> {
        let mut shape = Vec::new();
        self.sequence("(", ")", |parser| {
            let text = parser.0.trim_start();
            let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
            shape.push(text[..text.len() - rest.len()].parse().map_err(|_| parser.unexpected("a size"))?);
            // Python 2 marked long integers.
            parser.0 = rest.strip_prefix('L').unwrap_or(rest);
            ensure!(shape.len() <= MAX_RANK, Format, "the shape has more than {MAX_RANK} dimensions");
            Ok(())
        })?;
        Ok(shape)
    }

    /// The type of an element, and whether it is big-endian.
    fn descr(&mut self) -> Result<(Stored, bool)> {
        ensure!(!self.accept("["), Format, "it holds structured records; save each field as an array");
        let descr = self.string()?;
        let code = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr);
        let stored = match code {
            "b1" | "?" => Stored::Bool,
            "i1" => Stored::I8,
            "i2" => Stored::I16,
            "i4" => Stored::I32,
            "i8" => Stored::I64,
            "u1" => Stored::U8,
            "u2" => Stored::U16,
            "u4" => Stored::U32,
            "u8" => Stored::U64,
            "f2" => Stored::F16,
            "f4" => Stored::F32,
            "f8" => Stored::F64,
            "c8" => Stored::C64,
            "c16" => Stored::C128,
            _ => return Err(unsupported(descr, code)),
        };
        let is_native = !descr.starts_with(['<', '>']);
        Ok((stored, descr.starts_with('>') || (is_native && cfg!(target_endian = "big"))))
    }
}

fn unsupported(descr: &str, code: &str) -> Error {
    let contents = match code.chars().next() {
        Some('c') => "complex numbers of extended precision",
        Some('O') => "pickled Python objects",
        Some('U' | 'S') => "strings",
        Some('M' | 'm') => "dates or durations",
        Some('f') => "floats of extended precision",
        _ => "elements of an unknown type",
    };
    Cause::unsupported_elements(contents, descr).into()
}
