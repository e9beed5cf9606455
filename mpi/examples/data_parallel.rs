//! Trains a classifier of handwritten digits from clipped per-sample gradients, with each batch spread over the ranks.

mod common;

use clap::Parser;
use gradstack::prelude::*;
use gradstack::random::Key;
use gradstack::{Error, Result};
use gradstack_mpi::Communicator;

const DIGITS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/data/digits.npz");
const FEATURES: usize = 64;
const HIDDEN: usize = 48;
const CLASSES: usize = 10;
const HELD_OUT: usize = 360;
const LEARNING_RATE: f64 = 1.0;
const MAX_NORM: f64 = 1.0;

/// Trains a small network from clipped per-sample gradients. Start it with mpirun or srun.
#[derive(Parser)]
struct Options {
    /// How many batches to train on
    #[arg(long, default_value_t = 1000)]
    steps: usize,
    /// How many examples a batch has, on all ranks together
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..))]
    batch: u32,
}

#[derive(Tree)]
struct Layer {
    weight: Tensor,
    bias: Tensor,
}

impl Layer {
    fn new(key: &Key, inputs: usize, outputs: usize) -> Self {
        let weight = key.normal([inputs, outputs], DType::F64) / (inputs as f64).sqrt();
        Self { weight, bias: Tensor::zeros([outputs], DType::F64) }
    }

    fn apply(&self, x: &Tensor) -> Tensor {
        x.matmul(&self.weight) + &self.bias
    }
}

#[derive(Tree)]
struct Network {
    hidden: Layer,
    output: Layer,
}

impl Network {
    fn logits(&self, x: &Tensor) -> Tensor {
        self.output.apply(&self.hidden.apply(x).relu())
    }
}

/// One example, or several along the first dimension.
#[derive(Tree)]
struct Examples {
    x: Tensor,
    class: Tensor,
}

impl Examples {
    fn len(&self) -> usize {
        self.x.shape()[0]
    }

    fn pick(&self, indices: &Tensor) -> Self {
        self.map_leaves(|leaf| leaf.index_select(0, indices))
    }

    fn share(&self, world: Communicator) -> Self {
        let own = common::share(self.len(), world);
        self.map_leaves(|leaf| leaf.narrow(0, own.start, own.len()))
    }
}

/// The examples to train on, and those that are held out.
fn read_digits() -> Result<(Examples, Examples)> {
    let arrays = gradstack::io::read_npz(DIGITS)?;
    let array = |name| arrays.get(name).ok_or_else(|| Error::custom(format!("{DIGITS} has no array `{name}`")));
    let pixels = array("x")?.to_dtype(DType::F64).reshape((-1, FEATURES));
    let all = Examples { x: (&pixels - pixels.mean()) / pixels.std(0), class: array("labels")?.to_dtype(DType::I64) };
    let order = Key::new(0).permutation(all.len()).split([all.len() - HELD_OUT, HELD_OUT], 0);
    Ok((all.pick(&order[0]), all.pick(&order[1])))
}

/// The gradient of one example, shortened to at most `MAX_NORM`.
fn clipped_gradient(network: &Network, example: &Examples) -> Network {
    let gradient = grad(|network: &Network| network.logits(&example.x).cross_entropy(&example.class)).call(network);
    let squares: Vec<_> = gradient.leaves().iter().map(Tensor::norm_squared).collect();
    let scale = MAX_NORM / Tensor::stack(&squares, 0).sum().sqrt().maximum(MAX_NORM);
    gradient.map_leaves(|leaf| leaf * &scale)
}

fn summed_gradients(network: &Network, batch: &Examples) -> Network {
    let each = vmap(clipped_gradient).in_dims((None, 0)).call(network, batch);
    each.map_leaves(|leaf| leaf.sum_dim(0))
}

fn summed_over_ranks(world: Communicator, network: &Network, batch: &Examples) -> Network {
    world.all_sum(&summed_gradients(network, &batch.share(world)))
}

/// All ranks draw the same first weights and the same batches, so their networks stay equal.
fn train(examples: &Examples, options: &Options, gradients: impl Fn(&Network, &Examples) -> Network) -> Network {
    let [for_hidden, for_output, for_batches] = Key::new(1).fork();
    let (hidden, output) = (Layer::new(&for_hidden, FEATURES, HIDDEN), Layer::new(&for_output, HIDDEN, CLASSES));
    let descend = jit(|network: &Network, key: &Key, rate: &Tensor| {
        let [for_batch, for_later] = key.fork();
        let batch = examples.pick(&for_batch.integers([options.batch as usize], 0..examples.len() as i64));
        let step = rate / batch.len();
        (network.zip_leaves(&gradients(network, &batch), |parameter, sum| parameter - &step * sum), for_later)
    });
    let (mut network, mut key) = (Network { hidden, output }, for_batches);
    for step in 0..options.steps {
        let rate = LEARNING_RATE * (1.0 - step as f64 / options.steps as f64);
        (network, key) = descend.call(&network, &key, &Tensor::scalar(rate));
    }
    network
}

fn accuracy(world: Communicator, network: &Network, examples: &Examples) -> f64 {
    let own = examples.share(world);
    let right = network.logits(&own.x).argmax_dim(1).equal(&own.class).sum();
    world.all_sum(&right).item::<i64>() as f64 / examples.len() as f64
}

fn main() {
    let options = Options::parse();
    gradstack_mpi::run(|world| -> Result<()> {
        let (training, held_out) = read_digits()?;
        let network = train(&training, &options, |network, batch| summed_over_ranks(world, network, batch));
        let accuracy = accuracy(world, &network, &held_out);
        if world.rank() == 0 {
            println!("training loss: {:.10}", network.logits(&training.x).cross_entropy(&training.class));
            println!("held-out accuracy: {accuracy:.2}");
        }
        Ok(())
    });
}

#[cfg(test)]
#[path = "../tests/launch/mod.rs"]
pub mod launch;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_learns_what_one_process_does() {
        launch::on_ranks(&[1, 2, 3, 4], |world| {
            let (training, held_out) = read_digits().unwrap();
            // With a batch of 2, some ranks have no example.
            for (options, least_accuracy) in
                [(Options { steps: 60, batch: 64 }, 0.8), (Options { steps: 3, batch: 2 }, 0.0)]
            {
                let together = train(&training, &options, |network, batch| summed_over_ranks(world, network, batch));
                let alone = train(&training, &options, summed_gradients);
                let difference: f64 = (together.ravel() - alone.ravel()).abs().amax().item();
                assert!(difference < 1e-12, "the weights differ by {difference:e}");
                assert!(accuracy(world, &together, &held_out) >= least_accuracy);
            }
        });
    }
}
