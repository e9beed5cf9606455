//! Products of two tensors. Their operands are of one dtype.

use super::operand::Value;
use super::viewing::Viewable;
use super::{Axes, Dim, operation};
use crate::error::{OrRaise, raise, require};
use crate::ir::{Contraction, Dims, Labels, Primitive, Shape, Size, broadcast};
use crate::tensor::{Cost, Tensor, bind, composite, composite_costing};

/// A tensor with a label for each dimension, as in `einsum`.
pub(super) struct Labelled {
    pub tensor: Tensor,
    pub labels: Labels,
}

impl Labelled {
    fn new(tensor: &Tensor, labels: Labels) -> Self {
        Self { tensor: tensor.clone(), labels }
    }

    pub fn dim_of(&self, label: u8) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    /// Sums over the dimensions whose label and size are `unwanted`.
    pub fn without(self, unwanted: impl Fn(u8, Size) -> bool) -> Self {
        let Self { tensor, labels } = self;
        let dims: Dims = (0..labels.len()).filter(|&dim| unwanted(labels[dim], tensor.sizes()[dim])).collect();
        let labels = (0..labels.len()).filter(|dim| !dims.contains(dim)).map(|dim| labels[dim]).collect();
        let has_terms = dims.iter().any(|&dim| tensor.sizes()[dim] != 1);
        Self { tensor: if has_terms { tensor.sum_dim(&dims) } else { tensor.squeezed(&dims) }, labels }
    }

    /// The sum of products over the labels that are not in `out`. A size of 1 broadcasts.
    pub fn contract(self, other: Self, out: Labels) -> Self {
        if self.tensor.dtype() != other.tensor.dtype() {
            let [a, b] = <[_; 2]>::try_from(as_factors(&[&self.tensor, &other.tensor])).expect("there are two");
            return Self { tensor: a, ..self }.contract(Self { tensor: b, ..other }, out);
        }
        let broadcasts =
            |to: &Self, label, size| size == 1 && to.dim_of(label).is_some_and(|dim| to.tensor.sizes()[dim] != 1);
        let a = self.without(|label, size| broadcasts(&other, label, size));
        let b = other.without(|label, size| broadcasts(&a, label, size));
        let a = a.without(|label, _| !out.contains(&label) && !b.labels.contains(&label));
        let b = b.without(|label, _| !out.contains(&label) && !a.labels.contains(&label));

        // Numbered by first appearance, so that equal contractions are spelt alike.
        let mut seen = a.labels.clone();
        seen.extend(b.labels.iter().copied().filter(|label| !a.labels.contains(label)));
        let numbered = |list: &[u8]| labels(list.iter().filter_map(|label| seen.iter().position(|l| l == label)));
        let contraction = Contraction { lhs: numbered(&a.labels), rhs: numbered(&b.labels), out: numbered(&out) };
        Self { tensor: bind(Primitive::Contract(contraction), [a.tensor, b.tensor]), labels: out }
    }
}

pub(super) fn labels(numbers: impl IntoIterator<Item = usize>) -> Labels {
    let label = |number: usize| number.try_into().unwrap_or_else(|_| raise!(Shape, "there are too many dimensions"));
    numbers.into_iter().map(label).collect()
}

/// The factors of a product in one dtype. Masks, integers and weak floats take that of the others.
pub(super) fn as_factors(factors: &[&Tensor]) -> Vec<Tensor> {
    let leader = factors.iter().max_by_key(|factor| (factor.has_precision(), factor.dtype().category()));
    let promote = |(factor, leader): (&&Tensor, &&Tensor)| {
        if factor.dtype().is_differentiable() {
            leader.require_dtype_of(factor);
        }
        Value::of(*factor).into_tensor(leader.dtype())
    };
    factors.iter().zip(leader.into_iter().cycle()).map(promote).collect()
}

impl Tensor {
    /// The matrix product over the last two dimensions; the others broadcast. A vector counts as a row on
    /// the left and as a column on the right, and that dimension is not in the result.
    ///
    /// # Panics
    /// For a scalar or a mask, or if the dtypes differ, the inner sizes differ, or the batches do not broadcast.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[1, 2], [3, 4]].matmul(&tensor![1, 1]), tensor![3, 7]);
    /// ```
    #[track_caller]
    pub fn matmul(&self, other: &Self) -> Self {
        operation("matmul", &[self, other], || {
            let (a, b) = (self.sizes(), other.sizes());
            require!(!a.is_empty() && !b.is_empty(), Shape, "it does not take a scalar; use `*`");
            let (batch_a, batch_b) = (a.len().saturating_sub(2), b.len().saturating_sub(2));
            let (columns, rows) = (a[a.len() - 1], b[batch_b]);
            require!(columns == rows, Shape, "the left has {columns} columns, but the right has {rows} rows");
            let batch = broadcast(&a[..batch_a], &b[..batch_b]).or_raise().len();

            let (row, inner, column) = ((a.len() > 1).then_some(batch), batch + 1, (b.len() > 1).then_some(batch + 2));
            let left = Labelled::new(self, labels((batch - batch_a..batch).chain(row).chain([inner])));
            let right = Labelled::new(other, labels((batch - batch_b..batch).chain([inner]).chain(column)));
            left.contract(right, labels((0..batch).chain(row).chain(column))).tensor
        })
    }

    /// The inner product of two vectors.
    ///
    /// # Panics
    /// Unless they are vectors of one length and dtype.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1, 2].dot(&tensor![3, 4]).item::<i64>(), 11);
    /// ```
    #[track_caller]
    pub fn dot(&self, other: &Self) -> Self {
        operation("dot", &[self, other], || {
            require!(self.ndim() == 1 && self.sizes() == other.sizes(), Shape, "it takes two vectors of one length");
            self.matmul(other)
        })
    }

    /// The matrix of the products of the entries of two vectors.
    ///
    /// # Panics
    /// Unless they are vectors of one dtype.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1, 2].outer(&tensor![3, 4]), tensor![[3, 4], [6, 8]]);
    /// ```
    #[track_caller]
    pub fn outer(&self, other: &Self) -> Self {
        operation("outer", &[self, other], || {
            require!(self.ndim() == 1 && other.ndim() == 1, Shape, "it takes two vectors");
            Labelled::new(self, labels([0])).contract(Labelled::new(other, labels([1])), labels([0, 1])).tensor
        })
    }

    /// Sums products over `dims` of this tensor and `other_dims` of the other, pair by pair. The result has
    /// this tensor's remaining dimensions, and then the other's.
    ///
    /// # Panics
    /// If a dimension is out of range or repeated, or the dtypes, the lists' lengths or a pair's sizes differ.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let a = tensor![[1, 2], [3, 4]];
    /// assert_eq!(a.tensordot(&a, 0, 0), a.t().matmul(&a));
    /// ```
    #[track_caller]
    pub fn tensordot(&self, other: &Self, dims: impl Axes, other_dims: impl Axes) -> Self {
        operation("tensordot", &[self, other], || {
            let dims = dims.list().plain_positions(self.ndim());
            self.paired(other, &dims, &other_dims.list().plain_positions(other.ndim()))
        })
    }

    fn paired(&self, other: &Self, dims: &[usize], other_dims: &[usize]) -> Self {
        require!(dims.len() == other_dims.len(), Dim, "the dimensions {dims:?} and {other_dims:?} do not pair up");
        let (left, mut right) = (labels(0..self.ndim()), labels(self.ndim()..self.ndim() + other.ndim()));
        for (&dim, &other_dim) in dims.iter().zip(other_dims) {
            let agree = self.sizes()[dim] == other.sizes()[other_dim];
            require!(agree, Shape, "dimension {dim} of the left and {other_dim} of the right differ in size");
            right[other_dim] = left[dim];
        }
        let out = left.iter().chain(&right).copied().filter(|&label| !dims.contains(&label.into())).collect();
        Labelled::new(self, left).contract(Labelled::new(other, right), out).tensor
    }

    /// The Kronecker product: a copy of `other` times each element of this tensor. The ranks may differ.
    ///
    /// # Panics
    /// If the dtypes differ.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1, 10].kron(&tensor![2, 3]), tensor![2, 3, 20, 30]);
    /// ```
    #[track_caller]
    pub fn kron(&self, other: &Self) -> Self {
        operation("kron", &[self, other], || {
            self.require_dtype_of(other);
            let (outer, inner) = (self.sizes_at_rank(other.ndim()), other.sizes_at_rank(self.ndim()));
            let blocks = self.reshape(outer.iter().flat_map(|&size| [size, Size::ONE]).collect::<Shape>());
            let block = other.reshape(inner.iter().flat_map(|&size| [Size::ONE, size]).collect::<Shape>());
            let shape: Shape = outer.iter().zip(&inner).map(|(&a, &b)| a * b).collect();
            composite_costing(Cost::PRIMITIVE.making(&shape), [&blocks, &block], (), |[x, y], ()| x * y)
                .with_shape(shape)
        })
    }

    /// The cross product of the 3-vectors along `dim`. The other dimensions broadcast.
    ///
    /// # Panics
    /// If the dtypes or ranks differ, `dim` is out of range or not of size 3, or the rest does not broadcast.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![1, 0, 0].cross(&tensor![0, 1, 0], 0), tensor![0, 0, 1]);
    /// ```
    #[track_caller]
    pub fn cross(&self, other: &Self, dim: impl Dim) -> Self {
        operation("cross", &[self, other], || {
            self.require_dtype_of(other);
            require!(self.ndim() == other.ndim(), Shape, "the ranks differ");
            require!(self.size(dim) == 3 && other.size(dim) == 3, Shape, "the vectors must have 3 entries");
            composite([self, other], dim.signed(), |vectors, &dim| {
                let [a, b] = vectors.map(|vector| [0, 1, 2].map(|at| vector.narrow(dim, at, 1)));
                Self::cat(&[(1, 2), (2, 0), (0, 1)].map(|(i, j)| &a[i] * &b[j] - &a[j] * &b[i]), dim)
            })
        })
    }

    /// The sum of the diagonal of the last two dimensions, which need not be of one size.
    ///
    /// # Panics
    /// If there are fewer than two dimensions.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// assert_eq!(tensor![[1, 2], [3, 4]].trace().item::<i64>(), 5);
    /// ```
    #[track_caller]
    pub fn trace(&self) -> Self {
        operation("trace", &[self], || self.diagonal().sum_dim(-1))
    }
}
