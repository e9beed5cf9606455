//! The trees that are not derived: a tensor, plain values, and the standard containers.

use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::hash::{BuildHasher, Hash};

use indexmap::IndexMap;

use super::visit::{Static, Step, Visitor};
use super::{Nest, Tree};
use crate::ir::{DType, sort_by_key};
use crate::tensor::Tensor;

type Leaf<'f, X = Tensor> = &'f mut dyn FnMut(&Tensor) -> X;
type Edit<'f> = &'f mut dyn FnMut(&mut dyn Any);

impl Tree for Tensor {
    #[inline]
    fn visit<'a>(&'a self, visitor: &mut dyn Visitor<'a>) {
        visitor.leaf(self);
    }

    #[inline]
    fn rebuild(&self, leaf: Leaf) -> Self {
        leaf(self)
    }

    #[inline]
    fn same_structure(&self, _: &Self) -> bool {
        true
    }
}

impl Nest for Tensor {
    type Of<X: Tree> = X;

    fn nest<X: Tree>(&self, block: Leaf<X>) -> X {
        block(self)
    }

    fn nested_leaves(&self, flags: &mut Vec<bool>) {
        flags.push(true);
    }
}

macro_rules! leafless {
    ($($T:ty)*) => {$(
        impl Tree for $T {
            fn visit<'a>(&'a self, visitor: &mut dyn Visitor<'a>) {
                visitor.value(self);
            }

            fn rebuild(&self, _: Leaf) -> Self {
                self.clone()
            }

            fn same_structure(&self, other: &Self) -> bool {
                self == other
            }

            fn edit_values(&mut self, edit: Edit) {
                edit(self);
            }
        }

        impl Nest for $T {
            type Of<X: Tree> = ();

            fn nest<X: Tree>(&self, _: Leaf<X>) {}

            fn nested_leaves(&self, _: &mut Vec<bool>) {}
        }
    )*};
}
leafless!(() bool i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize String DType);

fn visit_child<'a>(visitor: &mut dyn Visitor<'a>, index: usize, step: Step<'a>, child: &'a impl Tree) {
    visitor.enter(index, step);
    child.visit(visitor);
    visitor.leave();
}

macro_rules! tuple {
    ($($T:ident $index:tt)*) => {
        impl<$($T: Tree),*> Tree for ($($T,)*) {
            fn visit<'a>(&'a self, visitor: &mut dyn Visitor<'a>) {
                visitor.container([$($index),*].len());
                $(visit_child(visitor, $index, Step::Position, &self.$index);)*
            }

            fn rebuild(&self, leaf: Leaf) -> Self {
                ($(self.$index.rebuild(leaf),)*)
            }

            fn same_structure(&self, other: &Self) -> bool {
                $(self.$index.same_structure(&other.$index))&&*
            }

            fn edit_values(&mut self, edit: Edit) {
                $(self.$index.edit_values(edit);)*
            }
        }

        impl<$($T: Nest),*> Nest for ($($T,)*) {
            type Of<X: Tree> = ($($T::Of<X>,)*);

            fn nest<X: Tree>(&self, block: Leaf<X>) -> Self::Of<X> {
                ($(self.$index.nest(block),)*)
            }

            fn nested_leaves(&self, flags: &mut Vec<bool>) {
                $(self.$index.nested_leaves(flags);)*
            }
        }
    };
}
tuple!(A 0);
tuple!(A 0 B 1);
tuple!(A 0 B 1 C 2);
tuple!(A 0 B 1 C 2 D 3);
tuple!(A 0 B 1 C 2 D 3 E 4);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11);

fn visit_sequence<'a>(items: &'a [impl Tree], visitor: &mut dyn Visitor<'a>) {
    visitor.container(items.len());
    for (index, item) in items.iter().enumerate() {
        visit_child(visitor, index, Step::Index, item);
    }
}

fn same_sequence<T: Tree>(a: &[T], b: &[T]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.same_structure(b))
}

impl<T: Tree> Tree for Vec<T> {
    fn visit<'a>(&'a self, visitor: &mut dyn Visitor<'a>) {
        visit_sequence(self, visitor);
    }

    fn rebuild(&self, leaf: Leaf) -> Self {
        self.iter().map(|item| item.rebuild(leaf)).collect()
    }

    fn same_structure(&self, other: &Self) -> bool {
        same_sequence(self, other)
    }

    fn edit_values(&mut self, edit: Edit) {
        for item in self.iter_mut() {
            item.edit_values(edit);
        }
    }
}

impl<T: Nest> Nest for Vec<T> {
    type Of<X: Tree> = Vec<T::Of<X>>;

    fn nest<X: Tree>(&self, block: Leaf<X>) -> Self::Of<X> {
        self.iter().map(|item| item.nest(block)).collect()
    }

    fn nested_leaves(&self, flags: &mut Vec<bool>) {
        for item in self {
            item.nested_leaves(flags);
        }
    }
}

impl<T: Tree, const N: usize> Tree for [T; N] {
    fn visit<'a>(&'a self, visitor: &mut dyn Visitor<'a>) {
        visit_sequence(self, visitor);
    }

    fn rebuild(&self, leaf: Leaf) -> Self {
        self.each_ref().map(|item| item.rebuild(leaf))
    }

    fn same_structure(&self, other: &Self) -> bool {
        same_sequence(self, other)
    }

    fn edit_values(&mut self, edit: Edit) {
        for item in self.iter_mut() {
            item.edit_values(edit);
        }
    }
}

impl<T: Nest, const N: usize> Nest for [T; N] {
    type Of<X: Tree> = [T::Of<X>; N];

    fn nest<X: Tree>(&self, block: Leaf<X>) -> Self::Of<X> {
        self.each_ref().map(|item| item.nest(block))
    }

    fn nested_leaves(&self, flags: &mut Vec<bool>) {
        for item in self {
            item.nested_leaves(flags);
        }
    }
}

impl<T: Tree> Tree for Option<T> {
    fn visit<'a>(&'a self, visitor: &mut dyn Visitor<'a>) {
        match self {
            Some(inner) => {
                visitor.implied(&format_args!("Some"));
                inner.visit(visitor);
            }
            None => visitor.structure(&format_args!("None")),
        }
    }

    fn rebuild(&self, leaf: Leaf) -> Self {
        self.as_ref().map(|inner| inner.rebuild(leaf))
    }

    fn same_structure(&self, other: &Self) -> bool {
        same_sequence(self.as_slice(), other.as_slice())
    }

    fn edit_values(&mut self, edit: Edit) {
        for inner in self.iter_mut() {
            inner.edit_values(edit);
        }
    }
}

impl<T: Nest> Nest for Option<T> {
    type Of<X: Tree> = Option<T::Of<X>>;

    fn nest<X: Tree>(&self, block: Leaf<X>) -> Self::Of<X> {
        self.as_ref().map(|inner| inner.nest(block))
    }

    fn nested_leaves(&self, flags: &mut Vec<bool>) {
        if let Some(inner) = self {
            inner.nested_leaves(flags);
        }
    }
}

impl<T: Tree> Tree for Box<T> {
    fn visit<'a>(&'a self, visitor: &mut dyn Visitor<'a>) {
        T::visit(self, visitor);
    }

    fn rebuild(&self, leaf: Leaf) -> Self {
        Self::new(T::rebuild(self, leaf))
    }

    fn same_structure(&self, other: &Self) -> bool {
        T::same_structure(self, other)
    }

    fn edit_values(&mut self, edit: Edit) {
        T::edit_values(self, edit);
    }
}

impl<T: Nest> Nest for Box<T> {
    type Of<X: Tree> = Box<T::Of<X>>;

    fn nest<X: Tree>(&self, block: Leaf<X>) -> Self::Of<X> {
        Box::new(T::nest(self, block))
    }

    fn nested_leaves(&self, flags: &mut Vec<bool>) {
        T::nested_leaves(self, flags);
    }
}

/// A hash map's own order differs between equal maps.
fn in_key_order<'a, K: Ord + 'a, V>(map: impl IntoIterator<Item = (&'a K, V)>) -> impl Iterator<Item = (&'a K, V)> {
    let mut entries: Vec<_> = map.into_iter().collect();
    sort_by_key(&mut entries, |&(key, _)| key);
    entries.into_iter()
}

/// `$entries` gives a map's entries in leaf order.
macro_rules! map {
    ($Map:ident<K: $($Bound:ident)&* $(, $S:ident)?> by $entries:path) => {
        impl<K: Static $(+ $Bound)*, T: Tree $(, $S: BuildHasher + Default + Send + Sync + 'static)?> Tree
            for $Map<K, T $(, $S)?>
        {
            fn visit<'a>(&'a self, visitor: &mut dyn Visitor<'a>) {
                let keys = fmt::from_fn(|f| f.debug_list().entries($entries(self).map(|(key, _)| key)).finish());
                visitor.implied(&format_args!("the keys {keys:?}"));
                visitor.container(self.len());
                for (index, (key, value)) in $entries(self).enumerate() {
                    visit_child(visitor, index, Step::of_key(key), value);
                }
            }

            fn rebuild(&self, leaf: Leaf) -> Self {
                $entries(self).map(|(key, value)| (key.clone(), value.rebuild(leaf))).collect()
            }

            fn same_structure(&self, other: &Self) -> bool {
                self.len() == other.len()
                    && $entries(self).zip($entries(other)).all(|(a, b)| a.0 == b.0 && a.1.same_structure(b.1))
            }

            fn edit_values(&mut self, edit: Edit) {
                for (_, value) in $entries(self) {
                    value.edit_values(edit);
                }
            }
        }

        impl<K: Static $(+ $Bound)*, T: Nest $(, $S: BuildHasher + Default + Send + Sync + 'static)?> Nest
            for $Map<K, T $(, $S)?>
        {
            type Of<X: Tree> = $Map<K, T::Of<X> $(, $S)?>;

            fn nest<X: Tree>(&self, block: Leaf<X>) -> Self::Of<X> {
                $entries(self).map(|(key, value)| (key.clone(), value.nest(block))).collect()
            }

            fn nested_leaves(&self, flags: &mut Vec<bool>) {
                for (_, value) in $entries(self) {
                    value.nested_leaves(flags);
                }
            }
        }
    };
}
map!(IndexMap<K: Hash & Eq, S> by IntoIterator::into_iter);
map!(BTreeMap<K: Ord> by IntoIterator::into_iter);
map!(HashMap<K: Hash & Ord, S> by in_key_order);
