//! A graph that was saved and loaded gives eager code's results, at other sizes too if it was traced with open ones.

use gradstack::{Graph, audit::Audit, prelude::*};

use super::runner::{Difference, Runner};
use super::trial::Trial;
use crate::compare::{Rigour, Verdict, attempt, outcome};
use crate::data::{Rng, Tensors};
use crate::program::Wrap;
use crate::transforms::Map;

pub fn check(trial: &Trial, runner: &mut Runner) -> Result<(), Difference> {
    let Trial { program, f, xs, .. } = trial;
    let is_savable = !program.main.wraps(Wrap::Callback) && trial.weight < 1e6;
    // A graph's loops are compiled as eager code's are.
    let audit = Audit { shrink: trial.audit.shrink.filter(|_| !runner.options.uncompiled), ..trial.audit };
    let run = |graph: Graph, xs: &Tensors| {
        reloaded(&graph).and_then(|graph| audit.run(|| graph.run(xs))).unwrap_or_else(|error| error.raise())
    };
    runner.run("saved", is_savable, || {
        trial.against_eager(&attempt(|| run(trace(|xs: &Tensors| f(xs)).call(xs), xs))?, Rigour::Places)
    })?;
    // Traced over a batch of an open size, and run on two copies of the arguments.
    let batched = || -> Tensors {
        let copies = |n| xs.iter().map(|x| Tensor::stack(&vec![x.clone(); n], 0)).collect::<Tensors>();
        let tracer = (0..xs.len()).fold(trace(vmap(|xs: &Tensors| f(xs))), |tracer, leaf| tracer.dynamic(leaf, 0, "n"));
        run(tracer.call(&copies(3)), &copies(2)).iter().map(|y| y.at(1)).collect()
    };
    runner.run("batch", is_savable && trial.is_light(), || {
        trial.against_eager(&attempt(batched)?, program.loose_rigour())
    })?;
    runner.run("resized", is_savable && trial.is_light(), || check_resized(trial, audit))
}

fn reloaded(graph: &Graph) -> gradstack::Result<Graph> {
    Graph::from_bytes(&graph.to_bytes()?)
}

/// Opens the dimensions that have one size, and runs the graph on others.
fn check_resized(Trial { program, f, xs, .. }: &Trial, audit: Audit) -> Verdict {
    let sizes: Vec<usize> = xs.iter().flat_map(|x| x.shape().to_vec()).filter(|&n| n > 1).collect();
    if sizes.is_empty() {
        return Ok(false);
    }
    let (old, mut tracer) = (Rng::of(program.seed, 3).pick(&sizes), trace(|xs: &Tensors| f(xs)));
    for (leaf, x) in xs.iter().enumerate() {
        for dim in (0..x.ndim()).filter(|&dim| x.shape()[dim] == old) {
            tracer = tracer.dynamic(leaf, dim, "n");
        }
    }
    let Ok(graph) = outcome(|| tracer.call(xs))? else { return Ok(false) };
    let graph = attempt(|| reloaded(&graph))?.map_err(|error| format!("raised {error}"))?;
    // The order in which `einsum` contracts follows the sizes, and decides whether an ∞ turns into NaN.
    let has_order = program.main.has(&|step| step.text.starts_with("einsum") && step.args.len() > 2);
    let rigour = if has_order && program.is_hostile { Rigour::WhereFinite } else { program.loose_rigour() };
    for new in [old + 1, old - 1].into_iter().chain([2, 1, 0].into_iter().filter(|&new| new != old - 1)) {
        let resize = |xs: &Tensors| -> Tensors {
            let along = |x: Tensor, dim: usize| match x.shape()[dim] == old {
                true => x.take_wrapped(dim, &Tensor::arange(0..new as i64)),
                false => x,
            };
            xs.iter().map(|x| (0..x.ndim()).fold(x.clone(), along)).collect()
        };
        let eager = |f: &Map, xs: &Tensors| f(&resize(xs));
        // A graph may refuse a size at which eager code broadcasts.
        if let (Ok(expected), Ok(Ok(actual))) =
            (outcome(|| eager(f, xs))?, outcome(|| audit.run(|| graph.run(&resize(xs))))?)
        {
            program
                .compare(&actual, &expected, &eager, rigour)
                .map_err(|why| format!("{why}, with {new} for {old}"))?;
        }
    }
    Ok(true)
}
