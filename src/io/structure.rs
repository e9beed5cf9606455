//! What an archive keeps of a tree besides its leaves: static values, variants, and where there is nothing.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::names::dotted;
use super::values::{describe, restore};
use crate::error::{Result, ensure, error};
use crate::tree::{Fixed, Tree, fixed_parts};

/// The text of each such part, under its path in PyTorch's spelling. A file holds it as an object of JSON.
#[derive(Default)]
pub(super) struct Structure(IndexMap<String, String>);

impl Structure {
    pub fn of(tree: &impl Tree) -> Result<Self> {
        let mut parts = Vec::new();
        fixed_parts(tree, &mut |path, part| parts.push((dotted(&path), describe(part))));
        let mut texts = IndexMap::new();
        for (path, text) in parts {
            ensure!(!texts.contains_key(&path), Value, "two static values have the path `{path}`; rename a key");
            texts.insert(path, text);
        }
        Ok(Self(texts))
    }

    /// `None` if the leaves tell all.
    pub fn to_json(&self) -> Option<String> {
        let sorted: BTreeMap<_, _> = self.0.iter().collect();
        (!sorted.is_empty()).then(|| serde_json::to_string(&sorted).expect("JSON takes any strings"))
    }

    pub fn from_json(json: &[u8]) -> Result<Self> {
        let texts: BTreeMap<_, _> = serde_json::from_slice(json)
            .map_err(|error| error!(Format, "its record of static values is malformed: {error}"))?;
        Ok(Self(texts.into_iter().collect()))
    }

    /// Gives `tree` the values that can be read back from their text, and fails if it then differs in any part.
    ///
    /// A file of leaves alone says nothing about these parts, and a tree of leaves alone asks nothing.
    pub fn impose_on<T: Tree>(&self, mut tree: T) -> Result<T> {
        if self.0.is_empty() {
            return Ok(tree);
        }
        let mut texts = Vec::new();
        fixed_parts(&tree, &mut |path, part| {
            if let Fixed::Value(_) = part {
                texts.push(self.0.get(&dotted(&path)));
            }
        });
        let mut texts = texts.into_iter();
        tree.edit_values(&mut |value| texts.next().flatten().into_iter().for_each(|text| restore(value, text)));
        self.check(&Self::of(&tree)?).map(|()| tree)
    }

    fn check(&self, of_tree: &Self) -> Result<()> {
        let mut paths = of_tree.0.keys().chain(self.0.keys());
        let differing = paths.find(|&path| self.0.get(path) != of_tree.0.get(path));
        let Some(path) = differing.filter(|_| !of_tree.0.is_empty()) else { return Ok(()) };
        let [written, wanted] = [self, of_tree].map(|side| side.0.get(path).map_or("no static value", String::as_str));
        Err(error!(
            Format,
            "at `{path}` the file has {written}, but the tree has {wanted}; only numbers, flags, strings and dtypes \
             are read back, so give the tree the rest as it was written"
        ))
    }
}
