//! The branch.

use std::sync::Arc;

use super::bodies::{fill, guard, require_predicate, share_captures, spread};
use super::flags::present;
use super::masked::Writes;
use super::{Backward, Construct, Forward, History, Optional, operation};
use crate::error::{OrRaise, Site};
use crate::function::Generator;
use crate::graph::{Control, Graph, either};
use crate::interpreters::{self, Body, Template, signature};
use crate::tensor::{Batch, Tensor};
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
    let trace = |branch: &dyn Fn() -> T| {
        let mut types = None;
        let body = Body::trace(vec![], &mut |_| {
            let result = branch();
            types = Some(signature(&result));
            result.leaves()
        });
        (body, types.expect("the branch was traced"))
    };
    let [(then, of_then), (otherwise, of_otherwise)] = [trace(&then), trace(&otherwise)];
    let _site = site.enter();
    let common = tree::common_signature(&of_then, &of_otherwise);
    let common =
        common.map_err(|error| error.within("cond: `otherwise` must give the types that `then` gives")).or_raise();
    tree::with_leaves(&common, bind_cond(pred, [giving(&common.leaves(), then), giving(&common.leaves(), otherwise)]))
}

/// A branch that gives these dtypes. Only a weak float may have had another.
fn giving(results: &[Tensor], branch: Body) -> Body {
    if branch.graph.output_types().map(|ty| ty.dtype).eq(results.iter().map(Tensor::dtype)) {
        return branch;
    }
    Body::trace(vec![], &mut |_| tree::converted_like(&results.to_vec(), branch.call(vec![])))
}

#[track_caller]
fn bind_cond(pred: &Tensor, branches: [Body; 2]) -> Vec<Tensor> {
    let branches = branches.map(Body::with_views_hoisted);
    let _site = Site::here().enter();
    let draws = Generator::draws_of(&branches[0].graph) + Generator::draws_of(&branches[1].graph);
    if draws != 0 {
        let generator = Generator::reserve(draws);
        let seeded = |branch: Body| Body::trace(vec![], &mut |_| generator.clone().supply(|| branch.call(vec![])));
        return bind_cond(pred, branches.map(seeded));
    }
    let (captures, graphs) = share_captures(branches);
    let [then, otherwise] = <[Graph; 2]>::try_from(graphs).expect("there are two branches").map(Arc::new);
    let control = Control::Cond { then: then.clone(), otherwise: otherwise.clone() };
    let results = operation(control).bind([std::slice::from_ref(pred), &captures].concat());
    // An enclosing loop can then tell that its carry is unchanged.
    let handed_on = |at: usize| then.handed_on(at).filter(|&input| otherwise.handed_on(at) == Some(input));
    results
        .into_iter()
        .enumerate()
        .map(|(at, result)| handed_on(at).map_or(result, |input| captures[input].clone()))
        .collect()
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

    /// The cotangent of an operand that the branch taken did not use is absent, as if `if_else` had not selected it.
    fn pull_back(
        &self,
        pred: &Tensor,
        primals: &[Tensor],
        tracked: &[bool],
        cotangents: &Optional,
        sums: &[Option<Tensor>],
    ) -> Optional {
        let pull = |body: &Graph| body.pull_back(primals.into(), tracked, cotangents.clone(), sums.into());
        self.map(pred, pull, |found, [a, b]| fill(found, primals, &either(&present(a), &present(b))))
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

    fn forward(&self, primals: &[Tensor], tracked: Vec<bool>) -> Forward {
        let forward = |body: &Graph| {
            let (results, tape) = body.vjp(primals[1..].into(), &tracked[1..]);
            (results, tape.tracked_outputs())
        };
        let (results, tracked) = self.map(&primals[0], forward, |(results, _), [a, b]| (results, either(&a.1, &b.1)));
        Forward { results, tracked, history: History::default() }
    }

    fn backward(&self, primals: Vec<Tensor>, tracked: Vec<bool>, _: History) -> Backward {
        let this = self.clone();
        Box::new(move |cotangents, sums| {
            [vec![None], this.pull_back(&primals[0], &primals[1..], &tracked[1..], &cotangents, &sums[1..])].concat()
        })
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
        // Where both branches only write to the same operand, if at all, they give those writes.
        let of_output = |at: usize| {
            let (then, otherwise) = Writes::of(&self.0[0], at).zip(Writes::of(&self.0[1], at))?;
            (then.input == otherwise.input && (then.are_any() || otherwise.are_any())).then_some([then, otherwise])
        };
        let writes: Vec<Option<[Writes; 2]>> = (0..self.0[0].outputs.len()).map(of_output).collect();
        let takes = [pred.clone(), !&pred];
        let mut given = [0, 1].map(|branch| {
            let body = self.0[branch].giving_writes(writes.iter().map(|writes| Some(&writes.as_ref()?[branch])));
            let batch = batch.restricted_to(&takes[branch]);
            let taken = || {
                let (args, batched) = guard(&batch, &body, &args, &batched);
                body.vmap(&batch, args, &batched, &vec![true; body.outputs.len()])
            };
            let skipped = || -> Vec<Tensor> {
                body.output_types().map(|ty| Tensor::absent_of(ty.by_ref()).into_batch(false, batch.size)).collect()
            };
            cond(&batch.any_active(), taken, skipped)
        });
        let result = |writes: &Option<[Writes; 2]>| match writes {
            None => pred.by_example(&given[0].remove(0), &given[1].remove(0)),
            Some(writes) => {
                let base = args[writes[0].input].clone().into_batch(batched[writes[0].input], batch.size);
                (0..2).fold(base, |base, branch| writes[branch].make(batch, &takes[branch], base, &mut given[branch]))
            }
        };
        (writes.iter().map(result).collect(), vec![true; writes.len()])
    }
}
