//! The sparse solve, as an operation with a rule for each interpreter.

use std::sync::Arc;

use faer::MatMut;

use super::matrix::Matrix;
use super::pattern::Pattern;
use crate::cpu::Array;
use crate::cpu::sparse::{Factorizer, Factors, Rows};
use crate::error::{Error, OrRaise, Result, require};
use crate::ir::{Effects, Shape, Size, Types};
use crate::ops::{Keep, operation};
use crate::tensor::{Batch, HigherOrder, Op, Repr, Reversed, Tensor};

type Factor = fn(&Factorizer, Rows) -> Result<Factors>;

impl Matrix {
    /// The `x` with `self.matmul(x) = rhs`, for a vector or a matrix `rhs`. It has derivatives of any order, by the
    /// values and by `rhs`.
    ///
    /// A symmetric definite matrix is factored by Cholesky's method and any other by LU, in `f64`. The pattern keeps
    /// its symbolic analysis, and the latest factors: a derivative, or another solve with the same values, uses them
    /// again. So do up to four matrices that take turns, from their second turn on. A value that is not finite gives NaN. A graph that holds this operation cannot be saved.
    ///
    /// ```
    /// # use gradstack::{ErrorKind, prelude::*, sparse::Matrix};
    /// let solve = |d: &Tensor| Matrix::from_diagonal(d).solve(&tensor![1.0, 8.0]);
    /// assert_eq!(solve(&tensor![1.0, 4.0]), tensor![1.0, 2.0]);
    /// assert_eq!(grad(|d: &Tensor| solve(d).sum()).call(&tensor![1.0, 4.0]), tensor![-1.0, -0.5]);
    /// assert_eq!(catch(|| solve(&tensor![1.0, 0.0])).unwrap_err().kind(), ErrorKind::Linalg);
    /// ```
    ///
    /// # Panics
    /// Unless the matrix is square, and `rhs` has its rows and its dtype, `f32` or `f64`. With a `Linalg` error if it
    /// is singular, or so nearly that its condition number is found to be above 10¹⁵ at any scaling.
    #[track_caller]
    pub fn solve(&self, rhs: &Tensor) -> Tensor {
        self.solve_by(Factorizer::factors, rhs)
    }

    /// As `solve`, but a singular matrix gives NaN.
    #[track_caller]
    pub(crate) fn solve_or_nan(&self, rhs: &Tensor) -> Tensor {
        self.solve_by(Factorizer::factors_or_nan, rhs)
    }

    #[track_caller]
    fn solve_by(&self, factor: Factor, rhs: &Tensor) -> Tensor {
        operation("sparse solve", &[self.values(), rhs], || {
            let (values, [height, width]) = (self.single(), self.shape());
            require!(height == width, Shape, "the matrix is {height} × {width}, which is not square");
            let fits = matches!(rhs.ndim(), 1 | 2) && rhs.size(0) == height;
            require!(fits, Shape, "the right-hand side must be a vector or a matrix of {height} rows");
            require!(values.dtype().is_float(), DType, "it takes f32 or f64; convert with `to_dtype`");
            require!(values.dtype() == rhs.dtype(), DType, "the dtypes differ; convert one with `to_dtype`");
            let solve = Solve { pattern: self.pattern().clone(), is_transposed: false, factor };
            if rhs.ndim() == 1 { solve.bind(values, &rhs.unsqueeze(1)).squeeze(1) } else { solve.bind(values, rhs) }
        })
    }
}

/// `(values [.., nnz], b [.., n, k]) -> x`, with the same leading dimensions.
#[derive(Clone)]
struct Solve {
    pattern: Arc<Pattern>,
    is_transposed: bool,
    /// It decides what a singular matrix gives.
    factor: Factor,
}

impl Solve {
    fn bind(&self, values: &Tensor, b: &Tensor) -> Tensor {
        Op::higher_order(Arc::new(self.clone())).bind(vec![values.clone(), b.clone()]).remove(0)
    }

    /// The solution for a derivative. A column of it is absent where all of that column of `t` is.
    fn of_derivative(&self, values: &Tensor, t: &Tensor) -> Tensor {
        self.bind(values, t).into_derivative_unless(&t.is_absent().all_dim(Keep(-2)))
    }

    /// The row and the column of each value, in the matrix that is solved with.
    fn indices(&self) -> [&Tensor; 2] {
        let [rows, columns] = self.pattern.indices();
        if self.is_transposed { [columns, rows] } else { [rows, columns] }
    }

    fn run(&self, values: &Tensor, b: &Tensor) -> Result<Tensor> {
        let (batch, order, width) =
            (&values.shape()[..values.ndim() - 1], b.shape()[b.ndim() - 2], b.shape()[b.ndim() - 1]);
        let (dtype, values) = (values.dtype(), values.data()?.to_vec::<f64>()?);
        let mut columns = b.t().data()?.to_vec::<f64>()?;
        let Pattern { starts, columns: places, factorizer, .. } = &*self.pattern;
        for (at, x) in columns.chunks_mut((order * width).max(1)).enumerate() {
            let a = Rows { starts, columns: places, values: &values[at * places.len()..][..places.len()] };
            let factors = (self.factor)(factorizer, a).map_err(|error| located(error, at, batch))?;
            factors(MatMut::from_column_major_slice_mut(x, order, width), self.is_transposed)?;
        }
        Ok(Tensor::from_array(Array::from_vec(columns, &[batch, &[width, order]].concat())).t().to_dtype(dtype))
    }
}

/// The error of matrix number `at` of a batch.
fn located(error: Error, at: usize, batch: &[usize]) -> Error {
    let place: Vec<_> =
        (0..batch.len()).map(|dim| at / batch[dim + 1..].iter().product::<usize>() % batch[dim]).collect();
    error.at_place(&place)
}

impl HigherOrder for Solve {
    fn name(&self) -> &str {
        "sparse_solve"
    }

    fn evaluate(&self, args: Vec<Tensor>) -> Vec<Tensor> {
        if args.iter().any(|arg| matches!(arg.repr(), Repr::Fake(_))) {
            return vec![Tensor::of_type(args[1].ty().owned())];
        }
        vec![self.run(&args[0], &args[1]).map_err(|error| error.in_operation("sparse solve")).or_raise()]
    }

    fn record(self: Arc<Self>, args: &[Tensor]) -> (Op, Types) {
        (Op::higher_order(self), Types::from_buf([args[1].ty().owned()]))
    }

    /// From a x = b: a dx = db - da x.
    fn jvp(self: Arc<Self>, primals: Vec<Tensor>, tangents: Vec<Option<Tensor>>) -> (Vec<Tensor>, Vec<Option<Tensor>>) {
        let (x, [rows, columns]) = (self.bind(&primals[0], &primals[1]), self.indices());
        let db = tangents[1].clone().unwrap_or_else(|| Tensor::absent_of(x.ty()));
        let rhs = match &tangents[0] {
            Some(da) => db.index_add(-2, rows, &da.unsqueeze(-1).strong_mul(-x.index_select(-2, columns))),
            None => db,
        };
        (vec![x], vec![Some(self.of_derivative(&primals[0], &rhs))])
    }

    /// b gets a⁻ᵀ g, and a gets minus that times xᵀ, in its pattern.
    fn vjp(self: Arc<Self>, primals: Vec<Tensor>, tracked: Vec<bool>) -> Reversed {
        let (values, x) = (primals[0].clone(), self.bind(&primals[0], &primals[1]));
        let results = vec![x.clone()];
        let pullback = Box::new(move |cotangents: Vec<Option<Tensor>>| {
            let g = cotangents[0].as_ref().expect("the one result has a cotangent");
            let for_b = Self { is_transposed: !self.is_transposed, ..(*self).clone() }.of_derivative(&values, g);
            let [rows, columns] = self.indices();
            let for_a = || for_b.index_select(-2, rows).strong_mul(-x.index_select(-2, columns)).sum_dim(-1);
            vec![tracked[0].then(for_a), tracked[1].then_some(for_b)]
        });
        Reversed { results, tracked: vec![true], pullback }
    }

    fn vmap(self: Arc<Self>, batch: &Batch, args: Vec<Tensor>, batched: Vec<bool>) -> (Vec<Tensor>, Vec<bool>) {
        let (values, b) = (&args[0], args[1].clone().into_batch(batched[1], batch.size));
        if batched[0] {
            return (vec![self.bind(values, &b)], vec![true]);
        }
        // Right-hand sides that share a matrix become further columns.
        let b = b.movedim(0, -1);
        let mut wide = Shape::from_slice(&b.sizes()[..b.ndim() - 2]);
        wide.push(b.size(-2) * batch.size);
        (vec![self.bind(values, &b.reshape(wide)).reshape(b.sizes()).movedim(-1, 0)], vec![true])
    }

    fn functionalize(self: Arc<Self>, _: bool) -> Op {
        Op::higher_order(self)
    }

    fn resize(self: Arc<Self>, _: &dyn Fn(Size) -> Result<Size>) -> Result<Op> {
        Ok(Op::higher_order(self))
    }

    fn effects(&self) -> Effects {
        Effects::empty()
    }
}
