//! The matrix functions of the extended corpus.

use gradstack::prelude::*;

use crate::corpus::Case;

/// The outputs at `a`, if the case is of a matrix function.
pub fn apply(case: &Case, a: &Tensor, _: &[Tensor]) -> Option<Vec<Tensor>> {
    Some(match case.op() {
        "matrix_sqrt" => vec![a.matrix_sqrt()],
        "matrix_log" => vec![a.matrix_log()],
        "matrix_pow" => vec![a.matrix_pow(case.number("exponent"))],
        "polar" => Vec::from(<[_; 2]>::from(a.matrix_polar())),
        _ => return None,
    })
}
