//! The branch.

use std::sync::Arc;

use super::bodies::{fill, guard, require_predicate, share_captures};
use super::flags::{either, present, rehearse};
use super::{Construct, Optional, operation};
use crate::error::{OrRaise, Site};
use crate::function::Generator;
use crate::graph::{Control, Graph};
use crate::interpreters::{Body, Flat, signature};
use crate::tensor::{Batch, Cotangent, Reversed, Tensor};
use crate::tree::{self, Tree};

/// `if pred { then() } else { otherwise() }`, under every transform.
///
/// Both branches are traced, and may capture any tensor in scope; only one runs. Under `vmap`, a branch
/// that an example did not take cannot hang, raise, or put a NaN into a gradient.
///
/// ```
/// use gradstack::prelude::*;
///
/// let f = |x: &Tensor| cond(&x.gt(0.0), || x.sqrt(), || -x);
/// assert_eq!(vmap(grad(f)).call(&tensor![4.0, -1.0]), tensor![0.25, -1.0]);
/// ```
///
/// # Panics
/// Unless `pred` is a scalar `bool`, and the branches agree in structure, shapes and dtypes.
#[track_caller]
pub fn cond<T: Tree>(pred: &Tensor, then: impl Fn() -> T, otherwise: impl Fn() -> T) -> T {
    require_predicate("cond", pred);
    let site = Site::here();
    let first = std::cell::OnceCell::new();
    let results = bind_cond(
        pred,
        &mut |_| {
            let result = then();
            first.get_or_init(|| signature(&result));
            result.leaves()
        },
        &mut |_| {
            let (result, _site) = (otherwise(), site.enter());
            let same = tree::check_types(first.get().expect("`then` is traced first"), &result);
            same.map_err(|error| error.within("cond: `otherwise` must give the types that `then` gives"))
                .or_raise();
            result.leaves()
        },
    );
    tree::with_leaves(first.get().expect("`then` was traced"), results)
}

#[track_caller]
fn bind_cond(pred: &Tensor, then: Flat, otherwise: Flat) -> Vec<Tensor> {
    let branches = [Body::trace(vec![], then), Body::trace(vec![], otherwise)];
    let _site = Site::here().enter();
    let draws = Generator::draws_of(&branches[0].graph) + Generator::draws_of(&branches[1].graph);
    if draws != 0 {
        let generator = Generator::reserve(draws);
        let seeded = |at: usize| generator.clone().supply(|| branches[at].call(vec![]));
        return bind_cond(pred, &mut |_| seeded(0), &mut |_| seeded(1));
    }
    let (captures, graphs) = share_captures(branches);
    let control = Control::Cond { then: graphs[0].clone(), otherwise: graphs[1].clone() };
    operation(control).bind([vec![pred.clone()], captures].concat())
}

#[derive(Clone)]
pub(super) struct Cond(pub [Arc<Graph>; 2]);

impl Cond {
    /// Branches on `pred` between what `f` makes of each body.
    fn map<T: Tree>(&self, pred: &Tensor, f: impl Fn(&Graph) -> T) -> T {
        cond(pred, || f(&self.0[0]), || f(&self.0[1]))
    }

    fn in_either(&self, flags: impl Fn(&Graph) -> Vec<bool>) -> Vec<bool> {
        either(&flags(&self.0[0]), &flags(&self.0[1]))
    }

    /// An operand that the branch taken did not use is masked out, as one that `if_else` did not select.
    fn pull_back(
        &self,
        pred: &Tensor,
        primals: &[Tensor],
        tracked: &[bool],
        cotangents: &[Option<Cotangent>],
    ) -> Vec<Option<Cotangent>> {
        let pull = |body: &Graph, primals| body.pull_back(primals, tracked, cotangents.to_vec());
        let found = self.0.each_ref().map(|body| rehearse(body, |args| pull(body, args)));
        let reached = either(&present(&found[0]), &present(&found[1]));
        let is_whole =
            |at: usize| found.iter().all(|found| found[at].as_ref().is_some_and(|g| g.mask.is_none()));

        let (values, masks): (Optional, Optional) = self.map(pred, |body| {
            let cotangents = pull(body, primals.to_vec());
            let mask = |(at, g): (usize, &Option<Cotangent>)| {
                let everywhere = || Tensor::scalar(g.is_some()).expand(primals[at].sizes());
                (reached[at] && !is_whole(at))
                    .then(|| g.as_ref().and_then(|g| g.mask.clone()).unwrap_or_else(everywhere))
            };
            let masks = cotangents.iter().enumerate().map(mask).collect();
            (fill(cotangents.into_iter().map(|g| Some(g?.value)).collect(), primals, &reached), masks)
        });
        values.into_iter().zip(masks).map(|(value, mask)| Some(Cotangent { value: value?, mask })).collect()
    }
}

impl Construct for Cond {
    fn evaluate(&self, mut args: Vec<Tensor>) -> Vec<Tensor> {
        let taken = usize::from(!args.remove(0).item::<bool>());
        self.0[taken].replay(args)
    }

    fn jvp(&self, primals: Vec<Tensor>, tangents: Optional) -> (Vec<Tensor>, Optional) {
        let wanted = self.in_either(|body| body.with_tangents(&present(&tangents[1..])));
        self.map(&primals[0], |body| body.jvp(primals[1..].into(), tangents[1..].into(), &wanted))
    }

    fn vjp(&self, mut primals: Vec<Tensor>, mut tracked: Vec<bool>) -> Reversed {
        let (pred, tracked, this) = (primals.remove(0), tracked.split_off(1), self.clone());
        Reversed {
            results: self.map(&pred, |body| body.vjp(primals.clone(), &tracked).0),
            tracked: self.in_either(|body| body.tracked_results(&tracked)),
            pullback: Box::new(move |cotangents| {
                [vec![None], this.pull_back(&pred, &primals, &tracked, &cotangents)].concat()
            }),
        }
    }

    fn vmap(&self, batch: &Batch, mut args: Vec<Tensor>, mut batched: Vec<bool>) -> (Vec<Tensor>, Vec<bool>) {
        let pred = args.remove(0);
        if !batched.remove(0) {
            let wanted = self.in_either(|body| body.batched_results(batch, &batched));
            return (self.map(&pred, |body| body.vmap(batch, args.clone(), &batched, &wanted)), wanted);
        }
        let all = vec![true; self.0[0].outputs.len()];
        let run = |body: &Graph, takes: &Tensor| {
            let batch = batch.restricted_to(takes);
            let taken = || {
                let (args, batched) = guard(&batch, &args, &batched);
                body.vmap(&batch, args, &batched, &all)
            };
            let skipped = || body.output_types().map(|ty| ty.zeros().into_batch(false, batch.size)).collect();
            cond(&batch.active_mask().any(), taken, skipped)
        };
        let (then, otherwise) = (run(&self.0[0], &pred), run(&self.0[1], &!&pred));
        (then.iter().zip(&otherwise).map(|(then, otherwise)| pred.by_example(then, otherwise)).collect(), all)
    }
}
