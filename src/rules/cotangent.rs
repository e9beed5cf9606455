//! What a vjp rule gives to an operand, and the sum of such contributions.

use crate::ir::{Combine, Dims, Primitive, Reduction, Size, Type, View};
use crate::tensor::{Tensor, bind};

/// The transpose of a broadcast from `shape`.
pub(super) fn sum_to(cotangent: Tensor, shape: &[Size]) -> Tensor {
    let from = cotangent.sizes();
    if from == shape {
        return cotangent;
    }
    let added = from.len() - shape.len();
    let dims: Dims =
        (0..from.len()).filter(|&dim| from[dim] != 1 && (dim < added || shape[dim - added] == 1)).collect();
    if dims.is_empty() { cotangent } else { bind(Primitive::Reduce(Reduction::Sum, dims), [cotangent]) }.reshape(shape)
}

/// What a vjp rule gives to an operand. A part is added in place, so reading n elements costs O(n).
pub(crate) enum Contribution {
    Whole(Tensor),
    /// For the part that a view shows.
    Through(Box<View>, Tensor),
    /// For the entries that an index picks along a dimension.
    Scattered {
        dim: usize,
        index: Tensor,
        value: Tensor,
    },
}

impl From<Tensor> for Contribution {
    fn from(cotangent: Tensor) -> Self {
        Self::Whole(cotangent)
    }
}

/// The sum of the contributions to one tensor. What none of them reached is absent.
#[derive(Default)]
pub(crate) struct Accumulator(pub Option<Tensor>);

impl Accumulator {
    pub fn is_zero(&self) -> bool {
        self.0.is_none()
    }

    /// `ty` is the type of the tensor that this is the cotangent of.
    #[inline]
    pub fn add(&mut self, ty: &Type, term: Contribution) {
        let (combine, in_place) = (Combine::Add, false);
        let or_absent = |sum: Option<Tensor>| sum.unwrap_or_else(|| Tensor::absent_of(ty.by_ref()));
        self.0 = Some(match (self.0.take(), term) {
            (None, Contribution::Whole(first)) => first,
            (Some(sum), Contribution::Whole(term)) => sum + term,
            (sum, Contribution::Through(view, term)) => {
                bind(Primitive::Update { path: vec![*view], combine, in_place }, [or_absent(sum), term])
            }
            (sum, Contribution::Scattered { dim, index, value }) => {
                bind(Primitive::Scatter { dim, combine, in_place }, [or_absent(sum), index, value])
            }
        });
    }
}
