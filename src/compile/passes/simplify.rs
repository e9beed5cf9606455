//! Algebra on known numbers: constants, zeros and ones. It serves whole tensors and single elements alike.

use std::borrow::Cow;

use crate::compile::program::Function;
use crate::cpu::{self, Array};
use crate::ir::{Binary, DType, Scalar, Type, sizes};

/// How far a program may depart from eager code, beyond rounding and the sign of a zero.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::compile) enum Liberty {
    #[default]
    None,
    /// A constant zero times anything is zero.
    Zeros,
    /// Also, a rewrite may rest on an assumption about the data, which is checked as the program runs.
    Assumptions,
}

/// What an elementwise function comes to, given what is known of its arguments.
pub(in crate::compile) enum Shortcut {
    Known(Scalar),
    /// The argument at this position.
    Arg(usize),
    /// Zero, provided that the magnitude of argument 1 is above zero.
    ZeroQuotient,
}

pub(in crate::compile) fn shortcut(
    function: Function,
    dtype: DType,
    args: &[Option<Scalar>],
    liberty: Liberty,
) -> Option<Shortcut> {
    use Shortcut::{Arg, Known, ZeroQuotient};
    if let Some(arrays) = args.iter().map(|arg| arg.map(Array::scalar)).collect::<Option<Vec<_>>>()
        && let Some(value) = evaluate(function, dtype, &[], arrays)
    {
        return Some(Known(value.first()));
    }
    let is = |at: usize, number: f64| args[at].is_some_and(|arg| arg.cast(DType::F64) == Scalar::F64(number));
    let is_zero = |at| is(at, 0.0) || is(at, -0.0);
    let absorbs = |at| is_zero(at) && (liberty >= Liberty::Zeros || !dtype.is_float());
    Some(match function {
        Function::Copy => Arg(0),
        Function::Assume if is(1, 1.0) => Arg(0),
        Function::Select if args[0].is_some() => Arg(if is_zero(0) { 2 } else { 1 }),
        Function::Select if args[1].is_some() && args[1] == args[2] => Arg(1),
        Function::Binary(binary) => match binary {
            Binary::Add | Binary::Or | Binary::Xor if is_zero(0) => Arg(1),
            Binary::Add | Binary::Or | Binary::Xor | Binary::Sub if is_zero(1) => Arg(0),
            Binary::Mul | Binary::And if absorbs(0) || is(1, 1.0) => Arg(0),
            Binary::Mul | Binary::And if absorbs(1) || is(0, 1.0) => Arg(1),
            Binary::Div | Binary::Pow if is(1, 1.0) => Arg(0),
            Binary::Div if is_zero(0) && liberty == Liberty::Assumptions => ZeroQuotient,
            _ => return None,
        },
        _ => return None,
    })
}

/// Runs a function on constants now, by its eager kernel. A failure is left for run time.
pub(in crate::compile) fn evaluate(
    function: Function,
    dtype: DType,
    shape: &[usize],
    args: Vec<Array>,
) -> Option<Array> {
    let mut args: Vec<_> = args.into_iter().map(Cow::Owned).collect();
    cpu::run(&function.primitive()?, &mut args, &[Type::new(dtype, sizes(shape))]).ok()?.pop()
}

/// The exponent, if multiplying is the quicker way to this power.
pub(in crate::compile) fn small_exponent(exponent: Scalar) -> Option<u32> {
    (2..=8).find(|&whole| Scalar::I64(whole.into()).cast(exponent.dtype()) == exponent)
}
