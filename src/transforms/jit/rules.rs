//! What each interpreter does with a compiled graph: it transforms the graph once, keeps the result, and calls
//! that. So every transform of a compiled function is compiled too.

use std::sync::Arc;

use super::compiled::{Compiled, Transform, placed, trace};
use super::reverse::Reverse;
use crate::control::present;
use crate::error::{OrRaise, Result, catch};
use crate::graph::Control;
use crate::interpreters;
use crate::ir::{Effects, Size, Type, Types};
use crate::lru::{Footprint, Tally};
use crate::tensor::{Batch, HigherOrder, ModeStack, Op, Reversed, Tensor, types_of};

/// A transformed graph, with a flag for each result of the original: whether it has a tangent, or a batch.
struct Flagged {
    compiled: Arc<Compiled>,
    flags: Vec<bool>,
}

impl Footprint for Flagged {
    fn add_to(&self, tally: &mut Tally) {
        self.compiled.add_to(tally);
    }
}

impl Compiled {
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

impl HigherOrder for Compiled {
    fn name(&self) -> &str {
        "jit"
    }

    fn evaluate(&self, args: Vec<Tensor>) -> Vec<Tensor> {
        if args.iter().any(|arg| !arg.has_data()) {
            return self.graph.replay(args);
        }
        let _modes = ModeStack::suspend(usize::MAX);
        self.executable(&args).and_then(|executable| executable.run(&args)).or_raise()
    }

    fn places_results(&self) -> bool {
        true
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
