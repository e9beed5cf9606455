//! More that every [`Tree`] can do: `use gradstack::trees::TreeExt`.

use super::discrete::is_spoiled;
use super::{Tree, check_derivative, check_structure, check_types, frozen, paths, ravel, with_leaves};
use crate::error::{OrRaise, Result, require};
use crate::ir::DType;
use crate::tensor::Tensor;

/// Paths, arithmetic and selection for every [`Tree`].
///
/// It is not in the prelude, since a type of yours may have a `dot` or a `norm` of its own. A leaf is *trainable*
/// unless it is frozen, an integer, a mask or a random key.
///
/// ```
/// use gradstack::{prelude::*, trees::TreeExt};
///
/// let model = (tensor![3.0], vec![tensor![4.0], tensor![7]]);
/// assert_eq!(model.norm().item::<f64>(), 5.0);
/// assert_eq!(model.map_trainable(|leaf| leaf * 2.0).leaves(), [tensor![6.0], tensor![8.0], tensor![7]]);
/// assert_eq!(model.named_leaves()[1], ("1[0]".into(), tensor![4.0]));
/// ```
pub trait TreeExt: Tree {
    /// The leaves in order, each with its path, as in `layers[1].bias`. That of a bare tensor is empty.
    fn named_leaves(&self) -> Vec<(String, Tensor)> {
        paths(self).into_iter().zip(self.leaves()).collect()
    }

    /// The trainable leaves, in order.
    fn trainable_leaves(&self) -> Vec<Tensor> {
        self.leaves().into_iter().zip(trainable(self)).filter_map(|(leaf, is_kept)| is_kept.then_some(leaf)).collect()
    }

    /// The same structure, with `f` applied to each trainable leaf in order. The others stay as they are.
    fn map_trainable(&self, mut f: impl FnMut(&Tensor) -> Tensor) -> Self {
        let leaves = self.leaves().into_iter().zip(trainable(self));
        with_leaves(self, leaves.map(|(leaf, is_trainable)| if is_trainable { f(&leaf) } else { leaf }))
    }

    /// As [`zip_leaves`](Tree::zip_leaves), for three trees. A frozen integer, mask or key that `f` turns to floats
    /// stays this tree's.
    ///
    /// # Panics
    /// If they differ in structure. The error names the place.
    #[track_caller]
    fn zip3_leaves(&self, second: &Self, third: &Self, mut f: impl FnMut(&Tensor, &Tensor, &Tensor) -> Tensor) -> Self {
        let same = check_structure(self, second).and_then(|()| check_structure(self, third));
        same.map_err(|error| error.within("zip3_leaves")).or_raise();
        let (second, third) = (second.leaves(), third.leaves());
        let leaves = self.leaves().into_iter().enumerate().map(|(at, leaf)| {
            let new = f(&leaf, &second[at], &third[at]);
            if is_spoiled(self, at, &leaf, &new) { leaf } else { new }
        });
        with_leaves(self, leaves)
    }

    /// The sum of the products of all trainable elements. Leaves of different dtypes meet in `f64`. Complex
    /// elements of `self` are conjugated.
    ///
    /// # Panics
    /// If the two differ in structure, shapes or dtypes.
    #[track_caller]
    fn dot(&self, other: &Self) -> Tensor {
        check_types(self, other).map_err(|error| error.within("dot")).or_raise();
        ravel(&self.trainable_leaves()).vdot(&ravel(&other.trainable_leaves()))
    }

    /// The Euclidean norm of all trainable elements together, as [`Tensor::norm`] gives it.
    #[track_caller]
    fn norm(&self) -> Tensor {
        ravel(&self.trainable_leaves()).norm()
    }

    /// This tree where `mask` is true, and `otherwise` elsewhere, in every leaf. The mask is a scalar, or has the
    /// leading dimensions of each leaf, as for a batch of states.
    ///
    /// # Panics
    /// If the two differ in structure, shapes or dtypes, or the mask is not bool or does not lead a leaf's shape.
    ///
    /// ```
    /// # use gradstack::{prelude::*, trees::TreeExt};
    /// let (proposed, old) = (vec![tensor![[1, 2], [3, 4]]], vec![tensor![[0, 0], [0, 0]]]);
    /// assert_eq!(proposed.select_leaves(&tensor![true, false], &old), [tensor![[1, 2], [0, 0]]]);
    /// ```
    #[track_caller]
    fn select_leaves(&self, mask: &Tensor, otherwise: &Self) -> Self {
        check_types(self, otherwise).map_err(|error| error.within("select_leaves")).or_raise();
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
        with_leaves(self, selected)
    }
}

impl<T: Tree> TreeExt for T {}

/// For each leaf, whether it is trainable.
pub(crate) fn trainable(tree: &impl Tree) -> Vec<bool> {
    let is_continuous = |leaf: &Tensor| !matches!(leaf.dtype(), DType::I64 | DType::Bool);
    tree.leaves().iter().zip(frozen(tree)).map(|(leaf, is_frozen)| !is_frozen && is_continuous(leaf)).collect()
}

/// As `check_derivative`, but a leaf of `gradient` may have any type where that of `parameters` is not trainable.
pub(crate) fn check_trainable<T: Tree>(parameters: &T, gradient: &T) -> Result<()> {
    check_structure(parameters, gradient)?;
    let slopes = gradient.leaves().into_iter().zip(trainable(parameters));
    let read = slopes.map(|(slope, is_trainable)| if is_trainable { slope } else { Tensor::symbolic_zero() });
    check_derivative(parameters, &with_leaves(parameters, read))
}
