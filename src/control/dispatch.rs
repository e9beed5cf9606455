//! Hands each interpreter's request to the rules of the construct that a `Control` describes.

use std::any::Any;
use std::sync::Arc;

use super::{Backward, Construct, Flow, Forward, Optional, checkpoint, cond, operation};
use crate::error::{OrRaise, Result};
use crate::graph::{Control, Graph};
use crate::interpreters::{Purpose, functionalize, trace};
use crate::ir::{Effects, Size, Type, Types};
use crate::tensor::{Batch, HigherOrder, Op, PullBack, Repr, Reversed, TakeSum, Tensor, types_of};

/// The way back through a construct. It takes the sums of those operands of which it reads small parts.
struct Accumulating {
    backward: Backward,
    read_in_parts: Vec<bool>,
}

impl PullBack for Accumulating {
    fn pull_back(&self, cotangents: Optional, take_sum: TakeSum) -> Optional {
        let sums = self.read_in_parts.iter().enumerate().map(|(at, in_parts)| in_parts.then(|| take_sum(at)).flatten());
        (self.backward)(cotangents, sums.collect())
    }
}

impl Flow {
    fn with_construct<T>(&self, rule: impl FnOnce(&dyn Construct) -> T) -> T {
        match &self.0 {
            Control::Cond { then, otherwise } => rule(&cond::Cond([then.clone(), otherwise.clone()])),
            Control::Scan(scan) => rule(scan),
            Control::While(while_loop) => rule(while_loop),
            Control::Checkpoint(body) => rule(&checkpoint::Checkpoint(body.clone())),
            Control::Call { .. } => unreachable!("`operation` makes a call a custom function"),
        }
    }
}

impl HigherOrder for Flow {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn evaluate(&self, args: Vec<Tensor>) -> Vec<Tensor> {
        let types = self.0.infer(&types_of(&args)).or_raise();
        if args.iter().any(|arg| matches!(arg.repr(), Repr::Fake(_))) {
            return types.into_iter().map(Type::fake).collect();
        }
        self.with_construct(|construct| construct.evaluate(args))
    }

    fn record(self: Arc<Self>, args: &[Tensor]) -> (Op, Types) {
        (Op::higher_order(self.clone()), self.0.infer(&types_of(args)).or_raise())
    }

    fn jvp(self: Arc<Self>, primals: Vec<Tensor>, tangents: Optional) -> (Vec<Tensor>, Optional) {
        self.with_construct(|construct| construct.jvp(primals, tangents))
    }

    fn vjp(self: Arc<Self>, primals: Vec<Tensor>, tracked: Vec<bool>) -> Reversed {
        let Forward { results, tracked, backward } = self.with_construct(|construct| construct.vjp(primals, tracked));
        let pullback = Box::new(Accumulating { backward, read_in_parts: self.0.read_in_parts() });
        Reversed { results, tracked, pullback }
    }

    fn vmap(self: Arc<Self>, batch: &Batch, args: Vec<Tensor>, batched: Vec<bool>) -> (Vec<Tensor>, Vec<bool>) {
        self.with_construct(|construct| construct.vmap(batch, args, batched))
    }

    fn functionalize(self: Arc<Self>, remove_views: bool) -> Op {
        let pure = |body: &Graph| {
            let run = &mut |args| functionalize(remove_views, || body.replay(args));
            Ok(trace(Purpose::Body, body.input_types().cloned().collect(), run))
        };
        operation(self.0.map_bodies(pure).or_raise())
    }

    fn resize(self: Arc<Self>, resize: &dyn Fn(Size) -> Result<Size>) -> Result<Op> {
        self.0.resize(resize).map(operation)
    }

    fn effects(&self) -> Effects {
        self.0.bodies().map(|(_, body)| body.effects()).collect()
    }

    fn data(&self) -> Option<&dyn Any> {
        Some(&self.0)
    }
}
