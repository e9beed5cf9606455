//! Random keys among the leaves. A sum of keys is no key: all ranks would draw alike, and in the end from 0.

use gradstack::__derive::Visitor;
use gradstack::{Tensor, Tree};

/// `reduced`, but where `own` has a key, with what `keep` makes of that.
pub fn with_own_keys<T: Tree>(reduced: &T, own: &T, keep: impl Fn(&Tensor) -> Tensor) -> T {
    let mut finder = Finder::default();
    own.visit(&mut finder);
    let mut keys = finder.keys.into_iter();
    reduced.map_leaves(|leaf| keys.next().flatten().map_or_else(|| leaf.clone(), &keep))
}

#[derive(Default)]
struct Finder<'a> {
    is_key_next: bool,
    /// Each leaf, if it is a key.
    keys: Vec<Option<&'a Tensor>>,
}

impl<'a> Visitor<'a> for Finder<'a> {
    fn key(&mut self) {
        self.is_key_next = true;
    }

    fn leaf(&mut self, leaf: &'a Tensor) {
        self.keys.push(std::mem::take(&mut self.is_key_next).then_some(leaf));
    }
}
