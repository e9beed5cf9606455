//! Composite operations, which eager code runs compiled where that pays.
//!
//! A composite is a formula of primitives. Run one by one, each makes a pass over memory. The formula is written once,
//! as a function that captures nothing, so its type and its attributes tell which compiled code stands for it.

use std::any::{Any, TypeId};
use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;

use super::{Tensor, Tensors};
use crate::error::Site;
use crate::ir::Size;

/// What a formula depends on besides its operands. A float is given as a `Scalar`, which compares by its bits.
pub(crate) trait Attributes: Clone + Eq + Hash + Send + Sync + 'static {}

impl<A: Clone + Eq + Hash + Send + Sync + 'static> Attributes for A {}

/// A function of tensors, with its attributes.
pub(crate) trait Formula: Any + Send + Sync {
    fn apply(&self, operands: &[&Tensor]) -> Tensors;
    fn fingerprint(&self) -> u64;
    fn equals(&self, other: &dyn Formula) -> bool;
    fn boxed(&self) -> Box<dyn Formula>;
}

/// What the sizes of the operands do not tell of a formula's cost.
#[derive(Clone, Copy)]
pub(crate) struct Cost {
    /// How much each element stands to gain, against that of a single primitive.
    pub weight: usize,
    /// The number of elements that it makes, if that may be more than any operand has.
    pub elements: usize,
}

impl Cost {
    pub const PRIMITIVE: Self = Self { weight: 1, elements: 0 };
    pub const PASSES: Self = Self { weight: 4, elements: 0 };
    /// Of a formula that goes over each element many times, in a loop or a sliding window.
    pub const LOOPS: Self = Self { weight: 64, elements: 0 };

    /// For a result of this shape.
    pub fn making(self, shape: &[Size]) -> Self {
        let elements = shape.iter().map(|size| size.get().unwrap_or(0)).fold(1, usize::saturating_mul);
        Self { elements, ..self }
    }
}

/// One call of a formula.
pub(crate) struct Composite<'a> {
    pub formula: &'a dyn Formula,
    pub operands: &'a [&'a Tensor],
    pub cost: Cost,
}

/// The floor of `jit` implements this for `Composite`.
pub(crate) trait RunCompiled {
    /// The results, unless it is better to run the primitives one by one.
    fn run_compiled(&self) -> Option<Tensors>;
}

#[derive(Clone)]
pub(super) struct WithAttributes<A, F>(pub A, pub F);

pub(crate) trait Steps<A>: Fn(&[&Tensor], &A) -> Tensors + Clone + Send + Sync + 'static {}

impl<A, F: Fn(&[&Tensor], &A) -> Tensors + Clone + Send + Sync + 'static> Steps<A> for F {}

impl<A: Attributes, F: Steps<A>> Formula for WithAttributes<A, F> {
    fn apply(&self, operands: &[&Tensor]) -> Tensors {
        const { assert!(size_of::<F>() == 0, "a formula captures nothing") };
        self.1(operands, &self.0)
    }

    fn fingerprint(&self) -> u64 {
        FxBuildHasher.hash_one((TypeId::of::<F>(), &self.0))
    }

    fn equals(&self, other: &dyn Formula) -> bool {
        (other as &dyn Any).downcast_ref::<Self>().is_some_and(|other| other.0 == self.0)
    }

    fn boxed(&self) -> Box<dyn Formula> {
        Box::new(self.clone())
    }
}

/// Applies a formula that has one result.
#[inline]
#[track_caller]
pub(crate) fn composite<const N: usize, A: Attributes>(
    operands: [&Tensor; N],
    attributes: A,
    formula: impl Fn([&Tensor; N], &A) -> Tensor + Clone + Send + Sync + 'static,
) -> Tensor {
    composite_costing(Cost::PASSES, operands, attributes, formula)
}

/// As `composite`, for a formula that is not just a few passes over its operands.
#[inline]
#[track_caller]
pub(crate) fn composite_costing<const N: usize, A: Attributes>(
    cost: Cost,
    operands: [&Tensor; N],
    attributes: A,
    formula: impl Fn([&Tensor; N], &A) -> Tensor + Clone + Send + Sync + 'static,
) -> Tensor {
    let steps = move |operands: &[&Tensor], attributes: &A| {
        super::listed([formula(std::array::from_fn(|at| operands[at]), attributes)])
    };
    composite_of_list(cost, &operands, attributes, steps).pop().expect("the formula has a result")
}

/// Applies a formula that has any number of operands and results.
#[inline]
#[track_caller]
pub(crate) fn composite_of_list<A: Attributes>(
    cost: Cost,
    operands: &[&Tensor],
    attributes: A,
    formula: impl Fn(&[&Tensor], &A) -> Tensors + Clone + Send + Sync + 'static,
) -> Tensors {
    Composite { formula: &WithAttributes(attributes, formula), operands, cost }.run()
}

impl Composite<'_> {
    #[track_caller]
    fn run(&self) -> Tensors {
        let _site = Site::here().enter();
        self.run_compiled().unwrap_or_else(|| self.formula.apply(self.operands))
    }
}
