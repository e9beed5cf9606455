//! Products, sums and multiples of sparse matrices. They are composed of gathers and scatters.

use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

use super::matrix::{Matrix, summed_into};
use super::pattern::{Pattern, Product, Slots, index_tensor};
use crate::error::require;
use crate::ops::{Operand, operation};
use crate::tensor::{Cost, Tensor, composite, composite_costing};

/// Each value times the row of `x` that its column names.
fn terms(values: &Tensor, columns: &Tensor, x: &Tensor) -> Tensor {
    values.with_trailing(x.ndim() - 1) * x.taken(0, columns)
}

impl Matrix {
    /// The product with a dense vector or matrix, which is dense.
    ///
    /// ```
    /// # use gradstack::{prelude::*, sparse::Matrix};
    /// let a = Matrix::from_triplets([2, 2], &[0, 1], &[1, 1], &tensor![2.0, 3.0]);
    /// assert_eq!(a.matmul(&tensor![1.0, 10.0]), tensor![20.0, 30.0]);
    /// ```
    ///
    /// # Panics
    /// Unless `x` is a vector or a matrix, with a row for each column of this one.
    #[track_caller]
    pub fn matmul(&self, x: &Tensor) -> Tensor {
        operation("sparse matmul", &[self.values(), x], || {
            let [height, width] = self.shape();
            let fits = matches!(x.ndim(), 1 | 2) && x.size(0) == width;
            require!(fits, Shape, "a {height} × {width} matrix takes a vector or a matrix of {width} rows");
            let (values, cost) =
                (self.single(), Cost::PASSES.making(&[&[self.nnz().into()], &x.sizes()[1..]].concat()));
            match self.pattern().slots() {
                Some(Slots { columns, entries: None }) => {
                    composite_costing(cost, [values, columns, x], (), |[values, columns, x], ()| {
                        terms(&values.reshape(columns.sizes()), columns, x).sum_dim(1)
                    })
                }
                Some(Slots { columns, entries: Some([entries, is_filled]) }) => composite_costing(
                    cost,
                    [values, columns, x, entries, is_filled],
                    (),
                    |[values, columns, x, entries, is_filled], ()| {
                        let terms = terms(&values.taken(0, entries), columns, x);
                        is_filled.with_trailing(x.ndim() - 1).if_else(terms, false).sum_dim(1)
                    },
                ),
                None => composite_costing(
                    cost,
                    [values, self.columns(), x, self.rows()],
                    height,
                    |[values, columns, x, rows], &height| {
                        let terms = terms(values, columns, x);
                        terms.new_zeros([&[height.into()], &x.sizes()[1..]].concat()).index_add(0, rows, &terms)
                    },
                ),
            }
        })
    }

    /// The product with another sparse matrix, such as the JᵀJ of Gauss-Newton.
    ///
    /// ```
    /// # use gradstack::{prelude::*, sparse::Matrix};
    /// let j = Matrix::from_triplets([1, 3], &[0, 0], &[0, 2], &tensor![2.0, 3.0]);
    /// assert_eq!(j.t().matmul_sparse(&j).values(), &tensor![4.0, 6.0, 6.0, 9.0]);
    /// ```
    ///
    /// # Panics
    /// Unless `other` has a row for each column of this one.
    #[must_use]
    #[track_caller]
    pub fn matmul_sparse(&self, other: &Self) -> Self {
        operation("matmul_sparse", &[self.values(), other.values()], || {
            let (left, right) = (self.pattern(), other.pattern());
            require!(left.shape[1] == right.shape[0], Shape, "cannot multiply {:?} by {:?}", left.shape, right.shape);
            let Product { pattern, entries: [of_left, of_right, of_product] } = &*left.times(right);
            let operands = [self.single(), other.single(), of_left, of_right, of_product];
            let values = composite(operands, pattern.nnz(), |[left, right, of_left, of_right, of_product], &count| {
                summed_into(count, of_product, &(left.index_select(0, of_left) * right.index_select(0, of_right)))
            });
            Self::new(pattern.clone(), values)
        })
    }

    /// `join` of the values of both matrices, in the union of their patterns.
    #[track_caller]
    fn joined(&self, name: &'static str, other: &Self, join: fn(Tensor, Tensor) -> Tensor) -> Self {
        operation(name, &[self.values(), other.values()], || {
            let shapes = [self.shape(), other.shape()];
            require!(shapes[0] == shapes[1], Shape, "the shapes {:?} and {:?} differ", shapes[0], shapes[1]);
            let union = Arc::new(self.pattern().union(other.pattern()));
            // A pattern that is kept keeps its analysis too.
            let pattern = [self.pattern(), other.pattern()].into_iter().find(|own| own.nnz() == union.nnz());
            let pattern = pattern.unwrap_or(&union);
            Self::new(pattern.clone(), join(self.values_in(pattern), other.values_in(pattern)))
        })
    }

    fn values_in(&self, wider: &Pattern) -> Tensor {
        if wider.nnz() == self.nnz() {
            return self.batch().clone();
        }
        let entries = self.pattern().places().filter_map(|(row, column)| wider.entry(row, column));
        summed_into(wider.nnz(), &index_tensor(entries), self.batch())
    }

    #[track_caller]
    fn scaled(&self, factor: &Tensor) -> Self {
        operation("sparse mul", &[self.values(), factor], || {
            require!(factor.ndim() == 0, Shape, "the factor must be a scalar; for a product, use `matmul`");
            self.with_values(&(self.values() * factor))
        })
    }
}

macro_rules! operators {
    ($($Left:ty),*) => {$(
        operators!(@sum Add add $Left, Matrix);
        operators!(@sum Add add $Left, &Matrix);
        operators!(@sum Sub sub $Left, Matrix);
        operators!(@sum Sub sub $Left, &Matrix);

        /// The multiple by a number or a scalar tensor.
        impl<T: Operand> Mul<T> for $Left {
            type Output = Matrix;

            #[track_caller]
            fn mul(self, factor: T) -> Matrix {
                self.scaled(&(Tensor::ones([], self.values().dtype()) * factor))
            }
        }

        impl Mul<$Left> for f64 {
            type Output = Matrix;

            #[track_caller]
            fn mul(self, matrix: $Left) -> Matrix {
                matrix * self
            }
        }

        impl Neg for $Left {
            type Output = Matrix;

            #[track_caller]
            fn neg(self) -> Matrix {
                self.with_values(&-self.values())
            }
        }
    )*};
    (@sum $Trait:ident $method:ident $Left:ty, $Right:ty) => {
        /// Its pattern is the union of both. It panics if the shapes differ.
        impl $Trait<$Right> for $Left {
            type Output = Matrix;

            #[track_caller]
            fn $method(self, other: $Right) -> Matrix {
                self.joined(concat!("sparse ", stringify!($method)), &other, $Trait::$method)
            }
        }
    };
}

operators!(Matrix, &Matrix);
