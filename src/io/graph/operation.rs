//! Primitives in a file: a stable name, then the attributes.

use super::wire::{Reader, Wire, Writer, put, unknown};
use crate::error::Result;
use crate::ir::{
    Binary, Comparison, Contraction, Cumulative, Family, Fourier, Linalg, Part, Primitive, Reduction, Unary, View,
};

pub(super) fn put_primitive(primitive: &Primitive, writer: &mut Writer) -> Result<()> {
    use Primitive as P;
    writer.put_text(primitive.name())?;
    match primitive {
        P::Unary(_) | P::Binary(_) | P::Compare(_) | P::Select | P::Detach | P::Active | P::Linalg(_) => Ok(()),
        P::IsAbsent | P::Part(_) | P::Complex => Ok(()),
        P::Fourier(Fourier::ToReal(length), dim) => put!(writer, length, dim),
        P::Fourier(_, dim) => writer.put(dim),
        P::OnParts(_) => unreachable!("no graph holds it"),
        P::Full(value, shape) => put!(writer, value, shape),
        P::Iota(size) | P::SizeOf(size) | P::Reserve(size) => writer.put(size),
        P::Eye(size, dtype) | P::Basis(size, dtype) => put!(writer, size, dtype),
        P::Derivative(_, order) => writer.put(order),
        P::Cast(dtype) => writer.put(dtype),
        P::ToDevice(device) => writer.put_text(&device.to_string()),
        P::View(view) => put_view_attributes(view, writer),
        P::Copy(view) => writer.put(view),
        P::Update { path, combine, .. } => put!(writer, path, combine),
        P::Cat(dim) | P::Gather(dim) | P::Cumulative(_, dim) => writer.put(dim),
        P::Recurrence(dim) | P::StrongRecurrence(dim) => writer.put(dim),
        P::Scatter { dim, combine, .. } => put!(writer, dim, combine),
        P::Reduce(_, dims) => writer.put(dims),
        P::Argsort { dim, descending } | P::ArgSelect { dim, descending } => put!(writer, dim, descending),
        P::CumulativeArg { dim, .. } => writer.put(dim),
        P::SegmentExtreme { dim, count, .. } => put!(writer, dim, count),
        P::SearchSorted { right } => writer.put(right),
        P::Contract(Contraction { lhs, rhs, out }) => put!(writer, lhs, rhs, out),
        P::StrongContract(Contraction { lhs, rhs, out }, [first, second]) => put!(writer, lhs, rhs, out, first, second),
    }
}

/// Reads the attributes that follow `name`.
pub(super) fn take_primitive(name: &str, reader: &mut Reader) -> Result<Primitive> {
    use Primitive as P;
    macro_rules! member {
        ($Enum:ident) => {
            $Enum::ALL.iter().copied().find(|member| member.name() == name)
        };
    }
    Ok(match name {
        "full" => P::Full(reader.take()?, reader.take()?),
        "iota" => P::Iota(reader.take()?),
        "eye" => P::Eye(reader.take()?, reader.take()?),
        "basis" => P::Basis(reader.take()?, reader.take()?),
        "size" => P::SizeOf(reader.take()?),
        "reserve_draws" => P::Reserve(reader.take()?),
        "is_absent" => P::IsAbsent,
        "if_else" => P::Select,
        "cast" => P::Cast(reader.take()?),
        "to_device" => {
            let name = reader.take_text()?;
            P::ToDevice(name.parse().map_err(|_| unknown("device", name))?)
        }
        "detach" => P::Detach,
        "active" => P::Active,
        "copy" => P::Copy(reader.take()?),
        "update" | "write" => P::Update { path: reader.take()?, combine: reader.take()?, in_place: name == "write" },
        "cat" => P::Cat(reader.take()?),
        "gather" => P::Gather(reader.take()?),
        "scatter" | "write_indexed" => {
            P::Scatter { dim: reader.take()?, combine: reader.take()?, in_place: name == "write_indexed" }
        }
        "cumsum" => P::Cumulative(Cumulative::Sum, reader.take()?),
        "cumprod" => P::Cumulative(Cumulative::Prod, reader.take()?),
        "recurrence" => P::Recurrence(reader.take()?),
        "strong_recurrence" => P::StrongRecurrence(reader.take()?),
        "argsort" => P::Argsort { dim: reader.take()?, descending: reader.take()? },
        "argselect" => P::ArgSelect { dim: reader.take()?, descending: reader.take()? },
        "cumargmax" | "cumargmin" => P::CumulativeArg { dim: reader.take()?, largest: name == "cumargmax" },
        "segment_max" | "segment_min" => {
            P::SegmentExtreme { dim: reader.take()?, largest: name == "segment_max", count: reader.take()? }
        }
        "searchsorted" => P::SearchSorted { right: reader.take()? },
        "contract" => P::Contract(take_contraction(reader)?),
        "strong_contract" => P::StrongContract(take_contraction(reader)?, [reader.take()?, reader.take()?]),
        "complex" => P::Complex,
        "fft" => P::Fourier(Fourier::Forward, reader.take()?),
        "ifft" => P::Fourier(Fourier::Backward, reader.take()?),
        "rfft" => P::Fourier(Fourier::FromReal, reader.take()?),
        "irfft" => P::Fourier(Fourier::ToReal(reader.take()?), reader.take()?),
        _ if let Some(part) = member!(Part) => P::Part(part),
        _ if let Some(function) = member!(Unary) => P::Unary(function),
        _ if let Some(function) = member!(Binary) => P::Binary(function),
        _ if let Some(comparison) = member!(Comparison) => P::Compare(comparison),
        _ if let Some(family) = member!(Family) => P::Derivative(family, reader.take()?),
        _ if let Some(reduction) = member!(Reduction) => P::Reduce(reduction, reader.take()?),
        _ if let Some(operation) = member!(Linalg) => P::Linalg(operation),
        _ => P::View(take_view(name, reader)?),
    })
}

fn take_contraction(reader: &mut Reader) -> Result<Contraction> {
    Ok(Contraction { lhs: reader.take()?, rhs: reader.take()?, out: reader.take()? })
}

fn put_view_attributes(view: &View, writer: &mut Writer) -> Result<()> {
    match view {
        View::Reshape(shape) | View::Expand(shape) => writer.put(shape),
        View::Permute(dims) => writer.put(dims),
        View::Slice(cuts) => writer.put(cuts),
        View::Diagonal => Ok(()),
        View::Windows(windows) => writer.put(windows),
    }
}

fn take_view(name: &str, reader: &mut Reader) -> Result<View> {
    match name {
        "reshape" => reader.take().map(View::Reshape),
        "expand" => reader.take().map(View::Expand),
        "permute" => reader.take().map(View::Permute),
        "slice" => reader.take().map(View::Slice),
        "diagonal" => Ok(View::Diagonal),
        "windows" => reader.take().map(View::Windows),
        _ => Err(unknown("operation", name)),
    }
}

impl Wire for View {
    fn put(&self, writer: &mut Writer) -> Result<()> {
        writer.put_text(self.name())?;
        put_view_attributes(self, writer)
    }

    fn take(reader: &mut Reader) -> Result<Self> {
        take_view(reader.take_text()?, reader)
    }
}
