//! The sparse matrix, and the ways into and out of it.

use std::sync::Arc;

use faer::sparse::{SparseColMat, SymbolicSparseColMat};

use super::pattern::{Pattern, index_tensor};
use crate::error::require;
use crate::ir::{Element, Shape, Size};
use crate::ops::operation;
use crate::tensor::Tensor;
use crate::tree::Tree;

/// A sparse matrix. It is a [tree](trait@Tree) with one leaf, its [values](Self::values), and a static pattern.
///
/// So it goes into and comes out of any transform, and a gradient by it has the same pattern. An entry of the
/// pattern is stored even where its value is 0. Clones share the pattern, and what [`solve`](Self::solve) has
/// worked out from it.
///
/// ```
/// use gradstack::{prelude::*, sparse::Matrix};
///
/// let a = Matrix::from_triplets([2, 2], &[0, 0, 1], &[0, 1, 1], &tensor![2.0, 1.0, 4.0]);
/// assert_eq!(a.solve(&tensor![4.0, 8.0]), tensor![1.0, 2.0]);
///
/// let slopes = grad(|a: &Matrix| a.matmul(&tensor![5.0, 6.0]).sum()).call(&a);
/// assert_eq!(slopes.to_dense(), tensor![[5.0, 6.0], [0.0, 6.0]]);
/// ```
///
/// A matrix that `vmap` returns has a batch of values. `to_dense`, `t`, `diagonal`, sums and multiples keep that
/// batch; for a product or a solve, map over it again.
#[derive(Clone, Debug, PartialEq, Tree)]
pub struct Matrix {
    values: Tensor,
    #[tree(static)]
    pattern: Arc<Pattern>,
}

/// `size` sums along the last dimension, of which number `places[i]` gets `terms[.., i]`.
pub(super) fn summed_into(size: usize, places: &Tensor, terms: &Tensor) -> Tensor {
    Tensor::zeros(with_last(terms, &[size]), terms.dtype()).index_add(-1, places, terms)
}

/// The shape of `x`, with these sizes in place of its last.
fn with_last(x: &Tensor, last: &[usize]) -> Shape {
    x.sizes()[..x.ndim() - 1].iter().copied().chain(last.iter().map(|&size| Size::from(size))).collect()
}

impl Matrix {
    pub(super) fn new(pattern: Arc<Pattern>, values: Tensor) -> Self {
        Self { values, pattern }
    }

    /// The matrix with `values[i]` in row `rows[i]` and column `columns[i]`. Values for one place add up, as in
    /// the assembly of finite elements.
    ///
    /// ```
    /// # use gradstack::{prelude::*, sparse::Matrix};
    /// let a = Matrix::from_triplets([2, 3], &[1, 0, 1], &[2, 0, 2], &tensor![1.0, 2.0, 4.0]);
    /// assert_eq!((a.nnz(), a.to_dense()), (2, tensor![[2.0, 0.0, 0.0], [0.0, 0.0, 5.0]]));
    /// ```
    ///
    /// # Panics
    /// Unless the three are vectors of one length, and each place is inside `shape`; if there is no room for an
    /// index for each row.
    #[track_caller]
    pub fn from_triplets(shape: [usize; 2], rows: &[usize], columns: &[usize], values: &Tensor) -> Self {
        operation("from_triplets", &[values], || {
            let counts = [rows.len(), columns.len()];
            require!(
                counts[0] == counts[1] && values.sizes() == [counts[0]],
                Shape,
                "it takes a row, a column and a value for each entry, but got {} rows and {} columns",
                counts[0],
                counts[1]
            );
            require!(shape.iter().all(|&size| i64::try_from(size).is_ok()), Shape, "the shape {shape:?} is too large");
            let places: Vec<_> = rows.iter().copied().zip(columns.iter().copied()).collect();
            for (at, &(row, column)) in places.iter().enumerate() {
                let is_inside = row < shape[0] && column < shape[1];
                require!(is_inside, Index, "entry {at} is at ({row}, {column}), outside a matrix of shape {shape:?}");
            }
            let (pattern, entries) = Pattern::of_places(shape, &places);
            let values = summed_into(pattern.nnz(), &index_tensor(entries), values);
            Self::new(Arc::new(pattern), values)
        })
    }

    /// The square matrix with this vector on its diagonal.
    ///
    /// ```
    /// # use gradstack::{prelude::*, sparse::Matrix};
    /// assert_eq!(Matrix::from_diagonal(&tensor![1.0, 2.0]).to_dense(), tensor![[1.0, 0.0], [0.0, 2.0]]);
    /// ```
    ///
    /// # Panics
    /// Unless it is a vector.
    #[track_caller]
    pub fn from_diagonal(diagonal: &Tensor) -> Self {
        operation("from_diagonal", &[diagonal], || {
            require!(diagonal.ndim() == 1, Shape, "it takes a vector");
            let pattern = Pattern::by_rows([diagonal.shape()[0]; 2], &mut |row, columns| columns.push(row));
            Self::new(Arc::new(pattern), diagonal.clone())
        })
    }

    /// Other values in this pattern, in the order of [`values`](Self::values).
    ///
    /// ```
    /// # use gradstack::{prelude::*, sparse::Matrix};
    /// let a = Matrix::from_diagonal(&tensor![1.0, -2.0]);
    /// assert_eq!(a.with_values(&a.values().abs()).diagonal(), tensor![1.0, 2.0]);
    /// ```
    ///
    /// # Panics
    /// Unless there is one for each entry.
    #[must_use]
    #[track_caller]
    pub fn with_values(&self, values: &Tensor) -> Self {
        operation("with_values", &[values], || {
            let matrix = Self::new(self.pattern.clone(), values.clone());
            matrix.batch();
            matrix
        })
    }

    /// The numbers of rows and of columns.
    pub fn shape(&self) -> [usize; 2] {
        self.pattern.shape
    }

    /// The number of entries in the pattern.
    pub fn nnz(&self) -> usize {
        self.pattern.nnz()
    }

    /// The value of each entry, row by row and from left to right.
    pub fn values(&self) -> &Tensor {
        &self.values
    }

    /// The row of each of the [values](Self::values), as an `i64` vector.
    pub fn rows(&self) -> &Tensor {
        &self.pattern.indices()[0]
    }

    /// The column of each of the [values](Self::values), as an `i64` vector.
    pub fn columns(&self) -> &Tensor {
        &self.pattern.indices()[1]
    }

    pub(super) fn pattern(&self) -> &Arc<Pattern> {
        &self.pattern
    }

    /// The values of one matrix or of a batch. As a leaf, they can have been replaced by anything.
    pub(super) fn batch(&self) -> &Tensor {
        let fits = self.values.sizes().last().is_some_and(|&count| count == self.nnz());
        require!(fits, Shape, "the matrix has {} entries, but its values are {}", self.nnz(), self.values.ty());
        &self.values
    }

    /// The values of one matrix.
    pub(super) fn single(&self) -> &Tensor {
        let values = self.batch();
        require!(values.ndim() == 1, Shape, "the values {} are a batch of matrices; use `vmap`", values.ty());
        values
    }

    /// The same matrix as a tensor.
    #[track_caller]
    pub fn to_dense(&self) -> Tensor {
        operation("to_dense", &[&self.values], || {
            let [height, width] = self.shape();
            let fits = height.checked_mul(width).is_some_and(|count| isize::try_from(count).is_ok());
            require!(fits, Shape, "a dense matrix of {height} × {width} has too many elements");
            let places = index_tensor(self.pattern.places().map(|(row, column)| row * width + column));
            summed_into(height * width, &places, self.batch()).reshape(with_last(&self.values, &self.shape()))
        })
    }

    /// The same matrix in `faer`'s compressed columns.
    ///
    /// ```
    /// # use gradstack::{prelude::*, sparse::Matrix};
    /// let a = Matrix::from_triplets([2, 2], &[0, 1], &[1, 0], &tensor![3.0, 4.0]).to_faer::<f64>();
    /// assert_eq!((a.row_idx(), a.val()), (&[1, 0][..], &[4.0, 3.0][..]));
    /// ```
    ///
    /// # Panics
    /// As [`Tensor::to_vec`] does, or for a batch.
    #[track_caller]
    pub fn to_faer<T: Element>(&self) -> SparseColMat<usize, T> {
        operation("to_faer", &[&self.values], || {
            let (pattern, values) = self.by_columns();
            SparseColMat::new(pattern, values.to_vec())
        })
    }

    /// This is not generic, so that its loops are never compiled into a caller's unoptimised build.
    #[track_caller]
    fn by_columns(&self) -> (SymbolicSparseColMat<usize>, Tensor) {
        let (transposed, [height, width]) = (self.pattern.transposed(), self.shape());
        let Pattern { starts, columns: rows, .. } = &*transposed.pattern;
        let values = self.single().index_select(0, &index_tensor(transposed.sources.iter().copied()));
        (SymbolicSparseColMat::new_checked(height, width, starts.clone(), None, rows.clone()), values)
    }

    /// The transpose.
    ///
    /// ```
    /// # use gradstack::{prelude::*, sparse::Matrix};
    /// let a = Matrix::from_triplets([1, 2], &[0], &[1], &tensor![3.0]);
    /// assert_eq!(a.t().to_dense(), tensor![[0.0], [3.0]]);
    /// ```
    #[must_use]
    #[track_caller]
    pub fn t(&self) -> Self {
        operation("t", &[&self.values], || {
            let transposed = self.pattern.transposed();
            let values = self.batch().index_select(-1, &index_tensor(transposed.sources.iter().copied()));
            Self::new(transposed.pattern.clone(), values)
        })
    }

    /// The main diagonal, with 0 where the pattern has no entry.
    #[track_caller]
    pub fn diagonal(&self) -> Tensor {
        operation("diagonal", &[&self.values], || {
            let length = self.shape()[0].min(self.shape()[1]);
            let (places, entries): (Vec<_>, Vec<_>) =
                (0..length).filter_map(|at| Some((at, self.pattern.entry(at, at)?))).unzip();
            summed_into(length, &index_tensor(places), &self.batch().index_select(-1, &index_tensor(entries)))
        })
    }
}
