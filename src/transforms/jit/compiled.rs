//! A compiled graph as an operation. Its rule for each interpreter transforms the graph once, keeps the result,
//! and calls that, so every transform of a compiled function is compiled too.
//!
//! No graph ever holds this operation: whatever records or watches operations gets those inside it.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use super::reverse::Reverse;
use crate::compile::{Backend, Executable};
use crate::control::present;
use crate::error::{OrRaise, Result, Site, catch};
use crate::function::Generator;
use crate::graph::{Control, Graph, Recent};
use crate::interpreters::{self, Flat, Purpose};
use crate::ir::{Effects, Primitive, Size, Type, Types};
use crate::tensor::{
    Batch, HigherOrder, HookDependencies, Level, ModeStack, Op, Randomness, Reversed, Takes, Tensor, types_of,
};

/// How many transforms of one graph stay compiled.
const CAPACITY: usize = 64;

pub(super) struct Compiled {
    pub graph: Arc<Graph>,
    backend: Option<Backend>,
    effects: Effects,
    executable: OnceLock<Executable>,
    derived: Recent<Transform, Arc<Derived>, CAPACITY>,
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
    kept: Option<Arc<dyn Any + Send + Sync>>,
    hooks: HookDependencies,
}

/// A transformed graph, with a flag for each result of the original: whether it has a tangent, or a batch.
struct Flagged {
    compiled: Arc<Compiled>,
    flags: Vec<bool>,
}

impl Compiled {
    /// The graph must be compilable. It is compiled when it first runs.
    pub fn new(graph: Arc<Graph>, backend: Option<Backend>) -> Arc<Self> {
        let effects = graph.effects();
        Arc::new(Self { graph, backend, effects, executable: OnceLock::new(), derived: Recent::new() })
    }

    /// Another graph for the same back end, unless it depends on a running transform.
    pub fn beside(&self, graph: Graph) -> Option<Arc<Self>> {
        graph.is_compilable().then(|| Self::new(Arc::new(graph), self.backend))
    }

    pub fn executable(&self) -> Result<&Executable> {
        if let Some(executable) = self.executable.get() {
            return Ok(executable);
        }
        let executable = Executable::new(self.graph.clone(), self.backend).map_err(|error| error.within("jit"))?;
        Ok(self.executable.get_or_init(|| executable))
    }

    #[track_caller]
    pub fn call(self: &Arc<Self>, args: Vec<Tensor>) -> Vec<Tensor> {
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
    pub fn derive<T: Any + Send + Sync>(
        &self,
        transform: Transform,
        make: impl FnOnce() -> Option<Arc<T>>,
    ) -> Option<Arc<T>> {
        let known = self.derived.get(&transform).filter(|derived| derived.hooks.are_current());
        let derived = known.unwrap_or_else(|| {
            let _modes = ModeStack::suspend(usize::MAX);
            let (made, hooks) = HookDependencies::of(|| catch(make).ok().flatten());
            let derived = Arc::new(Derived { kept: made.map(|made| made as _), hooks });
            self.derived.insert(transform, derived.clone());
            derived
        });
        derived.kept.clone().map(|kept| kept.downcast().expect("each transform keeps one type"))
    }

    fn flagged(
        &self,
        inputs: Vec<Type>,
        rule: impl Fn(Vec<Tensor>) -> (Vec<Tensor>, Vec<bool>),
    ) -> Option<Arc<Flagged>> {
        let mut flags = vec![];
        let graph = trace(inputs, &mut |args| {
            let results;
            (results, flags) = rule(args);
            results
        });
        Some(Arc::new(Flagged { compiled: self.beside(graph)?, flags }))
    }

    /// Whether a guard must know which operands are being differentiated, which a trace cannot tell it.
    fn guards_user_rules(&self) -> bool {
        self.graph
            .ops()
            .any(|op| matches!(op.control(), Some(Control::Cond { .. } | Control::While(_))) && op.has_user_rules())
    }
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

impl HigherOrder for Compiled {
    fn name(&self) -> &str {
        "jit"
    }

    fn evaluate(&self, args: Vec<Tensor>) -> Vec<Tensor> {
        if args.iter().any(|arg| arg.as_array().is_none()) {
            return self.graph.replay(args);
        }
        let _modes = ModeStack::suspend(usize::MAX);
        self.executable().and_then(|executable| executable.run(&args)).or_raise()
    }

    fn record(self: Arc<Self>, _: &[Tensor]) -> (Op, Types) {
        unreachable!("`call` gives a trace the operations inside")
    }

    fn jvp(self: Arc<Self>, primals: Vec<Tensor>, tangents: Vec<Option<Tensor>>) -> (Vec<Tensor>, Vec<Option<Tensor>>) {
        let (with_tangent, count) = (present(&tangents), primals.len());
        let args: Vec<_> = primals.into_iter().chain(tangents.into_iter().flatten()).collect();
        let rule = |mut args: Vec<Tensor>| {
            let tangents = placed(args.split_off(count), &with_tangent);
            let (results, tangents) = interpreters::jvp(args, tangents, &mut |args| self.graph.replay(args));
            let flags = present(&tangents);
            (results.into_iter().chain(tangents.into_iter().flatten()).collect(), flags)
        };
        let transform = Transform::Jvp { with_tangent: with_tangent.clone() };
        let (mut results, flags) = match self.derive(transform, || self.flagged(types_of(&args), rule)) {
            Some(derived) => (derived.compiled.call(args), derived.flags.clone()),
            None => rule(args),
        };
        let tangents = placed(results.split_off(flags.len()), &flags);
        (results, tangents)
    }

    fn vjp(self: Arc<Self>, primals: Vec<Tensor>, tracked: Vec<bool>) -> Reversed {
        match self.derive(Transform::Vjp { tracked: tracked.clone() }, || Reverse::of(&self, &tracked).map(Arc::new)) {
            Some(reverse) => reverse.run(primals),
            None => {
                let (results, tape) = interpreters::vjp(primals, &tracked, &mut |args| self.graph.replay(args));
                let tracked = tape.tracked_outputs();
                Reversed { results, tracked, pullback: Box::new(move |cotangents| tape.pull_back(cotangents)) }
            }
        }
    }

    fn vmap(self: Arc<Self>, batch: &Batch, args: Vec<Tensor>, batched: Vec<bool>) -> (Vec<Tensor>, Vec<bool>) {
        let rule = |batch: &Batch, args| interpreters::vmap(batch, args, &batched, &mut |args| self.graph.replay(args));
        let is_later_chunk = batch.first != 0;
        let is_plain = batch.active.is_none()
            && (!is_later_chunk || self.effects.can_be_repeated())
            && !(args.iter().any(Tensor::is_differentiated) && self.guards_user_rules());
        let transform = Transform::Vmap { batched: batched.clone(), size: batch.size, randomness: batch.randomness };
        let whole = Batch::new(batch.size, batch.randomness);
        let make = || self.flagged(types_of(&args), |args| rule(&whole, args));
        let Some(derived) = is_plain.then(|| self.derive(transform, make)).flatten() else { return rule(batch, args) };
        if !is_later_chunk {
            return (derived.compiled.call(args), derived.flags.clone());
        }
        // All chunks share the code of the first, whose error would name the wrong example.
        match catch(|| derived.compiled.call(args.clone())) {
            Ok(results) => (results, derived.flags.clone()),
            Err(_) => rule(batch, args),
        }
    }

    /// Nothing can see a write or a view inside compiled code.
    fn functionalize(self: Arc<Self>, _: bool) -> Op {
        Op::higher_order(self)
    }

    /// Its sizes are all static.
    fn resize(self: Arc<Self>, _: &dyn Fn(Size) -> Result<Size>) -> Result<Op> {
        Ok(Op::higher_order(self))
    }

    fn effects(&self) -> Effects {
        self.effects
    }
}
