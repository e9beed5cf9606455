//! Cotangents with masks, and their sums.
//!
//! A mask is applied only when cotangents are added or reduced, and then the masks join with `or`. So a
//! NaN that an `if_else` did not select contributes nothing, while an ordinary 0 · ∞ is still NaN.

use crate::ir::{Combine, DType, Dims, Primitive, Reduction, Size, Type, View};
use crate::tensor::{Cotangent, Tensor, bind};

impl From<Tensor> for Cotangent {
    fn from(value: Tensor) -> Self {
        Self { value, mask: None }
    }
}

impl Cotangent {
    pub fn applied(self) -> Tensor {
        match self.mask {
            Some(mask) => mask.if_else(self.value, 0.0),
            None => self.value,
        }
    }

    /// For a map that leaves each element in its place.
    pub(super) fn map(self, f: impl FnOnce(Tensor) -> Tensor) -> Self {
        Self { value: f(self.value), mask: self.mask }
    }

    /// For a map that only moves or repeats elements.
    pub(super) fn rearrange(&self, f: impl Fn(&Tensor) -> Tensor) -> Self {
        Self { value: f(&self.value), mask: self.mask.as_ref().map(f) }
    }

    /// Keeps only the entries where `mask` is true.
    pub(super) fn only_where(self, mask: &Tensor) -> Self {
        let mask = self.mask.map_or_else(|| mask.expand(self.value.sizes()), |outer| outer & mask);
        Self { value: self.value, mask: Some(mask) }
    }

    /// The transpose of a broadcast from `shape`.
    pub(super) fn sum_to(self, shape: &[Size]) -> Self {
        let from = self.value.sizes();
        if from == shape {
            return self;
        }
        let added = from.len() - shape.len();
        let dims: Dims =
            (0..from.len()).filter(|&dim| from[dim] != 1 && (dim < added || shape[dim - added] == 1)).collect();
        if dims.is_empty() {
            return self.rearrange(|g| g.reshape(shape));
        }
        let reduce = |reduction, x| bind(Primitive::Reduce(reduction, dims.clone()), [x]).reshape(shape);
        let mask = self.mask.clone().map(|mask| reduce(Reduction::Max, mask));
        Self { value: reduce(Reduction::Sum, self.applied()), mask }
    }
}

/// What a vjp rule gives to an operand. A part is added in place, so reading n elements costs O(n).
pub(crate) enum Contribution {
    Whole(Cotangent),
    /// For the part that a view shows.
    Through(Box<View>, Cotangent),
    /// For the entries that an index picks along a dimension.
    Scattered {
        dim: usize,
        index: Tensor,
        value: Tensor,
    },
}

impl<T: Into<Cotangent>> From<T> for Contribution {
    fn from(cotangent: T) -> Self {
        Self::Whole(cotangent.into())
    }
}

/// The sum of the contributions to one tensor.
#[derive(Default)]
pub(crate) enum Accumulator {
    #[default]
    Zero,
    Single(Cotangent),
    /// Every mask has been applied to `sum`. `support` lists where the terms were, unless one was
    /// everywhere; it becomes a mask only if a rule will pass one on.
    Sum {
        sum: Tensor,
        support: Option<Vec<Support>>,
    },
}

pub(crate) struct Support {
    path: Vec<View>,
    mask: Option<Tensor>,
}

fn add_through(base: Tensor, path: Vec<View>, value: Tensor) -> Tensor {
    bind(Primitive::Update { path, combine: Combine::Add, in_place: false }, [base, value])
}

impl Accumulator {
    pub fn is_zero(&self) -> bool {
        matches!(self, Self::Zero)
    }

    /// `ty` is the type of the tensor that this is the cotangent of.
    #[inline]
    pub fn add(&mut self, ty: &Type, term: Contribution) {
        match (&*self, term) {
            (Self::Zero, Contribution::Whole(first)) => *self = Self::Single(first),
            (_, term) => self.add_to_sum(ty, term),
        }
    }

    fn add_to_sum(&mut self, ty: &Type, term: Contribution) {
        let everywhere_in = |mask: Option<Tensor>| mask.map(|mask| Support { path: vec![], mask: Some(mask) });
        let (sum, mut support) = match std::mem::take(self) {
            Self::Zero => (ty.zeros(), Some(vec![])),
            Self::Single(first) => {
                let support = everywhere_in(first.mask.clone()).map(|part| vec![part]);
                (first.applied(), support)
            }
            Self::Sum { sum, support } => (sum, support),
        };
        let (part, sum) = match term {
            Contribution::Whole(term) => (everywhere_in(term.mask.clone()), sum + term.applied()),
            Contribution::Through(view, term) => {
                let part = support.is_some().then(|| Support { path: vec![(*view).clone()], mask: term.mask.clone() });
                (part, add_through(sum, vec![*view], term.applied()))
            }
            Contribution::Scattered { dim, index, value } => {
                (None, bind(Primitive::Scatter { dim, combine: Combine::Add, in_place: false }, [sum, index, value]))
            }
        };
        match (&mut support, part) {
            (Some(parts), Some(part)) => parts.push(part),
            _ => support = None,
        }
        *self = Self::Sum { sum, support };
    }

    /// The total, with its mask if `keep_mask`, and otherwise with that applied.
    pub fn finish(self, keep_mask: bool) -> Option<Cotangent> {
        Some(match self {
            Self::Zero => return None,
            Self::Single(total) if keep_mask => total,
            Self::Single(total) => total.applied().into(),
            Self::Sum { sum, support } => {
                let support = support.filter(|parts| keep_mask && parts.iter().any(|part| part.mask.is_some()));
                Cotangent { mask: support.map(|parts| join(parts, sum.sizes())), value: sum }
            }
        })
    }
}

fn join(parts: Vec<Support>, shape: &[Size]) -> Tensor {
    let nowhere = || Tensor::zeros(shape, DType::Bool);
    let joined = parts.into_iter().fold(None, |joined: Option<Tensor>, Support { path, mask }| {
        let mask = mask.unwrap_or_else(|| super::view::read(&path, Tensor::ones(shape, DType::Bool)));
        Some(match joined {
            None if path.is_empty() => mask,
            Some(joined) if path.is_empty() => joined | mask,
            joined => add_through(joined.unwrap_or_else(nowhere), path, mask),
        })
    });
    joined.unwrap_or_else(nowhere)
}
