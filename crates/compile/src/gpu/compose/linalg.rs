//! LU, Cholesky and triangular solves of any order, as loops over the columns. Each step updates all of a matrix.
//!
//! As in the eager kernels, the arithmetic is in the target's accumulator, and a matrix with an entry that is not finite
//! gives results that are all NaN.

use super::value::{Value, once, scan};
use crate::coverage::Event;
use crate::error::Result;
use crate::import::Speculation;
use crate::ir::{Linalg, Primitive, Reduction, Unary, View};

pub fn takes(operation: Linalg, speculation: Speculation) -> bool {
    match operation {
        Linalg::SolveLower | Linalg::SolveUpper | Linalg::PivotedLu | Linalg::TryCholesky | Linalg::Slogdet => true,
        Linalg::Cholesky | Linalg::Solve | Linalg::Converged => speculation >= Speculation::NoErrors,
        // The product of the pivots may leave the range on its way.
        Linalg::Det => speculation == Speculation::Numbers,
        _ => false,
    }
}

pub fn apply(operation: Linalg, args: &[Value]) -> Result<Vec<Value>> {
    let (dtype, [rows, columns]) = (args[0].dtype(), sides(&args[0]));
    if operation == Linalg::Converged {
        args[0].le(&args[1]).require();
        return Ok(vec![args[0].number(1.0).expand(&args[0].shape())]);
    }
    Event::FactorisationLoop.count();
    let a = args[0].widened();
    let results = match operation {
        Linalg::SolveLower => vec![substitute(&a, &args[1].widened(), Diagonal::Stored)?],
        Linalg::SolveUpper => vec![substitute_back(&a, &args[1].widened())?],
        Linalg::Cholesky | Linalg::TryCholesky => {
            let (factor, is_finite) = (cholesky(&a)?, is_finite(&a));
            if operation == Linalg::Cholesky {
                (a.number(0.0).lt(&diagonal(&factor)) | !is_finite.clone()).require();
            }
            vec![is_finite.if_else(&factor, &a.number(f64::NAN))]
        }
        Linalg::PivotedLu => {
            let Lu { factors, order, .. } = Lu::of(&a)?;
            return Ok(vec![factors.cast(dtype), order]);
        }
        Linalg::Solve => {
            let Lu { factors, order, .. } = Lu::of(&a)?;
            (!diagonal(&factors).is_zero()).require();
            let forward = substitute(&factors, &args[1].widened().gather(rows, &order), Diagonal::Ones)?;
            vec![substitute_back(&factors, &forward)?]
        }
        Linalg::Det | Linalg::Slogdet => {
            let Lu { factors, sign, .. } = Lu::of(&a)?;
            let (pivots, zero) = (diagonal(&factors), a.number(0.0));
            if operation == Linalg::Det {
                let product = pivots.build(|builder| builder.product_along(&pivots.view, &[rows, columns]));
                let product = pivots.with(product.expect("the plan speculates")).unsqueeze(rows).unsqueeze(rows);
                vec![sign * product + zero]
            } else {
                let signs = pivots.is_nan().if_else(&pivots, &pivots.unary(Unary::Sign));
                let logarithm = pivots.unary(Unary::Abs).unary(Unary::Log).reduce(Reduction::Sum, rows);
                vec![sign * signs.reduce(Reduction::Prod, rows) + zero, logarithm]
            }
        }
        _ => unreachable!("{operation:?} runs on the host"),
    };
    Ok(results.iter().map(|result| result.cast(dtype)).collect())
}

/// The dimensions of the rows and of the columns.
fn sides(matrix: &Value) -> [usize; 2] {
    [matrix.last() - 1, matrix.last()]
}

/// As a column.
fn diagonal(matrix: &Value) -> Value {
    matrix.made(|builder| builder.view(&matrix.view, &View::Diagonal)).unsqueeze(matrix.last())
}

fn is_finite(matrix: &Value) -> Value {
    let entries = matrix.unary(Unary::Abs).lt(&matrix.number(f64::INFINITY));
    sides(matrix).into_iter().fold(entries, |all, dim| all.reduce(Reduction::Min, dim))
}

#[derive(PartialEq)]
enum Diagonal {
    Stored,
    Ones,
}

/// Solves with the lower triangle. Step k finds row k of x, and takes its share from the rows below.
fn substitute(a: &Value, b: &Value, of_a: Diagonal) -> Result<Value> {
    let [rows, columns] = sides(a);
    let stacks = [a.moved(columns, 0).unsqueeze(columns + 1), a.arange(a.size(rows))];
    let ([x], []) = scan([b.clone()], stacks, [], |[x], [column, k]| {
        let (row, mut found) = (x.positions(rows), x.gather(rows, &k));
        if of_a == Diagonal::Stored {
            found = found / column.gather(rows, &k);
        }
        ([k.lt(&row).if_else(&(&x - &(&column * &found)), &row.equal(&k).if_else(&found, &x))], [])
    })?;
    Ok(x)
}

/// An upper triangle is a lower one read backwards.
fn substitute_back(a: &Value, b: &Value) -> Result<Value> {
    let [rows, columns] = sides(a);
    Ok(substitute(&a.flip(rows).flip(columns), &b.flip(rows), Diagonal::Stored)?.flip(rows))
}

/// Step k finds column k of the factor, and takes its outer product from the columns to the right.
fn cholesky(a: &Value) -> Result<Value> {
    let [rows, columns] = sides(a);
    let half = a.number(0.5);
    let symmetric = a * &half + &a.moved(rows, columns) * &half;
    let ([factor], []) = scan([symmetric], [a.arange(a.size(rows))], [], |[a], [k]| {
        let (row, column, entries) = (a.positions(rows), a.positions(columns), a.gather(columns, &k));
        let root = entries.gather(rows, &k).unary(Unary::Sqrt);
        let found = k.lt(&row).if_else(&(&entries / &root), &row.equal(&k).if_else(&root, &a.number(0.0)));
        let rest = &a - &(&found * &found.moved(rows, columns));
        ([k.lt(&column).if_else(&rest, &column.equal(&k).if_else(&found, &a))], [])
    })?;
    Ok(factor)
}

/// Row `order[i]` of a matrix is row i of l u.
struct Lu {
    factors: Value,
    order: Value,
    /// Of that permutation.
    sign: Value,
}

impl Lu {
    /// A solve, its derivatives and a determinant of one matrix share its factors.
    fn of(a: &Value) -> Result<Self> {
        let (key, matrix) = (Primitive::Linalg(Linalg::PivotedLu), std::slice::from_ref(&a.view));
        let parts = a.build(|builder| once(builder, &key, matrix, &|a| Self::eliminate(&a[0])))?;
        let [factors, order, sign] = [0, 1, 2].map(|at| a.with(parts[at].clone()));
        Ok(Self { factors, order, sign })
    }

    /// Step k swaps the row that has the largest entry in column k into row k, and clears the column below it.
    fn eliminate(a: &Value) -> Result<Vec<Value>> {
        let [rows, columns] = sides(a);
        let column = a.narrow(columns, 0, 1);
        let order = a.positions(rows).expand(&column.shape());
        let sign = a.number(1.0).expand(&column.narrow(rows, 0, 1).shape());
        let carries = [a.clone(), order, sign];
        let ([factors, order, sign], []) = scan(carries, [a.arange(a.size(rows))], [], |[a, order, sign], [k]| {
            let (row, column, entries) = (a.positions(rows), a.positions(columns), a.gather(columns, &k));
            let sizes = k.le(&row).if_else(&entries.unary(Unary::Abs), &a.number(-1.0));
            let best = sizes.reduce(Reduction::ArgMax, rows);
            let source = row.equal(&k).if_else(&best, &row.equal(&best).if_else(&k, &row));
            let [swapped, below, order] = [&a, &entries, &order].map(|x| x.gather(rows, &source));

            let pivot = entries.gather(rows, &best);
            let factor = pivot.is_zero().if_else(&below, &(&below / &pivot));
            let rest = &swapped - &(&factor * &a.gather(rows, &best));
            let cleared = k.lt(&column).if_else(&rest, &column.equal(&k).if_else(&factor, &swapped));
            let sign = best.equal(&k).if_else(&sign, &sign.unary(Unary::Neg));
            ([k.lt(&row).if_else(&cleared, &swapped), order, sign], [])
        })?;
        let is_finite = is_finite(a);
        Ok(vec![is_finite.if_else(&factors, &a.number(f64::NAN)), is_finite.if_else(&order, &order.number(0.0)), sign])
    }
}
