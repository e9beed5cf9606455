//! Random keys among the leaves. Float arithmetic on a whole model, such as a descent step, would round them.

use super::places::AnyTree;
use super::visit::Visitor;
use crate::ir::DType;
use crate::tensor::Tensor;

/// Whether `new` is what float arithmetic made of `old`, which is leaf `at` of `tree` and a key.
pub(super) fn is_spoiled_key(tree: &dyn AnyTree, at: usize, old: &Tensor, new: &Tensor) -> bool {
    let is_converted = old.dtype() == DType::I64 && new.dtype().is_differentiable() && !new.is_symbolic_zero();
    is_converted && new.sizes() == old.sizes() && {
        let mut keys = Keys::default();
        tree.accept(&mut keys);
        keys.positions.contains(&at)
    }
}

#[derive(Default)]
struct Keys {
    leaves: usize,
    positions: Vec<usize>,
}

impl Visitor<'_> for Keys {
    fn key(&mut self) {
        self.positions.push(self.leaves);
    }

    fn leaf(&mut self, _: &Tensor) {
        self.leaves += 1;
    }
}
