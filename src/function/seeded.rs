//! Code that may run twice must draw the same numbers twice, so it gets the generator's state as operands.

use std::any::Any;
use std::sync::{Arc, Mutex};

use super::call::{self, Call};
use super::draws::{draws_of, draws_of_graph};
use super::rules::{Derivatives, Resize, Rules, Saved};
use crate::error::Result;
use crate::graph::Graph;
use crate::ir::{Binary, Effects, Primitive, Size};
use crate::tensor::{
    Batch, Interpreter, Level, Op, OpKind, Randomness, StealGuard, Takes, Tensor, Tensors, bind, bind_all, lock,
};

/// A stretch of the generator's stream, as data.
#[derive(Clone)]
pub(crate) struct Generator {
    pub seed: Tensor,
    pub counter: Tensor,
}

impl Generator {
    /// Takes the next `draws` from the generator in force.
    pub fn reserve(draws: Size) -> Self {
        let state = bind_all(&Primitive::Reserve(draws).into(), Tensors::new());
        Self { seed: state[0].clone(), counter: state[1].clone() }
    }

    /// A stream of its own, for code whose number of draws is not known. It costs this one a single draw.
    pub fn fork(self) -> Self {
        Self {
            seed: bind(Primitive::Binary(Binary::Threefry), [self.seed, self.counter]),
            counter: Tensor::scalar(0_i64),
        }
    }

    /// Runs `f` with this as its generator.
    pub fn supply<T>(self, f: impl FnOnce() -> T) -> T {
        let _steal_guard = StealGuard::new();
        Level::scope(Supplier { generator: self, used: Mutex::new(Size::ZERO) }, |_, _| f())
    }

    /// How many draws one run of `graph` takes from the generator.
    pub fn draws_of(graph: &Graph) -> Size {
        draws_of_graph(graph)
    }
}

/// The level that answers draws from a `Generator`.
struct Supplier {
    generator: Generator,
    used: Mutex<Size>,
}

impl Interpreter for Supplier {
    fn name(&self) -> &'static str {
        "generator"
    }

    fn takes(&self, op: &Op) -> Takes {
        if op.effects().contains(Effects::DRAWS) { Takes::Yes } else { Takes::No }
    }

    fn process(&self, _: &Arc<Level>, op: &Op, args: Tensors) -> Tensors {
        let used = *lock(&self.used);
        *lock(&self.used) = used + draws_of(op);
        let state = vec![self.generator.seed.clone(), &self.generator.counter + used];
        let OpKind::HigherOrder(operation) = &op.0 else { return state.into() };
        let call: &Call = (&**operation as &dyn Any).downcast_ref().expect("only a custom function may draw");
        call::apply(Arc::new(Seeded(call.rules.clone())), [state, args.into_vec()].concat()).into()
    }
}

/// A custom function whose `forward` draws from the seed and counter that are its first two inputs.
struct Seeded(Arc<dyn Rules>);

impl Rules for Seeded {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn is_collective(&self) -> bool {
        self.0.is_collective()
    }

    fn forward(&self, inputs: Vec<Tensor>) -> Vec<Tensor> {
        let generator = Generator { seed: inputs[0].clone(), counter: inputs[1].clone() };
        generator.fork().supply(|| self.0.forward(inputs[2..].into()))
    }

    fn setup(&self, needs_grad: &[bool], inputs: &[Tensor], outputs: &[Tensor]) -> Saved {
        self.0.setup(&needs_grad[2..], &inputs[2..], outputs)
    }

    fn backward(&self, saved: &Saved, grads: Derivatives) -> Derivatives {
        [vec![None, None], self.0.backward(saved, grads)].concat()
    }

    fn jvp(&self, saved: &Saved, tangents: Derivatives) -> Derivatives {
        self.0.jvp(saved, tangents[2..].into())
    }

    /// The function's own rule does the batching, so it gets one state that stands for all the examples'.
    fn vmap(self: Arc<Self>, batch: &Batch, inputs: Vec<Tensor>, batched: Vec<bool>) -> (Vec<Tensor>, Vec<bool>) {
        let randomness = if batched[0] { Randomness::Different } else { Randomness::Same };
        let generator = Generator { seed: inputs[0].sum(), counter: inputs[1].sum() };
        generator.supply(|| {
            self.0.clone().vmap(&Batch { randomness, ..batch.clone() }, inputs[2..].into(), batched[2..].into())
        })
    }

    fn resize(self: Arc<Self>, resize: Resize) -> Result<Arc<dyn Rules>> {
        Ok(Arc::new(Self(self.0.clone().resize(resize)?)))
    }
}
