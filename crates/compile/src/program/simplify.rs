//! Algebra on known numbers. It serves whole tensors and single elements alike, and changes no bit of a result.

use std::borrow::Cow;

use super::Elementwise;
use crate::eager::{self, Array};
use crate::ir::{Binary, DType, Scalar, Type, sizes};

/// What an elementwise function comes to, given what is known of its arguments.
pub enum Shortcut {
    Known(Scalar),
    /// The argument at this position.
    Arg(usize),
}

pub fn shortcut(function: Elementwise, dtype: DType, args: &[Option<Scalar>]) -> Option<Shortcut> {
    use Shortcut::{Arg, Known};
    if args.iter().all(Option::is_some)
        && let Some(value) = evaluate(function, dtype, &[], args.iter().flatten().copied().map(Array::scalar).collect())
    {
        return Some(Known(value.first()));
    }
    // These compare bits, so that 0 and -0 differ. Only a float has a -0.
    let is = |at: usize, number: f64| args[at].is_some_and(|arg| arg == Scalar::F64(number).cast(arg.dtype()));
    let absorbs = |at| is(at, 0.0) && !dtype.is_float();
    Some(match function {
        Elementwise::Copy => Arg(0),
        Elementwise::Assume if is(1, 1.0) => Arg(0),
        Elementwise::Select if args[0].is_some() => Arg(if is(0, 0.0) { 2 } else { 1 }),
        Elementwise::Select if args[1].is_some() && args[1] == args[2] => Arg(1),
        Elementwise::Unmasked(_)
        | Elementwise::Binary(Binary::StrongMul | Binary::StrongDiv | Binary::StrongMulBoth)
            if is(0, -0.0) =>
        {
            Arg(0)
        }
        Elementwise::Unmasked(Binary::StrongMulBoth) | Elementwise::Binary(Binary::StrongMulBoth) if is(1, -0.0) => {
            Arg(1)
        }
        Elementwise::Unmasked(_) if is(1, 1.0) => Arg(0),
        Elementwise::Unmasked(Binary::StrongMul | Binary::StrongMulBoth) if is(0, 1.0) => Arg(1),
        Elementwise::Binary(binary) => match binary {
            Binary::Add | Binary::Or | Binary::Xor if is(0, -0.0) => Arg(1),
            Binary::Add | Binary::Or | Binary::Xor if is(1, -0.0) => Arg(0),
            Binary::Sub if is(1, 0.0) => Arg(0),
            Binary::Mul | Binary::And if absorbs(0) || is(1, 1.0) => Arg(0),
            Binary::Mul | Binary::And if absorbs(1) || is(0, 1.0) => Arg(1),
            Binary::Div | Binary::Pow if is(1, 1.0) => Arg(0),
            _ => return None,
        },
        _ => return None,
    })
}

/// Runs a function on constants now, by its eager kernel. A failure is left for run time.
pub fn evaluate(function: Elementwise, dtype: DType, shape: &[usize], args: Vec<Array>) -> Option<Array> {
    if function == Elementwise::CheckedValue && eager::has_nan(&args[0]) {
        return None;
    }
    let mut args: Vec<_> = args.into_iter().map(Cow::Owned).collect();
    eager::run(&function.primitive()?, &mut args, &[Type::new(dtype, sizes(shape))]).ok()?.pop()
}
