//! Trees: any nesting of tensors. There is no separate description of a structure: a value is its own template.

mod compare;
mod containers;
mod discrete;
mod flat;
mod nest;
mod places;
#[cfg(feature = "io")]
mod statics;
#[cfg(test)]
mod tests;
mod visit;

pub use gradstack_derive::Tree;
pub use nest::{Aux, Nest};

pub(crate) use compare::{check_structure, check_types, common_signature, converted_like};
pub(crate) use flat::{ravel, unravel};
pub(crate) use places::{argument_paths, child_counts, frozen, leaf_steps, paths, structure_bytes};
#[cfg(feature = "io")]
pub(crate) use statics::{Fixed, fixed_parts};
pub(crate) use visit::Visitor;

/// What the code that `#[derive(Tree)]` writes refers to. Not public API.
#[doc(hidden)]
pub mod __derive {
    pub use super::visit::{Static, Step, Visitor};
}

use std::any::Any;

use crate::error::{OrRaise, Result, Site, require};
use crate::tensor::{Device, Tensor};
use discrete::is_spoiled;

/// Any nesting of tensors, which are its leaves. Transforms take and return trees.
///
/// Tuples, arrays, `Vec`, `Option`, `Box`, `IndexMap`, `BTreeMap` and `HashMap` (in key order) of trees are
/// trees, and so are structs and enums with `#[derive(Tree)]`. Only the derive may implement this trait.
///
/// Integers, `bool`, `String`, [`DType`](crate::DType) and `#[tree(static)]` fields are structure, not leaves:
/// `jit` compiles once for each value. A float is not a tree: make it a `Tensor`, or mark it static. A static
/// field must be `Clone + PartialEq + Debug + Send + Sync + 'static`.
///
/// A `#[tree(frozen)]` field (a step counter, a fixed embedding) has leaves that are mapped and traced,
/// but whose derivative is zeros.
///
/// ```
/// use gradstack::prelude::*;
///
/// #[derive(Tree)]
/// struct Layer {
///     weight: Tensor,
///     bias: Option<Tensor>,
///     #[tree(static)]
///     dropout: f64,
/// }
///
/// let layer = Layer { weight: tensor![1.0, 2.0], bias: None, dropout: 0.1 };
/// let doubled = layer.map_leaves(|leaf| leaf * 2.0);
/// assert_eq!(doubled.leaves(), [tensor![2.0, 4.0]]);
/// ```
///
/// Without its attribute the float would silently get no gradient, so this does not compile:
///
/// ```compile_fail,E0277
/// #[derive(gradstack::Tree)]
/// struct Layer {
///     dropout: f64,
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tree of tensors",
    label = "not a `Tree`",
    note = "a float is not a tree: make it a `Tensor`, or mark the field `#[tree(static)]`",
    note = "a struct or enum of your own needs `#[derive(Tree)]`; a reference or slice needs to be an owned value"
)]
pub trait Tree: Nest + Sized + Send + Sync + 'static {
    /// Shows the structure and the leaves to `visitor`, depth first. This defines the order of the leaves.
    #[doc(hidden)]
    fn visit<'a>(&'a self, visitor: &mut dyn Visitor<'a>);

    /// A copy with each leaf replaced, in order.
    #[doc(hidden)]
    fn rebuild(&self, leaf: &mut dyn FnMut(&Tensor) -> Tensor) -> Self;

    /// Whether lengths, keys, variants and static values agree.
    #[doc(hidden)]
    fn same_structure(&self, other: &Self) -> bool;

    /// Lets `edit` change each value that `visit` shows to `Visitor::value`, in the same order.
    #[doc(hidden)]
    fn edit_values(&mut self, _edit: &mut dyn FnMut(&mut dyn Any)) {}

    /// The same structure, with `f` applied to each leaf in order. A [`Key`](crate::random::Key), or a frozen
    /// integer or mask, that `f` turns to floats of its shape stays as it was.
    fn map_leaves(&self, mut f: impl FnMut(&Tensor) -> Tensor) -> Self {
        let mut visited = 0;
        self.rebuild(&mut |leaf| {
            let (new, at) = (f(leaf), visited);
            visited += 1;
            if is_spoiled(self, at, leaf, &new) { leaf.clone() } else { new }
        })
    }

    /// The same structure, with each leaf [on a device](Tensor::to_device).
    #[track_caller]
    fn to_device(&self, device: Device) -> Self {
        let _site = Site::here().enter();
        self.rebuild(&mut |leaf| leaf.to_device(device))
    }

    /// The same structure, with `f` applied to each leaf and its counterpart in `other`. A
    /// [`Key`](crate::random::Key), or a frozen integer or mask, that `f` turns to floats stays as it was: this tree's,
    /// unless that is a gradient's zero.
    ///
    /// # Panics
    /// If the two differ in structure. The error names the place.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let (parameters, gradients) = (vec![tensor![1.0, 2.0]], vec![tensor![2.0, 2.0]]);
    /// assert_eq!(parameters.zip_leaves(&gradients, |p, g| p - g * 0.5), [tensor![0.0, 1.0]]);
    /// ```
    #[track_caller]
    fn zip_leaves(&self, other: &Self, mut f: impl FnMut(&Tensor, &Tensor) -> Tensor) -> Self {
        check_structure(self, other).map_err(|error| error.within("zip_leaves")).or_raise();
        let mut others = other.leaves().into_iter().enumerate();
        self.rebuild(&mut |leaf| {
            let (at, other) = others.next().expect("equal structures have as many leaves");
            let new = f(leaf, &other);
            match [leaf, &other].map(|old| is_spoiled(self, at, old, &new)) {
                [true, true] if other.ty() == leaf.ty() => leaf.equal(0).if_else(other, leaf),
                [true, _] => leaf.clone(),
                [false, true] => other,
                [false, false] => new,
            }
        })
    }

    /// The leaves, in order.
    fn leaves(&self) -> Vec<Tensor> {
        let mut leaves = Vec::new();
        self.visit(&mut leaves);
        leaves
    }

    /// All leaves as one vector, in order, for code that wants flat parameters.
    ///
    /// Leaves of different dtypes meet in `f64`, which rounds integers beyond 2⁵³, such as a random key.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let tree = (tensor![[1.0], [2.0]], Tensor::scalar(3.0));
    /// assert_eq!(tree.ravel(), tensor![1.0, 2.0, 3.0]);
    /// assert_eq!(tree.unravel(&tensor![4.0, 5.0, 6.0]), (tensor![[4.0], [5.0]], Tensor::scalar(6.0)));
    /// ```
    #[track_caller]
    fn ravel(&self) -> Tensor {
        ravel(&self.leaves())
    }

    /// The inverse of [`ravel`](Self::ravel): this structure, with these shapes and dtypes, filled from `flat`.
    ///
    /// # Panics
    /// Unless `flat` is a vector with as many elements as the leaves have together.
    #[track_caller]
    fn unravel(&self, flat: &Tensor) -> Self {
        with_leaves(self, unravel(&self.leaves(), flat))
    }

    /// The leaves in order, each with its path, as in `layers[1].bias`. That of a bare tensor is empty.
    fn named_leaves(&self) -> Vec<(String, Tensor)> {
        paths(self).into_iter().zip(self.leaves()).collect()
    }

    /// The trainable leaves, in order: all but frozen ones, integers, masks and random keys.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let model = (tensor![3.0], vec![tensor![4.0], tensor![7]]);
    /// assert_eq!(model.trainable_leaves(), [tensor![3.0], tensor![4.0]]);
    /// assert_eq!(model.norm().item::<f64>(), 5.0);
    /// assert_eq!(model.map_trainable(|leaf| leaf * 2.0).leaves(), [tensor![6.0], tensor![8.0], tensor![7]]);
    /// assert_eq!(model.named_leaves()[1], ("1[0]".into(), tensor![4.0]));
    /// ```
    fn trainable_leaves(&self) -> Vec<Tensor> {
        self.leaves().into_iter().zip(trainable(self)).filter_map(|(leaf, is_kept)| is_kept.then_some(leaf)).collect()
    }

    /// The same structure, with `f` applied to each trainable leaf in order. The others stay as they are.
    fn map_trainable(&self, mut f: impl FnMut(&Tensor) -> Tensor) -> Self {
        let mut is_trainable = trainable(self).into_iter();
        self.rebuild(&mut |leaf| if is_trainable.next() == Some(true) { f(leaf) } else { leaf.clone() })
    }

    /// As [`zip_leaves`](Self::zip_leaves), for three trees. A frozen integer, mask or key that `f` turns to floats
    /// stays this tree's.
    ///
    /// # Panics
    /// If they differ in structure. The error names the place.
    #[track_caller]
    fn zip3_leaves(&self, second: &Self, third: &Self, mut f: impl FnMut(&Tensor, &Tensor, &Tensor) -> Tensor) -> Self {
        let same = check_structure(self, second).and_then(|()| check_structure(self, third));
        same.map_err(|error| error.within("zip3_leaves")).or_raise();
        let (second, third) = (second.leaves(), third.leaves());
        let mut others = second.iter().zip(&third);
        self.map_leaves(|leaf| {
            let (second, third) = others.next().expect("equal structures have as many leaves");
            f(leaf, second, third)
        })
    }

    /// The sum of the products of all trainable elements. Leaves of different dtypes meet in `f64`. Complex
    /// elements of `self` are conjugated.
    ///
    /// # Panics
    /// If the two differ in structure, shapes or dtypes.
    #[track_caller]
    fn dot(&self, other: &Self) -> Tensor {
        check_types(self, other).map_err(|error| error.within("dot")).or_raise();
        flat::dot(&self.trainable_leaves(), &other.trainable_leaves())
    }

    /// The Euclidean norm of all trainable elements together, as [`Tensor::norm`] gives it.
    #[track_caller]
    fn norm(&self) -> Tensor {
        flat::norm(&self.trainable_leaves())
    }

    /// This tree where `mask` is true, and `otherwise` elsewhere, in every leaf. The mask is a scalar, or has the
    /// leading dimensions of each leaf, as for a batch of states.
    ///
    /// # Panics
    /// If the two differ in structure, shapes or dtypes, or the mask is not bool or does not lead a leaf's shape.
    ///
    /// ```
    /// # use gradstack::prelude::*;
    /// let (proposed, old) = (vec![tensor![[1, 2], [3, 4]]], vec![tensor![[0, 0], [0, 0]]]);
    /// assert_eq!(proposed.select_leaves(&tensor![true, false], &old), [tensor![[1, 2], [0, 0]]]);
    /// ```
    #[track_caller]
    fn select_leaves(&self, mask: &Tensor, otherwise: &Self) -> Self {
        let like = common_signature(self, otherwise).map_err(|error| error.within("select_leaves")).or_raise();
        let mut selected = Vec::new();
        for (at, (leaf, other)) in self.leaves().into_iter().zip(otherwise.leaves()).enumerate() {
            require!(
                leaf.sizes().starts_with(mask.sizes()),
                Shape,
                "select_leaves: the mask is {}, which does not lead the shape of `{}`, {}",
                mask.ty(),
                paths(self)[at],
                leaf.ty()
            );
            selected.push(mask.with_trailing(leaf.ndim() - mask.ndim()).if_else(leaf, other));
        }
        with_leaves(&like, selected)
    }
}

/// The structure of `template` around other leaves, of which there must be enough. Each is weak where the template's
/// is, which is how that passes through a transform.
pub(crate) fn with_leaves<T: Tree>(template: &T, leaves: impl IntoIterator<Item = Tensor>) -> T {
    replace_leaves(template, leaves, |new, old| new.weak_if(old.is_weak()))
}

/// As `with_leaves`, but `fit` makes each leaf from the new one and the template's.
pub(crate) fn replace_leaves<T: Tree>(
    template: &T,
    leaves: impl IntoIterator<Item = Tensor>,
    fit: impl Fn(Tensor, &Tensor) -> Tensor,
) -> T {
    let mut leaves = leaves.into_iter();
    template.rebuild(&mut |old| fit(leaves.next().expect("there is a tensor for each leaf"), old))
}

/// The structure without the data: every leaf is the symbolic zero.
pub(crate) fn skeleton<T: Tree>(tree: &T) -> T {
    tree.rebuild(&mut |leaf| Tensor::symbolic_zero().weak_if(leaf.is_weak()))
}

/// As `check_types`, for a tangent or gradient of `primal`, any leaf of which may be the symbolic zero.
pub(crate) fn check_derivative<T: Tree>(primal: &T, derivative: &T) -> Result<()> {
    check_structure(primal, derivative)?;
    let pairs = primal.leaves().into_iter().zip(derivative.leaves());
    check_types(primal, &with_leaves(primal, pairs.map(|(x, d)| if d.is_symbolic_zero() { x } else { d })))
}

/// For each leaf, whether it is trainable.
pub(crate) fn trainable(tree: &impl Tree) -> Vec<bool> {
    tree.leaves()
        .iter()
        .zip(frozen(tree))
        .map(|(leaf, is_frozen)| !is_frozen && leaf.dtype().is_differentiable())
        .collect()
}

/// As `check_derivative`, but a leaf of `gradient` may have any type where that of `parameters` is not trainable.
pub(crate) fn check_trainable<T: Tree>(parameters: &T, gradient: &T) -> Result<()> {
    check_structure(parameters, gradient)?;
    let slopes = gradient.leaves().into_iter().zip(trainable(parameters));
    let read = slopes.map(|(slope, is_trainable)| if is_trainable { slope } else { Tensor::symbolic_zero() });
    check_derivative(parameters, &with_leaves(parameters, read))
}
