//! The lists that derivative rules take and give.

use smallvec::SmallVec;

use super::cotangent::Contribution;
use crate::tensor::Tensor;

pub(crate) type Tangents = SmallVec<[Option<Tensor>; 3]>;
pub(crate) type Contributions = SmallVec<[Option<Contribution>; 2]>;

/// The sum of the terms that are present.
pub(super) fn add_terms(terms: impl IntoIterator<Item = Option<Tensor>>) -> Tensor {
    terms.into_iter().flatten().reduce(|sum, term| sum + term).expect("an operand has a tangent")
}
