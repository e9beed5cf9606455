//! What the CPU leaves to its eager kernels, written in terms of maps, sums, gathers and loops.
//!
//! These then fuse with their neighbours, are cut into shards, and are verified as any program is. So a batch of sorts
//! or factorisations becomes one kernel, in which a block has its rows or matrices in shared memory.

mod fourier;
mod integers;
mod linalg;
mod running;
mod sorting;
mod value;

use crate::error::Result;
use crate::import::{Builder, Speculation, lengths};
use crate::ir::{Binary, Combine, Cumulative, DType, Primitive, Reduction, Type, View, sizes};
use crate::opcodes::calls_eager_kernel;
use crate::program::{Access, Elementwise};
use value::{Value, once, write_with};

/// Gives `None` where the shared import does as well, or where only the host can tell the user what failed.
pub fn compose(
    builder: &mut Builder,
    primitive: &Primitive,
    args: &[Access],
    types: &[Type],
) -> Result<Option<Vec<Access>>> {
    let (dtype, shape) = (types[0].dtype, lengths(&types[0]));
    let is_large = shape.iter().product::<usize>() > builder.thresholds.max_folded;
    let max_scatter_in_order = builder.thresholds.max_scatter_in_order;
    let expects_no_error = builder.speculation >= Speculation::NoErrors;
    let mut one = |method: &dyn Fn(&[Value]) -> Result<Value>| {
        once(builder, primitive, args, &|args| Ok(vec![method(args)?])).map(Some)
    };
    match *primitive {
        Primitive::Argsort { dim, descending } => one(&|x| sorting::argsort(&x[0], dim, descending)),
        Primitive::ArgSelect { dim, descending } => one(&|x| sorting::arg_select(&x[0], &x[1], dim, descending)),
        Primitive::SegmentExtreme { dim, largest, .. } => {
            one(&|x| sorting::segment_extreme(&x[0], &x[1], dim, largest, shape[dim]))
        }
        Primitive::CumulativeArg { dim, largest } => one(&|x| Ok(running::places_of_extremes(&x[0], dim, largest))),
        Primitive::Recurrence(dim) => one(&|x| running::recurrence(&x[0], &x[1], dim, Binary::Mul)),
        Primitive::StrongRecurrence(dim) => one(&|x| running::recurrence(&x[0], &x[1], dim, Binary::StrongMul)),
        Primitive::Cumulative(Cumulative::Sum, dim) => one(&|x| running::cumsum(&x[0], dim)),
        Primitive::Reduce(Reduction::Prod, ref dims) if dtype == DType::I64 => one(&|x| integers::prod(&x[0], dims)),
        Primitive::Contract(ref labels) if dtype == DType::I64 => one(&|x| Ok(integers::contract(labels, x))),
        Primitive::Scatter { dim, combine: Combine::Set, .. }
            if expects_no_error && args[1].axes[dim].size > max_scatter_in_order =>
        {
            one(&|x| sorting::scatter(&x[0], &x[1], &x[2], dim))
        }
        Primitive::Update { ref path, combine, .. } if expects_no_error => {
            match builder.update(&args[0], path, &args[1], combine == Combine::Add) {
                Some(updated) => Ok(Some(vec![updated])),
                None => {
                    once(builder, primitive, args, &|x| Ok(vec![by_scatter(&x[0], path, &x[1], combine)?])).map(Some)
                }
            }
        }
        Primitive::Fourier(kind, dim) => {
            once(builder, primitive, args, &|parts| fourier::transform(kind, dim, parts)).map(Some)
        }
        Primitive::Linalg(operation) => match builder.small_linalg(operation, args) {
            None if linalg::takes(operation, builder.speculation) => {
                write_with(builder, args, |args| linalg::apply(operation, &args)).map(Some)
            }
            written_out => Ok(written_out),
        },
        Primitive::Eye(..) if is_large => {
            let [rows, columns] = [0, 1].map(|dim| builder.positions(DType::I64, shape, dim));
            write_with(builder, &[rows, columns], |at| Ok(vec![at[0].equal(&at[1]).cast(dtype)])).map(Some)
        }
        Primitive::Derivative(family, order) if calls_eager_kernel(Elementwise::Derivative(family, order), dtype) => {
            Ok(Some(builder.eager(primitive, args, types.into(), false)))
        }
        _ => Ok(None),
    }
}

/// An update through views that no strides can follow. The same views of the positions tell where each entry goes.
fn by_scatter(base: &Value, path: &[View], value: &Value, combine: Combine) -> Result<Value> {
    let (shape, count) = (base.shape(), base.view.count());
    let viewed = |part: Value, view: &View| part.made(|builder| builder.view(&part.view, view));
    let places = path.iter().fold(base.arange(count).reshape_last(1, &shape), viewed);
    let args = [base, &places, value].map(|x| x.reshape_last(x.shape().len(), &[x.view.count()]).view);
    let (scatter, flat) =
        (Primitive::Scatter { dim: 0, combine, in_place: false }, Type::new(base.dtype(), sizes(&[count])));
    let results = base.build(|builder| builder.primitive(&scatter, &args, [flat].into_iter().collect()))?;
    Ok(base.with(results[0].clone()).reshape_last(1, &shape))
}
