//! Hands each interpreter's request to the rules of the construct that a `Control` describes.

use std::any::Any;
use std::sync::Arc;

use super::readings::Recorder;
use super::{Backward, Construct, ControlOp, Forward, Optional, checkpoint, cond, operation};
use crate::error::{OrRaise, Result};
use crate::graph::{Control, Graph};
use crate::interpreters::{Purpose, functionalize, trace};
use crate::ir::{Effects, Size, Types};
use crate::tensor::{Batch, HigherOrder, Op, PullBack, Repeatable, Repr, Reversed, TakeSum, Tensor, types_of};

/// The backward pass through a construct. It takes the sums of those operands of which it reads small parts.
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

impl Control {
    fn with_construct<T>(&self, rule: impl FnOnce(&dyn Construct) -> T) -> T {
        match self {
            Self::Cond { then, otherwise } => rule(&cond::Cond([then.clone(), otherwise.clone()])),
            Self::Scan(scan) => rule(scan),
            Self::While(while_loop) => rule(while_loop),
            Self::Checkpoint(body) => rule(&checkpoint::Checkpoint(body.clone())),
            Self::Call { .. } => unreachable!("`operation` makes a call a custom function"),
        }
    }

    /// Reverse mode: the results, which of them have a derivative, and the backward pass.
    fn reverse(&self, primals: Vec<Tensor>, tracked: Vec<bool>) -> (Vec<Tensor>, Vec<bool>, Backward) {
        self.with_construct(|construct| {
            let forward = construct.forward(&primals, tracked.clone());
            (forward.results, forward.tracked, construct.backward(primals, tracked, forward.history))
        })
    }

    /// The same for a construct with readings. The forward pass records them, and the backward pass recalls them.
    fn reverse_with(
        &self,
        recorder: &Recorder,
        primals: Vec<Tensor>,
        tracked: Vec<bool>,
    ) -> (Vec<Tensor>, Vec<bool>, Backward) {
        let recording = recorder.recording(self, &primals);
        let Forward { mut results, tracked: mut tracked_results, history } =
            recording.control.with_construct(|construct| {
                construct.forward(&recording.operands(primals.clone()), recording.tracked(tracked.clone()))
            });
        let readings = Recorder::take_readings(self, &recording, &mut results);
        tracked_results.truncate(results.len());

        let recalling = recorder.recalling(self, primals.len(), readings);
        let (primals, tracked) = (recalling.operands(primals), recalling.tracked(tracked));
        let backward = recalling.control.with_construct(|construct| construct.backward(primals, tracked, history));
        let backward = move |cotangents: Optional, mut sums: Optional| {
            sums.resize(recalling.control.read_in_parts().len(), None);
            recalling.without_added(backward([vec![None; recalling.leading_results], cotangents].concat(), sums))
        };
        (results, tracked_results, Box::new(backward))
    }
}

impl HigherOrder for ControlOp {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn evaluate(&self, args: Vec<Tensor>) -> Vec<Tensor> {
        let types = self.0.infer(&types_of(&args)).or_raise();
        if args.iter().any(|arg| matches!(arg.repr(), Repr::Fake(_))) {
            return types.into_iter().map(Tensor::of_type).collect();
        }
        self.0.with_construct(|construct| construct.evaluate(args))
    }

    fn record(self: Arc<Self>, args: &[Tensor]) -> (Op, Types) {
        (Op::higher_order(self.clone()), self.0.infer(&types_of(args)).or_raise())
    }

    fn jvp(self: Arc<Self>, primals: Vec<Tensor>, tangents: Optional) -> (Vec<Tensor>, Optional) {
        self.0.with_construct(|construct| construct.jvp(primals, tangents))
    }

    fn vjp(self: Arc<Self>, primals: Vec<Tensor>, tracked: Vec<bool>) -> Reversed {
        let (results, tracked, backward) = match Recorder::of(&self.0) {
            Some(recorder) => self.0.reverse_with(&recorder, primals, tracked),
            None => self.0.reverse(primals, tracked),
        };
        let pullback = Box::new(Accumulating { backward, read_in_parts: self.0.read_in_parts() });
        Reversed { results, tracked, pullback }
    }

    fn vmap(self: Arc<Self>, batch: &Batch, args: Vec<Tensor>, batched: Vec<bool>) -> (Vec<Tensor>, Vec<bool>) {
        self.0.with_construct(|construct| construct.vmap(batch, args, batched))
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

    fn run_repeatably(self: Arc<Self>, args: &[Tensor]) -> Option<Repeatable> {
        let (recorder, op) = (Recorder::of(&self.0)?, Op::higher_order(self));
        let (results, readings) = recorder.record_op(&op, args.into());
        Some(Repeatable { results, again: Box::new(move |args| recorder.recall_op(&op, args, readings.clone())) })
    }

    fn data(&self) -> Option<&dyn Any> {
        Some(&self.0)
    }
}
