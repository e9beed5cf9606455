//! Comparing two trees, with an error that names the first place where they differ.

use super::places::{AnyTree, Part, paths, walk};
use super::visit::spell;
use super::{Tree, replace_leaves};
use crate::error::{Error, Result, error};
use crate::ir::Type;
use crate::tensor::Tensor;

/// Fails unless lengths, keys, variants and static values agree.
pub(crate) fn check_structure<T: Tree>(expected: &T, found: &T) -> Result<()> {
    if expected.same_structure(found) { Ok(()) } else { Err(first_difference(expected, found)) }
}

/// Fails unless the structures agree, and the shape and dtype of each leaf.
pub(crate) fn check_types<T: Tree>(expected: &T, found: &T) -> Result<()> {
    check_structure(expected, found)?;
    check_leaves(expected, &expected.leaves(), &found.leaves())
}

/// The types in which two trees meet, as fake tensors. It fails as `check_types` does, but that a weak float takes
/// the precision of its counterpart.
pub(crate) fn common_signature<T: Tree>(a: &T, b: &T) -> Result<T> {
    check_structure(a, b)?;
    Ok(replace_leaves(a, common_leaves(a, &a.leaves(), &b.leaves())?, |new, _| new))
}

fn common_leaves(tree: &dyn AnyTree, a: &[Tensor], b: &[Tensor]) -> Result<Vec<Tensor>> {
    let beside = |(leaf, other): (&Tensor, &Tensor)| {
        Tensor::of_type(Type::new(leaf.dtype_beside(other), leaf.sizes())).weak_if(leaf.is_weak() && other.is_weak())
    };
    let [a, b] = [(a, b), (b, a)].map(|(leaves, others)| Vec::from_iter(leaves.iter().zip(others).map(beside)));
    check_leaves(tree, &a, &b)?;
    Ok(a)
}

/// A tree like `signature`, of these leaves in its dtypes.
pub(crate) fn converted_like<T: Tree>(signature: &T, leaves: Vec<Tensor>) -> T {
    replace_leaves(signature, leaves, |new, like| new.cast_like(like))
}

fn check_leaves(tree: &dyn AnyTree, expected: &[Tensor], found: &[Tensor]) -> Result<()> {
    let Some(leaf) = expected.iter().zip(found).position(|(a, b)| a.ty() != b.ty()) else {
        return Ok(());
    };
    let (expected, found) = (expected[leaf].ty(), found[leaf].ty());
    let message = format!("expected {expected}{}, but found {found}", at(&paths(tree)[leaf]));
    Err(if expected.shape == found.shape { error!(DType, "{message}") } else { error!(Shape, "{message}") })
}

fn at(path: &str) -> String {
    if path.is_empty() { String::new() } else { format!(" at `{path}`") }
}

/// The path and a description of each part of the structure.
fn outline(tree: &dyn AnyTree) -> Vec<(String, String)> {
    let mut lines = Vec::new();
    walk(tree, &mut |path, part| {
        let description = match part {
            Part::Leaf { .. } => "a tensor".into(),
            Part::Structure(value) => format!("{value:?}"),
            Part::Container(1) => "1 entry".into(),
            Part::Container(children) => format!("{children} entries"),
        };
        lines.push((spell(path), description));
    });
    lines
}

fn first_difference(expected: &dyn AnyTree, found: &dyn AnyTree) -> Error {
    match outline(expected).into_iter().zip(outline(found)).find(|(a, b)| a != b) {
        Some(((path, expected), (_, found))) => {
            error!(Shape, "the structures differ{}: expected {expected}, but found {found}", at(&path))
        }
        None => error!(Shape, "the structures differ in static values that are unequal but print alike"),
    }
}
