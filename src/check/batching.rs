//! `vmap` against a loop.

use super::accuracy::Accuracy;
use super::subject::{Leaf, Subject, values};
use crate::error::Result;
use crate::tensor::Tensor;
use crate::transforms::{Call1, vmap};

const EXAMPLES: usize = 3;

/// Maps each input on its own, and then all together.
pub(super) fn compare(subject: &Subject, accuracy: &Accuracy) -> Result<()> {
    let all: Vec<usize> = (0..subject.inputs.len()).collect();
    let mut choices = all.chunks(1).chain((all.len() > 1).then_some(&all[..]));
    choices.try_for_each(|mapped| compare_mapping(subject, mapped, accuracy))
}

/// Calls `test` on the `vmap` over all inputs.
pub(super) fn with_mapped(subject: &Subject, test: &dyn Fn(&Subject) -> Result<()>) -> Result<()> {
    if subject.inputs.is_empty() {
        return Ok(());
    }
    let f = |batches| vmap(|inputs: &Vec<Tensor>| (subject.f)(inputs.clone())).call(&batches);
    let inputs = subject.inputs.iter().enumerate().map(|(at, leaf)| Leaf { value: batch(leaf, at), ..leaf.clone() });
    test(&subject.derive("vmap", &f, inputs.collect(), subject.outputs.clone()))
}

/// Floats shrink by up to 1%, which keeps most in the function's domain. Other leaves have no safe change.
fn batch(leaf: &Leaf, at: usize) -> Tensor {
    let example = |k| {
        if leaf.varies { &leaf.value * (1.0 - leaf.noise(at * EXAMPLES + k) * 0.01) } else { leaf.value.clone() }
    };
    Tensor::stack(&(0..EXAMPLES).map(example).collect::<Vec<_>>(), 0)
}

fn compare_mapping(subject: &Subject, mapped: &[usize], accuracy: &Accuracy) -> Result<()> {
    let f = |example: &Vec<Tensor>| {
        let mut inputs = values(&subject.inputs);
        for (&at, tensor) in mapped.iter().zip(example) {
            inputs[at] = tensor.clone();
        }
        (subject.f)(inputs)
    };
    let batches: Vec<Tensor> = mapped.iter().map(|&at| batch(&subject.inputs[at], at)).collect();
    let results = vmap(f).call(&batches);
    for k in 0..EXAMPLES {
        let looped = f(&batches.iter().map(|batch| batch.at(k)).collect());
        for ((output, found), expected) in subject.outputs.iter().zip(&results).zip(&looped) {
            if let Some(difference) = difference(output, &found.at(k), expected, accuracy) {
                let over = if let [at] = mapped { &subject.inputs[*at].name } else { "all inputs" };
                return Err(subject.mismatch(format_args!("in example {k} of a batch over {over}, {difference}")));
            }
        }
    }
    Ok(())
}

fn difference(output: &Leaf, found: &Tensor, expected: &Tensor, accuracy: &Accuracy) -> Option<String> {
    if found.ty() != expected.ty() {
        return Some(format!("({}) is {} under `vmap`, but {} in a loop", output.name, found.ty(), expected.ty()));
    }
    let position = if found.dtype().is_float() {
        let agree = |a: f64, b: f64| a == b || (a.is_nan() && b.is_nan()) || accuracy.agree(a, b, 0.0);
        found.to_vec().into_iter().zip(expected.to_vec()).position(|(a, b)| !agree(a, b))
    } else {
        found.not_equal(expected).to_vec().into_iter().position(|differs: bool| differs)
    }?;
    let [found, expected] = [found, expected].map(|tensor| tensor.reshape([-1]).at(position));
    Some(format!("{} is {found} under `vmap`, but {expected} in a loop", output.entry(position)))
}
