//! Carries the structure of a function's result past a flat entry.

use std::sync::OnceLock;

use crate::error::OrRaise;
use crate::tensor::Tensor;
use crate::tree::{self, Tree};

pub(crate) struct Template<T>(OnceLock<T>);

impl<T: Tree> Template<T> {
    pub fn new() -> Self {
        Self(OnceLock::new())
    }

    /// The leaves of `tree`, whose structure is kept. A function that runs again must give the same one.
    #[track_caller]
    pub fn flatten(&self, tree: &T) -> Vec<Tensor> {
        if let Err(again) = self.0.set(tree::skeleton(tree)) {
            let same = tree::check_structure(self.get(), &again);
            same.map_err(|error| error.within("a function gave results of two structures")).or_raise();
        }
        tree.leaves()
    }

    pub fn get(&self) -> &T {
        self.0.get().expect("the function has run")
    }

    pub fn fill(&self, leaves: impl IntoIterator<Item = Tensor>) -> T {
        tree::with_leaves(self.get(), leaves)
    }
}

/// The structure and the types of `tree`, without its data.
pub(crate) fn signature<T: Tree>(tree: &T) -> T {
    tree.rebuild(&mut |leaf| Tensor::of_type(leaf.ty().owned()).weak_if(leaf.is_weak()))
}
