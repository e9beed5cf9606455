//! A body that reverse mode runs again, instead of keeping what it computed.

use std::sync::Arc;

use super::{Construct, Optional, operation};
use crate::error::Site;
use crate::function::Generator;
use crate::graph::{Control, Graph};
use crate::interpreters::{self, Body, Flat, Template};
use crate::tensor::{Batch, Reversed, Tensor};
use crate::tree::Tree;

#[track_caller]
pub(crate) fn checkpointed<T: Tree>(f: &dyn Fn() -> T) -> T {
    let output = Template::new();
    let results = bind_checkpoint(&mut |_| output.flatten(&f()));
    output.fill(results)
}

#[track_caller]
fn bind_checkpoint(f: Flat) -> Vec<Tensor> {
    let body = Body::trace(vec![], f).with_hooks_hoisted();
    let _site = Site::here().enter();
    let draws = Generator::draws_of(&body.graph);
    if draws != 0 {
        let generator = Generator::reserve(draws);
        return bind_checkpoint(&mut |_| generator.clone().supply(|| body.call(vec![])));
    }
    operation(Control::Checkpoint(Arc::new(body.graph))).bind(body.captures)
}

pub(super) struct Checkpoint(pub Arc<Graph>);

impl Construct for Checkpoint {
    fn evaluate(&self, args: Vec<Tensor>) -> Vec<Tensor> {
        self.0.replay(args)
    }

    fn jvp(&self, primals: Vec<Tensor>, tangents: Optional) -> (Vec<Tensor>, Optional) {
        checkpointed(&|| interpreters::jvp(primals.clone(), tangents.clone(), &mut |args| self.0.replay(args)))
    }

    fn vjp(&self, primals: Vec<Tensor>, tracked: Vec<bool>) -> Reversed {
        let (results, tracked_results) = checkpointed(&|| {
            let (results, tape) = self.0.vjp(primals.clone(), &tracked);
            (results, tape.tracked_outputs())
        });
        let body = self.0.clone();
        let pullback = Box::new(move |cotangents| body.pull_back(primals.clone(), &tracked, cotangents));
        Reversed { results, tracked: tracked_results, pullback }
    }

    fn vmap(&self, batch: &Batch, args: Vec<Tensor>, batched: Vec<bool>) -> (Vec<Tensor>, Vec<bool>) {
        checkpointed(&|| interpreters::vmap(batch, args.clone(), &batched, &mut |args| self.0.replay(args)))
    }
}
