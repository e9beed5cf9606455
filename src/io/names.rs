//! The names under which a tree's leaves are stored.

use indexmap::IndexMap;

use crate::cpu::Array;
use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tree::{Tree, paths};

/// Each leaf under its path. A bare tensor, whose path is empty, is called `tensor`.
pub(super) fn named_leaves(tree: &impl Tree) -> Result<IndexMap<String, Tensor>> {
    let mut named = IndexMap::new();
    for (path, leaf) in paths(tree).into_iter().zip(tree.leaves()) {
        let name = if path.is_empty() { "tensor".into() } else { path };
        ensure!(!named.contains_key(&name), Value, "two leaves have the path `{name}`; rename a key");
        named.insert(name, leaf);
    }
    Ok(named)
}

/// The leaves of a tree under the names that PyTorch's `load_state_dict` takes: `layers.1.bias` for `layers[1].bias`.
/// The result is a tree, for any writer.
///
/// # Errors
/// If two leaves get the same name.
///
/// ```
/// use gradstack::{io, prelude::*};
///
/// #[derive(Tree)]
/// struct Network {
///     layers: Vec<Tensor>,
/// }
///
/// let named = io::state_dict(&Network { layers: vec![tensor![1.0], tensor![2.0]] })?;
/// assert!(named.keys().eq(["layers.0", "layers.1"]));
/// # Ok::<(), gradstack::Error>(())
/// ```
pub fn state_dict(tree: &impl Tree) -> Result<IndexMap<String, Tensor>> {
    let mut named = IndexMap::new();
    for (path, leaf) in named_leaves(tree)? {
        let name = dotted(&path);
        ensure!(!named.contains_key(&name), Value, "two leaves have the name `{name}`; rename a key");
        named.insert(name, leaf);
    }
    Ok(named)
}

/// PyTorch's spelling of a path.
pub(super) fn dotted(path: &str) -> String {
    path.strip_prefix('[').unwrap_or(path).replace('[', ".").replace(']', "")
}

/// The data of each leaf under its path.
pub(super) fn named_arrays(tree: &impl Tree) -> Result<IndexMap<String, Array>> {
    let export = |(name, leaf): (String, Tensor)| match leaf.export() {
        Ok(array) => Ok((name, array.into_owned())),
        Err(error) => Err(error.within(format_args!("`{name}`"))),
    };
    named_leaves(tree)?.into_iter().map(export).collect()
}
