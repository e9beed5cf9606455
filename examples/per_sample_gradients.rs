//! Trains a classifier from clipped per-sample gradients, `vmap(grad(loss))`, and then uses their norms to
//! find the examples that it still disagrees with.

pub mod common;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use clap::Parser;
use common::plot::{self, BLUE, GREY, Panel};
use gradstack::optim::{Optimizer, Sgd, SgdState, clip_by_global_norm};
use gradstack::prelude::*;
use gradstack::random::Key;
use gradstack::{Device, io};

const DIGITS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/data/digits.npz");
const HIDDEN: usize = 48;
const BATCH: usize = 64;
const LEARNING_RATE: f64 = 1.0;
const MAX_NORM: f64 = 1.0;
/// One example in this many is held out.
const HELD_OUT: usize = 5;

/// Trains a small network from clipped per-sample gradients, and lists the examples whose gradients are largest.
#[derive(Parser)]
struct Options {
    /// A .npz file with `x` (numbers, one example along each index of the first dimension) and `labels` (a
    /// whole number for each example) [default: 1,797 handwritten digits]
    file: Option<PathBuf>,
    /// How many batches to train on
    #[arg(long, default_value_t = 1000)]
    steps: usize,
    /// Decides the held-out examples, the first weights and the batches
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Where to train: cpu, gpu, cuda, opencl, or one like cuda:1. A GPU needs the feature `cuda` or `opencl`
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// Where to write a plot of the gradients' norms
    #[arg(long)]
    plot: Option<PathBuf>,
}

// ANCHOR: model
#[derive(Tree)]
struct Layer {
    weight: Tensor,
    bias: Tensor,
}

#[derive(Tree)]
struct Network {
    hidden: Layer,
    output: Layer,
}

impl Layer {
    fn new(key: &Key, inputs: usize, outputs: usize) -> Self {
        let weight = key.normal([inputs, outputs], DType::F32) / (inputs as f64).sqrt();
        Self { weight, bias: Tensor::zeros([outputs], DType::F32) }
    }

    fn apply(&self, x: &Tensor) -> Tensor {
        x.matmul(&self.weight) + &self.bias
    }
}

fn logits(network: &Network, x: &Tensor) -> Tensor {
    network.output.apply(&network.hidden.apply(x).relu())
}

/// The loss of one example: `x` is a vector and `class` a scalar.
fn loss(network: &Network, x: &Tensor, class: &Tensor) -> Tensor {
    logits(network, x).cross_entropy(class)
}
// ANCHOR_END: model

// ANCHOR: per_sample
/// A gradient for each example: a `Network` whose every tensor has the batch as its first dimension.
fn per_sample_gradients(network: &Network, batch: &Examples) -> Network {
    vmap(grad(loss)).in_dims((None, 0, 0)).call(network, &batch.x, &batch.class)
}
// ANCHOR_END: per_sample

// ANCHOR: step
fn descend(network: &Network, state: &SgdState, batch: &Examples, rate: &Tensor) -> (Network, SgdState) {
    let clip = |gradient: &Network| clip_by_global_norm(gradient, MAX_NORM);
    let clipped = vmap(clip).call(&per_sample_gradients(network, batch));
    Sgd::new(rate).step(network, &clipped.map_leaves(|gradients| gradients.mean_dim(0)), state)
}
// ANCHOR_END: step

// ANCHOR: train
fn train(mut network: Network, examples: &Examples, steps: usize, mut key: Key) -> Network {
    let descend = jit(descend);
    let mut state = Sgd::new(LEARNING_RATE).init(&network);
    let bar = common::progress_bar(steps);
    for step in bar.wrap_iter(0..steps) {
        let [for_batch, for_later] = key.fork();
        key = for_later;
        let batch = examples.pick(&for_batch.integers([BATCH], 0..examples.len() as i64));
        let rate = LEARNING_RATE * (1.0 - step as f64 / steps as f64);
        (network, state) = descend.call(&network, &state, &batch, &Tensor::scalar(rate as f32));

        if (step + 1) % steps.div_ceil(5) == 0 {
            let loss = logits(&network, &examples.x).cross_entropy(&examples.class);
            bar.suspend(|| println!("step {:>5}: training loss {loss:.4}", step + 1));
        }
    }
    network
}
// ANCHOR_END: train

// ANCHOR: check
/// Compares the first few per-sample gradients with those of single `grad` calls.
fn check_gradients(network: &Network, examples: &Examples) -> Result<()> {
    let few = examples.map_leaves(|leaf| leaf.narrow(0, 0, examples.len().min(8)));
    let together = jit(per_sample_gradients).call(network, &few);
    for i in 0..few.len() {
        let alone = grad(loss).call(network, &few.x.at(i), &few.class.at(i));
        let difference = together.zip_leaves(&alone, |together, alone| together.at(i) - alone);
        let error: f64 = (difference.norm() / alone.norm().maximum(1.0)).item();
        ensure!(error < 1e-4, "the two gradients of example {} differ by {error:.1e}", few.row.at(i));
    }
    println!("{} per-sample gradients agree with single `grad` calls", few.len());
    Ok(())
}
// ANCHOR_END: check

// ANCHOR: norms
/// The norm of each example's gradient, a batch at a time to bound the memory.
fn gradient_norms(network: &Network, examples: &Examples) -> Tensor {
    let norms = jit(|batch: &Examples| vmap(Network::norm).call(&per_sample_gradients(network, batch)));
    let batches = (0..examples.len()).step_by(BATCH).map(|start| {
        let length = BATCH.min(examples.len() - start);
        norms.call(&examples.map_leaves(|leaf| leaf.narrow(0, start, length)))
    });
    Tensor::cat(&batches.collect::<Vec<_>>(), 0)
}
// ANCHOR_END: norms

fn list_largest_gradients(network: &Network, examples: &Examples, labels: &Tensor) {
    let (norms, indices) = gradient_norms(network, examples).topk(examples.len().min(5), 0, true);
    let worst = examples.pick(&indices);
    let given = labels.index_select(0, &worst.class);
    let predicted = labels.index_select(0, &logits(network, &worst.x).argmax_dim(1));
    println!("largest gradient norms among the training examples:");
    println!("  example  label  predicted    norm");
    for i in 0..worst.len() {
        println!("  {:7}  {:5}  {:9}  {:6.2}", worst.row.at(i), given.at(i), predicted.at(i), norms.at(i));
    }
}

fn plot_norms(path: &Path, [before, after]: [&Network; 2], examples: &Examples) -> Result<()> {
    let sorted = |network| gradient_norms(network, examples).sort(0, false).0;
    let rank = Tensor::linspace(1.0, examples.len() as f64, examples.len());
    let panel = Panel::new("training examples, in order of the norm", "norm of the gradient")
        .line("before training", GREY, &rank, &sorted(before))
        .line("after", BLUE, &rank, &sorted(after));
    plot::save(path, &[panel])
}

/// Examples along the first dimension.
#[derive(Tree)]
struct Examples {
    x: Tensor,
    /// From 0, whatever the labels in the file.
    class: Tensor,
    /// The place in the file.
    row: Tensor,
}

impl Examples {
    fn len(&self) -> usize {
        self.x.shape()[0]
    }

    fn pick(&self, indices: &Tensor) -> Self {
        self.map_leaves(|leaf| leaf.index_select(0, indices))
    }
}

#[derive(Tree)]
struct Dataset {
    training: Examples,
    held_out: Examples,
    /// The file's label for each class.
    labels: Tensor,
}

impl Dataset {
    fn read(path: &Path, key: &Key) -> Result<Self> {
        let entries = io::list_npz(path)?;
        let names: Vec<_> = entries.iter().map(io::Entry::name).collect();
        let array = |name| -> Result<Tensor> {
            ensure!(names.contains(&name), "there is no array `{name}`, only {names:?}");
            Ok(io::read_npz_named(path, [name])?[name].clone())
        };
        let dataset = || Self::new(&array("x")?, &array("labels")?, key);
        dataset().map_err(|error| anyhow!("{}: {error}", path.display()))
    }

    fn new(x: &Tensor, labels: &Tensor, key: &Key) -> Result<Self> {
        let x = as_rows(x)?;
        let count = x.shape()[0];
        let (class, labels) = as_classes(labels, count)?;
        let order = key.permutation(count).split([count / HELD_OUT, count - count / HELD_OUT], 0);
        let x = standardised(&x, &order[1]);
        let all = Examples { x, class, row: Tensor::arange(0..count as i64) };
        Ok(Self { held_out: all.pick(&order[0]), training: all.pick(&order[1]), labels })
    }
}

/// A row of features for each example.
fn as_rows(x: &Tensor) -> Result<Tensor> {
    let shape = x.shape();
    let count = shape.first().copied().unwrap_or(0);
    ensure!(count >= HELD_OUT, "`x` has the shape {shape:?}, but needs at least {HELD_OUT} examples");
    ensure!(!shape.contains(&0), "`x` has the shape {shape:?}, so its examples have no features");
    let rows = x.to_dtype(DType::F64).reshape((count, -1));
    let broken = !rows.isfinite().all_dim(1);
    ensure!(!broken.any().item::<bool>(), "example {} of `x` has a NaN or an infinity", broken.argmax());
    Ok(rows)
}

/// Each example's class, and the distinct labels in order.
fn as_classes(labels: &Tensor, count: usize) -> Result<(Tensor, Tensor)> {
    let shape = labels.shape();
    ensure!(shape == [count] || shape == [count, 1], "`labels` has the shape {shape:?}, but needs [{count}]");
    let whole = labels.to_dtype(DType::I64).reshape([count]);
    ensure!(whole.to_dtype(labels.dtype()).reshape(shape) == *labels, "`labels` must be whole numbers");
    let distinct = Vec::from_iter(BTreeSet::from_iter(whole.to_vec::<i64>()));
    ensure!(distinct.len() > 1, "all `labels` are {}, but training needs two classes", distinct[0]);
    let distinct = Tensor::from_vec(distinct, [-1])?;
    Ok((distinct.searchsorted(&whole, false), distinct))
}

/// Gives each feature mean 0 and deviation 1 over the `training` rows, whatever its unit, and caps outliers.
fn standardised(x: &Tensor, training: &Tensor) -> Tensor {
    // Within ±1 nothing overflows, and a constant feature has a deviation of exactly 0.
    let x = x / x.index_select(0, training).abs().amax_dim(0).maximum(f64::MIN_POSITIVE);
    let seen = x.index_select(0, training);
    let deviation = seen.std_dim(0, 0);
    let scores = (x - seen.mean_dim(0)) / &deviation;
    deviation.gt(0.0).if_else(scores.clamp(-5.0, 5.0), 0.0).to_dtype(DType::F32)
}

/// Returns the accuracy on the held-out examples.
fn run(dataset: &Dataset, steps: usize, key: &Key, plot: Option<&Path>) -> Result<f64> {
    let Dataset { training, held_out, labels } = dataset;
    let (features, classes) = (training.x.shape()[1], labels.shape()[0]);
    let counts = format!("{} training and {} held-out examples", training.len(), held_out.len());
    println!("{counts}, {features} features, {classes} classes");

    let [for_hidden, for_output, for_batches] = key.fork();
    let hidden = Layer::new(&for_hidden, features, HIDDEN);
    let network = Network { hidden, output: Layer::new(&for_output, HIDDEN, classes) }.to_device(training.x.device());
    // Before training, while no gradient is near zero.
    check_gradients(&network, training)?;
    let untrained = network.map_leaves(Tensor::clone);
    let network = train(network, training, steps, for_batches);
    list_largest_gradients(&network, training, labels);
    if let Some(path) = plot {
        plot_norms(path, [&untrained, &network], training)?;
    }

    let is_right = logits(&network, &held_out.x).argmax_dim(1).equal(&held_out.class);
    Ok(is_right.to_dtype(DType::F64).mean().item())
}

fn main() -> ExitCode {
    let Options { file, steps, seed, device, plot } = Options::parse();
    let [for_split, for_training] = Key::new(seed).fork();
    let dataset = Dataset::read(file.as_deref().unwrap_or(DIGITS.as_ref()), &for_split);
    match dataset.and_then(|dataset| run(&dataset.to_device(device), steps, &for_training, plot.as_deref())) {
        Ok(accuracy) => {
            println!("held-out accuracy: {accuracy:.2}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_learns_the_digits() -> Result<()> {
        let [for_split, for_training] = Key::new(0).fork();
        assert!(run(&Dataset::read(DIGITS.as_ref(), &for_split)?, 200, &for_training, None)? >= 0.9);
        Ok(())
    }

    #[test]
    fn it_learns_whatever_the_shape_unit_and_labels() -> Result<()> {
        let [for_noise, for_split, for_training] = Key::new(0).fork();
        let side = tensor![-1.0, 1.0].repeat([20]);
        let clusters = 3.0 * side.reshape([40, 1, 1]) + for_noise.normal([40, 2, 2], DType::F64);
        for (x, labels) in [
            (&clusters * tensor![1e300, 1e-300], (&side * 1000.0).to_dtype(DType::I64)),
            ((&clusters + 1e9).pad([1, 1], 0.1), side.unsqueeze(1)),
            (side.gt(0.0), side.lt(0.0)),
        ] {
            assert_eq!(run(&Dataset::new(&x, &labels, &for_split)?, 50, &for_training, None)?, 1.0);
        }
        Ok(())
    }

    #[test]
    fn bad_data_gets_a_diagnosis() {
        let (x, labels) = (Tensor::ones([6, 2], DType::F32), Tensor::arange(0..6));
        for (x, labels, diagnosis) in [
            (Tensor::scalar(1.0), labels.clone(), "at least 5 examples"),
            (x.narrow(1, 0, 0), labels.clone(), "no features"),
            (1.0 / (&labels - 4), labels.clone(), "example 4 of `x` has a NaN or an infinity"),
            (x.clone(), labels.one_hot(6), "has the shape [6, 6], but needs [6]"),
            (x.clone(), &labels / 2, "whole numbers"),
            (x.clone(), &labels * f64::NAN, "whole numbers"),
            (x.clone(), labels.zeros_like(), "two classes"),
        ] {
            let error = Dataset::new(&x, &labels, &Key::new(0)).err().expect(diagnosis).to_string();
            assert!(error.contains(diagnosis), "{error}");
        }
    }
}
