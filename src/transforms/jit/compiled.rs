//! A compiled graph as an operation, with the transforms of it that have been made.
//!
//! No graph ever holds this operation: whatever records or watches operations gets those inside it.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use crate::error::{OrRaise, Result, Site, catch};
use crate::executable::{Compiler, Executable};
use crate::function::Generator;
use crate::graph::Graph;
use crate::interpreters::{self, Flat, Purpose};
use crate::ir::{DeviceId, Effects, Primitive, Size, Type};
use crate::lru::{Footprint, LruCache, Tally};
use crate::tensor::{HookDependencies, Level, ModeStack, Op, Randomness, Takes, Tensor, device_of, types_of};
use gradstack_compile::cpu::Backend;

/// How many transforms of one graph stay compiled.
const CAPACITY: usize = 64;

pub(super) struct Compiled {
    pub graph: Arc<Graph>,
    backend: Option<Backend>,
    pub effects: Effects,
    /// The devices that the graph itself names or holds data on.
    own_devices: Vec<DeviceId>,
    on_host: OnceLock<Arc<Executable>>,
    on_gpus: LruCache<DeviceId, Arc<Executable>, CAPACITY, { usize::MAX }>,
    derived: LruCache<Transform, Arc<Derived>, CAPACITY>,
}

/// Each has a flag for each input.
#[derive(PartialEq)]
pub(super) enum Transform {
    /// It takes the generator's seed and counter before its own inputs.
    Seeded,
    Jvp {
        with_tangent: Vec<bool>,
    },
    Vjp {
        tracked: Vec<bool>,
    },
    Vmap {
        batched: Vec<bool>,
        size: Size,
        randomness: Randomness,
    },
}

struct Derived {
    /// What the rule keeps. It is `None` if the transform cannot be compiled.
    kept: Option<Arc<dyn Kept>>,
    hooks: HookDependencies,
}

pub(super) trait Kept: Any + Footprint + Send + Sync {}

impl<T: Any + Footprint + Send + Sync> Kept for T {}

impl Footprint for Compiled {
    fn add_to(&self, tally: &mut Tally) {
        self.graph.add_to(tally);
        if let Some(executable) = self.on_host.get() {
            executable.add_to(tally);
        }
        self.on_gpus.add_to(tally);
        self.derived.add_to(tally);
    }
}

/// Its flags are few beside the graph that it stands for.
impl Footprint for Transform {
    fn add_to(&self, _: &mut Tally) {}
}

impl Footprint for Derived {
    fn add_to(&self, tally: &mut Tally) {
        self.kept.add_to(tally);
    }
}

impl Compiled {
    /// The graph must be compilable. It is compiled when it first runs.
    pub fn new(graph: Arc<Graph>, backend: Option<Backend>) -> Arc<Self> {
        let (effects, own_devices, on_host, on_gpus) =
            (graph.effects(), graph.gpus(), OnceLock::new(), LruCache::new());
        Arc::new(Self { graph, backend, effects, own_devices, on_host, on_gpus, derived: LruCache::new() })
    }

    /// Another graph for the same back end, unless it depends on a running transform.
    pub fn beside(&self, graph: Graph) -> Option<Arc<Self>> {
        graph.is_compilable().then(|| Self::new(Arc::new(graph), self.backend))
    }

    /// The code for the device on which these arguments have it run.
    pub fn executable(&self, args: &[Tensor]) -> Result<Arc<Executable>> {
        let device = self.own_devices.iter().try_fold(device_of(args)?, |device, &own| device.join(own))?;
        let known = if device == DeviceId::Cpu { self.on_host.get().cloned() } else { self.on_gpus.get(&device) };
        if let Some(executable) = known {
            return Ok(executable);
        }
        let compiled = Compiler::new(device, self.backend).and_then(|with| Executable::new(self.graph.clone(), with));
        let executable = Arc::new(compiled.map_err(|error| error.within("jit"))?);
        Ok(match device {
            DeviceId::Cpu => self.on_host.get_or_init(|| executable).clone(),
            _ => self.on_gpus.get_or_insert_with(device, || executable),
        })
    }

    #[track_caller]
    pub fn call(self: &Arc<Self>, args: Vec<Tensor>) -> Vec<Tensor> {
        if are_for_kernels(&args) {
            let _site = Site::here().enter();
            return self.executable(&args).and_then(|executable| executable.run(&args)).or_raise();
        }
        if self.must_show_operations(&args) {
            return self.graph.replay(args);
        }
        if self.effects.contains(Effects::DRAWS) && is_generator_transformed() {
            return self.call_seeded(args);
        }
        Op::higher_order(self.clone()).bind(args)
    }

    fn must_show_operations(&self, args: &[Tensor]) -> bool {
        // A hook belongs on the caller's tape, where it sees the gradient from outside the function too.
        let has_live_hook = self.effects.contains(Effects::OBSERVES) && args.iter().any(Tensor::is_differentiated);
        has_live_hook
            || (self.effects.contains(Effects::ORDERED) && Level::any(|interpreter| interpreter.sees_callbacks()))
            || ModeStack::forbids_compiling()
            || Level::any(|interpreter| interpreter.records())
            || args.iter().any(|arg| arg.wrapped().is_some())
    }

    /// Draws once for the whole graph, so that `vmap` can give each example its seed.
    #[track_caller]
    fn call_seeded(&self, args: Vec<Tensor>) -> Vec<Tensor> {
        let mut drawing = self.graph.nodes.iter().filter(|node| node.op.effects().contains(Effects::DRAWS));
        // Given a seed, a custom function would draw other numbers than it does uncompiled.
        if drawing.clone().any(|node| node.op.primitive().is_none()) {
            return self.graph.replay(args);
        }
        let Generator { seed, counter } = {
            let _site = drawing.next().and_then(|node| node.site).map(Site::enter);
            Generator::reserve(Generator::draws_of(&self.graph))
        };
        let args = [vec![seed, counter], args].concat();
        let run = &mut |mut args: Vec<Tensor>| {
            let own = args.split_off(2);
            Generator { seed: args[0].clone(), counter: args[1].clone() }.supply(|| self.graph.replay(own))
        };
        match self.derive(Transform::Seeded, || self.beside(trace(types_of(&args), run))) {
            Some(seeded) => seeded.call(args),
            None => run(args),
        }
    }

    /// What `make` gives, the first time. If it fails, as it does for a custom rule that reads data, the caller
    /// transforms the operations one by one, and that raises any error that is real.
    pub fn derive<T: Kept>(&self, transform: Transform, make: impl FnOnce() -> Option<Arc<T>>) -> Option<Arc<T>> {
        let known = self.derived.get(&transform).filter(|derived| derived.hooks.are_current());
        let derived = known.unwrap_or_else(|| {
            let _modes = ModeStack::suspend(usize::MAX);
            let (made, hooks) = HookDependencies::of(|| catch(make).ok().flatten());
            let derived = Arc::new(Derived { kept: made.map(|made| made as _), hooks });
            self.derived.insert(transform, derived.clone());
            derived
        });
        let kept: Arc<dyn Any + Send + Sync> = derived.kept.clone()?;
        Some(kept.downcast().expect("each transform keeps one type"))
    }
}

/// Whether nothing stands between an operation on these and the host's kernels.
fn are_for_kernels(args: &[Tensor]) -> bool {
    ModeStack::is_empty() && !Level::any(|_| true) && args.iter().all(|arg| arg.on_host().is_some() && !arg.is_weak())
}

pub(super) fn trace(inputs: Vec<Type>, f: Flat) -> Graph {
    interpreters::trace(Purpose::Jit, inputs, f)
}

fn is_generator_transformed() -> bool {
    let draw = Primitive::Reserve(Size::ONE).into();
    Level::any(|interpreter| interpreter.takes(&draw) != Takes::No)
}

/// The `tensors` in the places whose flag is set.
pub(super) fn placed(tensors: Vec<Tensor>, flags: &[bool]) -> Vec<Option<Tensor>> {
    let mut tensors = tensors.into_iter();
    flags.iter().map(|flag| flag.then(|| tensors.next()).flatten()).collect()
}
