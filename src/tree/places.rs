//! Where each leaf sits in its tree.

use super::Tree;
use super::visit::{Step, Visitor, spell};
use crate::tensor::Tensor;

type Path<'a> = [(usize, Step<'a>)];

/// What a walk meets.
pub(super) enum Part<'p> {
    Leaf { is_frozen: bool },
    Structure(&'p dyn std::fmt::Debug),
    Container(usize),
}

/// A visitor that keeps track of the path and of frozen scopes.
struct Walk<'a, 'f> {
    path: Vec<(usize, Step<'a>)>,
    frozen_scopes: usize,
    meet: &'f mut dyn FnMut(&Path, Part),
}

impl<'a> Visitor<'a> for Walk<'a, '_> {
    fn leaf(&mut self, _: &'a Tensor) {
        (self.meet)(&self.path, Part::Leaf { is_frozen: self.frozen_scopes > 0 });
    }

    fn structure(&mut self, value: &dyn std::fmt::Debug) {
        (self.meet)(&self.path, Part::Structure(value));
    }

    fn container(&mut self, children: usize) {
        (self.meet)(&self.path, Part::Container(children));
    }

    fn enter(&mut self, index: usize, step: Step<'a>) {
        self.path.push((index, step));
    }

    fn leave(&mut self) {
        self.path.pop();
    }

    fn freeze(&mut self) {
        self.frozen_scopes += 1;
    }

    fn thaw(&mut self) {
        self.frozen_scopes -= 1;
    }
}

/// A tree without its type, so that the functions below are compiled once.
pub(crate) trait AnyTree {
    fn accept<'a>(&'a self, visitor: &mut dyn Visitor<'a>);
}

impl<T: Tree> AnyTree for T {
    fn accept<'a>(&'a self, visitor: &mut dyn Visitor<'a>) {
        self.visit(visitor);
    }
}

pub(super) fn walk(tree: &dyn AnyTree, meet: &mut dyn FnMut(&Path, Part)) {
    tree.accept(&mut Walk { path: Vec::new(), frozen_scopes: 0, meet });
}

fn map_paths<T>(tree: &dyn AnyTree, describe: fn(&Path) -> T) -> Vec<T> {
    let mut described = Vec::new();
    walk(tree, &mut |path, part| {
        if let Part::Leaf { .. } = part {
            described.push(describe(path));
        }
    });
    described
}

/// For each leaf, whether it is inside a frozen field.
pub(crate) fn frozen(tree: &dyn AnyTree) -> Vec<bool> {
    let mut flags = Vec::new();
    walk(tree, &mut |_, part| {
        if let Part::Leaf { is_frozen } = part {
            flags.push(is_frozen);
        }
    });
    flags
}

/// For each leaf, its path, as in `layers[1].bias`. That of a bare tensor is empty.
pub(crate) fn paths(tree: &dyn AnyTree) -> Vec<String> {
    map_paths(tree, spell)
}

/// For each leaf of a tuple of arguments, its place, as in `argument 0, layers[1].bias`.
pub(crate) fn argument_paths(arguments: &dyn AnyTree) -> Vec<String> {
    map_paths(arguments, |path| match path {
        [] => "argument 0".into(),
        [(position, _)] => format!("argument {position}"),
        [(position, _), rest @ ..] => format!("argument {position}, {}", spell(rest)),
    })
}

/// For each leaf, the index of the child taken at each container on the way down.
pub(crate) fn leaf_steps(tree: &dyn AnyTree) -> Vec<Vec<usize>> {
    map_paths(tree, |path| path.iter().map(|&(index, _)| index).collect())
}

/// How many children the container at `prefix` has, static and leafless ones included, if one is there.
pub(crate) fn child_counts(tree: &dyn AnyTree, prefix: &[usize]) -> Option<usize> {
    let mut count = None;
    walk(tree, &mut |path, part| {
        if let Part::Container(children) = part
            && path.iter().map(|(index, _)| index).eq(prefix)
        {
            count = Some(children);
        }
    });
    count
}

/// About the memory that the structure takes. Of a static value no size is known but that of its text.
pub(crate) fn structure_bytes(tree: &dyn AnyTree) -> usize {
    let mut bytes = 0;
    walk(tree, &mut |_, part| {
        bytes += if let Part::Structure(value) = part { format!("{value:?}").len() } else { size_of::<Tensor>() };
    });
    bytes
}
