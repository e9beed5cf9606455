//! What of a tree's structure the paths of its leaves do not tell.

use std::fmt::Debug;

use super::places::AnyTree;
use super::visit::{Step, Value, Visitor, spell};
use crate::tensor::Tensor;

#[derive(Clone, Copy)]
pub(crate) enum Fixed<'p> {
    /// An integer, a string, a static field or the like. `Tree::edit_values` meets these, in the same order.
    Value(&'p dyn Value),
    /// A variant, a `None`, or a container without children.
    Form(&'p dyn Debug),
}

/// Shows each such part to `meet`, with its path.
pub(crate) fn fixed_parts(tree: &dyn AnyTree, meet: &mut dyn FnMut(String, Fixed)) {
    tree.accept(&mut Finder { path: Vec::new(), has_form: false, meet });
}

struct Finder<'a, 'f> {
    path: Vec<(usize, Step<'a>)>,
    /// Whether this place has been described. A variant without fields is not also an empty container.
    has_form: bool,
    meet: &'f mut dyn FnMut(String, Fixed),
}

impl<'a> Visitor<'a> for Finder<'a, '_> {
    fn leaf(&mut self, _: &'a Tensor) {}

    fn value(&mut self, value: &dyn Value) {
        (self.meet)(spell(&self.path), Fixed::Value(value));
    }

    fn structure(&mut self, form: &dyn Debug) {
        self.has_form = true;
        (self.meet)(spell(&self.path), Fixed::Form(form));
    }

    fn implied(&mut self, _: &dyn Debug) {}

    fn container(&mut self, children: usize) {
        if children == 0 && !self.has_form {
            self.structure(&format_args!("no entries"));
        }
    }

    fn enter(&mut self, index: usize, step: Step<'a>) {
        self.has_form = false;
        self.path.push((index, step));
    }

    fn leave(&mut self) {
        self.path.pop();
    }
}
