//! The branch.

use std::sync::Arc;

use super::bodies::{fill, guard, nothing, require_predicate, share_captures, spread};
use super::flags::{either, present};
use super::{Construct, Optional, operation};
use crate::error::{OrRaise, Site};
use crate::function::Generator;
use crate::graph::{Control, Graph};
use crate::interpreters::{self, Body, Flat, Template, signature};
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
            same.map_err(|error| error.within("cond: `otherwise` must give the types that `then` gives")).or_raise();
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
    /// Branches on `pred` between what `transform` makes of each body. The two may differ in which
    /// derivatives are present or which results are batched, so each is shown both to `agree` with.
    /// Each is transformed only once, or a chain of n branches would cost 2ⁿ.
    fn map<T: Tree, U: Tree>(
        &self,
        pred: &Tensor,
        transform: impl Fn(&Graph) -> T,
        agree: impl Fn(T, [&T; 2]) -> U,
    ) -> U {
        let traced = self.0.each_ref().map(|body| {
            let output = Template::new();
            (Body::trace(vec![], &mut |_| output.flatten(&transform(body))), output)
        });
        let both = traced.each_ref().map(|(_, output)| output.get());
        let branch = |(body, output): &(Body, Template<T>)| agree(output.fill(body.call(vec![])), both);
        cond(pred, || branch(&traced[0]), || branch(&traced[1]))
    }

    /// An operand that the branch taken did not use is masked out, as one that `if_else` did not select.
    fn pull_back(
        &self,
        pred: &Tensor,
        primals: &[Tensor],
        tracked: &[bool],
        cotangents: &[Option<Cotangent>],
    ) -> Vec<Option<Cotangent>> {
        let pull = |body: &Graph| -> (Optional, Optional) {
            let cotangents = body.pull_back(primals.to_vec(), tracked, cotangents.to_vec());
            cotangents.into_iter().map(|g| g.map_or((None, None), |g| (Some(g.value), g.mask))).unzip()
        };
        let (values, masks) = self.map(pred, pull, |(values, masks), [a, b]| {
            let reached = either(&present(&a.0), &present(&b.0));
            let is_whole = |at: usize| [a, b].iter().all(|(values, masks)| values[at].is_some() && masks[at].is_none());
            let masks = masks.into_iter().enumerate().map(|(at, mask)| {
                let all_or_nothing = || Tensor::scalar(values[at].is_some()).expand(primals[at].sizes());
                (reached[at] && !is_whole(at)).then(|| mask.unwrap_or_else(all_or_nothing))
            });
            let masks: Optional = masks.collect();
            (fill(values, primals, &reached), masks)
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
        let push =
            |body: &Graph| interpreters::jvp(primals[1..].into(), tangents[1..].into(), &mut |args| body.replay(args));
        self.map(&primals[0], push, |(results, tangents), [a, b]| {
            let tangents = fill(tangents, &results, &either(&present(&a.1), &present(&b.1)));
            (results, tangents)
        })
    }

    fn vjp(&self, mut primals: Vec<Tensor>, mut tracked: Vec<bool>) -> Reversed {
        let (pred, tracked, this) = (primals.remove(0), tracked.split_off(1), self.clone());
        let forward = |body: &Graph| {
            let (results, tape) = body.vjp(primals.clone(), &tracked);
            (results, tape.tracked_outputs())
        };
        let (results, tracked_results) = self.map(&pred, forward, |(results, _), [a, b]| (results, either(&a.1, &b.1)));
        Reversed {
            results,
            tracked: tracked_results,
            pullback: Box::new(move |cotangents| {
                [vec![None], this.pull_back(&pred, &primals, &tracked, &cotangents)].concat()
            }),
        }
    }

    fn vmap(&self, batch: &Batch, mut args: Vec<Tensor>, mut batched: Vec<bool>) -> (Vec<Tensor>, Vec<bool>) {
        let pred = args.remove(0);
        if !batched.remove(0) {
            let map = |body: &Graph| interpreters::vmap(batch, args.clone(), &batched, &mut |args| body.replay(args));
            return self.map(&pred, map, |(results, batched), [a, b]| {
                let wanted = either(&a.1, &b.1);
                (spread(batch, results, &batched, &wanted), wanted)
            });
        }
        let all = vec![true; self.0[0].outputs.len()];
        let run = |body: &Graph, takes: &Tensor| {
            let batch = batch.restricted_to(takes);
            let taken = || {
                let (args, batched) = guard(&batch, &args, &batched);
                body.vmap(&batch, args, &batched, &all)
            };
            let skipped = || body.output_types().map(|ty| nothing(ty.by_ref()).into_batch(false, batch.size)).collect();
            cond(&batch.any_active(), taken, skipped)
        };
        let (then, otherwise) = (run(&self.0[0], &pred), run(&self.0[1], &!&pred));
        (then.iter().zip(&otherwise).map(|(then, otherwise)| pred.by_example(then, otherwise)).collect(), all)
    }
}
