//! A square matrix that is known only by its products with vectors.

use crate::control::for_loop;
use crate::ir::Primitive;
use crate::tensor::{Tensor, bind};
use crate::transforms::{Call1, vmap};

/// A function of vectors.
pub(super) type Operator<'a> = &'a dyn Fn(&Tensor) -> Tensor;

/// The matrix of a linear system, as a function of vectors: ∂F/∂x, the operator of `solve`, or the transpose of
/// either. The unknowns are in one vector, as [`Tree::ravel`](crate::Tree::ravel) lays them out. A complex
/// leaf counts as two real ones: its real and its imaginary part.
///
/// It is made of ordinary operations, so it can be mapped, traced and differentiated. See [`Custom`](super::Custom).
#[derive(Clone, Copy)]
pub struct LinearMap<'a> {
    pub(super) operator: Operator<'a>,
    pub(super) is_transposed: bool,
}

impl LinearMap<'_> {
    /// The matrix times `vector`.
    pub fn apply(&self, vector: &Tensor) -> Tensor {
        (self.operator)(vector)
    }

    /// Whether the matrix is the transpose, as it is for a gradient. [`apply`](Self::apply) takes care of that;
    /// it matters to a solver that has factors or a pattern of its own.
    pub fn is_transposed(&self) -> bool {
        self.is_transposed
    }

    /// The whole matrix, for vectors of the size and dtype of `like`.
    pub fn matrix(&self, like: &Tensor) -> Tensor {
        vmap(self.operator).out_dims(1).call(&bind(Primitive::Eye(like.size(0), like.dtype()), []))
    }

    /// About |A| |`moves`|: the most that each entry of a product can be. Products with irregular signs show it.
    pub(super) fn reach(&self, moves: &Tensor) -> Tensor {
        // The terms of a row may cancel in one product, but hardly in all.
        const PRODUCTS: usize = 3;
        for_loop(PRODUCTS, &moves.zeros_like(), |seed, most| {
            most.maximum(2.0 * self.apply(&(irregular(moves, seed) * moves)).abs())
        })
    }

    /// About the sum of the magnitudes in each row, for vectors of the size and dtype of `like`.
    pub(super) fn row_sizes(&self, like: &Tensor) -> Tensor {
        self.reach(&like.ones_like())
    }
}

impl Tensor {
    /// The largest magnitude, as a constant scalar. It is 0 for no elements.
    pub(super) fn largest(&self) -> Self {
        self.peak(&(0..self.ndim()).collect::<Vec<_>>()).sum()
    }
}

/// Numbers of either sign, with magnitudes from 1/2 to 1, in the type of `like`. They follow the fractional parts of
/// k² / φ, which hold all frequencies alike, so that no smoothing or differencing operator removes them.
pub(super) fn irregular(like: &Tensor, seed: &Tensor) -> Tensor {
    // 2⁶⁴ / φ. Products of integers wrap around, which takes the fractional part.
    const GOLDEN: i64 = 0x9E37_79B9_7F4A_7C15_u64.cast_signed();
    let place = like.sizes().iter().fold(seed + 1, |outer, &size| outer.unsqueeze(-1) * 1_000_003 + Tensor::iota(size));
    let fraction = (&place * &place * GOLDEN).to_dtype(like.dtype().to_real()) * 0.5_f64.powi(64);
    (fraction.sign() * 0.5 + fraction).to_dtype(like.dtype())
}
