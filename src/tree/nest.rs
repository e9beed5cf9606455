//! Trees of trees, which is what a Jacobian is, and outputs that are kept out of them.

use super::{Tree, Visitor};
use crate::tensor::Tensor;

/// The type of a Jacobian: the output's tree, with an input's tree at each leaf.
///
/// A derived type nests as `Vec<X>` in leaf order, or as the struct that its `#[tree(blocks = Name)]` declares. A block's shape is the output leaf's followed by the
/// input leaf's. Every [`Tree`] has this trait, and only the derive may implement it.
///
/// ```
/// use gradstack::prelude::*;
///
/// let f = |x: &Tensor| (x.sum(), x * 2.0);
/// let (of_sum, of_double): (Tensor, Tensor) = jacrev(f).call(&tensor![1.0, 2.0, 3.0]);
/// assert_eq!((of_sum.shape(), of_double.shape()), (&[3][..], &[3, 3][..]));
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tree of tensors",
    label = "not a `Tree`",
    note = "a float is not a tree: make it a `Tensor`, or mark the field `#[tree(static)]`",
    note = "a struct or enum of your own needs `#[derive(Tree)]`; a reference or slice needs to be an owned value"
)]
pub trait Nest {
    /// This tree with an `X` in place of each leaf.
    type Of<X: Tree>: Tree;

    /// Calls `block` for each leaf in order, except those inside an [`Aux`].
    #[doc(hidden)]
    fn nest<X: Tree>(&self, block: &mut dyn FnMut(&Tensor) -> X) -> Self::Of<X>;

    /// Pushes, for each leaf, whether `nest` calls `block` for it.
    #[doc(hidden)]
    fn nested_leaves(&self, flags: &mut Vec<bool>);
}

/// An output that is handed back, not differentiated: `grad`, `jacrev`, `jacfwd` and `hessian` of a
/// function that returns `(y, Aux(a))` give `(derivative, a)`.
///
/// ```
/// use gradstack::prelude::*;
///
/// let loss = |x: &Tensor| (x.square().sum(), Aux(x + 1.0));
/// assert_eq!(grad(loss).call(&tensor![3.0]), (tensor![6.0], tensor![4.0]));
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Aux<A>(pub A);

impl<A: Tree> Tree for Aux<A> {
    fn visit<'a>(&'a self, visitor: &mut dyn Visitor<'a>) {
        self.0.visit(visitor);
    }

    fn rebuild(&self, leaf: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
        Self(self.0.rebuild(leaf))
    }

    fn same_structure(&self, other: &Self) -> bool {
        self.0.same_structure(&other.0)
    }

    fn edit_values(&mut self, edit: &mut dyn FnMut(&mut dyn std::any::Any)) {
        self.0.edit_values(edit);
    }
}

impl<A: Tree> Nest for Aux<A> {
    type Of<X: Tree> = A;

    fn nest<X: Tree>(&self, _: &mut dyn FnMut(&Tensor) -> X) -> A {
        self.0.rebuild(&mut Tensor::clone)
    }

    fn nested_leaves(&self, flags: &mut Vec<bool>) {
        flags.extend(self.0.leaves().iter().map(|_| false));
    }
}
