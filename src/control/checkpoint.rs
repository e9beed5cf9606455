//! A body that reverse mode runs again, instead of keeping what it computed.

use std::sync::Arc;

use super::{Backward, Construct, Forward, History, Optional, operation};
use crate::error::Site;
use crate::function::Generator;
use crate::graph::{Control, Graph};
use crate::interpreters::{self, Body, Flat, Template};
use crate::tensor::{Batch, Tensor};
use crate::tree::Tree;

#[track_caller]
pub(crate) fn checkpointed<T: Tree>(f: &dyn Fn() -> T) -> T {
    let output = Template::new();
    let results = bind_checkpoint(&mut |_| output.flatten(&f()));
    output.fill(results)
}

#[track_caller]
fn bind_checkpoint(f: Flat) -> Vec<Tensor> {
    let body = Body::trace(vec![], f).with_hooks_hoisted().with_views_hoisted();
    let _site = Site::here().enter();
    let draws = Generator::draws_of(&body.graph);
    if draws != 0 {
        let generator = Generator::reserve(draws);
        return bind_checkpoint(&mut |_| generator.clone().supply(|| body.call(vec![])));
    }
    let graph = Arc::new(body.graph);
    let results = operation(Control::Checkpoint(graph.clone())).bind(body.captures.clone());
    // An enclosing loop can then tell that its carry is unchanged.
    let handed_on = |at: usize| graph.handed_on(at).map(|input| body.captures[input].clone());
    results.into_iter().enumerate().map(|(at, result)| handed_on(at).unwrap_or(result)).collect()
}

pub(super) struct Checkpoint(pub Arc<Graph>);

impl Construct for Checkpoint {
    fn evaluate(&self, args: Vec<Tensor>) -> Vec<Tensor> {
        self.0.replay(args)
    }

    fn jvp(&self, primals: Vec<Tensor>, tangents: Optional) -> (Vec<Tensor>, Optional) {
        checkpointed(&|| interpreters::jvp(primals.clone(), tangents.clone(), &mut |args| self.0.replay(args)))
    }

    fn forward(&self, primals: &[Tensor], tracked: Vec<bool>) -> Forward {
        let (results, tracked_results) = checkpointed(&|| {
            let (results, tape) = self.0.vjp(primals.into(), &tracked);
            (results, tape.tracked_outputs())
        });
        Forward { results, tracked: tracked_results, history: History::default() }
    }

    fn backward(&self, primals: Vec<Tensor>, tracked: Vec<bool>, _: History) -> Backward {
        let body = self.0.clone();
        Box::new(move |cotangents, sums| body.pull_back(primals.clone(), &tracked, cotangents, sums))
    }

    fn vmap(&self, batch: &Batch, args: Vec<Tensor>, batched: Vec<bool>) -> (Vec<Tensor>, Vec<bool>) {
        checkpointed(&|| interpreters::vmap(batch, args.clone(), &batched, &mut |args| self.0.replay(args)))
    }
}
