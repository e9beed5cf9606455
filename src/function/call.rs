//! A call of a custom function, as an operation with a rule for each interpreter.

use std::any::Any;
use std::sync::Arc;

use super::absence::through_rule;
use super::draws::draws_of_graph;
use super::functionalized::Functionalized;
use super::rules::{Derivatives, Resize, Rules, Saved};
use crate::error::{Result, Site, raise, require};
use crate::graph::{Control, Graph};
use crate::interpreters::Body;
use crate::ir::{Effects, Types};
use crate::tensor::{Batch, HigherOrder, Op, Repr, Reversed, Tensor, types_of};

pub(super) struct Call {
    pub rules: Arc<dyn Rules>,
    /// In a graph, the `Control::Call` with the traced forward.
    traced: Option<Control>,
}

#[track_caller]
pub(super) fn apply(rules: Arc<dyn Rules>, inputs: Vec<Tensor>) -> Vec<Tensor> {
    Call::untraced(rules).bind(inputs)
}

impl Call {
    fn untraced(rules: Arc<dyn Rules>) -> Op {
        Op::higher_order(Arc::new(Self { rules, traced: None }))
    }

    pub fn traced(rules: Arc<dyn Rules>, forward: Arc<Graph>) -> Op {
        let traced = Some(Control::Call { name: rules.name().into(), forward });
        Op::higher_order(Arc::new(Self { rules, traced }))
    }

    pub fn forward_graph(&self) -> Option<&Graph> {
        self.traced.as_ref()?.bodies().next().map(|(_, forward)| &**forward)
    }

    /// A tensor that `forward` got past the call would silently lose its batch or derivative.
    fn refuse_captured(&self, tensors: &[Tensor]) {
        for tensor in tensors {
            if let Repr::Tracer(tracer) = tensor.clone().without_ended_levels().repr() {
                tracer.out_of_reach().within(format_args!("{}::forward", self.name())).raise();
            }
        }
    }

    /// The outputs, by a call one level down, and what the user's setup keeps of it, if an input needs a derivative.
    fn call_and_save(self: &Arc<Self>, inputs: Vec<Tensor>, mut needs_grad: Vec<bool>) -> (Vec<Tensor>, Option<Saved>) {
        if self.rules.is_collective() {
            needs_grad = inputs.iter().map(|input| input.dtype().is_differentiable()).collect();
        }
        let outputs = Op::higher_order(self.clone()).bind(inputs.clone());
        let saved = needs_grad.contains(&true).then(|| self.rules.setup(&needs_grad, &inputs, &outputs));
        (outputs, saved)
    }

    /// Runs a derivative rule. A collective one hears from other processes, so it may make something of nothing.
    fn run_rule(&self, given: Derivatives, rule: impl FnOnce(Derivatives) -> Derivatives) -> Derivatives {
        if self.rules.is_collective() { rule(given) } else { through_rule(given, rule) }
    }
}

impl HigherOrder for Call {
    fn name(&self) -> &str {
        self.rules.name()
    }

    fn evaluate(&self, args: Vec<Tensor>) -> Vec<Tensor> {
        let outputs = match self.forward_graph() {
            Some(forward) => forward.replay(args),
            None => self.rules.forward(args),
        };
        self.refuse_captured(&outputs);
        outputs
    }

    fn record(self: Arc<Self>, args: &[Tensor]) -> (Op, Types) {
        if let Some(forward) = self.forward_graph().filter(|forward| forward.input_types().eq(&types_of(args))) {
            return (Op::higher_order(self.clone()), forward.output_types().cloned().collect());
        }
        let Body { graph, captures } = Body::trace(types_of(args), &mut |inputs| self.rules.forward(inputs));
        self.refuse_captured(&captures);
        if let Some(fake) = captures.first() {
            raise!(Transform, "{}::forward captured the fake tensor {}; pass it as an input", self.name(), fake.ty());
        }
        require!(
            Site::here().first_example == 0 || draws_of_graph(&graph) == 0,
            Transform,
            "{}::forward draws random numbers, which traced chunks cannot share; pass it a `Key`, or drop `chunk_size`",
            self.name()
        );
        let types = graph.output_types().cloned().collect();
        (Self::traced(self.rules.clone(), Arc::new(graph)), types)
    }

    fn jvp(self: Arc<Self>, primals: Vec<Tensor>, tangents: Derivatives) -> (Vec<Tensor>, Derivatives) {
        let (outputs, saved) = self.call_and_save(primals, tangents.iter().map(Option::is_some).collect());
        let tangents = match saved.filter(|saved| saved.differentiable.contains(&true)) {
            Some(saved) => self.run_rule(tangents, |tangents| self.rules.jvp(&saved, tangents)),
            None => vec![None; outputs.len()],
        };
        (outputs, tangents)
    }

    fn vjp(self: Arc<Self>, primals: Vec<Tensor>, tracked: Vec<bool>) -> Reversed {
        let count = primals.len();
        let (results, saved) = self.call_and_save(primals, tracked);
        let saved = saved.filter(|saved| saved.differentiable.contains(&true));
        let tracked = saved.as_ref().map_or_else(|| vec![false; results.len()], |saved| saved.differentiable.clone());
        let pullback = Box::new(move |grads: Derivatives| match &saved {
            Some(saved) if self.rules.is_collective() || grads.iter().any(Option::is_some) => {
                self.run_rule(grads, |grads| self.rules.backward(saved, grads))
            }
            _ => vec![None; count],
        });
        Reversed { results, tracked, pullback }
    }

    fn vmap(self: Arc<Self>, batch: &Batch, args: Vec<Tensor>, batched: Vec<bool>) -> (Vec<Tensor>, Vec<bool>) {
        self.rules.clone().vmap(batch, args, batched)
    }

    fn functionalize(self: Arc<Self>, remove_views: bool) -> Op {
        Self::untraced(Arc::new(Functionalized { inner: self.rules.clone(), remove_views }))
    }

    fn resize(self: Arc<Self>, resize: Resize) -> Result<Op> {
        let traced = self.traced.as_ref().map(|call| call.resize(resize)).transpose()?;
        Ok(Op::higher_order(Arc::new(Self { rules: self.rules.clone().resize(resize)?, traced })))
    }

    fn effects(&self) -> Effects {
        let of_forward = self.forward_graph().map_or(Effects::UNKNOWN, |forward| forward.effects());
        if self.rules.is_collective() { of_forward | Effects::ORDERED | Effects::COLLECTIVE } else { of_forward }
    }

    fn data(&self) -> Option<&dyn Any> {
        self.traced.as_ref().map(|call| call as _)
    }
}
