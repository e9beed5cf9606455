//! Batching: each tensor that differs by example holds all examples, along dimension 0.

use std::sync::{Arc, Mutex};

use super::Flat;
use crate::error::{OrRaise, Site, raise};
use crate::ir::{Binary, Effects, Primitive, Size};
use crate::rules::{self, Flags};
use crate::tensor::{
    Batch, GeneratorState, Interpreter, Level, Op, OpKind, Payload, Randomness, StealGuard, Takes, Tensor, Tensors,
    bind, bind_all, lock, result_types,
};

struct Vmap {
    batch: Batch,
    draws: Mutex<Draws>,
}

/// What the first chunk got from the generator. Later chunks get the same, so chunking changes no draw.
#[derive(Default)]
struct Draws {
    reserved: Replay<Tensors>,
    /// A custom function's `forward` runs below all levels, and draws from the thread's generator itself.
    before_calls: Replay<GeneratorState>,
}

struct Replay<T> {
    values: Vec<T>,
    next: usize,
}

impl<T> Default for Replay<T> {
    fn default() -> Self {
        Self { values: vec![], next: 0 }
    }
}

impl<T: Clone> Replay<T> {
    /// The value that had this turn in the first chunk, which `first` makes.
    fn next(&mut self, first: impl FnOnce() -> T) -> T {
        if self.next == self.values.len() {
            self.values.push(first());
        }
        self.next += 1;
        self.values[self.next - 1].clone()
    }
}

/// Runs `f` on each example, and gives its results with a flag for those that are batched.
pub(crate) fn vmap(batch: &Batch, args: Vec<Tensor>, batched: &[bool], f: Flat) -> (Vec<Tensor>, Vec<bool>) {
    run(batch.clone(), &mut Draws::default(), args, batched, f)
}

/// As `vmap`, with at most `chunk_size` examples at a time.
#[track_caller]
pub(crate) fn vmap_in_chunks(
    batch: &Batch,
    chunk_size: Option<usize>,
    args: Vec<Tensor>,
    batched: &[bool],
    f: Flat,
) -> (Vec<Tensor>, Vec<bool>) {
    let (size, chunk_size) = match (batch.size.get(), chunk_size) {
        (Some(size), Some(chunk_size)) if chunk_size < size => (size, chunk_size),
        (None, Some(_)) => raise!(Transform, "chunk_size needs a batch of known size, not {}", batch.size),
        _ => return vmap(batch, args, batched, f),
    };
    let mut draws = Draws::default();
    let (mut parts, mut varies): (Vec<Vec<Tensor>>, Vec<bool>) = Default::default();
    for first in (0..size).step_by(chunk_size) {
        let len = chunk_size.min(size - first);
        let cut = |(arg, &batched): (&Tensor, &bool)| if batched { arg.narrow(0, first, len) } else { arg.clone() };
        let chunk = Batch { size: len.into(), first, ..batch.clone() };
        let (results, flags) = run(chunk, &mut draws, args.iter().zip(batched).map(cut).collect(), batched, f);
        parts.resize_with(results.len(), Vec::new);
        varies.resize(results.len(), false);
        for (at, (result, batched)) in results.into_iter().zip(flags).enumerate() {
            parts[at].push(result.into_batch(batched, len.into()));
            varies[at] |= batched;
        }
    }
    let join = |(parts, &varies): (Vec<Tensor>, &bool)| if varies { Tensor::cat(&parts, 0) } else { parts[0].at(0) };
    (parts.into_iter().zip(&varies).map(join).collect(), varies)
}

fn run(batch: Batch, draws: &mut Draws, args: Vec<Tensor>, batched: &[bool], f: Flat) -> (Vec<Tensor>, Vec<bool>) {
    (draws.reserved.next, draws.before_calls.next) = (0, 0);
    let _steal_guard = StealGuard::new();
    Level::scope(Vmap { batch, draws: Mutex::new(std::mem::take(draws)) }, |level, vmap| {
        let args = args.into_iter().zip(batched).map(|(arg, &batched)| wrap(level, arg, batched));
        let mut results = f(args.collect());
        let batched = results.iter_mut().map(|result| unwrap(level, result)).collect();
        *draws = std::mem::take(&mut lock(&vmap.draws));
        (results, batched)
    })
}

#[inline(always)]
fn wrap(level: &Arc<Level>, tensor: Tensor, batched: bool) -> Tensor {
    if batched { level.wrap(tensor.example_ty().owned(), Payload::Batched(tensor)) } else { tensor }
}

/// Unwraps a tensor of this level, and tells whether it was one.
#[inline(always)]
fn unwrap(level: &Level, tensor: &mut Tensor) -> bool {
    level.uncover(tensor);
    let Some(Payload::Batched(examples)) = level.payload(tensor) else { return false };
    *tensor = examples.clone();
    true
}

impl Vmap {
    /// The generator's seed and counter. Examples differ by folding their index into the seed.
    fn reserve(&self, level: &Arc<Level>, op: &Op) -> Tensors {
        if self.batch.randomness == Randomness::Error {
            raise!(
                Transform,
                "vmap: the function draws random numbers; choose `.randomness(Randomness::Same)` or \
                 `.randomness(Randomness::Different)`, or map over split `Key`s"
            );
        }
        let mut state = lock(&self.draws).reserved.next(|| bind_all(op, Tensors::new()));
        if self.batch.randomness == Randomness::Different {
            // Negative, so that an example's seed is never the key of a draw, which has a counter here.
            let examples = -(Tensor::iota(self.batch.size) + (self.batch.first + 1));
            state[0] = wrap(level, bind(Primitive::Binary(Binary::Threefry), [state[0].clone(), examples]), true);
        }
        state
    }
}

impl Interpreter for Vmap {
    fn name(&self) -> &'static str {
        "vmap"
    }

    fn takes(&self, op: &Op) -> Takes {
        if op.effects().intersects(Effects::DRAWS | Effects::SENDS_DERIVATIVES) { Takes::Yes } else { Takes::No }
    }

    fn process(&self, level: &Arc<Level>, op: &Op, mut args: Tensors) -> Tensors {
        match &op.0 {
            OpKind::Primitive(Primitive::Reserve(_)) => self.reserve(level, op),
            OpKind::Primitive(primitive) => {
                // Below this level the shapes are no longer the user's, so a misfit must be caught here.
                result_types(primitive, &args).or_raise();
                let site = Site::here();
                let _site = Site { batch_dims: site.batch_dims + 1, first_example: self.batch.first, ..site }.enter();
                let mut batched = Flags::new();
                for arg in &mut args {
                    batched.push(unwrap(level, arg));
                }
                let mut results = rules::batch(primitive, self.batch.size, args, &batched);
                for result in &mut results {
                    *result = wrap(level, result.clone(), true);
                }
                results
            }
            OpKind::HigherOrder(operation) => {
                let batched = args.iter_mut().map(|arg| unwrap(level, arg)).collect();
                let _site = Site { first_example: self.batch.first, ..Site::here() }.enter();
                let (is_first_chunk, now) = (self.batch.first == 0, GeneratorState::current());
                lock(&self.draws).before_calls.next(|| now).restore();
                let (results, batched) = operation.clone().vmap(&self.batch, args.into_vec(), batched);
                if !is_first_chunk {
                    now.restore();
                }
                results.into_iter().zip(batched).map(|(result, batched)| wrap(level, result, batched)).collect()
            }
        }
    }
}

impl Batch {
    pub fn new(size: Size, randomness: Randomness) -> Self {
        Self { size, first: 0, randomness, active: None }
    }
}
